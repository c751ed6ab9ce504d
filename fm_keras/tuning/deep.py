"""Automatic training of the models that run in TensorFlow, where one trial costs as much as the final fit."""

from dataclasses import replace

from fm_keras.modeling import defaults
from fm_keras.solvers.objective import Penalty
from fm_keras.training.callbacks import WeightAverage
from fm_keras.tuning.job import Job, Result
from fm_keras.tuning.shallow import best_linear_prior
from fm_keras.tuning.trials import RecordedLosses


def train_deep(job: Job) -> Result:
    """Early stopping on averaged weights. On small data, a ladder of penalties first, and at last all rows."""
    options, penalty = job.options, job.first_penalty()
    searches = options.l2 is None and job.can_validate and not job.backend.chiefs
    if searches and penalty.regularises_vectors:
        penalty = replace(penalty, linear_prior=best_linear_prior(job))
    rows = job.data.summary.rows
    most_rows = min(defaults.MOST_LADDER_ROWS, defaults.MOST_LADDER_PAIRS / job.encoder.n_fields**2)
    climbs = searches and defaults.FEWEST_LADDER_ROWS <= rows <= most_rows
    if not job.can_validate or (options.epochs and not climbs):
        return job.fit(job.new_model(job.describe(penalty)), options.epochs)

    data, valid = job.split()
    judged = replace(job, data=data, valid=valid)
    if not climbs:
        return _attempt(judged, penalty)
    best = _climb(replace(judged, checkpoint=None, options=replace(options, callbacks=None)), penalty)
    if job.valid and not options.callbacks:
        return best
    # The held-out rows have done their job. Train on them too.
    recorded = RecordedLosses(best.position.history)
    callbacks = [recorded] if options.epochs else [WeightAverage(), recorded]
    return job.fit(job.new_model(best.model.description), best.best_epoch, callbacks)


def _climb(job: Job, penalty: Penalty) -> Result:
    """Raise the penalty step by step while that helps; or, if it does not help at all, lower it."""
    first = best = _attempt(job, penalty)
    for step in (defaults.LADDER_STEP, 1 / defaults.LADDER_STEP):
        for power in range(1, defaults.MOST_LADDER_STEPS + 1):
            attempt = _attempt(job, penalty.scaled(step**power))
            if not job.options.badness(attempt.best_logs) < job.options.badness(best.best_logs):
                break
            best = attempt
        if best is not first:
            break
    return best


def _attempt(job: Job, penalty: Penalty) -> Result:
    epochs = job.options.epochs
    return job.fit(job.new_model(job.describe(penalty)), epochs, [] if epochs else [WeightAverage()])
