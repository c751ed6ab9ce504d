"""Scores as the rows of a CSV file, after the cells that identify them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fm_keras.cli.spreadsheets import csv_cell, csv_header, csv_lines
from fm_keras.core.entries import by_label
from fm_keras.core.errors import InputError
from fm_keras.diagnostics.batches import with_entries
from fm_keras.explanation import Explainer
from fm_keras.io.files import Chunk, Files
from fm_keras.io.table import Table
from fm_keras.model.base import Model
from fm_keras.model.joined import Joined
from fm_keras.targets.target import Target


def csv_parts(
    model: Model | Joined,
    files: Files,
    keep: Sequence[str],
    score_name: str,
    with_std: bool = False,
    context: Files | None = None,
) -> Iterator[str]:
    """Yield the CSV text of the predictions, a chunk at a time. Nothing comes before the first chunk has its scores."""
    score, chunks = model.quick_start_scorer(), files.chunks(with_empty_rows=True)
    for number, (chunk, entries) in enumerate(with_entries(chunks, model.encoder, context)):
        names, cells = _kept(chunk, keep)
        scores = score(entries)
        columns = list(model.predictions(scores).astype(scores.dtype).T)
        if with_std:
            columns += list(by_label(model.stddev(entries).astype(np.float32)))
        header = "" if number else _header(names, score_name, model.target, with_std)
        yield header + csv_lines([*cells, *(column.astype(str).tolist() for column in columns)])


def explanation_parts(model: Model | Joined, files: Files, keep: Sequence[str], pairs: bool) -> Iterator[str]:
    """Yield the CSV text of each score's parts. A kept column is headed `id:NAME` if a part has its name too."""
    explainer = Explainer(model, pairs)
    for number, (chunk, entries) in enumerate(with_entries(files.chunks(with_empty_rows=True), model.encoder)):
        names, cells = _kept(chunk, keep)
        if not number:
            kept = [f"id:{name}" if name in explainer.labels else name for name in names]
            yield csv_header([*kept, *explainer.labels])
        done = 0
        for parts in explainer.batches(entries):
            rows = slice(done, done + len(parts))
            yield csv_lines([*(column[rows] for column in cells), *np.char.mod("%.10g", parts.T).tolist()])
            done = rows.stop


def _kept(chunk: Chunk, keep: Sequence[str]) -> tuple[list[str], list[np.ndarray]]:
    """The names and cells of the columns to copy."""
    if isinstance(chunk, Table):
        return [chunk.spelling(name) for name in keep], [_as_written(chunk, name) for name in keep]
    if keep:
        raise InputError(f"{chunk.source} has no named columns to keep. Its scores are in the order of its lines.")
    return [], []


def _header(kept: Sequence[str], score_name: str, target: Target, with_std: bool) -> str:
    endings = target.class_names if len(target.class_names) > 2 else target.names
    scores = [f"{score_name}_{ending}" for ending in endings] or [score_name]
    names = [*kept, *scores, *(f"{score}_std" for score in scores if with_std)]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two output columns would be named {name!r}. Change --keep or --score-name.")
    return csv_header(names)


def _as_written(table: Table, name: str) -> np.ndarray:
    cells = table.cells(name)
    values: Any = cells.distinct.to_pylist()
    if pa.types.is_floating(cells.distinct.type):  # NumPy writes the digits that the type holds, and no more
        values = [None if np.isnan(value) else value for value in cells.distinct.to_numpy(zero_copy_only=False)]
    texts = ["" if value is None else csv_cell(str(value)) for value in values]
    return np.array(texts, object)[cells.index]
