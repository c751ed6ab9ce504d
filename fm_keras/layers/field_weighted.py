"""The FwFM interaction."""

from typing import Any

from keras import ops

from fm_keras.layers.base import Layer, Tensor, pair_count, serializable, upper_triangle


@serializable
class FieldWeightedCross(Layer):
    """FwFM's interaction, `sum_{f<g} r_{fg} <v_f, v_g>`, with one parameter `r` for each pair of fields.

    Returns:
        A `(batch, 1)` score, when called on `(batch, F, k)` vectors.
    """

    def build(self, input_shape: Any) -> None:
        self.strengths = self.add_weight(name="strengths", shape=(pair_count(input_shape[1]),), initializer="ones")

    def call(self, vectors: Tensor) -> Tensor:
        partners = upper_triangle(self.strengths, vectors.shape[1]) @ vectors
        return ops.sum(vectors * partners, axis=(1, 2))[:, None]
