"""User and item ids. They are compared as the encoder compares values, and given back as they came."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.features.encoders.coding import Vocabulary
from fm_keras.features.encoders.saved_columns import as_data
from fm_keras.features.events.ids import empty_vocabulary, id_numbers, id_tokens, with_tokens
from fm_keras.features.parsing.values import is_null, matches, tokens
from fm_keras.io.cells import Cells
from fm_keras.io.table import Table

# The types of id that can be read back from text, by their names.
FROM_TEXT: dict[str, Callable[[str], Any]] = {kind.__name__: kind for kind in (int, float, str, Decimal, UUID)}


@dataclass(frozen=True)
class IdMap:
    """Numbers ids in the order in which they came, so that a number never changes.

    Attributes:
        ids: As they were first written, all of one type.
        vocabulary: Their tokens, and which differences between tokens do not count.
    """

    ids: pd.Index
    vocabulary: Vocabulary

    @staticmethod
    def empty_for(columns: Iterable[Cells]) -> IdMap:
        """A map without ids, that compares them as these columns need."""
        return IdMap(pd.Index([]), empty_vocabulary(columns))

    def __len__(self) -> int:
        return len(self.ids)

    def numbers(self, cells: Cells) -> np.ndarray:
        """The number of each row's id, or -1 if it is unknown or missing."""
        (numbers,) = id_numbers(self.vocabulary, [cells])
        return np.where(numbers < len(self), numbers, -1)

    def exact_numbers(self, ids: Any) -> np.ndarray | None:
        """The numbers of a list of known ids, if all are text or integers just as they were first written, or None.

        It skips the comparison of spellings, which takes longer than ranking a few hundred items.
        """
        if isinstance(ids, np.ndarray | pd.Index):
            ids = ids.tolist()
        if not isinstance(ids, list | tuple | set | range) or not set(map(type, ids)) <= {str, int}:
            return None
        try:
            return np.fromiter(map(self._number_of.__getitem__, ids), int, len(ids))
        except KeyError:
            return None

    def item_numbers(self, ids: pd.Series, column: str, adding_method: str) -> np.ndarray:
        """The number of each of these items. An unknown one is refused, with the method that would add it."""
        numbers = self.numbers(cells := required_ids(Cells.of(column, ids)))
        if (numbers < 0).any():
            raise InputError(f"The item {first_unknown(cells, numbers)!r} is not known. Add it with {adding_method}.")
        return numbers

    def extended(self, table: Table, column: str) -> tuple[IdMap, np.ndarray]:
        """The map with the column's new ids too, and the number of each row's id."""
        cells = required_ids(table.cells(column))
        if pa.types.is_floating(cells.distinct.type):
            is_rounded = np.spacing(np.abs(cells.distinct.to_numpy(zero_copy_only=False))) > 1
            cells.refuse(is_rounded, "is a float too large to have all its digits. Read the ids as integers or text.")
        text = id_tokens(self.vocabulary, cells)
        vocabulary = with_tokens(self.vocabulary, text.take(pd.unique(cells.index)))
        (numbers,) = id_numbers(vocabulary, [cells])
        if not (new_tokens := vocabulary.tokens[len(self) :]):
            return self, numbers
        new_rows = np.flatnonzero(numbers >= len(self))
        first_rows = new_rows[np.unique(numbers[new_rows], return_index=True)[1]]
        ids = _of_one_type(self.ids, table.series(column).iloc[first_rows], new_tokens)
        if ids is None:
            warn(f"No one type holds all ids of column {column!r}, so from now on they are given back as text.")
            ids = pd.Index(vocabulary.tokens)
        return IdMap(ids, vocabulary), numbers

    def as_text(self) -> list[str]:
        """The ids as text: as they were written if they are text, and otherwise their tokens."""
        return self.ids.tolist() if isinstance(self.ids[0], str) else self.vocabulary.tokens

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """The arrays that a file holds. Ids are Parquet, or where that lacks their type, text under the type's name."""
        frame = self.ids.to_frame(index=False, name="id")
        if self.ids.dtype == object and pd.api.types.infer_dtype(self.ids).startswith(("integer", "mixed")):
            frame = pd.DataFrame({type(self.ids[0]).__name__: self.vocabulary.tokens})
        reading = json.dumps(as_data(replace(self.vocabulary, tokens=[])))
        return {f"{prefix}ids": np.frombuffer(frame.to_parquet(), np.uint8), f"{prefix}reading": np.array(reading)}

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray], prefix: str = "") -> IdMap:
        """The map that `to_arrays` wrote under this prefix."""
        ((name, ids),) = pd.read_parquet(io.BytesIO(arrays[f"{prefix}ids"].tobytes())).items()
        vocabulary, cells = Vocabulary(**json.loads(str(arrays[f"{prefix}reading"]))), Cells.of("id", ids)
        vocabulary = replace(vocabulary, tokens=id_tokens(vocabulary, cells).take(cells.index).to_pylist())
        return IdMap(pd.Index(list(map(FROM_TEXT[name], ids)) if name in FROM_TEXT else ids.rename(None)), vocabulary)

    @cached_property
    def _number_of(self) -> dict[Any, int]:
        return {one: number for number, one in enumerate(self.ids.tolist())}


def required_ids(cells: Cells) -> Cells:
    """Refuse a column of ids in which one is missing, and otherwise return it."""
    cells.refuse(is_null(tokens(cells.distinct)), "is not an id.")
    return cells


def refuse_repeats(cells: Cells, numbers: np.ndarray) -> None:
    """Refuse a column that must have one row for each id, if any of its ids' numbers recurs."""
    if (is_repeat := pd.Index(numbers).duplicated()).any():
        row = int(is_repeat.argmax())
        written = cells.distinct[cells.index[row]].as_py()
        raise InputError(f"{cells.locate(row)}: {written!r} is listed twice. Give one row for each id.")


def first_unknown(cells: Cells, numbers: np.ndarray) -> Any:
    """The first of a column's ids whose number is -1, for a message."""
    return cells.distinct[cells.index[numbers.argmin()]].as_py()


def whole_numbers(cells: Cells) -> np.ndarray:
    """A column of positions or ranks as integers, also from a file that holds them as text."""
    text = tokens(cells.distinct)
    cells.refuse(~matches(text, r"^\d{1,18}$"), "is not a whole number.")
    return text.take(cells.index).cast("int64").to_numpy()


def _of_one_type(known: pd.Index, new: pd.Series, new_tokens: list[str]) -> pd.Index | None:
    """The known ids and then the new ones, in the type of the first. None if that type would change an id."""
    values = [value.item() if isinstance(value, np.generic) else value for value in new.tolist()]
    first = known[:1] if len(known) else pd.Index(new[:1].to_numpy())
    kind = type((known[:1].tolist() or values)[0])
    if any(type(value) is not kind for value in values):
        try:
            values = list(map(FROM_TEXT[kind.__name__], new_tokens))
        except (KeyError, ValueError, ArithmeticError):
            return None
        if tokens((cells := Cells.of("id", values)).distinct).take(cells.index).to_pylist() != new_tokens:
            return None
    values = known.tolist() + values
    if first.dtype.kind in "iuf":
        with suppress(OverflowError):  # larger or finer numbers need a larger type
            if (narrow := np.array(values, first.dtype)).tolist() == values:
                return pd.Index(narrow)
    return pd.Index(values)
