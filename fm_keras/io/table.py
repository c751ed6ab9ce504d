"""A chunk of raw rows with named columns, whatever it came from."""

from __future__ import annotations

import copy
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

import pandas as pd
import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.io.arrow_columns import dense, join_columns, to_series, with_periods, with_plain_type
from fm_keras.io.cells import Cells, Locate

CHUNK_ROWS = 100_000  # about as many as a reader gives at a time
MOST_NAMES_SHOWN = 45


class Table:
    """Named columns of equal length. A name is found whatever its letter case and spacing.

    Args:
        columns: Each a pandas series, an Arrow array or a list.
        rows: Their length.
        source: What messages call the table.
        locate: What messages call a row, given its position.
        advice: What to try if the header does not look like one.
        packed: The columns are text, which is dictionary-encoded only to save memory.
        open_ended: The rows were records, so a column that is not there is a column of missing values.

    Attributes:
        is_array: It came without names, so its columns are named by their positions.
    """

    is_array = False

    def __init__(
        self,
        columns: Mapping[str, Any],
        rows: int,
        source: str,
        locate: Locate,
        *,
        advice: str = "",
        packed: bool = False,
        open_ended: bool = False,
    ) -> None:
        self._columns, self._rows, self.source, self.locate = dict(columns), rows, source, locate
        self._advice, self._packed, self._open_ended = advice, packed, open_ended
        self._unlisted: set[str] = set()

    def __len__(self) -> int:
        return self._rows

    @property
    def names(self) -> list[str]:
        return [name for name in self._columns if name not in self._unlisted]

    @property
    def nbytes(self) -> int:
        about_a_list = 64 * self._rows
        return sum(getattr(column, "nbytes", about_a_list) for column in self._columns.values())

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column's name, or None if it has no such column."""
        if name in self._columns:
            return name
        matches = [own for own in self._columns if folded(own) == folded(name)]
        return matches[0] if len(matches) == 1 else None

    def spelling(self, name: str) -> str:
        """The table's own spelling of a column's name. A column that it lacks is an error."""
        if (own := self.find(name)) is None:
            raise self._lacks(f"no column {name!r}")
        return own

    def require(self, names: Iterable[str]) -> None:
        """Refuse a table that lacks any of these columns, or records that hold none of them."""
        found = {name: self.find(name) for name in names}
        missing = [name for name, own in found.items() if own is None]
        if missing and not self._open_ended:
            others = f", nor {_listed(map(repr, missing[1:]))}" if missing[1:] else ""
            raise self._lacks(f"no column {missing[0]!r}{others}")
        if missing and len(missing) == len(found):
            raise self._lacks(f"no column of those that are needed ({_listed(map(repr, missing))})")
        for name, own in found.items():
            if own != name and own in found:  # one column must not stand for both `a` and `A`
                raise self._lacks(f"no column {name!r}")

    def header_advice(self) -> str:
        """A sentence on how else to read a file whose header does not look like one. Otherwise empty."""
        return self._advice

    def raw(self, name: str) -> Any:
        """A column as it is stored: a pandas series, an Arrow array or a list."""
        if self._open_ended and name not in self._columns and folded(name) not in map(folded, self._columns):
            return [None] * self._rows
        return self._columns[self.spelling(name)]

    def cells(self, name: str) -> Cells:
        return Cells.of(name, self.raw(name), self.locate)

    def with_constants(self, values: Mapping[str, str | None], listed: bool = True) -> Table:
        """A table with more columns of one value each. Those that are not `listed` are found only by their name."""
        added = {name: value for name, value in values.items() if self.find(name) is None}
        table = copy.copy(self)
        table._columns = self._columns | {
            name: pa.repeat(pa.scalar(value, pa.string()), self._rows) for name, value in added.items()
        }
        if not listed:
            table._unlisted = self._unlisted | set(added)
        return table

    def series(self, name: str) -> pd.Series:
        """A column as a pandas series of its own type. Whole numbers beside gaps stay whole."""
        return to_series(self._unpacked(name))

    def to_frame(self) -> pd.DataFrame:
        columns = {name: self.series(name) for name in self.names}
        return pd.DataFrame(columns, index=pd.RangeIndex(self._rows))

    @staticmethod
    def from_frame(frame: pd.DataFrame) -> Table:
        names = unique_names([str(name) for name in frame.columns.tolist()], "The frame")
        columns = {name: dense(column) for name, (_, column) in zip(names, frame.items(), strict=True)}
        return Table(columns, len(frame), "The frame", lambda row: f"Row {frame.index[row]}")

    @staticmethod
    def from_arrow(
        table: pa.Table | pa.RecordBatch,
        source: str = "The table",
        locate: Locate = "Row {}".format,
        open_ended: bool = False,
    ) -> Table:
        """A table of Arrow's columns, less the one in which pandas stores an index that has no name."""
        names = [name for name in unique_names(table.schema.names, source) if not name.startswith("__index_level_")]
        columns = {name: with_plain_type(with_periods(table.column(name), table.schema.field(name))) for name in names}
        return Table(columns, len(table), source, locate, open_ended=open_ended)

    @staticmethod
    def from_records(
        records: Sequence[Mapping[Any, Any]], source: str = "The input", locate: Locate = "Row {}".format
    ) -> Table:
        """A table from one dict for each row. Keys that differ only in case or spacing are one column."""
        layouts = dict.fromkeys(map(tuple, records))
        column_of = _first_spellings(list(layouts))
        columns: dict[str, list[Any]] = {name: [None] * len(records) for name in column_of.values()}
        for row, record in enumerate(records):
            for key, value in record.items():
                columns[column_of[key]][row] = value
        return Table(columns, len(records), source, locate, open_ended=True)

    @staticmethod
    def concat(parts: Sequence[Table], source: str) -> Table:
        """One table of the rows of all these chunks. A column that a part lacks is missing there."""
        if len(parts) == 1:
            return parts[0]
        starts = [0, *accumulate(map(len, parts))]
        places = [part.locate for part in parts]

        def locate(row: int) -> str:
            part = bisect_right(starts, row) - 1
            return places[part](row - starts[part])

        column_of = _first_spellings([list(part._columns) for part in parts])
        pieces = {name: [pa.nulls(len(part)) for part in parts] for name in column_of.values()}
        for position, part in enumerate(parts):
            for own in part._columns:
                pieces[column_of[own]][position] = part._unpacked(own)
        columns = {name: join_columns(name, arrays) for name, arrays in pieces.items()}
        table = Table(columns, starts[-1], source, locate, advice=parts[0]._advice, open_ended=parts[0]._open_ended)
        table._unlisted = parts[0]._unlisted
        return table

    def _unpacked(self, name: str) -> Any:
        column = self.raw(name)
        return column.cast(pa.large_string()) if self._packed else column

    def _lacks(self, what: str) -> InputError:
        message = f"{self.source} has {what}. Its columns are: {_listed(self.names)}"
        return InputError(f"{message}. {self._advice}" if self._advice else message)


def unique_names(names: Sequence[str], source: str, advice: str = "") -> Sequence[str]:
    """The names themselves. One that occurs twice is an error."""
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise InputError(f"{source} has two columns named {twice!r}. {advice or 'Rename one.'}")
    return names


@lru_cache(maxsize=1 << 14)
def folded(name: str) -> str:
    """What is left of a column's name without its letter case and spacing."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def _first_spellings(headers: Sequence[Sequence[Any]]) -> dict[Any, str]:
    """Each name's first spelling in any header. Names that stand side by side in one header stay apart."""
    if len(headers) == 1:
        return {name: str(name) for name in headers[0]}
    side_by_side = set()
    for header in headers:
        counts = Counter(folded(str(name)) for name in header)
        side_by_side |= {name for name, count in counts.items() if count > 1}
    first: dict[str, str] = {}
    spellings = {}
    for name in dict.fromkeys(chain.from_iterable(headers)):
        text = str(name)
        spellings[name] = text if folded(text) in side_by_side else first.setdefault(folded(text), text)
    return spellings


def _listed(names: Iterable[str]) -> str:
    shown = list(names)
    if len(shown) > MOST_NAMES_SHOWN:
        shown[MOST_NAMES_SHOWN:] = ["..."]
    return ", ".join(shown)
