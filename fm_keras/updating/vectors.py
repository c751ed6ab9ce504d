"""Applies Bayes's rule to the vectors of an FM that was sampled, whose posterior no steps of AdaGrad can follow."""

from typing import Any

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.data.dataset import Dataset
from fm_keras.model.base import Model
from fm_keras.updating.linear import ROWS_PER_BLOCK

SWEEPS = 2  # further ones gain nothing
PRIOR_SHARE = 0.5  # of the known vectors' variance; the likeliest vector overfits where a mean of samples would not


def update_vectors(model: Model, data: Dataset) -> None:
    """Move the vectors to their posterior. The model must not have counted these rows yet.

    Given the rest, a score is linear in one factor of one field's vectors. The prior of such a weight has the variance
    of that factor among the field's vectors, and each row that the model has seen has made it surer.
    """
    counts, everything = model.state.counts.astype(np.float64), np.arange(model.encoder.n_features)
    vectors, fields = model.vector_rows(everything), model.encoder.fields_of(everything)
    if vectors is None:
        return
    variances = {
        field: np.average(vectors[fields == field] ** 2, axis=0, weights=counts[fields == field] + 1e-9) + 1e-12
        for field in np.unique(fields)
    }
    for block, rows in data.batches(ROWS_PER_BLOCK, rng=None):
        block = block.take(rows)
        ids, columns = np.unique(block.entries.ids, return_inverse=True)
        matrix = block.entries.with_ids(columns).to_matrix(len(ids)).tocsc()
        posterior = _Posterior(model, block, data.summary.weight_scale, matrix, ids, counts[ids])
        for _ in range(SWEEPS):
            for field in np.unique(fields[ids]):
                posterior.step(np.flatnonzero(fields[ids] == field), variances[field])
        model.add_to_vectors(ids, posterior.changes)
        counts[ids] += np.bincount(columns)


class _Posterior:
    """The `changes` to the vectors of some rows' features. `matrix` has a column for each of those."""

    def __init__(
        self, model: Model, rows: Examples, weight_scale: float, matrix: Any, ids: np.ndarray, counts: np.ndarray
    ) -> None:
        self._task, self._matrix, self._counts = model.task, matrix, counts
        self._targets, self._weights = model.scaling.sums(rows.targets), rows.weights * weight_scale
        self._scores = model.scaling.sums(model.training_scores(rows.entries)).astype(np.float64)
        self._old = np.array(model.vector_rows(ids), np.float64)
        self.changes = np.zeros_like(self._old)

        g, h = self._task.derivatives(self._targets, self._scores)
        familiarity = 1 / ((matrix != 0) @ (1 / (counts + 1)) + 1e-9)  # the residuals of known ids are nearly all noise
        self._dispersion = 1.0 if self._task.predicts_classes else familiarity @ g**2 / (familiarity @ h) + 1e-6
        self._curvature = float(h.mean())

    def step(self, own: np.ndarray, variances: np.ndarray) -> None:
        """One Newton step for each factor of these features, which are those of one field."""
        x, vectors = self._matrix[:, own], self._old + self.changes
        all_partners, squares = (self._matrix @ vectors - x @ vectors[own]).T.copy(), x.power(2)
        for k, partners in enumerate(all_partners):
            seen = self._counts[own] * self._curvature * np.square(partners).mean()
            precisions = self._dispersion / (PRIOR_SHARE * variances[k]) + seen
            g, h = (self._weights * one for one in self._task.derivatives(self._targets, self._scores))
            slopes = (g * partners) @ x - precisions * self.changes[own, k]
            steps = slopes / ((h * partners**2) @ squares + precisions)
            self.changes[own, k] += steps
            self._scores += (x @ steps) * partners
