"""Cells as models of formats 1 and 2 read them, and always will: two types were taken as they are stored."""

import pyarrow as pa

from fm_keras.io.cells import Cells
from fm_keras.io.table import Table


def stored_cells(table: Table, name: str, holds_tokens: bool) -> Cells:
    """A column's cells, with a pandas period in an Arrow table as its ordinal, and among tokens a decimal as text."""
    raw = table.raw(name)
    if isinstance(raw, pa.Array | pa.ChunkedArray) and getattr(raw.type, "extension_name", "") == "pandas.period":
        raw = raw.cast(pa.int64())
    cells = Cells.of(name, raw, table.locate)
    return with_printed_decimals(cells) if holds_tokens else cells


def with_printed_decimals(cells: Cells) -> Cells:
    """The cells with any decimals as the text that Arrow prints, such as `0E-18`, which old vocabularies hold."""
    if cells.holds_lists or not pa.types.is_decimal(cells.distinct.type):
        return cells
    return Cells(cells.name, cells.distinct.cast(pa.string()), cells.index, cells.locate)
