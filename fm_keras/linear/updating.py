"""Bayes's rule for a linear part: what it has learnt so far is the prior for new rows.

So a new user's weight moves as far as a full retrain would move it, and an old one's as little. The result hardly
depends on how the rows are cut into batches.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from fm_keras.core.entries import Entries
from fm_keras.core.tasks import Task
from fm_keras.linear.crosses import Cells
from fm_keras.linear.part import LinearPart, cell_positions
from fm_keras.solvers.backfitting.backfit import Backfit
from fm_keras.solvers.backfitting.terms import MatrixTerm, TableTerm, Term

SWEEPS = 4  # with the old weights as a prior, further ones change nothing that shows
MEMORY_OF_MEAN = 100.0  # the overall rate drifts, so the bias follows about the last hundred clicks
MOST_CELLS = 20_000_000  # of all crosses: 280 MB. A model that has this many learns no new ones


class NewRows(NamedTuple):
    """Rows with a model's present scores for them. Targets and scores are in the model's own unit."""

    task: Task
    entries: Entries
    targets: np.ndarray
    weights: np.ndarray
    scores: np.ndarray


def _fit_changes(rows: NewRows, terms: tuple[Term, ...], has_bias: bool) -> float:
    """Fit these terms, whose weights are changes, beside a change of the bias, and return that.

    The bias moves all the way to the mean of a day's rows, but hardly at all to that of a few.
    """
    information = float((rows.weights * rows.task.derivatives(rows.targets, rows.scores)[1]).sum())
    # This is about the steady state of a Kalman filter for a bias that walks at random.
    precision = MEMORY_OF_MEAN**2 / (MEMORY_OF_MEAN + information)
    bias = MatrixTerm(scipy.sparse.csc_array(np.full((len(rows.targets), 1), float(has_bias))), np.array([precision]))
    backfit = Backfit(rows.task, rows.targets, rows.weights, rows.scores, [bias, *terms])
    for _ in range(SWEEPS):
        backfit.sweep()
    for _ in range(2):  # the second knows the variances of each row's other weights
        backfit.renew_variances()
    return float(bias.weights[0])


def updated(part: LinearPart, rows: NewRows, has_bias: bool) -> LinearPart:
    """The linear part after these rows. A cell that is new to a cross gets a weight."""
    linear = MatrixTerm(rows.entries.to_matrix(len(part.weights)), part.precisions)
    crosses = _CrossChanges(part, rows.entries) if part.cells is not None else None
    shift = _fit_changes(rows, (linear, *(crosses.terms if crosses else ())), has_bias)
    return replace(
        part,
        bias=part.bias + shift,
        weights=part.weights + linear.weights.astype(np.float32),
        precisions=(1 / linear.variances).astype(np.float32),
        cells=crosses.result() if crosses else None,
    )


class _CrossChanges:
    """A term for each cross that learns on, with a weight for each of its cells that the rows have."""

    def __init__(self, part: LinearPart, entries: Entries) -> None:
        assert part.cells is not None
        self._cells, self.terms, self._keys, self._positions = part.cells, [], [], []
        has_room = len(part.cells.keys) < MOST_CELLS
        for cross, row_keys in zip(part.crosses, part.cross_keys.keys(entries), strict=True):
            if cross.precision:
                codes, keys = pd.factorize(row_keys)
                positions = cell_positions(part.cells, keys)
                term = TableTerm(codes, [np.arange(len(keys))], [len(keys)])
                of_new_cell = np.float64(cross.precision if has_room else 1e12)
                term.precisions[:] = np.where(positions >= 0, part.cells.precisions[positions], of_new_cell)
                self.terms.append(term)
                self._keys.append(keys)
                self._positions.append(positions)

    def result(self) -> Cells:
        """The crosses' cells with the fitted changes, and with the new cells that there is room for."""
        if not self.terms:
            return self._cells
        keys, positions = np.concatenate(self._keys), np.concatenate(self._positions)
        changes = np.concatenate([term.weights for term in self.terms])
        precisions = 1 / np.concatenate([term.variances for term in self.terms])
        is_known = positions >= 0
        is_new = ~is_known & (len(self._cells.keys) < MOST_CELLS)
        known = self._cells.changed_at(positions[is_known], changes[is_known], precisions[is_known])
        return known.merged(Cells.sorted(keys[is_new], changes[is_new], precisions[is_new]))
