"""A chunk of raw rows, whatever it came from, with columns that can name their own faults."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.errors import InputError

Locate = Callable[[int], str]
TAG_SEPARATOR = "|"


@dataclass(frozen=True)
class Cells:
    """One column, as its distinct values and each row's index into them.

    Work on a column is done once for each distinct value. A list is its items joined by `|`.
    """

    name: str
    distinct: pa.Array
    index: np.ndarray
    locate: Locate
    holds_lists: bool = False

    def refuse(self, is_bad: np.ndarray, problem: str) -> None:
        """Raise for the first row whose distinct value is marked as bad."""
        if is_bad.any() and (bad_rows := is_bad[self.index]).any():
            row = int(bad_rows.argmax())
            value = self.distinct[self.index[row]].as_py()
            shown = "an empty cell" if value in (None, "") else repr(value)[:80]
            raise InputError(f"{self.locate(row)}, column {self.name!r}: {shown} {problem}")

    def counts(self) -> np.ndarray:
        return np.bincount(self.index, minlength=len(self.distinct))

    @staticmethod
    def of(name: str, values: Any, locate: Locate = "Row {}".format) -> Cells:
        array = _to_arrow(name, values)
        holds_lists = any(test(array.type) for test in _LIST_TESTS)
        if holds_lists:
            array = pc.binary_join(_as_text_lists(array), TAG_SEPARATOR)
        if pa.types.is_dictionary(array.type) and array.null_count:
            array = array.dictionary_decode()
        if pa.types.is_duration(array.type):
            array = pa.array(array.to_pandas().dt.total_seconds(), from_pandas=True)
        if pa.types.is_null(array.type):
            array = array.cast(pa.string())
        if pa.types.is_nested(array.type):
            raise InputError(f"Column {name!r} holds {array.type}, but an argument must be a string, number or list.")
        coded = array if pa.types.is_dictionary(array.type) else pc.dictionary_encode(array, null_encoding="encode")
        return Cells(name, coded.dictionary, coded.indices.to_numpy(), locate, holds_lists)


class Table:
    """Named columns of equal length. A name is found whatever its letter case and spacing."""

    def __init__(self, columns: Mapping[str, Any], rows: int, source: str, locate: Locate) -> None:
        self._columns, self._rows, self.source, self.locate = dict(columns), rows, source, locate

    def __len__(self) -> int:
        return self._rows

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns.values())

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column name."""
        if name in self._columns:
            return name
        matches = [own for own in self._columns if _folded(own) == _folded(name)]
        return matches[0] if len(matches) == 1 else None

    def spelling(self, name: str) -> str:
        if (own := self.find(name)) is None:
            shown = ", ".join(self.names[:45]) + (", ..." if len(self.names) > 45 else "")
            raise InputError(f"{self.source} has no column {name!r}. Its columns are: {shown}")
        return own

    def raw(self, name: str) -> Any:
        return self._columns[self.spelling(name)]

    def cells(self, name: str) -> Cells:
        return Cells.of(name, self.raw(name), self.locate)

    def to_frame(self) -> pd.DataFrame:
        columns = {name: self.cells(name) for name in self.names}
        return pd.DataFrame({name: cells.distinct.take(cells.index).to_pandas() for name, cells in columns.items()})

    @staticmethod
    def from_frame(frame: pd.DataFrame) -> Table:
        names = unique_names([str(name) for name in frame.columns], "The frame")
        columns = {name: frame.iloc[:, position] for position, name in enumerate(names)}
        return Table(columns, len(frame), "The frame", lambda row: f"Row {frame.index[row]}")


def unique_names(names: Sequence[str], source: str) -> Sequence[str]:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{source} has two columns named {twice!r}. Rename one.")
    return names


_LIST_TESTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def _to_arrow(name: str, values: Any) -> pa.Array:
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        series = values if isinstance(values, pd.Series) else pd.Series(values)
        if series.dtype.kind == "c":
            raise InputError(f"Complex data not supported, in column {name!r}.")
        values_type = series.cat.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
        if isinstance(values_type, pd.IntervalDtype | pd.PeriodDtype):
            series = series.astype("str")
        kind = pd.api.types.infer_dtype(series) if series.dtype == object else ""
        if kind.startswith("mixed") or kind in ("integer", "unknown-array"):  # Arrow would round or refuse these
            is_list = series.map(lambda value: isinstance(value, list | tuple | set | frozenset | np.ndarray))
            spell = _spell_list if is_list.any() else _spell
            values = pa.array(
                [spell(value) for value in series], pa.list_(pa.string()) if is_list.any() else pa.string()
            )
        else:
            values = pa.array(series.astype(np.float32) if series.dtype == np.float16 else series, from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _spell(value: Any) -> str | None:
    return None if pd.api.types.is_scalar(value) and pd.isna(value) else str(value)


def _spell_list(value: Any) -> list[str | None]:
    return [_spell(item) for item in value] if pd.api.types.is_list_like(value) else [_spell(value)]


def _as_text_lists(array: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    items = array.flatten().cast(pa.string()).fill_null("")
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), items)
