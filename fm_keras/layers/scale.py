"""The output of a regression model."""

from typing import Any

from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class Scale(Layer):
    """Multiplies by the size of the targets, so that one set of defaults serves ratings and prices alike."""

    def build(self, input_shape: Any) -> None:
        self.factor = self.add_weight(name="factor", shape=(), initializer="ones", trainable=False)

    def call(self, x: Tensor) -> Tensor:
        return x * self.factor
