"""Layers that hold one row of weights for each feature.

They take *entries*: a dict of three `(batch, entries)` tensors, `ids`, `fields` and `values`.
Looking a row up by its id and scaling it by its value is the product of a one-hot matrix with
the table, without the matrix. Padding has the value 0.
"""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable


def lookup(table: keras.Variable, ids: Tensor) -> Tensor:
    """`table[ids]`, at a cost that does not depend on the table's size, unlike `keras.layers.Embedding`."""
    return tf.gather(table.value, ids)


def scaled_rows(table: keras.Variable, entries: dict[str, Tensor]) -> Tensor:
    """x * v for every entry: `(batch, entries, ...)`."""
    values = entries["values"][(..., *[None] * (len(table.shape) - 1))]
    return lookup(table, entries["ids"]) * values


def sum_by_field(rows: Tensor, fields: Tensor, n_fields: int) -> Tensor:
    """`(batch, entries, ...)` to `(batch, n_fields, ...)`. An absent field is zero."""
    batch, rest = ops.shape(fields)[0], rows.shape[2:]
    segments = fields + n_fields * ops.arange(batch, dtype=fields.dtype)[:, None]
    sums = ops.segment_sum(ops.reshape(rows, (-1, *rest)), ops.reshape(segments, (-1,)), batch * n_fields)
    return ops.reshape(sums, (batch, n_fields, *rest))


class FeatureTable(Layer):
    """A layer whose `kernel` has one row for each feature."""

    def add_table(self, shape: tuple[int, ...], initializer: Any) -> None:
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer=initializer)


@serializable
class Linear(FeatureTable):
    """b + sum_i w_i x_i: what `Dense(units)` is for numbers, over codes.

    Shapes: entries to `(batch, units)`. Parameters: (input_dim + 1) * units.
    """

    def __init__(self, input_dim: int, units: int = 1, kernel_initializer: Any = "zeros", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.units = input_dim, units
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Any) -> None:
        self.add_table((self.input_dim, self.units), self.kernel_initializer)
        self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros")

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        return ops.sum(scaled_rows(self.kernel, entries), axis=1) + self.bias


@serializable
class FieldEmbedding(FeatureTable):
    """One vector for each field: the sum of x_i v_i over its entries. With `n_fields=None`, one for each entry.

    Shapes: entries to `(batch, n_fields, output_dim)`. Parameters: input_dim * output_dim.
    """

    def __init__(
        self,
        input_dim: int,
        n_fields: int | None,
        output_dim: int,
        kernel_initializer: Any = "random_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.n_fields, self.output_dim = input_dim, n_fields, output_dim
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Any) -> None:
        self.add_table((self.input_dim, self.output_dim), self.kernel_initializer)

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        rows = scaled_rows(self.kernel, entries)
        fields, n_fields = entries["fields"], self.n_fields
        if n_fields is None:
            return rows
        width = ops.shape(fields)[1]
        needs_no_sums = ops.logical_and(ops.equal(width, n_fields), ops.all(ops.equal(fields, ops.arange(width))))
        by_field = ops.cond(needs_no_sums, lambda: rows, lambda: sum_by_field(rows, fields, n_fields))
        return ops.reshape(by_field, (-1, n_fields, self.output_dim))
