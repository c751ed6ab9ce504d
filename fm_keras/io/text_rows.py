"""Rows of text from a file or a sheet, as tables: what becomes of empty rows, repeated headers and totals."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.io.cells import line_of
from fm_keras.io.headers import Header
from fm_keras.io.table import Table

TOTAL = re.compile(r"((grand )?totals?|sum|summe|合计|总计):?", re.IGNORECASE)


@dataclass(frozen=True)
class TextRows:
    """Some rows, and the line on which each starts."""

    columns: Sequence[pa.DictionaryArray]
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, keep: np.ndarray) -> TextRows:
        if keep.all():
            return self
        # Encoded anew, so that no value stays behind from a row that is gone.
        columns = [column.filter(pa.array(keep)).dictionary_decode().dictionary_encode() for column in self.columns]
        return TextRows(columns, self.lines[keep])

    def equal_to(self, cells: Sequence[str]) -> np.ndarray:
        """A mask of the rows that have just these cells, but for spaces around them."""
        is_equal = np.ones(len(self), bool)
        for column, cell in zip(self.columns, cells, strict=True):
            values = pc.utf8_trim(pc.utf8_trim_whitespace(column.dictionary), "\ufeff")
            is_equal &= pc.equal(values, cell).to_numpy(zero_copy_only=False)[column.indices.to_numpy()]
            if not is_equal.any():
                break
        return is_equal

    def are_empty(self) -> np.ndarray:
        return self.equal_to([""] * len(self.columns))

    def after_empty_rows(self, lines: np.ndarray) -> TextRows:
        if not len(lines):
            return self
        gap = pa.repeat("", len(lines))
        columns = [pa.concat_arrays([gap, column.dictionary_decode()]).dictionary_encode() for column in self.columns]
        return TextRows(columns, np.concatenate([lines, self.lines]))


def as_tables(
    blocks: Iterable[TextRows], header: Header, source: str, with_empty_rows: bool, line_word: str = "line"
) -> Iterator[Table]:
    """A table for each block. Empty rows are kept only on request, and never at the end."""
    blocks = _without_repeated_headers(blocks, header, source, line_word)
    if with_empty_rows:
        blocks = _with_inner_empty_rows(blocks, source, line_word)
    else:
        blocks = (rows.where(~rows.are_empty()) for rows in blocks)
    last = None
    for last in filter(len, blocks):
        columns = {name: column for name, column in zip(header.names, last.columns, strict=True) if name}
        locate = partial(line_of, f"{source}, {line_word}", last.lines)
        yield Table(columns, len(last), source, locate, advice=header.advice, packed=True)
    if last is not None and _holds_totals([column[-1].as_py().strip() for column in last.columns]):
        raise InputError(f"{locate(-1)} holds totals, not a row of data. Remove it.")


def _with_inner_empty_rows(blocks: Iterable[TextRows], source: str, line_word: str) -> Iterator[TextRows]:
    """The blocks without the empty rows at the end of the file. It warns of the others."""
    waiting = np.empty(0, np.int64)
    kept: list[int] = []
    for rows in blocks:
        is_empty = rows.are_empty()
        if is_empty.all():
            waiting = np.concatenate([waiting, rows.lines])
            continue
        is_inner = np.arange(len(rows)) <= np.flatnonzero(~is_empty)[-1]
        kept += [*waiting, *rows.lines[is_empty & is_inner]]
        yield rows.where(is_inner).after_empty_rows(waiting)
        waiting = rows.lines[~is_inner]
    if kept:
        place = _first_and_others(source, line_word, kept)
        warn(f"{place}: an empty row is read as missing values, so that every row keeps its own result.")


def _without_repeated_headers(
    blocks: Iterable[TextRows], header: Header, source: str, line_word: str
) -> Iterator[TextRows]:
    """The blocks without the further headers of files that were joined end to end."""
    if len(header.names) == 1 or header.advice:
        yield from blocks
        return
    repeats: list[int] = []
    for rows in blocks:
        is_header = rows.equal_to(header.names)
        repeats += rows.lines[is_header].tolist()
        yield rows.where(~is_header)
    if repeats:
        warn(f"{_first_and_others(source, line_word, repeats)}: the header is repeated, and is skipped.")


def _first_and_others(source: str, line_word: str, lines: Sequence[int]) -> str:
    others = f" and {len(lines) - 1:,} more" if len(lines) > 1 else ""
    return f"{source}, {line_word} {lines[0]}{others}"


def _holds_totals(cells: Sequence[str]) -> bool:
    return "" in cells and TOTAL.fullmatch(next(filter(None, cells))) is not None
