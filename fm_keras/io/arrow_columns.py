"""Joining and converting columns without rounding an id, as a detour through floats would."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fm_keras.core.errors import InputError

EXACT_IN_A_FLOAT = 2**53


def to_series(column: Any) -> pd.Series:
    """A pandas column from an Arrow array, a list or a series."""
    if isinstance(column, pd.Series):
        return column.reset_index(drop=True)
    if isinstance(column, list | tuple):
        has_large_ids = any(pd.api.types.is_integer(value) and abs(value) >= EXACT_IN_A_FLOAT for value in column)
        series = pd.Series(column)
        return pd.Series(column, dtype=object) if has_large_ids and series.dtype.kind == "f" else series
    if pa.types.is_integer(column.type) and column.null_count:
        sign = "Int" if pa.types.is_signed_integer(column.type) else "UInt"
        nullable = pd.api.types.pandas_dtype(f"{sign}{column.type.bit_width}")
        return column.to_pandas(types_mapper={column.type: nullable}.get)
    return column.to_pandas(integer_object_nulls=True)


def dense(column: pd.Series) -> pd.Series:
    """The column with all its values stored. Arrow has no sparse ones, such as `get_dummies(sparse=True)` makes."""
    if not isinstance(column.dtype, pd.SparseDtype):
        return column
    return pd.Series(np.asarray(column), column.index, name=column.name)


def with_plain_type(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The column without string views, which few of Arrow's functions take, and with int32 dictionary indices."""
    plain = _plain_type(column.type)
    return column if plain == column.type else column.cast(plain)


def with_periods(column: pa.Array | pa.ChunkedArray, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    """The column with its type of pandas periods, which Arrow drops until pandas has converted one in this process."""
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") != b"pandas.period" or column.type != pa.int64():
        return column
    frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
    return pa.array(pd.PeriodIndex([], freq=frequency)).type.wrap_array(column)


def join_columns(name: str, pieces: Sequence[Any]) -> pa.ChunkedArray | list[Any]:
    """One column from its pieces. Pieces whose types have no exact common type are joined as text."""
    if any(isinstance(piece, list) for piece in pieces):
        return [value for piece in pieces for value in (piece if isinstance(piece, list) else piece.to_pylist())]
    with suppress(pa.ArrowException):
        return pa.concat_tables([pa.table({name: piece}) for piece in pieces], promote_options="permissive")[name]
    try:
        return pa.concat_tables([pa.table({name: piece.cast(pa.large_string())}) for piece in pieces])[name]
    except pa.ArrowException:
        types = " and ".join(dict.fromkeys(str(piece.type) for piece in pieces))
        raise InputError(f"Column {name!r} holds {types} in different files. Save it with one type.") from None


def is_list_type(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _plain_type(kind.value_type), kind.ordered)
    if is_list_type(kind) and _plain_type(kind.value_type) != kind.value_type:
        return pa.large_list(_plain_type(kind.value_type))
    return kind
