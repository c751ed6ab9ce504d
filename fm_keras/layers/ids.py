"""The way from a plain tensor of ids to the table layers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import keras
from keras import ops

from fm_keras.core.errors import InputError, check_number
from fm_keras.layers.base import Layer, Tensor, serializable
from fm_keras.layers.tables import nan_unless

FLOAT32_IDS = 2**24  # from here on, float32 rounds some whole numbers to others


@serializable
class EntriesFromIds(Layer):
    """Makes the entries that the table layers take from a tensor of ids, with one column for each field.

    An id that is negative, fractional or beyond its column's size never counts as another. The table that reads it
    raises an error or, in compiled code, scores its row NaN. The layer has no parameters.

    Args:
        sizes: The number of ids in each column, if every column counts from 0. The columns then take their rows one
            after another, in tables of `input_dim=sum(sizes)`. Without it, an id is a row.

    Returns:
        A dict of `ids`, `fields` and `values`, when called on `(batch, F)` ids. A second `(batch, F)` tensor gives the
        values, which are otherwise 1.

    >>> entries = EntriesFromIds([3, 2])(ops.array([[2, 1]]))
    >>> ops.convert_to_numpy(entries["ids"]).tolist()
    [[2, 4]]
    """

    def __init__(self, sizes: Sequence[int] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = False  # mixed precision would round ids that come as floats
        self.sizes: tuple[int, ...] | None = None
        if sizes is not None:
            if isinstance(sizes, int):
                raise InputError("sizes needs one number for each column. If the columns share their ids, omit it.")
            for size in sizes:
                check_number("Each of sizes", size, 1, whole=True)
            self.sizes = tuple(int(size) for size in sizes)

    def build(self, ids_shape: Any) -> None:
        if len(ids_shape) != 2:
            raise InputError(f"The ids must have the shape (batch, fields), not {tuple(ids_shape)}.")
        if self.sizes is not None and ids_shape[1] not in (None, len(self.sizes)):
            raise InputError(f"The ids have {ids_shape[1]} columns, but sizes has {len(self.sizes)} items.")

    def call(self, ids: Tensor, values: Tensor | None = None) -> dict[str, Tensor]:
        rows, is_valid = _as_int32(ids)
        if self.sizes is not None:
            starts = [0, *accumulate(self.sizes[:-1])]
            is_valid = ops.logical_and(is_valid, rows < ops.array(self.sizes, "int32"))
            rows = rows + ops.array(starts, "int32")
        shape = ops.shape(rows)
        values = ops.ones(shape, self.compute_dtype) if values is None else ops.cast(values, self.compute_dtype)
        return {
            "ids": ops.where(is_valid, rows, -1),
            "fields": ops.broadcast_to(ops.arange(shape[1], dtype="int32"), shape),
            "values": nan_unless(is_valid, values),
        }

    def compute_output_spec(self, ids: Tensor, values: Tensor | None = None) -> dict[str, keras.KerasTensor]:
        dtypes = {"ids": "int32", "fields": "int32", "values": self.compute_dtype}
        return {name: keras.KerasTensor(ids.shape, dtype) for name, dtype in dtypes.items()}


def _as_int32(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The ids, and which of them are whole numbers from 0 that no rounding has changed."""
    dtype = keras.backend.standardize_dtype(ids.dtype)
    if dtype in ("float16", "bfloat16"):
        raise InputError(f"{dtype} cannot hold ids. Start the model with keras.Input(shape, dtype='int32').")
    whole = ops.cast(ids, "int32")
    is_valid = ops.logical_and(whole >= 0, ops.cast(whole, dtype) == ids)
    if dtype == "float32":
        is_valid = ops.logical_and(is_valid, whole < FLOAT32_IDS)
    return whole, is_valid
