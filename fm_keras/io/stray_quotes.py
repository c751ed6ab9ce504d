"""Telling a quoted cell with line breaks from rows that two stray quotes have swallowed.

Both are valid CSV. But swallowed rows still look like rows: each line has a cell for every column.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from fm_keras.io.dialect import Dialect
from fm_keras.io.headers import SAMPLE_RECORDS, count_filled, is_number

LINE_END = re.compile(r"\r\n|\n|\r")
NO_NUMBER = re.compile(r"\W*(n/?a|nan|null|none|nil|inf|unknown|missing|N)?\W*", re.IGNORECASE)
REAL_CELLS_FOR_A_DOUBT = 10  # in a column of free text, some lines will look like rows by chance


def find_stray_quote(records: Sequence[bytes], long: Sequence[int], dialect: Dialect, width: int) -> int | None:
    """The position of the first record that has swallowed others. `long` are those of more than one line."""

    @cache
    def holds_numbers(column: int) -> bool:
        rows = map(dialect.cells, records[:SAMPLE_RECORDS])
        cells = [row[column] for row in rows if len(row) == width and not NO_NUMBER.fullmatch(row[column])]
        return bool(cells) and all(map(is_number, cells))

    real_cells = 0
    in_doubt: dict[int, int] = {}
    for position in long:
        cells = dialect.cells(records[position])
        if len(cells) != width or not dialect.is_well_quoted(records[position]):
            return position
        for column in range(width):
            if not LINE_END.search(cells[column]):
                continue
            rows = _swallowed_rows(cells, column, dialect)
            numbers = [cell for row in rows for other, cell in row.items() if holds_numbers(other)]
            words = [cell for cell in numbers if not is_number(cell) and not NO_NUMBER.fullmatch(cell)]
            if not rows or len(words) > len(numbers) / 2:
                real_cells += 1
            elif any(map(is_number, numbers)):
                return position
            else:
                in_doubt[position] = len(rows)
    if real_cells < REAL_CELLS_FOR_A_DOUBT * sum(in_doubt.values()):
        return min(in_doubt)
    return None


def _swallowed_rows(cells: Sequence[str], column: int, dialect: Dialect) -> list[Mapping[int, str]]:
    """What the lines of a cell would put into the other columns if its quotes were stray. Empty if they do not fit."""
    first, *middle, last = (line.split(dialect.spelled) for line in LINE_END.split(cells[column]))
    middle = [line for line in middle if count_filled(line)]
    whole = [line for line in middle if len(line) == len(cells)]
    ends_fit = len(first) == len(cells) - column and len(last) == column + 1
    # Several whole rows are telling even if a faulty one is among them.
    many_fit = len(whole) >= 3 and len(whole) > 0.9 * len(middle) and len(cells) > 2
    if not many_fit and not (ends_fit and len(whole) >= len(middle) / 2):
        return []
    rows = [dict(enumerate(line)) for line in whole]
    if ends_fit:
        rows += [dict(enumerate(first, column)), dict(enumerate(last))]
    return [{other: cell for other, cell in row.items() if other != column} for row in rows]
