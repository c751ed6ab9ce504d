"""Labels, weights and impressions as they were written, in arrays or in columns of a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.errors import InputError
from fm_keras.features.parsing.values import numbers
from fm_keras.io.cells import Cells
from fm_keras.io.files import Chunk
from fm_keras.io.sparse_rows import SparseRows


@dataclass(frozen=True)
class LabelCells:
    """The labels, weights and impressions of some rows, as they were written."""

    labels: Cells
    weights: Cells | None = None
    impressions: Cells | None = None
    others: tuple[Cells, ...] = ()  # with several labels, those after the first

    @property
    def each(self) -> list[Cells]:
        """The cells of each label."""
        return [self.labels, *self.others]

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.labels.index)) if self.weights is None else amounts(self.weights)

    def rows_with_weight(self) -> np.ndarray:
        """The positions of the rows whose weight is not zero."""
        counts = self.row_weights() > 0
        if self.impressions is not None:  # clicks without impressions stay, to be refused
            counts &= (amounts(self.impressions) > 0) | (amounts(self.labels) > 0)
        return np.flatnonzero(counts)

    def take(self, rows: np.ndarray) -> LabelCells:
        def taken(cells: Cells) -> Cells:
            return Cells(cells.name, cells.distinct, cells.index[rows], lambda row: cells.locate(int(rows[row])))

        return LabelCells(
            taken(self.labels),
            None if self.weights is None else taken(self.weights),
            None if self.impressions is None else taken(self.impressions),
            tuple(map(taken, self.others)),
        )


def array_cells(name: str, values: Any, rows: int | None = None) -> Cells:
    """The cells of one value a row, from a list, a series or column of any library, or a table with one column."""
    if values is None:
        raise InputError(f"This requires {name} to be passed, but the target {name} is None.")
    if not isinstance(values, pd.Series):
        values = np.asarray(values, dtype=object if isinstance(values, list) else None)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
    if values.ndim != 1 or rows not in (None, len(values)):
        raise InputError(f"{name} must have one value for each row, but has shape {values.shape}.")
    return Cells.of(name, values)


def optional_cells(chunk: Chunk, column: str | None, argument: str, array: Any) -> Cells | None:
    """The cells of weights or impressions: of the array that was given, or else of the chunk's column, or None."""
    if array is not None:
        return array_cells(argument, array, len(chunk))
    if not column:
        return None
    if isinstance(chunk, SparseRows):
        raise InputError(f"{chunk.source} has no named columns to take weights or impressions from.")
    return chunk.cells(column)


def amounts(cells: Cells) -> np.ndarray:
    """Each row's number. One that is negative or missing is an error."""
    values = numbers(cells)
    cells.refuse(~(values >= 0), "is not a number of 0 or more.")
    return values[cells.index]
