"""The loss and metrics that a model was compiled with, over any number of batches."""

import keras
import numpy as np

from fm_keras.core.entries import Entries, Examples, by_label
from fm_keras.layers.base import Tensor
from fm_keras.tensorflow.tracing import BATCH, COLUMN, trace
from fm_keras.training.metrics import Logs, SomeRows

ONE_EMPTY_ROW = Entries([0, 0], [], []).padded()


class KerasMetrics:
    """Measures a model's compiled loss and metrics for the training loop.

    As in Keras, a weighted loss is divided by the number of rows, and includes what the layers add to it.
    """

    def __init__(self, model: keras.Model, has_layer_losses: bool) -> None:
        self._model, self._network, self._has_layer_losses = model, model.network, has_layer_losses
        outputs = self._network.output_spec
        self._update = trace(self._measure, BATCH, outputs, outputs, COLUMN, eagerly=model.run_eagerly)
        self.reset()

    def reset(self) -> None:
        self._model.reset_metrics()
        self._center = self._network.scaling.center
        self._total_loss, self._rows = 0.0, 0
        self._metrics: dict[str, Tensor] = {}

    def add(self, block: Examples, rows: SomeRows, scores: np.ndarray) -> None:
        self._rows += len(scores)
        if not np.isfinite(scores).all():  # some metrics would raise an error of their own
            self._total_loss = np.nan
        elif len(scores):
            batch = ONE_EMPTY_ROW
            if self._has_layer_losses:
                batch = block.entries.take(np.arange(len(block))[rows]).padded()
            targets, scores = (
                by_label(one - self._center).T.astype(np.float32) for one in (block.targets[rows], scores)
            )
            loss, self._metrics = self._update(batch, targets, scores, block.weights[rows])
            self._total_loss += float(loss) * len(scores)

    def logs(self) -> Logs:
        metrics = {name: np.asarray(value).tolist() for name, value in self._metrics.items() if name != "loss"}
        return {"loss": self._total_loss / max(self._rows, 1), **metrics}

    def state(self) -> list[np.ndarray]:
        """The totals since the last reset, for a checkpoint within an epoch."""
        return [np.array(self._total_loss), np.array(self._rows), *map(np.array, self._model.metrics_variables)]

    def set_state(self, state: list[np.ndarray]) -> None:
        zeros = np.zeros((1, self._network.output_spec.shape[1]), np.float32)
        self._update(ONE_EMPTY_ROW, zeros, zeros, np.ones(1, np.float32))  # metrics get their variables in a first call
        self.reset()
        self._total_loss, self._rows = float(state[0]), int(state[1])
        for variable, array in zip(self._model.metrics_variables, state[2:], strict=True):
            variable.assign(array)

    def _measure(
        self, batch: dict[str, Tensor], targets: Tensor, scores: Tensor, weights: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        network = self._network
        if self._has_layer_losses:  # which exist only after a call
            network.scorer(network.feed(batch))
        predictions = network.output.link(scores)
        loss = self._model.compute_loss(
            y=network.for_loss(targets), y_pred=network.for_loss(predictions), sample_weight=weights, training=False
        )
        return loss, self._model.compute_metrics(None, targets, predictions, weights)
