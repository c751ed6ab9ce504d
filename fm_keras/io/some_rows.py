"""Some rows of a chunk, which messages still name by their places in the whole."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fm_keras.core.entries import offsets
from fm_keras.io.files import Chunk
from fm_keras.io.table import Table


def take_rows(chunk: Chunk, rows: np.ndarray) -> Chunk:
    """A chunk of these rows, which must be in rising order. A message still names a row by its place among all."""
    if len(rows) == len(chunk):
        return chunk
    if isinstance(chunk, Table):
        return _SomeRows(chunk, rows)
    lengths = np.diff(chunk.indptr)
    is_kept = np.repeat(np.isin(np.arange(len(chunk)), rows), lengths)
    used_keys, index = np.unique(chunk.index[is_kept], return_inverse=True)
    return replace(
        chunk,
        indptr=offsets(lengths[rows]),
        keys=chunk.keys[used_keys],
        index=index,
        values=None if chunk.values is None else chunk.values[is_kept],
        labels=None if chunk.labels is None else chunk.labels[rows],
        locate=lambda row: chunk.locate(int(rows[row])),
    )


class _SomeRows(Table):
    def __init__(self, table: Table, rows: np.ndarray) -> None:
        vars(self).update(vars(table))
        self._whole, self._chosen = table, rows
        self.locate = lambda row: table.locate(int(rows[row]))

    def __len__(self) -> int:
        return len(self._chosen)

    def raw(self, name: str) -> Any:
        column = self._whole.raw(name)
        if isinstance(column, list):
            return [column[row] for row in self._chosen]
        taken = column.take(self._chosen)
        # Neither kind of coded column forgets a value that no row has any more.
        if isinstance(taken, pd.Series):
            return taken.cat.remove_unused_categories() if isinstance(taken.dtype, pd.CategoricalDtype) else taken
        return taken.cast(taken.type.value_type) if pa.types.is_dictionary(taken.type) else taken
