"""Automatic training of LR, FM and FFM, which the compiled solver makes cheap enough to search."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.core.memory import machine_memory
from fm_keras.modeling import defaults
from fm_keras.modeling.description import check_memory
from fm_keras.solvers.objective import Objective, Penalty
from fm_keras.solvers.weights import Weights
from fm_keras.training.callbacks import RateSchedule, WeightAverage
from fm_keras.training.compiled_engine import CompiledEngine, MembersEngine
from fm_keras.training.loop import Run, Schedule
from fm_keras.tuning.choosing import NO_VECTORS, Choice, choose, epoch_cost
from fm_keras.tuning.job import Job, Result
from fm_keras.tuning.trials import Candidate, RecordedLosses, Trial, muted_features, rows_between_averages


def train_shallow(job: Job) -> Result:
    """Choose the settings. Then train members on all rows, with averaged weights, and join them."""
    first = _first_candidate(job)
    check_memory(job.encoder.n_features, *first.vector_shape)
    choice = choose(job, first)
    if job.backend.chiefs:
        return _train_on_workers(job, choice.main.candidate)
    return _train_members(job, choice)


def _first_candidate(job: Job) -> Candidate:
    """With the longest of the usual vectors that stay quick."""
    kernel, options, penalty = job.recipe.kernel, job.options, job.first_penalty()
    assert kernel is not None
    usual = job.describe(penalty)
    rate = options.learning_rate or defaults.FIRST_RATE_FACTOR * job.recipe.default_rate(job.encoder)
    candidate = Candidate(usual.table_shape[1:], penalty, rate, usual.settings.init_stddev)
    if "factors" in job.given_arguments():
        factors, members = usual.arguments["factors"], options.members or 1
        if factors % members:
            raise InputError(f"factors is {factors}, which {members} members cannot share evenly.")
        return _with_factors(candidate, factors // members)
    for factors in kernel.usual_factors(job.encoder, usual.arguments):
        candidate = _with_factors(candidate, factors)
        if epoch_cost(job, candidate) <= defaults.QUICK_EPOCH:
            break
    return candidate


def _with_factors(candidate: Candidate, factors: int) -> Candidate:
    return replace(candidate, vector_shape=(*candidate.vector_shape[:-1], factors))


def _train_members(job: Job, choice: Choice) -> Result:
    options, summary, main = job.options, job.data.summary, choice.main.candidate
    trial, linear, linear_share = choice.main, choice.linear if choice.linear_share else None, choice.linear_share
    if linear and linear_share == 1:  # then the linear model is the one member
        trial, linear, linear_share = linear, None, 0.0
    candidate = trial.candidate
    count = _number_of_members(job, candidate)
    factors = {"factors": main.vector_shape[-1] * count} if main.vector_shape != NO_VECTORS else {}
    description = job.describe(main.penalty, main.init_stddev, **factors)
    model = job.new_model(description, candidate.learning_rate)

    objective = model.begin_training(summary)
    bias = description.settings.first_bias(summary, objective.scaling)
    counts, muted = summary.counts.copy(), muted_features(job, candidate.penalty)
    counts[muted] = 0
    threads = (options.threads or 1) if count == 1 and epoch_cost(job, candidate) > defaults.QUICK_EPOCH else 1
    engine = MembersEngine(
        [candidate.first_weights(counts, bias, [options.seed, number], threads) for number in range(count)],
        _with_penalty(job, objective, candidate.penalty),
        candidate.learning_rate,
        shape=description.table_shape,
        groups=description.groups,
        threads=threads,
        linear=_trained_alone(job, linear, objective, bias) if linear else None,
        linear_share=linear_share,
        muted=muted,
        seed=options.seed if options.shuffle else None,
    )
    engine.set_counts(counts)
    callbacks = [WeightAverage(rows_between_averages(summary)), RecordedLosses(trial.history)]
    result = job.fit(model, trial.epochs, callbacks, engine)
    model.learning_rate = main.learning_rate * defaults.LATER_RATE_FACTOR

    mix: dict[str, Any] = {"members": count, "linear_share": choice.linear_share if factors else 1.0}
    if choice.linear and choice.linear_share:
        mix["linear_settings"] = _linear_settings(choice.linear)
    return replace(result, mix=mix, held_out=choice.held_out or result.held_out)


def _number_of_members(job: Job, candidate: Candidate) -> int:
    if candidate.vector_shape == NO_VECTORS:
        return 1
    if job.options.members or "factors" in job.given_arguments():
        return job.options.members or 1
    weights = job.encoder.n_features * math.prod(candidate.vector_shape)
    if epoch_cost(job, candidate) <= defaults.QUICK_EPOCH:
        return int(np.clip(defaults.MOST_MEMBER_WEIGHTS // weights, 1, defaults.MEMBERS))
    all_weights = weights * defaults.LARGE_MEMBERS
    fits = all_weights <= defaults.MOST_LARGE_MEMBER_WEIGHTS
    return (
        defaults.LARGE_MEMBERS if fits and 4 * all_weights * defaults.COPIES_IN_TRAINING < machine_memory() / 2 else 1
    )


def _with_penalty(job: Job, objective: Objective, penalty: Penalty) -> Objective:
    return replace(objective, penalty=penalty, prior_scales=job.encoder.parts().scales(penalty.prior_scales))


def _linear_settings(trial: Trial) -> dict[str, Any]:
    candidate = trial.candidate
    return {
        "prior": candidate.penalty.linear_prior,
        "prior_scales": dict(candidate.penalty.prior_scales),
        "learning_rate": candidate.learning_rate,
        "epochs": trial.epochs,
    }


def _trained_alone(job: Job, trial: Trial, objective: Objective, bias: float) -> Weights:
    options, summary, candidate = job.options, job.data.summary, trial.candidate
    weights = candidate.first_weights(summary.counts, bias, [options.seed])
    engine = CompiledEngine(weights, _with_penalty(job, objective, candidate.penalty), candidate.learning_rate)
    engine.set_counts(summary.counts)
    schedule = Schedule(trial.epochs, batch_size=1, seed=options.seed, shuffle=options.shuffle)
    callbacks = [WeightAverage(rows_between_averages(summary)), RateSchedule(options.rate_factor)]
    Run(engine, job.data, schedule, callbacks=callbacks).fit()
    return engine.result()


def _train_on_workers(job: Job, candidate: Candidate) -> Result:
    """Workers train in TensorFlow, so one model. All take the chief's choice, since CPUs may round differently."""
    assert job.backend.chiefs is not None
    penalty, rate, init_stddev = job.backend.chiefs(
        [asdict(candidate.penalty), candidate.learning_rate, candidate.init_stddev]
    )
    factors = {"factors": candidate.vector_shape[-1]} if candidate.vector_shape != NO_VECTORS else {}
    model = job.new_model(job.describe(Penalty(**penalty), init_stddev, **factors), rate)
    if job.options.epochs is None and job.can_validate:
        data, valid = job.split()
        job = replace(job, data=data, valid=valid)
    return job.fit(model, job.options.epochs, [WeightAverage()])
