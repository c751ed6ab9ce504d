"""Counts the cells that an encoder could not read in their column's role, and warns of them once for each call."""

from collections.abc import Mapping, Sequence

import numpy as np

from fm_keras.core.warnings import warn
from fm_keras.features.encoders.coding import UNCLEAR_ID
from fm_keras.features.encoders.columns import NOT_A_DATE, Category, Column, Date, Integer
from fm_keras.features.parsing.values import NOT_A_NUMBER, matches, tokens
from fm_keras.io.cells import Cells

_NO_VALUE = r"(?i)^(unknown|missing|undefined|not available|n\.a\.?|nil|tbd|--+)$"


class OddCells:
    """Counts words among numbers or dates, and ids that have lost digits, in all the chunks of one call.

    Args:
        columns: The fitted columns.
        known_words: By column, the words that fitting has already warned of.
    """

    def __init__(self, columns: Sequence[Column], known_words: Mapping[str, Sequence[str]]) -> None:
        self._columns, self._known_words = {column.name: column for column in columns}, known_words
        self._rows = 0
        self._odd_rows: dict[str, int] = {}
        self._first_odd: dict[str, str] = {}
        self._first_unclear: dict[str, str] = {}

    def see(self, chunk: Sequence[Cells], odd_values: Sequence[np.ndarray | None]) -> None:
        """Take one chunk's columns, each with a mask of the distinct values that its encoder could not read."""
        for cells, is_odd in zip(chunk, odd_values, strict=True):
            if is_odd is not None and np.count_nonzero(is_odd):
                self._count_odd(cells, is_odd)
            column = self._columns[cells.name]
            if isinstance(column, Category) and not cells.holds_lists:
                is_unclear = column.vocabulary.is_unclear(cells.distinct)
                if np.count_nonzero(is_unclear) and is_unclear[cells.index].any():
                    self._first_unclear.setdefault(cells.name, cells.first(is_unclear))
        self._rows += len(chunk[0])

    def messages(self) -> dict[str, str]:
        """The warning for each column that has such cells."""
        messages = {}
        for name, column in self._columns.items():
            if name in self._first_unclear:
                messages[name] = f"{self._first_unclear[name]} {UNCLEAR_ID}"
            elif name in self._odd_rows:
                messages[name] = (
                    f"{self._first_odd[name]} is not a {'date' if isinstance(column, Date) else 'number'}. "
                    f"Such cells count as missing, in {self._odd_rows[name]:,} of {self._rows:,} rows."
                )
        return messages

    def report(self) -> None:
        """Give each of the `messages` as a `DataWarning`."""
        for message in self.messages().values():
            warn(message)

    def _count_odd(self, cells: Cells, is_odd: np.ndarray) -> None:
        """Count the words that are new. If numbers or dates are the exception, refuse the column as a wrong one."""
        column, text, counts = self._columns[cells.name], tokens(cells.distinct), cells.counts()
        known, is_new = set(self._known_words.get(cells.name, ())), is_odd.copy()
        is_new[is_odd] = [word not in known for word in text.filter(is_odd).to_pylist()]
        if not counts[is_new].any():
            return
        is_foreign = is_new & ~matches(text, _NO_VALUE)
        if not isinstance(column, Integer) and counts[is_foreign].sum() > len(cells) / 2:
            cells.refuse(is_foreign, NOT_A_DATE if isinstance(column, Date) else NOT_A_NUMBER)
        self._first_odd.setdefault(cells.name, cells.first(is_new))
        self._odd_rows[cells.name] = self._odd_rows.get(cells.name, 0) + int(counts[is_new].sum())
