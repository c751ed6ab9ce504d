"""Chooses the settings of an LR, FM or FFM: first a linear model, then the full one, then their mix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Examples
from fm_keras.core.progress import logger, progress_bar
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.modeling import defaults
from fm_keras.modeling.recipes import LR
from fm_keras.solvers.objective import MUTED, Penalty
from fm_keras.tuning import extras
from fm_keras.tuning.benches import Bench, FoldBench, WholeBench, make_folds
from fm_keras.tuning.extras import Extras
from fm_keras.tuning.held_out import HeldOut
from fm_keras.tuning.job import Job
from fm_keras.tuning.priors import learn_prior_scales
from fm_keras.tuning.search import Search
from fm_keras.tuning.trials import NO_VECTORS, Candidate, Trial


@dataclass(frozen=True)
class Choice:
    """The final model is `linear_share` of the linear one, and for the rest the main one, with any extras."""

    main: Trial
    linear: Trial | None = None
    linear_share: float = 0.0
    held_out: HeldOut | None = None
    extras: Extras = Extras()


def choose(job: Job, first: Candidate) -> Choice:
    """Whatever the options leave open. If the rows are many, a sample narrows it down, and all rows decide."""
    options, linear = job.options, given_linear(job.options.linear_settings)
    knows_linear = not _wants_linear(job, first) or (linear and options.linear_share)
    knows_mix = knows_linear and not extras.are_open(job, first)
    if not job.can_validate or (options.l2 is not None and options.epochs and options.learning_rate and knows_mix):
        main = Trial(first, options.epochs or defaults.EPOCHS_WITHOUT_HOLD_OUT)
        if options.linear_share and _wants_linear(job, first) and not linear:
            linear = replace(main, candidate=replace(first, vector_shape=NO_VECTORS, penalty=job.usual_penalty()))
        return Choice(main, linear, (options.linear_share or 0.0) if linear else 0.0, extras=extras.given(job))
    logger.info("Choosing the settings on held-out rows...")
    sees_all_rows = isinstance(job.data, InMemory) and epoch_cost(job, first) <= defaults.QUICK_EPOCH
    with _new_search(job, first) as search:
        main, linear = _search(job, search, first, sees_all_rows)
    if sees_all_rows:
        return _mix(job, search.bench, main, linear)
    return _decide_on_all_rows(job, first, main, linear)


def best_linear(job: Job) -> Trial:
    """What the model `lr` would choose on these rows, whatever was fixed for the job's own model."""
    free: dict[str, Any] = dict.fromkeys(["l2", "epochs", "learning_rate", "linear_share", "model_options"])
    job = replace(job, recipe=LR, options=replace(job.options, **free))
    rate = defaults.FIRST_RATE_FACTOR * LR.default_rate(job.encoder)
    return choose(job, Candidate(NO_VECTORS, job.usual_penalty(), rate, defaults.INIT_STDDEV)).main


def epoch_cost(job: Job, candidate: Candidate) -> float:
    summary = job.data.summary
    return candidate.epoch_cost(summary.rows, summary.entries, job.encoder.n_features)


def _search(job: Job, search: Search, first: Candidate, sees_all_rows: bool) -> tuple[Trial, Trial | None]:
    """The best main model, and the best linear one beside it."""
    options, whole_budget = job.options, search.budget
    rate_knob = [] if options.learning_rate else ["learning_rate"]
    stddev_knob = [] if options.init_stddev else ["init_stddev"]
    linear, start = None, first
    if _wants_linear(job, first) or options.l2 is None:
        search.budget = whole_budget * defaults.LINEAR_BUDGET_SHARE
        usual = replace(first, vector_shape=NO_VECTORS, penalty=job.usual_penalty())
        at_first_rate = search.descend(usual, ["linear_prior"]).candidate
        linear = _tuned_linear(job, search, at_first_rate, [*rate_knob, "linear_prior"], whole_budget)
        search.budget += whole_budget * (1 - defaults.LINEAR_BUDGET_SHARE)
        start = first if options.l2 is not None else replace(at_first_rate, vector_shape=first.vector_shape)
    if options.l2 is not None:
        return search.finished(search.descend(first, rate_knob)), linear
    if first.vector_shape == NO_VECTORS:
        assert linear is not None
        return linear, None

    if linear and _sample_rows(job, first) < defaults.LEAST_SAMPLE_SHARE * job.data.summary.rows:
        return replace(linear, candidate=first), linear
    if sees_all_rows:
        start = _without_noise(job, search, start)
    knobs = [*rate_knob, "prior", "l2", *stddev_knob, "linear_prior"]
    return _with_prior_scales(search, search.descend(start, knobs), knobs, whole_budget), linear


def _tuned_linear(job: Job, search: Search, start: Candidate, knobs: list[str], whole_budget: float) -> Trial:
    """The walk may hand the prior's work to early stopping. Scales then have nothing to act on, so it goes back."""
    plainest = _without_noise(job, search, start)
    walked = search.descend(plainest, knobs)
    best = _with_prior_scales(search, walked, knobs, whole_budget)
    has_lost_prior = walked.candidate.penalty.linear_prior < plainest.penalty.linear_prior / defaults.LOST_PRIOR_FACTOR
    if has_lost_prior and best.candidate.penalty.prior_scales == plainest.penalty.prior_scales:
        again = _with_prior_scales(search, search.run(plainest), knobs, whole_budget)
        return min(best, again, key=lambda trial: trial.badness)
    return best


def _without_noise(job: Job, search: Search, candidate: Candidate) -> Candidate:
    """The order of an id's numbers may be mere noise, and so may the buckets of a number whose effect is straight."""
    for names in job.encoder.optional_parts(job.data.summary.counts):
        muted = candidate.with_scales(dict(candidate.penalty.prior_scales) | dict.fromkeys(names, MUTED))
        candidate = search.best_of([candidate, muted]).candidate
    return candidate


def _with_prior_scales(search: Search, trial: Trial, knobs: list[str], whole_budget: float) -> Trial:
    """Where scales help, the other knobs are turned once more to suit them."""
    budget = search.budget
    scaled = learn_prior_scales(search, trial)
    if scaled is not trial:
        share = defaults.LINEAR_BUDGET_SHARE if trial.candidate.vector_shape == NO_VECTORS else 1
        search.budget = whole_budget * share * defaults.SECOND_BUDGET_SHARE
        scaled = search.descend(scaled.candidate, knobs, defaults.SECOND_STRIDES)
    search.budget = budget
    return search.finished(scaled)


def _decide_on_all_rows(job: Job, first: Candidate, main: Trial, linear: Trial | None) -> Choice:
    """A sample cannot tell how many epochs all rows need, and may be too small to show their interactions."""
    candidates = _candidates_for_all_rows(job, first, main, linear)
    if job.backend.chiefs:  # workers stop early by themselves
        return Choice(replace(main, candidate=candidates[0]))

    candidates = list({candidate.key(): candidate for candidate in candidates}.values())
    bench, to_try = WholeBench(job), [*candidates, *([linear.candidate] if linear else [])]
    with progress_bar("Trying on all rows", "models", total=len(to_try)) as bar:

        def run(candidate: Candidate) -> Trial:
            trial = bench.run(candidate, defaults.MOST_EPOCHS)
            bar.update()
            return trial

        trials = in_parallel(run, to_try)
    best = min(trials[: len(candidates)], key=lambda trial: trial.badness)
    return _mix(job, bench, best, trials[-1] if linear else None)


def _candidates_for_all_rows(job: Job, first: Candidate, main: Trial, linear: Trial | None) -> list[Candidate]:
    """One that trusts the many rows, and one that is more careful."""
    if job.options.l2 is not None or linear is None:
        return [main.candidate]
    usual = replace(first, penalty=replace(first.penalty, linear_prior=linear.candidate.penalty.linear_prior))
    # Where the sample shows no interactions, it has only taught the search to suppress them.
    bold = main.candidate if main.badness < linear.badness * (1 - defaults.CLEAR_GAIN) else usual
    # A prior suits any number of rows, but the best L2 for each row tends to fall as they grow.
    shrink = min(defaults.QUICK_EPOCH / epoch_cost(job, first), 1) ** 0.5
    return [
        replace(bold, penalty=replace(bold.penalty, l2=bold.penalty.l2 * shrink)),
        usual.with_scales(dict.fromkeys(job.encoder.exact_amounts(), defaults.EXACT_AMOUNT_SCALE)),
    ]


def _mix(job: Job, bench: Bench, main: Trial, linear: Trial | None) -> Choice:
    """With the share of the linear model that held-out rows prefer, so that the result is never worse than it."""

    def scores(share: float) -> np.ndarray:
        return main.scores if linear is None else share * linear.scores + (1 - share) * main.scores

    def loss(some_scores: np.ndarray) -> float:
        return bench.logs(some_scores)["val_loss"]

    share = job.options.linear_share if linear else 0.0
    if share is None:
        share = min(defaults.LINEAR_SHARES, key=lambda share: bench.badness(scores(share)))
    mixed, chosen_extras = extras.choose(job, bench, main.candidate, scores(share))
    held_out = HeldOut(loss(mixed), loss(bench.constant_scores()), loss(scores(1)) if linear else None)
    options = job.options
    is_given = options.linear_share is not None or options.linear_settings or extras.given(job) != Extras()
    is_free = options.l2 is None and not is_given
    if is_free and not bench.beats_constant(mixed):
        cautious = _cautious(job, linear or main)
        return Choice(main, cautious, 1.0, held_out) if linear else Choice(cautious, held_out=held_out)
    return Choice(main, given_linear(job.options.linear_settings) or linear, share, held_out, chosen_extras)


def _cautious(job: Job, linear: Trial) -> Trial:
    """For rows that cannot tell any model from a constant: a linear one whose prior weighs as much as all of them."""
    summary, task = job.data.summary, job.task
    prior = max(summary.total_weight * summary.weight_scale * task.curvature(summary.mean), 1.0)
    penalty = replace(linear.candidate.penalty, linear_prior=prior, prior_scales=())
    return replace(linear, candidate=replace(linear.candidate, penalty=penalty))


def _wants_linear(job: Job, first: Candidate) -> bool:
    """One number for `l2` is the penalty on every weight, and leaves no room for a linear model with another."""
    options = job.options
    if first.vector_shape == NO_VECTORS:
        return False
    return not options.has_plain_l2 if options.linear_share is None else options.linear_share > 0


def given_linear(settings: Mapping[str, Any] | None) -> Trial | None:
    if not settings:
        return None
    penalty = Penalty(linear_prior=settings["prior"], prior_scales=settings["prior_scales"])
    return Trial(Candidate(NO_VECTORS, penalty, settings["learning_rate"], defaults.INIT_STDDEV), settings["epochs"])


def _sample_rows(job: Job, candidate: Candidate) -> int:
    """As many as make a quick epoch."""
    summary = job.data.summary
    quick_share = defaults.QUICK_EPOCH / candidate.epoch_cost(summary.rows, summary.entries, n_features=0)
    return max(int(summary.rows * quick_share), defaults.FEWEST_SAMPLE_ROWS)


def _new_search(job: Job, candidate: Candidate) -> Search:
    summary, groups, wanted = job.data.summary, job.describe(candidate.penalty).groups, _sample_rows(job, candidate)

    def some_of(data: Dataset, most_rows: int) -> Examples:
        rows = data.at_most(most_rows, job.rng())
        return rows.with_entries(rows.entries.in_groups(groups))

    if job.valid is not None or job.newest:
        train, valid = job.split()
        folds = [(some_of(train, wanted), some_of(valid, max(wanted // 2, 20_000)))]
    else:
        sample = some_of(job.data, wanted)
        share = job.options.held_out_share(len(sample))
        count = int(np.clip(defaults.WANTED_HELD_OUT_ROWS / (share * len(sample)), 1, defaults.MOST_FOLDS))
        folds = make_folds(sample, share, count, job.rng())
    budget = min(defaults.MOST_BUDGET, defaults.LEAST_BUDGET + summary.rows * defaults.BUDGET_PER_ROW)
    return Search(FoldBench(job, folds), budget * job.effort)
