"""A chunk of raw rows with named columns, whatever it came from."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fm_keras.core.errors import InputError
from fm_keras.io.cells import Cells, Locate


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


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()
