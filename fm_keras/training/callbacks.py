"""The loop's own callbacks: Polyak averaging, early stopping, a learning rate schedule, and progress."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.memory import aligned_copy
from fm_keras.core.progress import logger, progress_bar
from fm_keras.data.summary import Summary
from fm_keras.solvers.kernels import blend
from fm_keras.training.loop import Callback, Run
from fm_keras.training.metrics import Logs

AVERAGES_IN_EPOCH = 4  # at most; each costs a pass over the table
FEWEST_FLOATS_FOR_THREADS = 1 << 20  # smaller tables do not repay handing them to threads
ENTRIES_BETWEEN_AVERAGES, FEWEST_ROWS_FOR_MORE = 20, 1000  # for each feature, since an average passes over them all
LEAST_GAIN = 1e-4  # as a share of the loss; an epoch that gains less counts as no better


class WeightAverage(Callback):
    """Polyak averaging. Long steps find better models than short ones, but leave noise, which an average removes.

    Each epoch is validated with the average, and ends with it. The next goes on from the latest weights.

    Args:
        every_rows: The rows between two updates of the average. It is also updated at the end of each epoch.
    """

    def __init__(self, every_rows: int | None = None) -> None:
        self.most_rows = every_rows
        self._average: list[np.ndarray] = []
        self._latest: list[np.ndarray] = []  # held here while the engine has the average
        self._updates = self._rows_at_update = 0

    @staticmethod
    def for_rows(summary: Summary) -> "WeightAverage":
        """An average that is updated a few times in an epoch, if the rows are many beside the features."""
        affordable = summary.entries // (ENTRIES_BETWEEN_AVERAGES * len(summary.counts))
        in_epoch = np.clip(affordable, 1, AVERAGES_IN_EPOCH) if summary.rows > FEWEST_ROWS_FOR_MORE else 1
        return WeightAverage(math.ceil(summary.rows / in_epoch))

    def on_epoch_begin(self, run: Run) -> None:
        if self._latest:
            run.engine.set_weights(self._latest)
            self._latest, self._rows_at_update = [], 0

    def on_batch_end(self, run: Run) -> None:
        if self.most_rows and run.position.rows - self._rows_at_update >= self.most_rows:
            self._update(run.engine.weights())
            self._rows_at_update = run.position.rows

    def after_training_pass(self, run: Run) -> None:
        self._latest = run.engine.weights()
        if run.position.rows > self._rows_at_update:
            self._update(self._latest)
        run.engine.set_weights(self._average)

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_average", "_latest", "_updates", "_rows_at_update")}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _update(self, latest: list[np.ndarray]) -> None:
        self._updates += 1
        if not self._average:
            self._average = [aligned_copy(array) for array in latest]
            return
        share = np.float32(3 / (self._updates + 2))  # which weighs the t-th weights by about t^2

        def move(pair: tuple[np.ndarray, np.ndarray]) -> None:
            average, newest = pair
            if average.dtype == np.float32:  # the others are constants, such as hash keys
                blend(average.reshape(-1), np.require(newest, requirements=["C", "W"]).reshape(-1), share)

        pairs = list(zip(self._average, latest, strict=True))
        if sum(array.size for array in latest) >= FEWEST_FLOATS_FOR_THREADS:
            in_parallel(move, pairs)
        else:
            for pair in pairs:
                move(pair)


class EarlyStopping(Callback):
    """Stops when the validation loss has not improved for `patience` epochs, and restores the best weights.

    Args:
        loss_of: A function from an epoch's logs to a positive number that is lower for a better model.

    Attributes:
        best_epoch: The epoch with the lowest loss so far, counted from 1.
    """

    def __init__(self, loss_of: Callable[[Logs], float], patience: int) -> None:
        self._loss_of, self._patience = loss_of, patience
        self.best_epoch, self.best_value = 0, math.inf
        self._best_weights: list[np.ndarray] = []

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        epoch, value = run.position.epoch + 1, self._loss_of(logs)
        if value < self.best_value * (1 - LEAST_GAIN):
            self.best_epoch, self.best_value = epoch, value
            self._best_weights = []  # so that the former ones are not held beside the new
            self._best_weights = [aligned_copy(array) for array in run.engine.weights()]
        elif epoch - self.best_epoch >= self._patience:
            run.should_stop = True

    def on_train_end(self, run: Run) -> None:
        if self._best_weights:
            run.engine.set_weights(self._best_weights)

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best_epoch", "best_value", "_best_weights")}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class RateSchedule(Callback):
    """Multiplies the learning rate by `factor(epoch)`, counting the model's earlier epochs, until the run ends."""

    def __init__(self, factor: Callable[[int], float], earlier_epochs: int = 0) -> None:
        self._factor, self._earlier_epochs = factor, earlier_epochs

    def on_train_begin(self, run: Run) -> None:
        self._rate = run.engine.learning_rate

    def on_epoch_begin(self, run: Run) -> None:
        run.engine.learning_rate = self._rate * self._factor(self._earlier_epochs + run.position.epoch)

    def on_train_end(self, run: Run) -> None:
        run.engine.learning_rate = self._rate


class Progress(Callback):
    """A bar with the epoch, the rate and the epoch's time left, and a logged line for each epoch."""

    def on_train_begin(self, run: Run) -> None:
        self._bar = progress_bar("Training", "rows", total=run.data.summary.rows)

    def on_epoch_begin(self, run: Run) -> None:
        self._bar.set_description_str(f"Epoch {run.position.epoch + 1}", refresh=False)

    def on_batch_end(self, run: Run) -> None:
        self._bar.update(run.position.rows - self._bar.n)

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        figures = "".join(f"  {name} {value:.5f}" for name, value in logs.items())
        logger.info(f"Epoch {run.position.epoch + 1}:{figures}  ({run.position.seconds[-1]:.2f} s)")

    def on_train_end(self, run: Run) -> None:
        self._bar.close()
