"""The two things that can be asked for: a new model, or more training for an old one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fm_keras.core.cores import using_threads
from fm_keras.core.errors import InputError
from fm_keras.core.notices import notice
from fm_keras.tuning.calibration import calibrate
from fm_keras.tuning.deep import train_deep
from fm_keras.tuning.job import Job, Result
from fm_keras.tuning.sampling import takes_gibbs, train_sampled
from fm_keras.tuning.shallow import train_shallow
from fm_keras.tuning.shared import by_label, train_shared
from fm_keras.tuning.update import Updater


def train(job: Job) -> list[Result]:
    """Train a new model, with a result for each label. What the options leave open is chosen on held-out rows."""
    _check(job)
    _check_options_of_model(job)
    job.describe(job.first_penalty())  # which refuses a wrong option before any work
    with using_threads(job.options.threads):
        is_sampled = takes_gibbs(job)
        return train_shared(job) if job.target.names else [_train_single(job, is_sampled)]


def resume(updaters: Sequence[Updater], jobs: Sequence[Job]) -> list[Result]:
    """Train on the models of all classes or labels. If together they come out worse, the old ones are the result."""
    for updater, job in zip(updaters, jobs, strict=True):
        if job.data.summary.rows:
            _check(job)
        if not job.options.force:
            updater.refuse_impossible_rows()

    results, old_results, before, after = [], [], 0.0, 0.0
    for updater, job in zip(updaters, jobs, strict=True):
        trained, old = updater.train(), updater.old
        updates = updater.compared_with(trained.model)
        each = by_label(job, trained) if job.target.names else [trained]
        for result, update, unit in zip(each, updates, np.broadcast_to(old.scaling.unit, len(each)), strict=True):
            results.append(replace(result, update=update, held_out=None))
            refused = update and replace(update, kept=False)
            old_results.append(Result(old, result.position, 0, old.learning_rate, update=refused))
            if update:
                before, after = before + update.judged[0] / unit**2, after + update.judged[1] / unit**2
    is_kept = bool(after <= before)
    if job.backend.chiefs:  # each worker may hold other rows
        is_kept = job.backend.chiefs(is_kept)
    if not is_kept:
        judges = "validation" if job.valid else "new"
        notice(f"More training made the model worse on the {judges} rows, so the old model is kept.")
    return results if is_kept else old_results


def _train_single(job: Job, is_sampled: bool) -> Result:
    if job.options.asks_for_plain_fit:
        return job.fit(job.new_model(job.describe(job.first_penalty())), job.options.epochs)
    train_on_arrays = train_sampled if is_sampled else train_shallow
    result = train_on_arrays(job) if job.recipe.kernel else train_deep(job)
    calibrate(job, result)
    return result


def _check(job: Job) -> None:
    if not all(data.summary.counted_rows for data in (job.data, job.valid) if data is not None):
        raise InputError("There is nothing to train or validate on: every row has weight zero.")
    if job.target.names and job.backend.chiefs:
        raise InputError(f"With several labels, {job.recipe.name} trains on one worker only.")
    if job.options.monitor == "auc" and not job.target.has_classes:
        raise InputError("monitor='auc' needs the task 'binary'.")


def _check_options_of_model(job: Job) -> None:
    options = job.options
    if options.has_settings_by_label and not job.target.names:
        raise InputError("linear_settings by label are for a model that shares several, such as mmoe.")
    if options.linear_settings and job.recipe.name == "lr":
        raise InputError("linear_settings are for another model's linear part. Give lr its l2, epochs and rate.")
    is_mixed = (options.members or 1) > 1 or (options.linear_share not in (None, 0, 1) and not job.target.names)
    is_mixed |= bool(options.sampled_share or options.match_weight)
    if not job.recipe.kernel and is_mixed:
        raise InputError(f"members and their shares are for LR, FM and FFM, not for {job.recipe.name}.")
    if not job.recipe.kernel and options.solver == "adagrad":
        raise InputError(f"solver is for LR, FM and FFM. {job.recipe.name} trains in TensorFlow.")
    if job.recipe.wants_history and not job.encoder.histories():
        notice(f"{job.recipe.name} has no history to attend to. Name one with history= or --history.")
