"""Telling a quoted cell with line breaks from rows that two stray quotes have swallowed.

Both are valid CSV. But swallowed rows still look like rows: each line has a cell for every column, with a number or
an id where the other rows have one. Where that leaves a doubt, the file is refused rather than a row lost.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from fm_keras.io.dialect import Dialect
from fm_keras.io.headers import SAMPLE_RECORDS, count_filled

LINE_END = re.compile(r"\r\n|\n|\r")
MISSING = re.compile(r"\W*(n/?a|nan|null|none|nil|inf|unknown|missing|N)?\W*", re.IGNORECASE)
CODE = re.compile(r"\s*[^\s\d]*\d\S*(\s\d\S*)*\s*")  # a number, an id such as `u17`, or a time
REAL_CELLS_FOR_A_DOUBT = 10  # in a column of free text, some lines will look like rows by chance

Row = Mapping[int, str]  # cells by their column


class Suspect(NamedTuple):
    """The position of a record whose quotes may have swallowed other rows."""

    position: int
    is_chance: bool = False  # so many other cells have line breaks that this one is most likely real too


def find_stray_quote(records: Sequence[bytes], long: Sequence[int], dialect: Dialect, width: int) -> Suspect | None:
    """A record that seems to have swallowed others. `long` are the positions of the records with several lines."""

    @cache
    def holds_codes(column: int) -> bool:
        rows = map(dialect.cells, records[:SAMPLE_RECORDS])
        cells = [row[column] for row in rows if len(row) == width and not MISSING.fullmatch(row[column])]
        return bool(cells) and all(map(CODE.fullmatch, cells))

    real_cells = 0
    rows_in_doubt: dict[int, int] = {}
    for position in long:
        cells = dialect.cells(records[position])
        if len(cells) != width or not dialect.is_well_quoted(records[position]):
            return Suspect(position)
        for column, cell in enumerate(cells):
            if not LINE_END.search(cell):
                continue
            rows = [] if _is_prose(cells, column, dialect) else _swallowed_rows(cells, column, dialect)
            telling = [text for row in rows for other, text in row.items() if holds_codes(other)]
            fits = [CODE.fullmatch(text) is not None for text in telling if not MISSING.fullmatch(text)]
            if fits and all(fits):
                return Suspect(position)
            if not rows or (fits and not any(fits)):
                real_cells += 1
            else:
                rows_in_doubt[position] = len(rows)
    if not rows_in_doubt:
        return None
    is_chance = real_cells >= REAL_CELLS_FOR_A_DOUBT * sum(rows_in_doubt.values())
    return Suspect(min(rows_in_doubt), is_chance)


def _is_prose(cells: Sequence[str], column: int, dialect: Dialect) -> bool:
    """Whether a cell's commas stand as they do in sentences, unlike those between the record's cells."""
    if dialect.separator not in (",", ";") or any(cell.startswith(" ") for cell in cells):
        return False
    in_sentences = re.findall(rf"[^\W\d]{dialect.separator}(?= \w|[\r\n]+[^\W\d])", cells[column])
    return len(in_sentences) == cells[column].count(dialect.separator) > 0


def _swallowed_rows(cells: Sequence[str], column: int, dialect: Dialect) -> list[Row]:
    """What the lines of a cell would put into the other columns if its quotes were stray. Empty if they do not fit."""
    width = len(cells)
    first, *middle, last = (line.split(dialect.spelled) for line in LINE_END.split(cells[column]))
    middle = [line for line in middle if count_filled(line)]
    rows = [dict(enumerate(line)) for line in middle if len(line) == width]
    ends_fit = len(first) == width - column and len(last) == column + 1
    many_fit = width > 2 and len(rows) >= 3 and len(rows) > 0.9 * len(middle)
    if ends_fit and len(rows) >= len(middle) / 2:
        rows += [dict(enumerate(first, column)), dict(enumerate(last))]
    elif not many_fit:
        return []
    return [{other: text for other, text in row.items() if other != column} for row in rows]
