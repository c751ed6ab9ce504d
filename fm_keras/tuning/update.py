"""More training for a model that has seen many rows, such as those of the next day. The old model is never changed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import InputError
from fm_keras.core.notices import notice
from fm_keras.data.dataset import Dataset
from fm_keras.data.surprise import Outcomes
from fm_keras.modeling.description import as_penalty
from fm_keras.shallow.model import ArrayModel
from fm_keras.training.bayesian_update import follow_mean, update_linear_part
from fm_keras.training.compiled_engine import CompiledEngine
from fm_keras.training.loop import Position
from fm_keras.training.model import Model, Scorer
from fm_keras.tuning.held_out import Update
from fm_keras.tuning.job import Job, Result

JUDGED_ROWS = 200_000  # a sample of this size shows any difference that matters
FEWEST_ROWS_TO_OBJECT = 100  # a model that has seen fewer knows too little about what labels are possible
RATE_WITHOUT_AVERAGING = 0.1  # at the full rate, the noise of its last steps made a deep model worse every day
LEAST_PRECISION = 2.0  # added to each prior, since a tuned one may be tiny where early stopping does its work


class Updater:
    """Checks the job's rows against an old model, trains a copy of that on them, and measures both.

    Args:
        new_ids: The id in the job's encoder of each of the old model's features.
    """

    def __init__(self, job: Job, old: Model, new_ids: np.ndarray) -> None:
        self.old, self._new_ids, self._job = old, new_ids, job
        self._judges = [_sample(job, data) for data in (job.data, job.valid) if data and data.summary.counted_rows]
        as_known = _as_known_to(old, job, new_ids)
        self._old_scores = [_by_label(old.training_scores, as_known(rows.entries)) for rows in self._judges]

    def refuse_impossible_rows(self) -> None:
        old, summary = self.old, self._job.data.summary
        if old.state.rows < FEWEST_ROWS_TO_OBJECT or not summary.counted_rows:
            return
        rows, weighting = self._judges[0], old.state.weighting
        weights = rows.weights * weighting.scale_for(summary) * weighting.rows_per_unit
        spreads = np.broadcast_to(old.scaling.unit, len(old.settings.tasks))
        for label, (task, targets) in enumerate(zip(old.settings.tasks, _columns(rows.targets), strict=True)):
            known = ~np.isnan(targets) & (weights > 0)
            if not known.any():
                continue
            outcomes = Outcomes(
                task, task.predictions(self._old_scores[0][label][known]), targets[known], weights[known]
            )
            seen = (old.state.label_ranges or [one.target_range for one in summary.each_label])[label]
            reason = outcomes.impossible_mean(old.state.rows, spreads[label], seen.span)
            if reason := reason or (outcomes.impossible_slope() if old.state.is_tuned else None):
                name = old.target.each[label].label
                raise InputError(
                    f"The new rows are all but impossible for the model{f' of {name!r}' if name else ''}: {reason}. "
                    "It was left as it was. Check how the labels were joined to the rows. "
                    "If they are right, give --force or force=True."
                )

    def train(self) -> Result:
        """Train a copy of the old model that knows the new values. A label that no row has yet learns nothing."""
        job, options = self._job, self._job.options
        model = job.backend.adopt(self.old.grown(job.encoder, self._new_ids))
        if not job.data.summary.counted_rows:
            return Result(model, Position(0), 0, model.learning_rate)
        model.threads = options.threads
        if options.l2 is not None:
            model.description = model.description.with_settings(penalty=as_penalty(options.l2))
        if options.learning_rate is not None:
            model.learning_rate = options.learning_rate

        data = job.data if options.force else _without_outliers(job.data, self.old)
        job = replace(job, data=data.with_weight_scale(model.state.weighting.scale_for(data.summary)))
        is_automatic = model.state.is_tuned and not options.has_plain_l2
        has_own_steps = options.epochs or options.learning_rate or options.learning_rate_schedule != "constant"
        if is_automatic and isinstance(model, ArrayModel) and not has_own_steps:
            return self._by_bayes_rule(job, model)
        was_averaged = model.state.chosen and not (model.recipe.kernel or options.asks_for_plain_fit)
        rate_share = RATE_WITHOUT_AVERAGING if was_averaged and not options.learning_rate else 1.0
        result = job.fit(model, options.epochs or (None if job.valid else 1), rate_share=rate_share)
        if is_automatic and model.settings.use_bias and not job.backend.chiefs:
            follow_mean(model, job.data)
        return result

    def compared_with(self, model: Model) -> list[Update | None]:
        """For each label that the new rows have, the losses of the old model and of this one."""
        figures: list[list[Any]] = [[] for _ in model.settings.tasks]
        for rows, old_scores in zip(self._judges, self._old_scores, strict=True):
            both = zip(old_scores, _by_label(model.training_scores, rows.entries), strict=True)
            for own, task, targets, scores in zip(
                figures, model.settings.tasks, _columns(rows.targets), both, strict=True
            ):
                known = ~np.isnan(targets) & (rows.weights > 0)
                if known.any() and (own or rows is self._judges[0]):
                    own += [task.mean_loss(targets[known], one[known], rows.weights[known]) for one in scores]
        return [Update(*own) if own and self._job.data.summary.counted_rows else None for own in figures]

    def _mean_prediction(self) -> float:
        return float(self.old.task.predictions(self._old_scores[0][0]).mean())

    def _by_bayes_rule(self, job: Job, model: ArrayModel) -> Result:
        """The linear part goes to its posterior, and one pass teaches the vectors what that leaves."""
        if model.state.evidence is None:  # as in a file of format 2
            model.state.evidence = (model.state.counts * model.task.curvature(self._mean_prediction())).astype(
                np.float32
            )
        objective = model.begin_training(job.data.summary)
        update_linear_part(model, model.weights, job.data, _linear_priors(model))
        vectors_alone = replace(objective, use_bias=False, use_linear=False)
        groups, threads = model.description.groups, model.threads or 1
        engine = CompiledEngine(model.weights, vectors_alone, model.learning_rate, groups, threads, model.steps)
        engine.set_counts(model.state.counts)
        return job.fit(model, 1, engine=engine)


def _sample(job: Job, data: Dataset) -> Examples:
    return data.at_most(JUDGED_ROWS, job.rng())


def _columns(by_row: np.ndarray) -> np.ndarray:
    """Targets or scores, with the label as the first axis."""
    return np.atleast_2d(by_row.T)


def _by_label(score: Scorer, entries: Entries) -> np.ndarray:
    return _columns(score(entries))


def _as_known_to(old: Model, job: Job, new_ids: np.ndarray) -> Callable[[Entries], Entries]:
    """A function from the job's entries to the old model's, for which a new value is a rare one, or is not there."""
    rare_ids, rare_of_field = np.array(old.encoder.rare_ids(), int), np.full(old.encoder.n_fields, -1)
    rare_of_field[old.encoder.fields_of(rare_ids)] = rare_ids
    old_ids = rare_of_field[job.encoder.fields_of(np.arange(job.encoder.n_features))]
    old_ids[new_ids] = np.arange(len(new_ids))

    def as_known(entries: Entries) -> Entries:
        known = entries.where(old_ids[entries.ids] >= 0)
        return known.with_ids(old_ids[known.ids])

    return as_known


def _without_outliers(data: Dataset, old: Model) -> Dataset:
    """With each number to predict kept within one span of the earlier ones, so that no single row can ruin a model."""
    ranges, tasks = old.state.label_ranges, old.settings.tasks
    if old.state.rows < FEWEST_ROWS_TO_OBJECT or not ranges:
        return data
    limits, has_outliers = np.tile([-np.inf, np.inf], (len(tasks), 1)), False
    for label, (seen, new) in enumerate(zip(ranges, data.summary.each_label, strict=True)):
        if seen.span and new.counted_rows and not tasks[label].predicts_classes:
            limits[label] = seen.lowest - seen.span, seen.highest + seen.span
            for extreme in {new.target_range.lowest, new.target_range.highest}:
                if (limited := np.clip(extreme, *limits[label])) != extreme:
                    has_outliers = True
                    notice(
                        f"The label {extreme:g} is an outlier: earlier ones lie from {seen.lowest:g} to "
                        f"{seen.highest:g}. It counts as {limited:g}, unless you give --force or force=True."
                    )
    return data.relabelled(lambda targets, weights: (targets.clip(*limits.T), weights)) if has_outliers else data


def _linear_priors(model: Model) -> np.ndarray:
    """The precision of each linear weight before any rows."""
    penalty, linear = model.settings.penalty, model.state.chosen.get("linear_settings")
    prior, scales = (
        (linear["prior"], linear["prior_scales"]) if linear else (penalty.linear_prior, penalty.prior_scales)
    )
    return prior * model.encoder.parts().scales(scales) + LEAST_PRECISION
