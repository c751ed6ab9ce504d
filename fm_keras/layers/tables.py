"""Embedding tables: layers that hold one row of weights for each feature.

They take *entries*: a dict of three `(batch, entries)` tensors, `ids`, `fields` and `values`.
Looking a row up by its id and scaling it by its value is the product of a one-hot matrix with
the table, without the matrix. Padding has the value 0.

Under mixed precision they compute in the table's own type, and cast only their result: casting
a table would cost time in proportion to its size.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from fm_keras.core.errors import InputError
from fm_keras.layers.base import Layer, Tensor, serializable

RowReader = Callable[[keras.Variable, Tensor], Tensor]


def take_rows(table: keras.Variable, ids: Tensor) -> Tensor:
    """`table[ids]` on any backend. An id outside the table is an error or gives NaN, as the backend has it."""
    past_the_end = table.shape[0]  # for negative ids, which `take` would count from the end
    return ops.take(table.value, ops.where(ids < 0, past_the_end, ids), axis=0)


_read_rows: RowReader = take_rows


def read_rows_with(reader: RowReader) -> None:
    """Let `lookup` use a backend's own, faster way to read a table's rows."""
    global _read_rows
    _read_rows = reader


def lookup(table: keras.Variable, ids: Tensor) -> Tensor:
    """`table[ids]`. Every layer reads its table through this."""
    return _read_rows(table, ops.convert_to_tensor(ids))


def scaled_rows(table: keras.Variable, entries: dict[str, Tensor]) -> Tensor:
    """x * v for every entry: `(batch, entries, ...)`."""
    values = ops.cast(entries["values"], table.dtype)
    for _ in table.shape[1:]:
        values = values[..., None]
    return lookup(table, entries["ids"]) * values


def require_entries(layer: Layer, input_shape: Any) -> None:
    if not isinstance(input_shape, dict):
        raise InputError(
            f"{type(layer).__name__} takes entries, a dict of ids, fields and values. "
            "Make them from a tensor of ids with fm_keras.layers.EntriesFromIds."
        )


def within_fields(entries: dict[str, Tensor], n_fields: int) -> dict[str, Tensor]:
    """The entries, with NaN as the value of any whose field does not exist: it would count in another row."""
    fields = ops.clip(entries["fields"], 0, n_fields - 1)
    values = nan_unless(ops.equal(fields, entries["fields"]), entries["values"])
    return {"ids": entries["ids"], "fields": fields, "values": values}


def nan_unless(is_valid: Tensor, values: Tensor) -> Tensor:
    """The values, with NaN for faulty entries. Compiled code cannot raise an error, but a NaN reaches the score."""
    return ops.where(is_valid, values, ops.cast(np.nan, values.dtype))


def with_own_seed(initializer: Any) -> Any:
    """The initializer, cloned if it is random and has no seed. It would else repeat its numbers at every call."""
    config = initializer.get_config() if isinstance(initializer, keras.Initializer) else {}
    if "seed" in config and config["seed"] is None:
        return initializer.from_config(config)
    return initializer


def sum_by_field(rows: Tensor, fields: Tensor, n_fields: int) -> Tensor:
    """The sum of each field's rows: `(batch, entries, ...)` to `(batch, n_fields, ...)`. An absent field is zero."""
    batch, rest = ops.shape(fields)[0], rows.shape[2:]
    segments = fields + n_fields * ops.arange(batch, dtype=fields.dtype)[:, None]
    sums = ops.segment_sum(ops.reshape(rows, (-1, *rest)), ops.reshape(segments, (-1,)), batch * n_fields)
    return ops.reshape(sums, (batch, n_fields, *rest))


class FeatureTable(Layer):
    """An embedding table: a layer whose `kernel` has one row for each feature."""

    def add_table(self, shape: tuple[int, ...], initializer: Any) -> None:
        self.kernel = self.add_weight(
            name="kernel", shape=shape, initializer=with_own_seed(initializer), autocast=False
        )


@serializable
class Linear(FeatureTable):
    """The linear term, `b + sum_i w_i x_i`. It is for entries what `Dense(units)` is for a matrix.

    It has `(input_dim + 1) units` parameters.

    Args:
        input_dim: The number of features.
        units: The number of outputs.
        kernel_initializer: The Keras initializer of the weights.

    Returns:
        The `(batch, units)` sums, when called on entries.
    """

    def __init__(self, input_dim: int, units: int = 1, kernel_initializer: Any = "zeros", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.units = input_dim, units
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Any) -> None:
        require_entries(self, input_shape)
        self.add_table((self.input_dim, self.units), self.kernel_initializer)
        self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros")

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        total = ops.sum(scaled_rows(self.kernel, entries), axis=1)
        return ops.cast(total, self.compute_dtype) + self.bias


@serializable
class FieldEmbedding(FeatureTable):
    """An embedding table that gives one vector for each field, the sum of `x_i v_i` over the field's entries.

    Args:
        input_dim: The number of features, and so of the table's rows.
        n_fields: The number of fields, or None for one vector for each entry.
        output_dim: The length of each vector, k.
        kernel_initializer: The Keras initializer of the table.

    Returns:
        The `(batch, n_fields, output_dim)` vectors, when called on entries.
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
        require_entries(self, input_shape)
        self.add_table((self.input_dim, self.output_dim), self.kernel_initializer)

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        if self.n_fields is None:
            return ops.cast(scaled_rows(self.kernel, entries), self.compute_dtype)
        return ops.cast(self._by_field(entries, self.n_fields), self.compute_dtype)

    def _by_field(self, entries: dict[str, Tensor], n_fields: int) -> Tensor:
        rows, fields = lookup(self.kernel, entries["ids"]), entries["fields"]

        def sums() -> Tensor:
            checked = within_fields(entries, n_fields)
            return sum_by_field(rows * ops.cast(checked["values"], rows.dtype)[..., None], checked["fields"], n_fields)

        if fields.shape[1] not in (None, n_fields):  # JAX needs both branches below to have one shape
            return sums()
        width = ops.shape(fields)[1]
        is_one_hot = ops.logical_and(ops.equal(fields, ops.arange(width)), ops.equal(entries["values"], 1))
        by_field = ops.cond(ops.logical_and(ops.equal(width, n_fields), ops.all(is_one_hot)), lambda: rows, sums)
        return ops.reshape(by_field, (-1, n_fields, self.output_dim))

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, int | None, int]:
        batch, n_entries = input_shape["ids"]
        return (batch, self.n_fields or n_entries, self.output_dim)
