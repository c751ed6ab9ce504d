"""More training for a model that has seen many rows, such as those of the next day. The old model is never changed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fm_keras.core.entries import Entries, by_label
from fm_keras.core.tasks import CLASSES, Task
from fm_keras.core.warnings import warn
from fm_keras.model.base import Model
from fm_keras.model.config import as_penalty
from fm_keras.model.importances import record_importances
from fm_keras.tuning.fitting import fit_model, without_training
from fm_keras.tuning.job import Job
from fm_keras.tuning.result import Result
from fm_keras.tuning.train import check_rows
from fm_keras.updating.guards import refuse_impossible_rows, without_outliers
from fm_keras.updating.linear import update_linear_part
from fm_keras.updating.report import Update
from fm_keras.updating.vectors import update_vectors

MEASURED_ROWS = 200_000  # a sample of this size shows any difference that matters
RATE_WITHOUT_AVERAGING = 0.1  # at the full rate, the noise of its last steps made a deep model worse every day


def train_more(
    jobs: Sequence[Job], olds: Sequence[Model], new_ids: np.ndarray, tasks: list[Task]
) -> tuple[list[Result], list[Update | None]]:
    """Train on the models of all classes or labels. If together they come out worse, the old ones are the result.

    It returns a result for each class or label, and each label's losses before and after.

    Args:
        new_ids: The id in the jobs' encoder of each of the old models' features.
        tasks: The task of each label. Several classes are one label.
    """
    updaters = [_Updater(job, old, new_ids) for job, old in zip(jobs, olds, strict=True)]
    results = [result for updater in updaters for result in updater.train().by_label()]
    models, owners = [result.model for result in results], [old for old in olds for _ in old.target.each]
    measured = [one for updater, model in zip(updaters, models, strict=False) for one in updater.measured(model)]
    if tasks == [CLASSES]:  # then all models together have one loss
        measured = [[_of_classes(samples) for samples in zip(*measured, strict=True)]]
    updates = list(map(_update, tasks, measured))
    units = np.concatenate([np.broadcast_to(old.scaling.unit, len(old.target.each)) for old in olds])
    before, after = sum(
        (np.array(one.deciding) / unit**2 for one, unit in zip(updates, units, strict=False) if one), np.zeros(2)
    )
    if jobs[0].backend.agree(bool(after <= before)):  # each worker may hold other rows
        return results, updates
    rows = "validation" if jobs[0].valid else "new"
    warn(f"More training made the model worse on the {rows} rows, so the old model is kept.")
    unchanged = [Result(old, new.position, 0, old.learning_rate) for old, new in zip(owners, results, strict=True)]
    return unchanged, [update and replace(update, kept=False) for update in updates]


class _Measured(NamedTuple):
    """One label's targets in some rows, their weights, and the old and the new model's scores."""

    targets: np.ndarray
    weights: np.ndarray
    old: np.ndarray
    new: np.ndarray


def _of_classes(each: Sequence[_Measured]) -> _Measured:
    """The targets and scores of a one-vs-rest model, from those of each class's own model."""
    targets, _, old, new = (np.column_stack(parts) for parts in zip(*each, strict=True))
    return _Measured(targets.argmax(axis=1), each[0].weights, old, new)


def _update(task: Task, samples: Sequence[_Measured]) -> Update | None:
    """The losses on the new rows and any validation set, or None if none of the new rows has the label."""
    losses: list[Any] = []
    for targets, weights, *both in samples:
        if not (known := ~np.isnan(targets) & (weights > 0)).any():
            break
        losses += [task.mean_loss(targets[known], scores[known], weights[known]) for scores in both]
    return Update(*losses) if losses else None


class _Updater:
    """Checks the job's rows against an old model, trains a copy of that on them, and measures both."""

    def __init__(self, job: Job, old: Model, new_ids: np.ndarray) -> None:
        self._job, self._old, self._new_ids = job, old, new_ids
        rare_ids, rare_of_field = np.array(old.encoder.rare_ids(), int), np.full(old.encoder.n_fields, -1)
        rare_of_field[old.encoder.fields_of(rare_ids)] = rare_ids
        self._old_ids = rare_of_field[job.encoder.fields_of(np.arange(job.encoder.n_features))]
        self._old_ids[new_ids] = np.arange(len(new_ids))
        samples = [data for data in (job.data, job.valid) if data and job.data.summary.counted_rows]
        self._samples = [data.at_most(MEASURED_ROWS, job.rng()) for data in samples]
        self._old_scores = [old.training_scores(self._as_known(rows.entries)) for rows in self._samples]
        if job.data.summary.rows:
            check_rows(job)
        if self._samples and not job.options.force:
            refuse_impossible_rows(old, job.data.summary, self._samples[0], self._old_scores[0])

    def train(self) -> Result:
        """Train a copy of the old model that knows the new values. A label that no row has yet learns nothing."""
        job, options, old = self._job, self._job.options, self._old
        model = job.backend.adopt(old.grown(job.encoder, self._new_ids))
        if not self._samples:
            return without_training(job, model)
        model.threads = options.threads
        if options.l2 is not None:
            model.config = model.config.with_settings(penalty=as_penalty(options.l2))
        if options.learning_rate is not None:
            model.learning_rate = options.learning_rate
        data = job.data if options.force else without_outliers(job.data, old)
        job = replace(job, data=data, weight_scale=model.state.weighting.scale_for(data.summary))

        chosen = model.state.chosen
        has_own_priors = model.state.is_tuned and model.settings.use_linear and not options.has_plain_l2
        by_bayes = has_own_priors and job.backend.has_linear_solver
        if by_bayes:
            starts = np.where(self._old_ids >= 0, self._new_ids[self._old_ids], -1)
            starts[self._new_ids] = -1  # the old features have their weights
            update_linear_part(model, job.scaled_data, starts)
        is_linear, is_sampled = chosen.get("linear_share") == 1, chosen.get("solver") == "gibbs"
        if by_bayes and (is_linear or is_sampled) and not options.sets_steps:
            if not is_linear:
                update_vectors(model, job.scaled_data)
            result = without_training(job, job.begin(model))
        else:
            was_averaged = chosen and not (model.spec.kernel or options.asks_for_plain_fit)
            rate_share = RATE_WITHOUT_AVERAGING if was_averaged and not options.learning_rate else 1.0
            epochs = options.epochs or (None if job.valid else 1)
            result = fit_model(job, model, epochs, rate_share=rate_share, trains_linear=not by_bayes)
        record_importances(model, job.data, options.seed)
        return result

    def measured(self, model: Model) -> list[list[_Measured]]:
        """For each label, how the old model and this one score the new rows, and any validation set."""
        of_labels: list[list[_Measured]] = [[] for _ in model.target.each]
        for rows, old_scores in zip(self._samples, self._old_scores, strict=True):
            columns = [by_label(one) for one in (rows.targets, old_scores, model.training_scores(rows.entries))]
            for own, targets, old, new in zip(of_labels, *columns, strict=True):
                own.append(_Measured(targets, rows.weights, old, new))
        return of_labels

    def _as_known(self, entries: Entries) -> Entries:
        """The entries as the old model reads them, for which a new value is a rare one, or is not there."""
        known = entries.where(self._old_ids[entries.ids] >= 0)
        return known.with_ids(self._old_ids[known.ids])
