"""A fixed factor on a model's scores."""

from typing import Any

from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class Scale(Layer):
    """Multiplies each label's score by a factor that is not trained.

    In a regression it is the size of the targets, so that one set of defaults serves ratings and prices alike.
    """

    def build(self, input_shape: Any) -> None:
        shape = () if input_shape[1] == 1 else (input_shape[1],)
        self.factor = self.add_weight(name="factor", shape=shape, initializer="ones", trainable=False)

    def call(self, x: Tensor) -> Tensor:
        return x * self.factor
