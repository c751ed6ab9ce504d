"""Automatic training of the models that run in TensorFlow, where one trial costs as much as the final fit."""

from dataclasses import replace

from fm_keras.modeling import defaults
from fm_keras.solvers.objective import Penalty
from fm_keras.training.callbacks import WeightAverage
from fm_keras.tuning.choosing import best_linear
from fm_keras.tuning.job import Job, Result
from fm_keras.tuning.trials import Candidate, RecordedLosses, WholeBench


def train_deep(job: Job) -> Result:
    """Early stopping on averaged weights. On small data, a ladder of penalties first, and at last all rows."""
    options, penalty = job.options, job.first_penalty()
    searches = options.l2 is None and job.can_validate and not job.backend.chiefs
    linear = best_linear(job).candidate if searches else None
    if linear and penalty.regularises_vectors:
        penalty = replace(penalty, linear_prior=linear.penalty.linear_prior)
    rows = job.data.summary.rows
    most_rows = min(defaults.MOST_LADDER_ROWS, defaults.MOST_LADDER_PAIRS / job.encoder.n_fields**2)
    climbs = searches and defaults.FEWEST_LADDER_ROWS <= rows <= most_rows
    if not job.can_validate or (options.epochs and not climbs):
        return job.fit(
            job.new_model(job.describe(penalty)), options.epochs, [WeightAverage()] if options.epochs else []
        )

    data, valid = job.split()
    judged = replace(job, data=data, valid=valid)
    if not climbs:
        return _beside_linear(judged, _attempt(judged, penalty), linear)
    best = _climb(replace(judged, checkpoint=None, options=replace(options, callbacks=None)), penalty)
    best = _beside_linear(judged, best, linear)
    if job.valid and not options.callbacks:
        return best
    # The held-out rows have done their job. Train on them too.
    callbacks = [WeightAverage(), RecordedLosses(best.position.history)]
    result = job.fit(job.new_model(best.model.description), best.best_epoch, callbacks)
    return replace(result, held_out=best.held_out)


def _beside_linear(job: Job, result: Result, linear: Candidate | None) -> Result:
    """With the loss of a linear model on the same held-out rows."""
    if linear is None or result.held_out is None:
        return result
    trial = WholeBench(replace(job, options=replace(job.options, epochs=None))).run(linear, defaults.MOST_EPOCHS)
    loss = trial.history[trial.epochs - 1]["val_loss"] if trial.history else None
    return replace(result, held_out=replace(result.held_out, linear=loss))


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
    return job.fit(job.new_model(job.describe(penalty)), job.options.epochs, [WeightAverage()])
