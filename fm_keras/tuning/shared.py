"""Automatic training of one model that has several labels, such as MMoE."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.data.dataset import Dataset
from fm_keras.data.relabelling import one_label, one_step
from fm_keras.modeling import defaults
from fm_keras.solvers.objective import Penalty
from fm_keras.solvers.weights import Weights
from fm_keras.training.callbacks import RecordedLosses
from fm_keras.training.loop import measure
from fm_keras.training.meter import LabelMeters, Logs, ScoreMeter
from fm_keras.training.model import Model
from fm_keras.tuning import deep
from fm_keras.tuning.choosing import best_linear, given_linear
from fm_keras.tuning.held_out import HeldOut, constant_loss
from fm_keras.tuning.job import Job, Result
from fm_keras.tuning.linear import linear_settings, train_linear
from fm_keras.tuning.trials import Trial


def train_shared(job: Job) -> list[Result]:
    """Returns what came of each label. All hold the same model.

    The labels share one penalty and one number of epochs, which cannot suit them all: a rare one overfits first. So
    each is then mixed with a tuned linear model of its own, as far as held-out rows say that this helps.
    """
    options, names = job.options, job.target.names
    if options.asks_for_plain_fit:
        return by_label(job, job.fit(job.new_model(job.describe(job.first_penalty())), options.epochs))
    searches = options.l2 is None and job.can_validate
    linears, shares = _given_mix(job)
    if not linears and (searches or options.linear_share):
        linears = [best_linear(_linear_job(job, position)) for position in range(len(names))]
        shares = None if options.linear_share is None else [options.linear_share] * len(names)

    penalty = _with_scales_of(linears, job.first_penalty()) if options.l2 is None else job.first_penalty()
    epochs, history, held_out, result = options.epochs, [], None, None
    if job.can_validate and (searches or not epochs):
        judged = deep.judged(job)
        starts = _linear_weights(judged, linears)

        def attempt(penalty: Penalty) -> Result:
            return judged.fit(deep.new_model(judged, penalty, starts), options.epochs, [deep.average(judged)])

        best = deep.climb(job, attempt, penalty) if deep.can_climb(job, searches) else attempt(penalty)
        shares, held_out = _judge_mixes(judged, best.model, starts, shares)
        penalty, epochs, history = best.model.settings.penalty, best.best_epoch, best.position.history
        result = best if deep.is_final(job) else None
    if result is None:
        starts = _linear_weights(job, linears)
        result = job.fit(deep.new_model(job, penalty, starts), epochs, [deep.average(job), RecordedLosses(history)])

    if linears and shares:
        result.model.mix_with_linear(starts, shares)
        settings = [linear_settings(trial) | {"share": share} for trial, share in zip(linears, shares, strict=True)]
        result.mix = {"linear_share": None, "linear_settings": dict(zip(names, settings, strict=True))}
    _calibrate(job, result.model)
    return by_label(job, result, held_out)


def _given_mix(job: Job) -> tuple[list[Trial], list[float] | None]:
    """The linear models and their shares, if `linear_settings` has them as `chosen_` does."""
    settings, names = job.options.linear_settings, job.target.names
    if not settings:
        return [], None
    if set(settings) != set(names) or not job.options.has_settings_by_label:
        raise InputError(f"linear_settings must hold those of each label, with its share: {', '.join(names)}")
    trials = [given_linear(settings[name]) for name in names]
    return [trial for trial in trials if trial], [settings[name]["share"] for name in names]


def _linear_job(job: Job, position: int) -> Job:
    """In a funnel, a label's linear term is about the rows that got as far as the label before."""
    rows_of, target = one_step if job.target.is_funnel else one_label, job.target.each[position]
    data, valid = rows_of(job.data, position), job.valid and rows_of(job.valid, position)
    if not data.summary.counted_rows:
        raise InputError(f"{target.label!r} is missing in every training row that could have it.")
    valid = valid if valid and valid.summary.counted_rows else None
    return replace(job, target=target, data=data, valid=valid, options=replace(job.options, linear_settings=None))


def _with_scales_of(linears: Sequence[Trial], penalty: Penalty) -> Penalty:
    """The linear models have learnt which columns need a strong prior. This takes their geometric mean."""
    each = [dict(trial.candidate.penalty.prior_scales) for trial in linears]
    logarithms = {part: np.mean([np.log(scales.get(part, 1)) for scales in each]) for one in each for part in one}
    limited = {part: float(np.clip(np.exp(mean), *defaults.SHARED_SCALE_LIMITS)) for part, mean in logarithms.items()}
    return replace(penalty, prior_scales=limited)


def _linear_weights(job: Job, linears: Sequence[Trial]) -> list[Weights]:
    return [train_linear(_linear_job(job, position), trial)[0] for position, trial in enumerate(linears)]


def _judge_mixes(
    job: Job, model: Model, linears: Sequence[Weights], given: list[float] | None
) -> tuple[list[float] | None, list[HeldOut | None]]:
    """Each label's best share of its linear model, and its held-out losses with that. The model stays as it is."""
    assert job.valid is not None
    count = len(job.target.names)

    def figures_with(shares: Sequence[float]) -> list[Logs]:
        assert job.valid is not None
        weights = model.get_weights()
        model.mix_with_linear(linears, shares)
        figures = _figures(job, model, job.valid)
        model.set_weights(weights)
        return figures

    def badness(logs: Logs) -> float:
        return job.options.badness({f"val_{name}": value for name, value in logs.items()}) if logs else 0.0

    shares = None
    alone: list[Logs] = [{}] * count
    if linears:
        tried = {share: figures_with([share] * count) for share in defaults.LINEAR_SHARES}
        best_tries = np.argmin([[badness(logs) for logs in by_label] for by_label in tried.values()], axis=0)
        best = [defaults.LINEAR_SHARES[number] for number in best_tries]
        shares, alone = given or best, tried[1.0]
    mixed = figures_with(shares) if shares else _figures(job, model, job.valid)
    constants = map(constant_loss, model.settings.tasks, job.valid.summary.labels)
    return shares, [
        HeldOut(own["loss"], constant, linear.get("loss")) if own else None
        for own, constant, linear in zip(mixed, constants, alone, strict=True)
    ]


def _figures(job: Job, model: Model, data: Dataset) -> list[Logs]:
    """For each label. They are empty for one that no row has."""
    meters = LabelMeters(job.target.names, [ScoreMeter(task) for task in model.settings.tasks], model.scaling.unit)
    measure(model.training_scores, data, meters)
    return meters.logs_by_label()


def _calibrate(job: Job, model: Model) -> None:
    """Move each label's mean prediction to its mean. In a funnel, one moves the next."""
    if not model.settings.use_bias:
        return
    rows = job.data.at_most(defaults.CALIBRATION_ROWS, job.rng())
    weights, labels = rows.weights[:, None] * ~np.isnan(rows.targets), job.data.summary.labels
    for _ in range(defaults.FUNNEL_CALIBRATIONS if job.recipe.labels == "funnel" else 1):
        scores, shifts = model.training_scores(rows.entries), np.zeros(len(labels))
        for position, task in enumerate(model.settings.tasks):
            if weights[:, position].any():
                shifts[position] = task.shift_to_mean(scores[:, position], weights[:, position], labels[position].mean)
        model.shift_scores(shifts)


def by_label(job: Job, result: Result, held_out: Sequence[HeldOut | None] | None = None) -> list[Result]:
    """With each label's own losses in its history."""
    results = []
    for position, name in enumerate(job.target.names):
        history = [LabelMeters.of_label(name, logs) for logs in result.position.history]
        own_position = replace(result.position, history=history)
        results.append(replace(result, position=own_position, held_out=held_out[position] if held_out else None))
    return results
