"""Callbacks for the automatic training."""

import sys
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from fm_keras.core.progress import progress_bar
from fm_keras.solvers.learner import average_share
from fm_keras.training.loop import Observer


class WeightAverage(keras.callbacks.Callback):
    """Validates, and ends each epoch with, a running average of the weights. Training goes on from the latest."""

    def on_train_begin(self, logs: Any = None) -> None:
        self._latest: list[np.ndarray] = []
        self._average: list[np.ndarray] = []
        self._count = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._latest:
            self.model.set_weights(self._latest)
            self._latest = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_test_begin()

    def on_test_begin(self, logs: Any = None) -> None:
        if self._latest:
            return
        self._latest, self._count = self.model.get_weights(), self._count + 1
        share = average_share(self._count)
        self._average = [
            old + share * (new - old) if new.dtype.kind == "f" else new
            for old, new in zip(self._average or self._latest, self._latest, strict=True)
        ]
        self.model.set_weights(self._average)


class Progress(Observer):
    """A bar on stderr with the rate and the epoch's time left, and one line for each epoch."""

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self._batch_size = batch_size

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        rows = self.params["steps"] * self._batch_size
        self._bar = progress_bar(f"Epoch {epoch + 1}", "rows", total=rows)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update(min((batch + 1) * self._batch_size, self._bar.total) - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._bar.close()
        figures = "".join(f"  {name} {value:.5f}" for name, value in logs.items())
        tqdm.write(f"Epoch {epoch + 1}:{figures}  ({self.model.epoch_seconds[-1]:.2f} s)", file=sys.stderr)
