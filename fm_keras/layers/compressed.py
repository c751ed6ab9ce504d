"""xDeepFM's compressed interaction network (CIN)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class CompressedInteraction(Layer):
    """xDeepFM's compressed interaction network, `X^l_h = sum_{i,j} W^l_{ijh} (X^{l-1}_i * X^0_j)`.

    Each level crosses the last with the fields once more, and has `H_{l-1} F H_l` parameters, with `H_0 = F`.

    Args:
        sizes: The number of feature maps in each level, H.

    Returns:
        Every `X^l_h` summed over the factors, `(batch, sum(sizes))`, when called on `(batch, F, k)` vectors.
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
