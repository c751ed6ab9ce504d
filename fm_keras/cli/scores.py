"""Scores as the rows of a CSV file, after the cells that identify them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fm_keras.cli.spreadsheets import csv_cell, csv_header, csv_lines
from fm_keras.core.errors import InputError
from fm_keras.io.files import Files
from fm_keras.io.table import Table


def csv_parts(model: Any, files: Files, keep: Sequence[str], score_name: str) -> Iterator[str]:
    """The file's text, a chunk at a time. Nothing comes before the first chunk has its scores."""
    if not keep:
        header = _header([], score_name, model.class_names)
        for number, predictions in enumerate(model.predict_chunks(files)):
            yield _lines([], predictions) if number else header + _lines([], predictions)
        return
    for number, table in enumerate(files.chunks(with_empty_rows=True)):
        if not isinstance(table, Table):
            raise InputError(f"{table.source} has no named columns to keep. Its scores come in the order of its lines.")
        header = "" if number else _header([table.spelling(name) for name in keep], score_name, model.class_names)
        yield header + _lines([_as_written(table, name) for name in keep], model.predict(table))


def _header(kept: Sequence[str], score_name: str, class_names: Sequence[str]) -> str:
    scores = [f"{score_name}_{name}" for name in class_names] if len(class_names) > 2 else [score_name]
    names = [*kept, *scores]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two output columns would be named {name!r}. Change --keep or --score-name.")
    return csv_header(names)


def _lines(kept: Sequence[np.ndarray], predictions: np.ndarray) -> str:
    return csv_lines([*kept, *predictions.T.astype(np.float32).astype(str).tolist()])


def _as_written(table: Table, name: str) -> np.ndarray:
    cells = table.cells(name)
    values: Any = cells.distinct.to_pylist()
    if pa.types.is_floating(cells.distinct.type):  # NumPy writes the digits that the type holds, and no more
        values = [None if np.isnan(value) else value for value in cells.distinct.to_numpy(zero_copy_only=False)]
    texts = ["" if value is None else csv_cell(str(value)) for value in values]
    return np.array(texts, object)[cells.index]
