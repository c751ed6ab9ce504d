"""The Keras loss and metrics of a model with several labels. Both pass over a label that is missing."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fm_keras.core.tasks import TASKS
from fm_keras.layers.base import Tensor, serializable
from fm_keras.tensorflow.keras_internals import share_direction


@serializable
class LabelLosses(keras.losses.Loss):
    """A Keras loss for several labels, the sum of each one's log loss or squared error. A NaN label adds nothing.

    Args:
        tasks: For each label, `binary` or `regression`.
        label_weights: How much each label counts. By default all alike.
        **kwargs: Those of `keras.losses.Loss`, such as `name`.
    """

    def __init__(self, tasks: Sequence[str], label_weights: Sequence[float] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tasks, self.label_weights = list(tasks), list(label_weights or [1.0] * len(tasks))

    def call(self, targets: Tensor, predictions: Tensor) -> Tensor:
        is_known = ops.logical_not(ops.isnan(targets))
        targets = ops.where(is_known, targets, 0.0)
        has_classes = np.array([TASKS[task].predicts_classes for task in self.tasks])
        losses = ops.where(
            has_classes, ops.binary_crossentropy(targets, predictions), ops.square(targets - predictions)
        )
        return ops.sum(ops.where(is_known, losses, 0.0) * np.array(self.label_weights, np.float32), axis=1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"tasks": self.tasks, "label_weights": self.label_weights}


@serializable
class OfLabel(keras.metrics.Metric):
    """A Keras metric for one of several labels, on the rows where that label is not NaN.

    Args:
        metric: Any Keras metric for a single label.
        position: The label's column, counted from 0.
        **kwargs: Those of `keras.metrics.Metric`, such as `name`.
    """

    def __init__(self, metric: keras.metrics.Metric, position: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.metric, self.position = metric, position
        share_direction(self, metric)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        targets, predictions = y_true[:, self.position, None], y_pred[:, self.position, None]
        is_known = ops.logical_not(ops.isnan(targets))
        weights = ops.cast(is_known, predictions.dtype)
        if sample_weight is not None:
            weights *= ops.reshape(sample_weight, (-1, 1))
        self.metric.update_state(ops.where(is_known, targets, 0.0), predictions, weights)

    def reset_state(self) -> None:
        self.metric.reset_state()

    def result(self) -> Tensor:
        return self.metric.result()

    def get_config(self) -> dict[str, Any]:
        metric = keras.saving.serialize_keras_object(self.metric)
        return super().get_config() | {"metric": metric, "position": self.position}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "OfLabel":
        return cls(**config | {"metric": keras.saving.deserialize_keras_object(config["metric"])})
