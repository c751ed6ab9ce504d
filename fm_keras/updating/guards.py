"""Guards a trained model against new rows that would ruin it."""

import numpy as np

from fm_keras.core.entries import Examples, by_label
from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.data.dataset import Dataset
from fm_keras.data.summary import Summary
from fm_keras.diagnostics.surprise import Outcomes
from fm_keras.model.base import Model

FEWEST_ROWS_TO_OBJECT = 100  # a model that has seen fewer knows too little about what labels are possible


def refuse_impossible_rows(model: Model, summary: Summary, rows: Examples, scores: np.ndarray) -> None:
    """Raise if the model makes the labels all but impossible. `rows` are a sample of them, with its `scores`."""
    state, tasks = model.state, model.tasks
    if state.rows < FEWEST_ROWS_TO_OBJECT:
        return
    weights = rows.weights * state.weighting.scale_for(summary) * state.weighting.rows_per_unit
    ranges = state.label_ranges or [label.target_range for label in summary.each_label]
    units = np.broadcast_to(model.scaling.unit, len(tasks))
    for label, (targets, its_scores) in enumerate(zip(*(by_label(one) for one in (rows.targets, scores)), strict=True)):
        known, name = ~np.isnan(targets) & (weights > 0), model.target.each[label].label
        if not known.any():
            continue
        outcomes = Outcomes(tasks[label], tasks[label].predictions(its_scores[known]), targets[known], weights[known])
        reason = outcomes.impossible_mean(state.rows, units[label], ranges[label].span)
        if reason := reason or (outcomes.impossible_slope() if state.is_tuned else None):
            raise InputError(
                f"The new rows are all but impossible for the model{f' of {name!r}' if name else ''}: {reason}. "
                "It was left as it was. Check how the labels were joined to the rows. "
                "If they are right, give --force or force=True."
            )


def without_outliers(data: Dataset, model: Model) -> Dataset:
    """The rows with each number to predict clipped to one span beyond the earlier ones, so no row can ruin a model."""
    ranges, tasks = model.state.label_ranges, model.tasks
    if model.state.rows < FEWEST_ROWS_TO_OBJECT or not ranges:
        return data
    limits, has_outliers = np.tile([-np.inf, np.inf], (len(tasks), 1)), False
    for label, (seen, new) in enumerate(zip(ranges, data.summary.each_label, strict=True)):
        if seen.span and new.counted_rows and not tasks[label].predicts_classes:
            limits[label] = seen.lowest - seen.span, seen.highest + seen.span
            for extreme in {new.target_range.lowest, new.target_range.highest}:
                if (limited := np.clip(extreme, *limits[label])) != extreme:
                    has_outliers = True
                    warn(
                        f"The label {extreme:g} is an outlier: earlier ones lie from {seen.lowest:g} to "
                        f"{seen.highest:g}. It counts as {limited:g}, unless you give --force or force=True."
                    )
    return data.relabelled(lambda targets, weights: (targets.clip(*limits.T), weights)) if has_outliers else data
