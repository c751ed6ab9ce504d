"""Bayes's rule for a model's linear part: what it has learnt so far is the prior for the new rows.

So a new user's weight moves as far as a full retrain would move it, and an old one's as little. The result hardly
depends on how the rows are cut into batches.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from fm_keras.core.tasks import Task
from fm_keras.data.dataset import Dataset
from fm_keras.solvers.backfitting.backfit import Backfit
from fm_keras.solvers.backfitting.terms import MatrixTerm, Term
from fm_keras.solvers.weights import Weights
from fm_keras.training.model import Model

SWEEPS = 6  # with the old weights as a prior, further ones change nothing that shows
MEMORY_OF_MEAN = 100.0  # the overall rate drifts, so the bias follows about the last hundred clicks


def update_linear_part(model: Model, weights: Weights, data: Dataset, priors: np.ndarray) -> None:
    """Move the bias and the linear weights to their posterior, and add the rows to the model's `evidence`.

    Args:
        weights: The model's own, which change in place.
        priors: The precision that each linear weight had before any rows.
    """
    evidence, scaling, settings = model.state.evidence, model.scaling, model.settings
    assert evidence is not None
    for block in data.blocks():
        linear = MatrixTerm(block.entries.to_matrix(len(priors)), priors + evidence)
        targets, scores = (scaling.sums(one) for one in (block.targets, model.training_scores(block.entries)))
        rows = targets, block.weights * data.summary.weight_scale, scores
        weights.bias[:] += _posterior(model, model.task, *rows, [linear] if settings.use_linear else [])
        if settings.use_linear:
            weights.linear[:] += linear.weights
            evidence += np.maximum(1 / linear.variances - linear.precisions, 0)


def follow_mean(model: Model, data: Dataset) -> None:
    """Move each label's bias alone: all the way to the mean of a day's rows, but hardly at all to that of a few."""
    scaling, tasks = model.scaling, model.settings.tasks
    for block in data.blocks():
        both = block.targets, model.training_scores(block.entries)
        shifts = []
        for task, targets, scores in zip(tasks, *(np.atleast_2d(scaling.sums(one).T) for one in both), strict=True):
            weights = block.weights * data.summary.weight_scale * ~np.isnan(targets)
            shifts.append(_posterior(model, task, np.nan_to_num(targets), weights, scores, []))
        model.shift_scores(np.multiply(shifts, scaling.unit))


def _posterior(
    model: Model, task: Task, targets: np.ndarray, weights: np.ndarray, scores: np.ndarray, terms: Sequence[Term]
) -> float:
    """Fit the terms' weights, which are changes to the model's. Returns the change of the bias."""
    memory = MEMORY_OF_MEAN / model.state.weighting.rows_per_unit
    information = float((weights * task.derivatives(targets, scores)[1]).sum())
    # This is about the steady state of a Kalman filter for a bias that walks at random.
    precision = memory**2 / (memory + information)
    bias = MatrixTerm(
        scipy.sparse.csc_array(np.full((len(targets), 1), float(model.settings.use_bias))), np.array([precision])
    )
    backfit = Backfit(task, targets, weights, scores, [bias, *terms])
    for _ in range(SWEEPS):
        backfit.sweep()
    for _ in range(2):  # the second knows the variances of each row's other weights
        backfit.renew_variances()
    return float(bias.weights[0])
