"""Cells as models of formats 1 and 2 read them, and always will: two types were taken as they are stored."""

import pyarrow as pa

from fm_keras.io.cells import Cells
from fm_keras.io.table import Table


def stored_cells(table: Table, name: str, holds_tokens: bool) -> Cells:
    """A pandas period in an Arrow table is its ordinal. Among tokens, a decimal is as Arrow prints it: `0E-18`."""
    raw = table.raw(name)
    if isinstance(raw, pa.Array | pa.ChunkedArray) and getattr(raw.type, "extension_name", "") == "pandas.period":
        raw = raw.cast(pa.int64())
    cells = Cells.of(name, raw, table.locate)
    if holds_tokens and not cells.holds_lists and pa.types.is_decimal(cells.distinct.type):
        return Cells(name, cells.distinct.cast(pa.string()), cells.index, cells.locate)
    return cells
