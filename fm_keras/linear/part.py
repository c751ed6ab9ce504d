"""A fitted linear part, and the compiled look-up of its crosses' cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Entries
from fm_keras.features.encoders.base import Encoder
from fm_keras.linear.crosses import ROWS_PER_BATCH, Cells, Cross, CrossKeys
from fm_keras.solvers.lookups import find_keys


@dataclass(frozen=True, eq=False)
class LinearPart:
    """bias + the sum of each feature's weight times its value + each cross's cell, in a model's own unit.

    Attributes:
        precisions: The posterior precision of each feature's weight.
        priors: For each field, the precision of a value that has not been seen yet.
    """

    encoder: Encoder
    bias: float
    weights: np.ndarray
    precisions: np.ndarray
    priors: np.ndarray
    crosses: tuple[Cross, ...] = ()
    cells: Cells | None = None

    def scaled(self, factor: float, shift: float) -> LinearPart:
        """The part whose scores are these times `factor`, plus `shift`."""
        cells = self.cells and replace(self.cells, weights=self.cells.weights * np.float32(factor))
        return replace(self, bias=self.bias * factor + shift, weights=self.weights * np.float32(factor), cells=cells)

    @cached_property
    def cross_keys(self) -> CrossKeys:
        return CrossKeys(self.crosses, self.encoder)

    def scores(self, entries: Entries) -> np.ndarray:
        scores = self.feature_scores(entries)
        return scores if self.cells is None else scores + cross_scores(self.cross_keys, self.cells, entries)

    def feature_scores(self, entries: Entries) -> np.ndarray:
        """The scores without the crosses."""
        terms = self.weights[entries.ids] * entries.all_values()
        return self.bias + np.bincount(entries.row_numbers(), terms, len(entries))


def cell_positions(cells: Cells, keys: np.ndarray) -> np.ndarray:
    """Where each key stands among the cells, or -1. It is `cells.positions`, compiled."""
    return find_keys(cells.keys, cells.directory, keys.ravel()).reshape(keys.shape)


def cell_weights(cells: Cells, keys: np.ndarray) -> np.ndarray:
    """The weight of each key, which is 0 for an unseen one."""
    positions = cell_positions(cells, keys)
    return cells.weights[positions] * (positions >= 0)


def cross_scores(cross_keys: CrossKeys, cells: Cells, entries: Entries) -> np.ndarray:
    """What the crosses add to each row's score."""
    batches = entries.batches(ROWS_PER_BATCH)
    return np.concatenate(in_parallel(lambda batch: cell_weights(cells, cross_keys.keys(batch)).sum(axis=0), batches))
