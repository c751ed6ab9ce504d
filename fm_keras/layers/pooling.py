"""The interactions of DeepFM, NFM and HOFM, which have no weights of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from fm_keras.core.errors import check_number
from fm_keras.layers.base import Layer, Tensor, pair_products, serializable

SHORT_ROW = 512  # entries; up to here, a product with a triangular matrix is faster than a scan


@serializable
class BiInteraction(Layer):
    """NFM's bi-interaction pooling, `sum_{i<j} v_i * v_j`, which is FM's interaction before its sum over factors.

    Returns:
        A `(batch, k)` vector, when called on `(batch, n, k)` vectors.
    """

    def call(self, vectors: Tensor) -> Tensor:
        precise = ops.cast(vectors, self.variable_dtype)  # a difference of squares needs more than half precision
        return ops.cast(pair_products(precise), self.compute_dtype)


@serializable
class AnovaKernel(Layer):
    """The ANOVA kernel, which sums the product of every set of `order` vectors, over all factors.

    A dynamic programme gives it in `O(order n k)`, since the sets of `m` vectors that end at `j` are `v_j` times the
    sets of `m - 1` that end before `j`. Nothing is subtracted there, so one large vector does not drown the others. It
    has no parameters.

    Paper: Blondel, Fujino, Ueda and Ishihata, "Higher-Order Factorization Machines", NeurIPS 2016.

    Args:
        order: The number of vectors in a set. Order 2 is FM.

    Returns:
        A `(batch, 1)` score, when called on `(batch, n, k)` vectors.
    """

    def __init__(self, order: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("order", order, 1, whole=True)
        self.order = order

    def call(self, vectors: Tensor) -> Tensor:
        precise = ops.cast(vectors, self.variable_dtype)
        total = _sum_of_pairs(precise) if self.order == 2 else _sum_of_sets(precise, self.order)
        return ops.cast(total[:, None], self.compute_dtype)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, int]:
        return (input_shape[0], 1)


def _sum_of_sets(vectors: Tensor, order: int) -> Tensor:
    def programme(sums_before: Callable[[Tensor], Tensor]) -> Tensor:
        ending_here = vectors  # at each place, the sum of the products of the sets that end there
        for _ in range(order - 1):
            ending_here = vectors * sums_before(ending_here)
        return ops.sum(ending_here, axis=(1, 2))

    if vectors.shape[1] is not None:
        return programme(_sums_by_product if vectors.shape[1] <= SHORT_ROW else _sums_by_scan)
    is_short = ops.shape(vectors)[1] <= SHORT_ROW
    return ops.cond(is_short, lambda: programme(_sums_by_product), lambda: programme(_sums_by_scan))


def _sums_by_scan(terms: Tensor) -> Tensor:
    """At each place, the sum of the terms before it."""
    return ops.pad(ops.cumsum(terms, axis=1)[:, :-1], [(0, 0), (1, 0), (0, 0)])


def _sums_by_product(terms: Tensor) -> Tensor:
    """Exclusive prefix sums by a triangular matrix: quadratic, but on short rows far faster than `cumsum`."""
    places = ops.arange(ops.shape(terms)[1])
    return ops.cast(places[:, None] > places, terms.dtype) @ terms


def _sum_of_pairs(vectors: Tensor) -> Tensor:
    """The ANOVA kernel of order 2, by FM's difference of squares, which is faster than the dynamic programme."""
    _, n, k = vectors.shape
    if n is None:
        return ops.sum(pair_products(vectors), axis=1)
    flat = ops.reshape(vectors, (-1, n * k))  # flat rows and one product beat sums over a middle axis
    total = flat @ ops.cast(np.tile(np.eye(k, dtype="float32"), (n, 1)), vectors.dtype)
    return 0.5 * (ops.sum(ops.square(total), axis=1) - ops.sum(ops.square(flat), axis=1))
