"""Automatic training of the models that run in TensorFlow, where one trial costs as much as the final fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fm_keras.modeling import defaults
from fm_keras.solvers.objective import Penalty
from fm_keras.solvers.weights import Weights
from fm_keras.training.callbacks import RecordedLosses, WeightAverage
from fm_keras.training.loop import measure
from fm_keras.training.meter import ScoreMeter
from fm_keras.training.model import Model
from fm_keras.tuning.choosing import best_linear, given_linear
from fm_keras.tuning.held_out import is_clear_gain
from fm_keras.tuning.job import Job, Result
from fm_keras.tuning.linear import linear_settings, train_linear
from fm_keras.tuning.trials import Trial, rows_between_averages


def train_deep(job: Job) -> Result:
    """Keep a tuned linear model if this one does not beat it on held-out rows. On small data, start from it too."""
    options, penalty = job.options, job.first_penalty()
    searches = options.l2 is None and job.can_validate and not job.backend.chiefs
    linear = given_linear(options.linear_settings)
    if linear is None and (searches or options.linear_share):
        linear = best_linear(job)
    if linear and options.l2 is None and penalty.regularises_vectors and starts_from_linear(job):
        penalty = replace(penalty, linear_prior=linear.candidate.penalty.linear_prior)

    if linear and options.linear_share:
        return _linear_alone(job, linear, penalty)
    if not job.can_validate or (options.epochs and not can_climb(job, searches)):
        model = new_model(job, penalty, _starts(job, linear))
        result = job.fit(model, options.epochs, [average(job)] if options.epochs else [])
    else:
        result = _train_and_judge(job, penalty, linear, can_climb(job, searches))
    return replace(result, mix={"linear_settings": linear_settings(linear), **result.mix}) if linear else result


def _train_and_judge(job: Job, penalty: Penalty, linear: Trial | None, climbs: bool) -> Result:
    """Early stopping on averaged weights, and then all rows. On small data, a ladder of penalties first."""
    options, trial_job = job.options, judged(job)
    starts, valid = _starts(trial_job, linear), trial_job.valid
    assert valid is not None

    def attempt(penalty: Penalty) -> Result:
        return trial_job.fit(new_model(trial_job, penalty, starts), options.epochs, [average(trial_job)])

    best = climb(job, attempt, penalty) if climbs else attempt(penalty)
    if linear and best.held_out:
        alone = new_model(trial_job, penalty, starts, silences_others=True)
        linear_meter = ScoreMeter(job.task)
        logs = measure(alone.training_scores, valid, linear_meter)
        best.held_out = replace(best.held_out, linear=logs["loss"])
        may_give_up = options.epochs is None and options.linear_share is None and not options.callbacks
        if may_give_up and not _beats(trial_job, best, linear_meter):
            return replace(_linear_alone(job, linear, penalty), held_out=replace(best.held_out, model=logs["loss"]))
    if is_final(job):
        return best

    # The held-out rows have done their job. Train on them too.
    model = new_model(job, best.model.settings.penalty, _starts(job, linear))
    result = job.fit(model, best.best_epoch, [average(job), RecordedLosses(best.position.history)])
    return replace(result, held_out=best.held_out)


def _beats(job: Job, best: Result, linear_meter: ScoreMeter) -> bool:
    """Whether the gain over the linear model's held-out scores is worth having, and more than luck."""
    assert job.valid is not None
    linear_badness = job.options.badness({f"val_{name}": value for name, value in linear_meter.logs().items()})
    if job.options.badness(best.best_logs) > linear_badness * (1 - defaults.CLEAR_GAIN):
        return False
    if job.options.monitor == "auc":  # which is no sum over rows, so their spread does not give its noise
        return True
    meter = ScoreMeter(job.task, reports_metric=False)
    measure(best.model.training_scores, job.valid, meter)
    (targets, scores, weights), (_, linear_scores, _) = meter.rows(), linear_meter.rows()
    gains = job.task.row_losses(targets, linear_scores) - job.task.row_losses(targets, scores)
    return is_clear_gain(gains * weights)


def is_final(job: Job) -> bool:
    """Whether the model that held-out rows judged is the result, or another is then trained on all rows."""
    return bool(job.backend.chiefs or (job.valid and not job.options.callbacks))


def judged(job: Job) -> Job:
    """The job with rows held out. The user's callbacks are for the final training."""
    data, valid = job.split()
    if is_final(job):
        return replace(job, data=data, valid=valid)
    checkpoint = job.checkpoint and job.checkpoint / "held-out"
    return replace(job, data=data, valid=valid, checkpoint=checkpoint, options=replace(job.options, callbacks=None))


def starts_from_linear(job: Job) -> bool:
    """On many rows, that start only hinders."""
    return job.data.summary.rows < defaults.MANY_ROWS


def can_climb(job: Job, searches: bool) -> bool:
    most_rows = min(defaults.MOST_LADDER_ROWS, defaults.MOST_LADDER_PAIRS / job.encoder.n_fields**2)
    return searches and defaults.FEWEST_LADDER_ROWS <= job.data.summary.rows <= most_rows


def climb(job: Job, attempt: Callable[[Penalty], Result], penalty: Penalty) -> Result:
    """Raise the penalty step by step while that helps; or, if it does not help at all, lower it."""
    first = best = attempt(penalty)
    for step in (defaults.LADDER_STEP, 1 / defaults.LADDER_STEP):
        for power in range(1, defaults.MOST_LADDER_STEPS + 1):
            result = attempt(penalty.scaled(step**power))
            if not job.options.badness(result.best_logs) < job.options.badness(best.best_logs):
                break
            best = result
        if best is not first:
            break
    return best


def average(job: Job) -> WeightAverage:
    return WeightAverage(rows_between_averages(job.data.summary))


def new_model(job: Job, penalty: Penalty, starts: Sequence[Weights], silences_others: bool = False) -> Model:
    """`starts` holds a trained linear model for each label, or none at all."""
    model = job.new_model(job.describe(penalty))
    if starts and (silences_others or starts_from_linear(job)):
        model.begin_training(job.data.summary)
        model.start_from_linear(starts, silences_others)
    return model


def _starts(job: Job, linear: Trial | None) -> list[Weights]:
    return [train_linear(job, linear)[0]] if linear else []


def _linear_alone(job: Job, linear: Trial, penalty: Penalty) -> Result:
    weights, position = train_linear(job, linear)
    model = new_model(job, penalty, [weights], silences_others=True)
    if job.valid:
        position.history[-1]["val_loss"] = measure(model.training_scores, job.valid, ScoreMeter(job.task))["loss"]
    mix = {"linear_share": 1.0, "linear_settings": linear_settings(linear), "epochs": None}
    return Result(model, position, linear.epochs, model.learning_rate, job.options.l2, mix)
