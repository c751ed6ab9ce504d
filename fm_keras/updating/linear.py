"""Applies Bayes's rule to the linear part of a whole model, whatever else that holds."""

from dataclasses import replace

import numpy as np

from fm_keras.compat import old_models
from fm_keras.core.entries import by_label
from fm_keras.data.dataset import Dataset
from fm_keras.linear.part import LinearPart
from fm_keras.linear.updating import NewRows, updated
from fm_keras.model.base import Model

ROWS_PER_BLOCK = 100_000  # which bounds the memory for the crosses' keys
LEAST_PRECISION = 2.0  # added to a prior that a search chose, which may be tiny where early stopping did its work


def update_linear_part(model: Model, data: Dataset, starts: np.ndarray) -> None:
    """Move each label's bias, linear weights and crosses to their posterior.

    Args:
        starts: For each feature that is new, the rare value's feature, whose weight it starts from. Otherwise -1.
    """
    tasks, state, scaling = model.tasks, model.state, model.scaling
    precisions = state.precisions if state.precisions is not None else _estimated_precisions(model, data)
    priors = (
        _priors(model) if state.priors is None else state.priors[:, model.encoder.fields_of(np.arange(len(starts)))]
    )
    precisions = np.where(precisions > 0, precisions, priors).astype(np.float32)  # a new feature has none yet
    model.add_to_linear(np.zeros(len(tasks)), np.where(starts >= 0, model.linear_weights()[:, starts], 0))
    zeros = np.zeros(len(starts), np.float32)
    for block, rows in data.batches(ROWS_PER_BLOCK, rng=None):
        block = block.take(rows)
        both = (by_label(scaling.sums(one)) for one in (block.targets, model.training_scores(block.entries)))
        changes = []
        for task, its_precisions, targets, scores in zip(tasks, precisions, *both, strict=True):
            weights = block.weights * data.summary.weight_scale * ~np.isnan(targets)
            so_far = LinearPart(model.encoder, 0.0, zeros, its_precisions, zeros, model.config.crosses, state.cells)
            new_rows = NewRows(task, block.entries, np.nan_to_num(targets), weights, scores)
            changes.append(updated(so_far, new_rows, model.settings.use_bias))
        model.add_to_linear(np.array([one.bias for one in changes]), np.array([one.weights for one in changes]))
        precisions = np.array([one.precisions for one in changes])
        model.set_cells(changes[0].cells)
    state.precisions = precisions


def _estimated_precisions(model: Model, data: Dataset) -> np.ndarray:
    """The linear weights' precisions for a model that kept none: its prior, plus the usual curvature for each row."""
    sample, tasks = data.sample(1000, np.random.default_rng(0)), model.tasks
    means = model.predictions(model.training_scores(sample.entries)).mean(axis=0)
    each = [_priors(model) + model.state.counts * task.curvature(mean) for task, mean in zip(tasks, means, strict=True)]
    return np.array(each, np.float32)


def _priors(model: Model) -> np.ndarray:
    """The precision of each linear weight before any rows, by the model's penalty."""
    penalty = replace(model.settings.penalty, **old_models.linear_penalty(model.state.chosen))
    scales = model.encoder.prior_groups().scales(penalty.prior_scales)
    return np.minimum(penalty.linear_prior * scales + LEAST_PRECISION, 1e12)
