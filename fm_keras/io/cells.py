"""One raw column, whatever it came from, which can name its own faults."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError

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


_LIST_TESTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)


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
