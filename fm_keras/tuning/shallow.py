"""Automatic training of LR, FM and FFM, which the compiled solver makes cheap enough to search."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.progress import logger
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.modeling import defaults
from fm_keras.modeling.description import check_memory
from fm_keras.solvers.objective import Objective, Penalty
from fm_keras.solvers.weights import Weights
from fm_keras.training.callbacks import RateSchedule, WeightAverage
from fm_keras.training.compiled_engine import CompiledEngine, MembersEngine
from fm_keras.training.loop import Run, Schedule
from fm_keras.tuning.job import Job, Result
from fm_keras.tuning.search import Search
from fm_keras.tuning.trials import Bench, Candidate, RecordedLosses, Trial, make_folds, rows_between_averages

NO_VECTORS = (0,)


@dataclass(frozen=True)
class Choice:
    """What the search found: the final model is `linear_share` of the linear one, and for the rest the main one."""

    main: Trial
    linear: Trial | None = None
    linear_share: float = 0.0


def train_shallow(job: Job) -> Result:
    """Search, on a sample if the rows are many. Then train members with averaged weights, and join them."""
    first = first_candidate(job)
    check_memory(job.encoder.n_features, *first.vector_shape)
    sees_all_rows = isinstance(job.data, InMemory) and _epoch_cost(job, first) <= defaults.QUICK_EPOCH
    choice = _search(job, first, sees_all_rows)
    if job.backend.chiefs:
        return _train_on_workers(job, choice.main.candidate)
    if sees_all_rows:
        return _train_members(job, choice, choice.main.epochs)
    if job.options.epochs is None:  # a sample cannot tell how many epochs all rows need
        data, valid = job.split()
        job = replace(job, data=data, valid=valid)
    return _train_members(job, choice, job.options.epochs)


def best_linear_prior(job: Job) -> float:
    """The best prior for the linear weights alone, which is a good one beside any interaction."""
    start = Candidate(NO_VECTORS, job.first_penalty(), defaults.LINEAR_SEARCH_RATE, defaults.INIT_STDDEV)
    with _new_search(job, start) as search:
        return search.descend(start, ["linear_prior"]).candidate.penalty.linear_prior


def first_candidate(job: Job) -> Candidate:
    """With the longest of the usual vectors that stay quick."""
    kernel, options, penalty = job.recipe.kernel, job.options, job.first_penalty()
    assert kernel is not None
    usual = job.describe(penalty)
    rate = options.learning_rate or defaults.FIRST_RATE_FACTOR * job.recipe.default_rate(job.encoder)
    candidate = Candidate(usual.table_shape[1:], penalty, rate, usual.settings.init_stddev)
    if "factors" not in job.given_arguments():
        for factors in kernel.usual_factors(job.encoder, usual.arguments):
            candidate = replace(candidate, vector_shape=(*candidate.vector_shape[:-1], factors))
            if _epoch_cost(job, candidate) <= defaults.QUICK_EPOCH:
                break
    return candidate


def _search(job: Job, first: Candidate, sees_all_rows: bool) -> Choice:
    options = job.options
    if not job.can_validate:
        return Choice(Trial(first, options.epochs or defaults.EPOCHS_WITHOUT_HOLD_OUT, math.nan, [], np.zeros(0)))
    logger.info("Choosing the settings on held-out rows...")
    rate_knob = [] if options.learning_rate else ["learning_rate"]
    stddev_knob = [] if options.init_stddev else ["init_stddev"]
    with _new_search(job, first) as search:
        if options.l2 is not None:
            main = search.finished(search.descend(first, rate_knob))
            return Choice(main if sees_all_rows else replace(main, history=[]))

        kept_for_later = search.budget * (1 - defaults.LINEAR_BUDGET_SHARE)
        search.budget -= kept_for_later
        at_first_rate = search.descend(replace(first, vector_shape=NO_VECTORS), ["linear_prior"]).candidate
        linear = search.finished(search.descend(at_first_rate, [*rate_knob, "linear_prior"]))
        if first.vector_shape == NO_VECTORS:
            return Choice(linear if sees_all_rows else replace(linear, history=[]))

        search.budget += kept_for_later
        start = replace(at_first_rate, vector_shape=first.vector_shape)
        if sees_all_rows:  # the order of an id's numbers may be mere noise
            muted = replace(start, muted=tuple(job.encoder.optional_ids(job.data.summary.counts)))
            start = search.best_of([start, muted]).candidate
        full = search.finished(search.descend(start, [*rate_knob, "prior", "l2", *stddev_knob, "linear_prior"]))
        if sees_all_rows:
            return Choice(full, linear, search.linear_share(full, linear))

    candidate = full.candidate
    if full.badness > linear.badness * (1 - defaults.CLEAR_GAIN):
        # The sample is too small to show interactions, so the search has only learnt to mute them.
        candidate = replace(start, learning_rate=options.learning_rate or job.recipe.default_rate(job.encoder))
    # A prior suits any number of rows, but the best L2 for each row falls as they grow.
    l2 = candidate.penalty.l2 * min(defaults.QUICK_EPOCH / _epoch_cost(job, candidate), 1) ** 0.5
    return Choice(replace(full, candidate=replace(candidate, penalty=replace(candidate.penalty, l2=l2)), history=[]))


def _new_search(job: Job, candidate: Candidate) -> Search:
    summary, description = job.data.summary, job.describe(candidate.penalty)
    quick_share = defaults.QUICK_EPOCH / candidate.epoch_cost(summary.rows, summary.entries, n_features=0)
    wanted = max(int(summary.rows * quick_share), defaults.FEWEST_SAMPLE_ROWS)

    def some_of(data: Dataset, most_rows: int) -> Examples:
        rows = data.sample(most_rows, job.rng()) if data.summary.rows > most_rows else data.whole()
        return rows.with_entries(rows.entries.in_groups(description.groups))

    sample = some_of(job.data, wanted)
    if job.valid is not None:
        folds = [(sample, some_of(job.valid, max(wanted // 2, 20_000)))]
    else:
        share = job.options.held_out_share(len(sample))
        count = int(np.clip(defaults.WANTED_HELD_OUT_ROWS / (share * len(sample)), 1, defaults.MOST_FOLDS))
        folds = make_folds(sample, share, count, job.rng())
    budget = min(defaults.MOST_BUDGET, defaults.LEAST_BUDGET + summary.rows * defaults.BUDGET_PER_ROW)
    return Search(Bench(folds, description.settings, summary, job.options), budget)


def _train_members(job: Job, choice: Choice, epochs: int | None) -> Result:
    options, summary, main = job.options, job.data.summary, choice.main.candidate
    trial, linear_share = choice.main, choice.linear_share
    if choice.linear and linear_share == 1:  # then the linear model is the one member
        trial, epochs, linear_share = choice.linear, choice.linear.epochs, 0.0
    candidate = trial.candidate
    count = _number_of_members(job, candidate)
    factors = {"factors": main.vector_shape[-1] * count} if main.vector_shape != NO_VECTORS else {}
    description = job.describe(main.penalty, main.init_stddev, **factors)
    model = job.new_model(description, candidate.learning_rate)

    objective = model.begin_training(summary)
    bias = description.settings.first_bias(summary, objective.scaling)
    counts = summary.counts.copy()
    counts[list(candidate.muted)] = 0
    threads = (options.threads or 1) if _epoch_cost(job, candidate) > defaults.QUICK_EPOCH else 1
    engine = MembersEngine(
        [candidate.first_weights(counts, bias, [options.seed, number], threads) for number in range(count)],
        replace(objective, penalty=candidate.penalty),
        candidate.learning_rate,
        shape=description.table_shape,
        groups=description.groups,
        threads=threads,
        linear=_trained_alone(job, choice.linear, objective, bias) if choice.linear and linear_share else None,
        linear_share=linear_share,
        muted=candidate.muted,
        seed=options.seed if options.shuffle else None,
    )
    engine.set_counts(counts)
    callbacks = [WeightAverage(rows_between_averages(summary)), RecordedLosses(trial.history)]
    result = job.fit(model, epochs, callbacks, engine)
    model.learning_rate = main.learning_rate * defaults.LATER_RATE_FACTOR
    return replace(result, members=count, linear_share=choice.linear_share if factors else 1.0)


def _number_of_members(job: Job, candidate: Candidate) -> int:
    is_quick = _epoch_cost(job, candidate) <= defaults.QUICK_EPOCH
    if candidate.vector_shape == NO_VECTORS or "factors" in job.given_arguments() or not is_quick:
        return 1
    weights = job.encoder.n_features * math.prod(candidate.vector_shape)
    return int(np.clip(defaults.MOST_MEMBER_WEIGHTS // weights, 1, defaults.MEMBERS))


def _trained_alone(job: Job, trial: Trial, objective: Objective, bias: float) -> Weights:
    options, summary, candidate = job.options, job.data.summary, trial.candidate
    weights = candidate.first_weights(summary.counts, bias, [options.seed])
    engine = CompiledEngine(weights, replace(objective, penalty=candidate.penalty), candidate.learning_rate)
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


def _epoch_cost(job: Job, candidate: Candidate) -> float:
    summary = job.data.summary
    return candidate.epoch_cost(summary.rows, summary.entries, job.encoder.n_features)
