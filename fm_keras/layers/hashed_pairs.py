"""The Poly2 interaction."""

from typing import Any

import keras
from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable
from fm_keras.layers.tables import lookup

PRIME = 2**31 - 1


@serializable
class HashedPairs(Layer):
    """sum_{i<j} w_{h(i,j)} x_i x_j: a weight for each pair of features, in a table of fixed size.

    h(i, j) = (key_i * key_j mod p) mod buckets. Each feature keeps its random key, so a pair keeps
    its weight when a growing vocabulary renumbers the features.

    Shapes: entries to `(batch, 1)`. Parameters: buckets, and input_dim keys that are not trained.
    """

    def __init__(self, input_dim: int, buckets: int = 2**20, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.buckets = input_dim, buckets

    def build(self, input_shape: Any) -> None:
        keys = keras.random.randint((self.input_dim,), 1, PRIME, seed=keras.random.SeedGenerator())
        self.keys = self.add_weight(keys.shape, lambda *_, **__: keys, "int32", trainable=False, name="keys")
        self.pair_weights = self.add_weight(name="pair_weights", shape=(self.buckets,), initializer="zeros")

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        return ops.sum(self.by_pair(entries), axis=1, keepdims=True)

    def by_pair(self, entries: dict[str, Tensor]) -> Tensor:
        """The term of each pair of entries i < j: `(batch, pairs)`."""
        keys, x = ops.cast(lookup(self.keys, entries["ids"]), "int64"), entries["values"]
        positions = ops.arange(ops.shape(x)[1])
        first, second = ops.unstack(ops.nonzero(positions[:, None] < positions), 2)
        slots = ops.take(keys, first, axis=1) * ops.take(keys, second, axis=1) % PRIME % self.buckets
        products = ops.take(x, first, axis=1) * ops.take(x, second, axis=1)
        return lookup(self.pair_weights, slots) * products

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, int]:
        return (None, 1)
