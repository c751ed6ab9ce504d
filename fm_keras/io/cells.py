"""One raw column, whatever it came from, which can name its own faults."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError
from fm_keras.io.arrow_columns import is_list_type

Locate = Callable[[int], str]
TAG_SEPARATOR = "|"
ITEM_BREAK = "\x1f"  # ASCII's unit separator, which no item of a list holds

_PYTHON_LISTS = (list, tuple, set, frozenset, np.ndarray)
_PLAIN_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_WITH_NULLS = pc.DictionaryEncodeOptions("encode")


class Cells:
    """One column, as its distinct values and each row's index into them.

    Work on a column is done once for each distinct value.
    """

    holds_lists = False

    def __init__(self, name: str, distinct: pa.Array, index: np.ndarray, locate: Locate) -> None:
        self.name, self.distinct, self.index, self.locate = name, distinct, index, locate

    def __len__(self) -> int:
        return len(self.index)

    @staticmethod
    def of(name: str, values: Any, locate: Locate = "Row {}".format) -> Cells:
        """The cells of a pandas series, an Arrow or NumPy array, or a list. `locate` names a row in messages."""
        try:
            plain = _plain_array(values) if isinstance(values, list) else None
            if plain is not None and len(plain) == 1:
                return Cells(name, plain, np.zeros(1, np.int32), locate)
            column = _to_arrow(name, values) if plain is None else plain
            if isinstance(column, list) or is_list_type(column.type):
                return ListCells(name, column, locate)
            return Cells(name, *_distinct_and_index(name, column), locate)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError, UnicodeError) as error:
            raise InputError(f"Column {name!r} cannot be read ({error}). Convert it to text, or ignore it.") from None

    def refuse(self, is_bad: np.ndarray, problem: str) -> None:
        """Raise for the first row whose distinct value is marked as bad."""
        if np.count_nonzero(is_bad) and is_bad[self.index].any():
            raise InputError(f"{self.first(is_bad)} {problem}")

    def first(self, is_marked: np.ndarray) -> str:
        """The place and the value of the first row whose distinct value is marked, as the start of a message."""
        row = int(is_marked[self.index].argmax())
        value = self.distinct[self.index[row]].as_py()
        shown = "an empty cell" if value in (None, "") else repr(value)[:80].replace(r"\x1f", ", ")
        return f"{self.locate(row)}, column {self.name!r}: {shown}"

    def counts(self) -> np.ndarray:
        """The number of rows that have each distinct value."""
        return np.bincount(self.index, minlength=len(self.distinct))

    def take(self, rows: np.ndarray) -> Cells:
        """The cells of the given rows alone, whose values need no longer be distinct."""
        return Cells(
            self.name, self.distinct.take(self.index[rows]), np.arange(len(rows)), lambda row: self.locate(rows[row])
        )

    def flattened(self) -> Cells:
        """The cells with each list as one text: its items, however deeply nested, joined by `ITEM_BREAK`."""
        return self


class ListCells(Cells):
    """A column of lists. They are spelled out only on demand, since vectors never need it.

    A distinct value is a list's items joined by `|`.
    """

    holds_lists = True

    def __init__(self, name: str, lists: pa.Array | list[Any], locate: Locate) -> None:
        self.name, self.locate, self._lists = name, locate, lists
        if isinstance(lists, pa.Array) and pa.types.is_nested(_item_type(lists.type)):
            raise _nested(name, lists.type)

    def __len__(self) -> int:
        return len(self._lists)

    @cached_property
    def _joined(self) -> Cells:
        lists = self._lists
        if isinstance(lists, list):
            lists = pa.array([_spell_list(value) for value in lists], pa.list_(pa.string()))
        return Cells.of(self.name, _join(lists, TAG_SEPARATOR))

    @cached_property
    def distinct(self) -> pa.Array:
        return self._joined.distinct

    @cached_property
    def index(self) -> np.ndarray:  # type: ignore[override]
        return self._joined.index

    def take(self, rows: np.ndarray) -> Cells:
        lists = [self._lists[row] for row in rows] if isinstance(self._lists, list) else self._lists.take(rows)
        return ListCells(self.name, lists, lambda row: self.locate(rows[row]))

    def flattened(self) -> Cells:
        if isinstance(self._lists, list):
            text = [ITEM_BREAK.join(self._items(value)) for value in self._lists]
            return Cells.of(self.name, text, self.locate)
        return Cells.of(self.name, _join(self._lists, ITEM_BREAK), self.locate)

    def items(self) -> tuple[Cells, np.ndarray]:
        """The items of all lists, one after the other, and the length of each list."""
        lists = self._lists
        if isinstance(lists, list):
            rows = [_as_list(value) for value in lists]
            items, lengths = list(chain.from_iterable(rows)), np.array([len(row) for row in rows], np.int64)
        else:
            items, lengths = lists.flatten(), _lengths(lists)
        cells = Cells.of(self.name, items, self.locate)
        if cells.holds_lists:
            raise _nested(self.name, "lists of lists")
        return cells, lengths

    def numbers(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The length of each list and all their items, or None unless the items are plain numbers."""
        try:
            lists = pa.array(self._lists, from_pandas=True) if isinstance(self._lists, list) else self._lists
        except (pa.ArrowException, OverflowError):
            return None
        items = lists.flatten()
        if not (pa.types.is_floating(items.type) or pa.types.is_integer(items.type)):
            return None
        return _lengths(lists), items.to_numpy(zero_copy_only=False)

    def _items(self, value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            raise _nested(self.name, "lists of dicts")
        if isinstance(value, _PYTHON_LISTS):
            for item in value:
                yield from self._items(item)
        elif isinstance(value, bytes):
            yield _spell_bytes(value)
        else:
            yield _spell(value) or ""


def line_of(prefix: str, lines: np.ndarray, row: int) -> str:
    """A row's place in a file. As a `partial` it is a `Locate` that can be pickled."""
    return f"{prefix} {lines[row]}"


def _to_arrow(name: str, values: Any) -> pa.Array | list[Any]:
    """An Arrow array, or the Python objects of a column that holds lists."""
    if isinstance(values, list):
        if values and isinstance(values[0], list):
            return values
        values = pd.Series(values, dtype=object)
    if isinstance(values, pd.Series) and (values.dtype.kind in "iub" or values.dtype in (np.float32, np.float64)):
        values = pa.array(values.values, from_pandas=True)  # Arrow takes long to unwrap a series
    elif isinstance(values, pd.Series) and isinstance(values.dtype, pd.StringDtype):
        values = values.array.__arrow_array__()
    elif not isinstance(values, pa.Array | pa.ChunkedArray):
        series = values if isinstance(values, pd.Series) else pd.Series(values)
        if series.dtype.kind == "c":
            raise InputError(f"Complex data not supported, in column {name!r}.")
        values_type = series.cat.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
        if isinstance(values_type, pd.IntervalDtype | pd.PeriodDtype):
            series = series.astype("string")
        kind = pd.api.types.infer_dtype(series) if series.dtype == object else ""
        if kind.startswith("mixed") or kind in ("integer", "unknown-array"):
            objects = series.tolist()  # Arrow would round or refuse these
            if any(isinstance(value, _PYTHON_LISTS) for value in objects):
                return objects
            return pa.array([_spell(value) for value in objects], pa.string())
        values = pa.array(series.astype(np.float32) if series.dtype == np.float16 else series, from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return _unwrapped(values)


def _plain_array(values: Sequence[Any]) -> pa.Array | None:
    """An Arrow array without the cost of pandas, or None unless all values have one plain Python type."""
    kinds = set(map(type, values)) - {type(None)} or {str}
    if len(kinds) > 1 or not kinds <= _PLAIN_TYPES.keys():
        return None
    try:
        return pa.array(values, _PLAIN_TYPES[kinds.pop()])
    except OverflowError:
        return None


def _unwrapped(array: pa.Array) -> pa.Array:
    """The array in a type that Arrow's functions take, without extension types and float16."""
    if isinstance(array.type, pa.BaseExtensionType):
        if array.type.extension_name.startswith("pandas."):  # periods and intervals, spelled as in their frame
            return pa.array(array.to_pandas().astype("string"), pa.string())
        if array.type.extension_name == "arrow.uuid":
            return pa.array([raw and str(uuid.UUID(bytes=raw)) for raw in array.storage.to_pylist()], pa.string())
        return _unwrapped(array.storage)
    if pa.types.is_float16(array.type):
        return array.cast(pa.float32())
    return array


def _distinct_and_index(name: str, array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    if pa.types.is_dictionary(array.type) and array.null_count:
        array = _unwrapped(array.dictionary).take(array.indices)
    if pa.types.is_duration(array.type):
        array = pa.array(array.to_pandas().dt.total_seconds(), from_pandas=True)
    if pa.types.is_null(array.type):
        array = array.cast(pa.string())
    if pa.types.is_nested(array.type):
        raise _nested(name, array.type)
    if pa.types.is_dictionary(array.type):
        distinct, index = _unwrapped(array.dictionary), array.indices.to_numpy().astype(np.intp)
    else:
        coded = pc.call_function("dictionary_encode", [array], _WITH_NULLS)
        distinct, index = coded.dictionary, coded.indices.to_numpy()
    return _without_bytes(distinct), index


def _without_bytes(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.array([None if raw is None else _spell_bytes(raw) for raw in array.to_pylist()], pa.string())
    return array


def _spell_bytes(raw: bytes) -> str:
    """Bytes as the text that they encode, or else in hex, with a UUID's hyphens if they have its length."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return str(uuid.UUID(bytes=raw)) if len(raw) == 16 else raw.hex()


def _spell(value: Any) -> str | None:
    return None if pd.api.types.is_scalar(value) and pd.isna(value) else str(value)


def _as_list(value: Any) -> Sequence[Any]:
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, _PYTHON_LISTS):
        return value if isinstance(value, list) else list(value)
    return [] if _spell(value) is None else [value]


def _spell_list(value: Any) -> list[str | None]:
    return [_spell(item) for item in value] if pd.api.types.is_list_like(value) else [_spell(value)]


def _item_type(kind: pa.DataType) -> pa.DataType:
    return _item_type(kind.value_type) if is_list_type(kind) else kind


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _join(lists: pa.Array, separator: str) -> pa.Array:
    items = _unwrapped(lists.flatten())
    if is_list_type(items.type):
        items = _join(items, separator)
    ends = np.append(0, np.cumsum(_lengths(lists))).astype(np.int32)
    text = _without_bytes(items).cast(pa.string()).fill_null("")
    return pc.binary_join(pa.ListArray.from_arrays(ends, text), separator)


def _nested(name: str, kind: Any) -> InputError:
    return InputError(
        f"Column {name!r} holds {kind}, but an argument must be a string, number or list of those. "
        "Make a column of each part that matters, or ignore it."
    )
