"""The xDeepFM interaction."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class CompressedInteraction(Layer):
    """X^l_h = sum_{i,j} W^l_{ijh} (X^{l-1}_i * X^0_j): each level crosses the last with the fields once more.

    The output is every X^l_h, summed over the factors.

    Shapes: `(batch, F, k)` to `(batch, sum(sizes))`. Parameters: the sum of H_{l-1} F H_l, with H_0 = F.
    """

    def __init__(self, sizes: Sequence[int] = (16, 16), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sizes = tuple(sizes)

    def build(self, input_shape: Any) -> None:
        n_fields = input_shape[1]
        self.filters = [
            self.add_weight(name=f"filters_{level}", shape=(before * n_fields, after))
            for level, (before, after) in enumerate(pairwise((n_fields, *self.sizes)))
        ]

    def call(self, vectors: Tensor) -> Tensor:
        _, n_fields, k = vectors.shape
        fields = level = ops.reshape(ops.swapaxes(vectors, 1, 2), (-1, n_fields))  # one row for each factor
        outputs = []
        for filters in self.filters:
            products = level[:, :, None] @ fields[:, None, :]
            level = ops.reshape(products, (-1, filters.shape[0])) @ filters
            outputs.append(ops.sum(ops.reshape(level, (-1, k, filters.shape[1])), axis=1))
        return ops.concatenate(outputs, axis=1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sizes": self.sizes}
