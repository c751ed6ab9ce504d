"""The AFM interaction."""

from typing import Any

from keras import ops

from fm_keras.layers.base import Layer, Tensor, pair_count, pairs, serializable


@serializable
class AttentionalCross(Layer):
    """p^T sum_{f<g} a_{fg} (v_f * v_g), where a = softmax(h^T relu(W (v_f * v_g) + b)).

    The result is multiplied by the number of pairs, which p could absorb: even attention is then
    plain FM, and the model starts from there instead of from almost nothing.

    Shapes: `(batch, F, k)` to `(batch, 1)`. Parameters: (k + 2) * units + k.
    """

    def __init__(self, units: int = 16, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape: Any) -> None:
        self.w = self.add_weight(name="w", shape=(input_shape[2], self.units))
        self.b = self.add_weight(name="b", shape=(self.units,), initializer="zeros")
        self.h = self.add_weight(name="h", shape=(self.units, 1))
        self.p = self.add_weight(name="p", shape=(input_shape[2], 1), initializer="ones")

    def call(self, vectors: Tensor) -> Tensor:
        count = pair_count(vectors.shape[1])
        products = ops.reshape(ops.multiply(*pairs(vectors, vectors)), (-1, vectors.shape[2]))
        hidden = ops.relu(products @ self.w + self.b)
        attention = ops.reshape(hidden @ self.h, (-1, count))
        attention = ops.softmax(attention) if count > 1 else ops.ones_like(attention)
        return count * ops.sum(attention * ops.reshape(products @ self.p, (-1, count)), axis=1, keepdims=True)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}
