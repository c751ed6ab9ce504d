"""The Poly2 interaction."""

import random
from typing import Any

import keras
import numpy as np
from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable
from fm_keras.layers.tables import lookup, nan_unless, require_entries

PRIME = 2**31 - 1  # the largest that int32 holds


@serializable
class HashedPairs(Layer):
    """Poly2's interaction, `sum_{i<j} w_{h(i,j)} x_i x_j`, with a weight for each pair by the hashing trick.

    The hash is `h(i, j) = (key_i * key_j mod p) mod buckets`. Each feature keeps its random key, so a pair keeps its
    weight when a growing vocabulary renumbers the features.

    Args:
        input_dim: The number of features. Each has a key that is not trained.
        buckets: The number of weights into which the pairs are hashed.

    Returns:
        A `(batch, 1)` score, when called on entries.
    """

    def __init__(self, input_dim: int, buckets: int = 2**20, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.buckets = input_dim, buckets

    def build(self, input_shape: Any) -> None:
        require_entries(self, input_shape)
        self.keys = self.add_weight(
            name="keys", shape=(self.input_dim,), initializer=_random_keys, dtype="int32", trainable=False
        )
        self.pair_weights = self.add_weight(
            name="pair_weights", shape=(self.buckets,), initializer="zeros", autocast=False
        )

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        return ops.cast(ops.sum(self.by_pair(entries), axis=1, keepdims=True), self.compute_dtype)

    def by_pair(self, entries: dict[str, Tensor]) -> Tensor:
        """The terms of the sum, pair by pair.

        Args:
            entries: The `ids`, `fields` and `values` of a batch.

        Returns:
            A `(batch, pairs)` tensor, with the term of each pair of entries `i < j`.
        """
        keys = lookup(self.keys, entries["ids"])
        is_in_table = keys > 0  # integers have no NaN, so this is how an id outside the table shows
        x = nan_unless(is_in_table, ops.cast(entries["values"], self.pair_weights.dtype))
        first, second = _pair_positions(x)
        hashes = _product_mod_prime(ops.take(keys, first, axis=1), ops.take(keys, second, axis=1))
        products = ops.take(x, first, axis=1) * ops.take(x, second, axis=1)
        return lookup(self.pair_weights, hashes % self.buckets) * products

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, int]:
        return (None, 1)


def _random_keys(shape: tuple[int], dtype: str) -> Tensor:
    seed = random.randint(1, 10**9)  # as Keras seeds its own initializers, so `set_random_seed` fixes it
    return keras.random.randint(shape, 1, PRIME, dtype=dtype, seed=seed)


def _pair_positions(x: Tensor) -> tuple[Tensor, Tensor]:
    """The i and the j of all pairs of columns i < j."""
    if x.shape[1] is not None:
        first, second = np.triu_indices(x.shape[1], 1)
    else:  # only a TensorFlow graph leaves the width open, and only there can `nonzero` be traced
        positions = ops.arange(ops.shape(x)[1])
        first, second = ops.unstack(ops.nonzero(positions[:, None] < positions), 2)
    return first, second


def _product_mod_prime(left: Tensor, right: Tensor) -> Tensor:
    """`left * right % PRIME`, without overflow on any backend."""
    if keras.backend.backend() != "jax":
        return ops.cast(left, "int64") * ops.cast(right, "int64") % PRIME
    # JAX has no 64-bit integers by default. Long multiplication, a bit at a time, stays below 2^32.
    left, right = ops.cast(left, "uint32"), ops.cast(right, "uint32")
    product = ops.zeros_like(left)
    for place in reversed(range(PRIME.bit_length())):
        bit = (right >> place) & 1
        product = (2 * product % PRIME + bit * left) % PRIME
    return ops.cast(product, "int32")
