"""The loss and metrics that a model was compiled with, over any number of batches."""

import keras
import numpy as np

from fm_keras.layers.base import Tensor
from fm_keras.training.network import COLUMN, Network, trace


class Meter:
    def __init__(self, model: keras.Model, network: Network) -> None:
        self._model, self._network = model, network
        self._update = trace(self._measure, COLUMN, COLUMN, COLUMN)
        self.reset()

    @staticmethod
    def of(model: keras.Model) -> "Meter":
        network = model.network
        return network.traced.get(Meter) or network.traced.setdefault(Meter, Meter(model, network))

    def reset(self) -> None:
        self._model.reset_metrics()
        self._loss, self._rows = 0.0, 0
        self._metrics: dict[str, Tensor] = {}

    def add(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> None:
        if not len(targets):
            return
        if not np.isfinite(scores).all():  # some metrics would raise an error of their own
            self._loss = np.nan
        else:
            loss, self._metrics = self._update(targets, scores, weights)
            self._loss += float(loss) * len(targets)
        self._rows += len(targets)

    def logs(self) -> dict[str, float]:
        """`loss` first, then the metrics."""
        metrics = {name: value.numpy().tolist() for name, value in self._metrics.items() if name != "loss"}
        return {"loss": self._loss / max(self._rows, 1), **metrics}

    def _measure(self, targets: Tensor, scores: Tensor, weights: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        y, predictions = targets[:, None], self._network.link(scores[:, None])
        loss = self._model.compute_loss(y=y, y_pred=predictions, sample_weight=weights, training=False)
        return loss, self._model.compute_metrics(None, y, predictions, weights)
