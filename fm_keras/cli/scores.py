"""Scores as the rows of a CSV file, after the cells that identify them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fm_keras.cli.spreadsheets import csv_cell, csv_header, csv_lines
from fm_keras.core.errors import InputError
from fm_keras.io.files import Chunk
from fm_keras.io.table import Table


def kept_names(chunk: Chunk, keep: Sequence[str]) -> list[str]:
    """The file's own spelling of each column to keep."""
    if not keep:
        return []
    if not isinstance(chunk, Table):
        raise InputError(f"{chunk.source} has no named columns for --keep. Its scores come in the order of its lines.")
    return [chunk.spelling(name) for name in keep]


def header(kept: Sequence[str], score_name: str, class_names: Sequence[str]) -> str:
    scores = [f"{score_name}_{name}" for name in class_names] if len(class_names) > 2 else [score_name]
    names = [*kept, *scores]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two output columns would be named {name!r}. Change --keep or --score-name.")
    return csv_header(names)


def lines(chunk: Chunk, keep: Sequence[str], predictions: np.ndarray) -> str:
    columns = [_as_written(chunk, name) for name in keep if isinstance(chunk, Table)]
    return csv_lines([*columns, *predictions.T.astype(np.float32).astype(str).tolist()])


def _as_written(table: Table, name: str) -> np.ndarray:
    cells = table.cells(name)
    values: Any = cells.distinct.to_pylist()
    if pa.types.is_floating(cells.distinct.type):  # NumPy writes the digits that the type holds, and no more
        values = [None if np.isnan(value) else value for value in cells.distinct.to_numpy(zero_copy_only=False)]
    texts = ["" if value is None else csv_cell(str(value)) for value in values]
    return np.array(texts, object)[cells.index]
