"""Finding the header of a text file or a sheet, below any title, and telling whether it is one."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fm_keras.core.errors import InputError
from fm_keras.io.table import folded, unique_names

SAMPLE_RECORDS = 200  # how far down the header and the separator are looked for
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
NO_HEADER = "Its first line looks like data. If the file has no header, give the column names with --names."

Record = Sequence[str]


@dataclass(frozen=True)
class Header:
    """The names of a file's columns, and advice if the line that they came from looks like data."""

    names: Sequence[str]  # empty for a column without one
    records_above_data: int  # the header itself and any title
    advice: str = ""


def find_header(records: Sequence[Record], width: int, names: Sequence[str] | None, source: str) -> Header:
    """The header among the first records of a table of `width` columns, or the given `names`."""
    if names is not None:
        unique_names(names, "--names")
        wanted = [folded(name) for name in names]
        own = (end for end, record in enumerate(records, 1) if [folded(cell) for cell in record] == wanted)
        above = next(own, 0)
        has_data_above = any(
            len(record) == count_filled(record) == len(names) for record in records[: max(above - 1, 0)]
        )
        return Header(names, 0 if has_data_above else above)
    position = next((i for i, record in enumerate(records) if _may_be_header(record, width)), None)
    if position is None:
        raise InputError(f"{source} has no header line. Give the column names with --names.")
    advice = NO_HEADER if _looks_like_data(records[position], records[position + 1 :]) else ""
    titles = [i for i in range(position) if count_filled(records[i]) > 1]
    if advice and titles and not _looks_like_data(records[titles[-1]], records[position:]):
        position, advice = titles[-1], ""  # it was no title, but a header with names missing
    header = [name.strip() for name in records[position]]
    unique_names([name for name in header if name], source, advice)
    return Header(header, position + 1, advice)


def count_filled(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record)


def commonest_width(records: Sequence[Record]) -> tuple[int, int]:
    """How many records have the commonest number of cells above one, and that number."""
    widths = Counter(len(record) for record in records if len(record) > 1 and count_filled(record))
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell.strip()) is not None


def _may_be_header(record: Record, width: int) -> bool:
    if len(record) == width == 2 and record[1].strip():  # pandas leaves the first name empty for its index
        return True
    return count_filled(record) > width / 2 and (len(record) == width or width > 3)


def _looks_like_data(first: Record, rest: Sequence[Record]) -> bool:
    """Whether some cells of `first` are like those below them, and none is a word above numbers."""
    names = [name.strip() for name in first]
    if len(names) > 2 and names == [str(i) for i in range(len(names))]:  # as pandas numbers a frame's columns
        return False
    rest = [record for record in rest if [cell.lstrip("\ufeff") for cell in record] != list(first)]  # joined files
    is_alike = False
    for column, name in enumerate(names):
        below = {record[column].strip() for record in rest if len(record) > column} - {""}
        if not name:
            continue
        if is_number(name) or _shape(name) in map(_shape, below):
            is_alike = True
        elif below and all(map(is_number, below)):
            return False
    return is_alike


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
