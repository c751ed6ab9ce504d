"""Excel and OpenDocument workbooks. A sheet is read as the CSV file that it would be saved as."""

import datetime
import io
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.io.headers import SAMPLE_RECORDS, find_header
from fm_keras.io.sources import Source
from fm_keras.io.table import Table
from fm_keras.io.text_rows import TextRows, as_tables


def read_workbook(
    source: Source, sheet: str | None, names: Sequence[str] | None, with_empty_rows: bool
) -> Iterator[Table]:
    """Yield one sheet as one table of text."""
    title, grid = _read_sheet(source, sheet)
    place = f"{source.name}, sheet {title!r}"
    columns = [_as_text(column) for column in zip(*grid, strict=True)]
    columns = [column for column in columns if any(column)]
    if not columns:
        raise InputError(f"{place} is empty.")
    if names is not None and len(names) != len(columns):
        raise InputError(f"{place} has {len(columns)} columns, but --names gives {len(names)}.")
    first_records = list(zip(*(column[:SAMPLE_RECORDS] for column in columns), strict=True))
    header = find_header(first_records, len(columns), names, place)
    start = header.records_above_data
    arrays = [pa.array(column[start:], pa.string()).dictionary_encode() for column in columns]
    rows = TextRows(arrays, np.arange(start, len(grid)) + 1)
    yield from as_tables([rows], header, place, with_empty_rows, line_word="row")


def _read_sheet(source: Source, wanted: str | None) -> tuple[str, list[list[Any]]]:
    """The sheet's title and its cells from A1 on. By default it is the first visible sheet that is no mere note."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with source.open() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        load = cache(partial(book.get_sheet_by_name, load_merged_cells=False))
        worksheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if wanted is None:
            visible = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
            filled = [title for title in visible if load(title).height > 1]
            titles = sorted(filled, key=lambda title: load(title).width == 1) or visible[:1]
        else:
            titles = [sheet.name for sheet in worksheets if sheet.name.casefold() == str(wanted).casefold()]
        if not titles:
            shown = ", ".join(book.sheet_names)
            raise InputError(f"{source.name} has no sheet {wanted!r}. Give one of these names with --sheet: {shown}")
        if titles[1:]:
            others = ", ".join(map(repr, titles[1:]))
            warn(f"{source.name}: only the sheet {titles[0]!r} is read, not {others}. Choose one with --sheet.")
        return titles[0], load(titles[0]).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(
            f"{source.name} cannot be read as a workbook ({error}). If it is text, say so with --format csv."
        ) from None


def _as_text(column: Sequence[Any]) -> list[str]:
    has_times = any(isinstance(value, datetime.datetime) for value in column)
    texts = []
    for value in column:
        if isinstance(value, float):  # a workbook has no other kind of number
            digits = None if value.is_integer() else 15  # as many as Excel shows
            texts.append(np.format_float_positional(value, digits, fractional=False, trim="-"))
        elif isinstance(value, datetime.timedelta):
            texts.append(np.format_float_positional(value.total_seconds(), trim="-"))
        elif has_times and type(value) is datetime.date:  # calamine gives midnight as a day
            texts.append(f"{value} 00:00:00")
        else:
            texts.append(str(value))
    return texts
