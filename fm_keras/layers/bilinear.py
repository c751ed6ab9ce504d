"""Interactions with a matrix between the two vectors: bilinear FFM, FmFM and FiBiNET."""

from typing import Any

import numpy as np
from keras import ops

from fm_keras.core.errors import InputError
from fm_keras.layers.base import Layer, Tensor, pair_count, pairs, serializable, upper_triangle


def _identities(shape: tuple[int, int, int], dtype: str) -> Tensor:
    """A stack of identity matrices, with which a layer starts as plain FM."""
    count, k, _ = shape
    return ops.tile(ops.eye(k, dtype=dtype)[None], (count, 1, 1))


class _Bilinear(Layer):
    """Holds k x k matrices: one for `all` pairs, one for each left `field`, or one for each `pair`."""

    def __init__(self, sharing: str = "pair", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if sharing not in ("all", "field", "pair"):
            raise InputError(f"sharing must be 'all', 'field' or 'pair', not {sharing!r}.")
        self.sharing = sharing

    def build(self, input_shape: Any) -> None:
        _, n_fields, k = input_shape
        count = {"all": 1, "field": n_fields - 1, "pair": pair_count(n_fields)}[self.sharing]
        self.matrices = self.add_weight(name="matrices", shape=(count, k, k), initializer=_identities)

    def by_pair(self, n_fields: int) -> Tensor:
        """The matrix that each pair of fields uses.

        Args:
            n_fields: The number of fields, F.

        Returns:
            A `(pairs, k, k)` tensor, in the order of `np.triu_indices`.
        """
        left = np.triu_indices(n_fields, 1)[0]
        which = {"all": 0 * left, "field": left, "pair": np.arange(len(left))}[self.sharing]
        return ops.take(1 * self.matrices, which, axis=0)  # `1 *` keeps this small gradient dense


@serializable
class BilinearCross(_Bilinear):
    """The interaction of FmFM and bilinear FFM, `sum_{f<g} v_f^T W_{fg} v_g`.

    It is computed as one product with a block triangular matrix. Each `W` has `k^2` parameters.

    Args:
        sharing: One matrix for `all` pairs, one for each left `field`, or one for each `pair` of fields.

    Returns:
        A `(batch, 1)` score, when called on `(batch, F, k)` vectors.
    """

    def call(self, vectors: Tensor) -> Tensor:
        _, n_fields, k = vectors.shape
        blocks = ops.swapaxes(upper_triangle(self.by_pair(n_fields), n_fields), 1, 2)
        flat = ops.reshape(vectors, (-1, n_fields * k))
        return ops.sum((flat @ ops.reshape(blocks, (n_fields * k, n_fields * k))) * flat, axis=1, keepdims=True)


@serializable
class BilinearProducts(_Bilinear):
    """FiBiNET's interaction, `(v_f W_{fg}) * v_g` for every pair `f < g`, factor by factor.

    Each `W` has `k^2` parameters.

    Args:
        sharing: One matrix for `all` pairs, one for each left `field`, or one for each `pair` of fields.

    Returns:
        The `(batch, pairs * k)` products, when called on `(batch, F, k)` vectors.
    """

    def call(self, vectors: Tensor) -> Tensor:
        left, right = pairs(vectors, vectors)
        products = ops.einsum("bpk,pkl->bpl", left, self.by_pair(vectors.shape[1])) * right
        return ops.reshape(products, (-1, products.shape[1] * products.shape[2]))
