"""A model's last layer, which turns scores into predictions."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from fm_keras.core.tasks import LARGEST_EXPONENT
from fm_keras.layers.base import Tensor, serializable
from fm_keras.model.config import ModelConfig


@serializable
class Activation(keras.layers.Layer):
    """Applies the task's link. It holds the model config, so that a clone of the layers is a whole model.

    Attributes:
        center: A regression adds this to its score. It is 0 unless the targets lie far from 0.
    """

    def __init__(self, config: ModelConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.center = None
        if not config.settings.target.has_classes:
            shape = (len(config.settings.tasks),) if config.settings.target.is_multi_label else ()
            self.center = self.add_weight(
                name="center", shape=shape, initializer="zeros", dtype="float64", trainable=False, autocast=False
            )
        self.built = True

    def call(self, scores: Tensor) -> Tensor:
        return self.link(scores) if self.center is None else self.link(scores) + ops.cast(self.center, scores.dtype)

    def link(self, scores: Tensor) -> Tensor:
        """The predictions for these scores without the center, which training takes off the targets instead."""
        if self.config.settings.target.is_multi_label:
            has_classes = np.array([task.predicts_classes for task in self.config.settings.tasks])
            return ops.where(has_classes, ops.sigmoid(scores), scores)
        match self.config.task.link:
            case "sigmoid":
                return keras.activations.sigmoid(scores)
            case "exp":
                return ops.exp(ops.minimum(scores, LARGEST_EXPONENT))
            case "probit":
                return (1 + ops.erf(scores / math.sqrt(2))) / 2
        return scores

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):  # format 1 has no center
            super().load_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"description": self.config.to_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Activation":
        others = {name: value for name, value in config.items() if name != "description"}
        return cls(ModelConfig.from_config(config["description"]), **others)
