"""Automatic training by Gibbs sampling, which learns its own priors and so needs no search."""

from dataclasses import replace

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.errors import InputError
from fm_keras.core.progress import logger
from fm_keras.data.dataset import InMemory
from fm_keras.data.implicit import companions, implicit_fields
from fm_keras.model.config import check_memory
from fm_keras.solvers.gibbs.design import Design, is_table_of_ids
from fm_keras.solvers.gibbs.kernels import lanes
from fm_keras.training.callbacks import Progress
from fm_keras.training.gibbs_engine import SWEEPS_IN_EPOCH, GibbsEngine, Sampling
from fm_keras.training.loop import Run, Schedule
from fm_keras.training.metrics import Logs, ScoreMetric
from fm_keras.tuning.fitting import LATER_RATE_SHARE, announce
from fm_keras.tuning.held_out import HeldOut
from fm_keras.tuning.job import Job
from fm_keras.tuning.result import Result
from fm_keras.tuning.validation import is_clear_gain

SAMPLED_K, LONG_SAMPLED_K, ROWS_FOR_LONG_K = 15, 31, 300_000  # with the linear weight, these fill whole registers
SAMPLED_FACTORS = 128  # the mean of the samples loses about 0.0002 in RMSE when it is cut to this many
SAMPLING_SECONDS, FEWEST_SAMPLING_EPOCHS, MOST_SAMPLING_EPOCHS = 15.0, 15, 50  # the budget of the final run
ROWS_PER_SAMPLING_EPOCH = 300  # on fewer rows, chance in the data outweighs that of sampling
TRIAL_SAMPLING_EPOCHS = 8  # at most, since that run only has to tell whether the vectors help
MOST_SAMPLED_ENTRIES, MOST_SAMPLED_FEATURES = 20_000_000, 100_000  # beyond, AdaGrad is much quicker
MOST_SAMPLED_IDS = 4  # such as user, item, time and device; on wider tables, and real numbers, AdaGrad does better
LEAST_EVEN_SHARE = 0.5  # of the rows, that uneven weights must still count as


def takes_gibbs(job: Job) -> bool:
    """Whether the model is trained by Gibbs sampling. docs/ratings.md states this rule."""
    options, obstacle = job.options, _obstacle(job)
    if options.solver == "gibbs" or options.implicit:
        if obstacle or options.solver == "adagrad":
            asked = "solver='gibbs'" if options.solver == "gibbs" else "implicit needs the solver 'gibbs', which"
            raise InputError(f"{asked} cannot be used with {obstacle or 'solver=adagrad'}.")
        return True
    if options.solver != "auto" or obstacle or options.epochs or job.target.has_classes:
        return False
    if not job.can_validate or not _suits_sampling(job):
        return False
    return is_table_of_ids(job.data.whole().entries, MOST_SAMPLED_IDS)


def _suits_sampling(job: Job) -> bool:
    """Whether the rows are few enough, and alike: the sampler trusts that neither time nor weights tell them apart."""
    if not isinstance(job.data, InMemory) or job.newest:
        return False
    weights = job.data.examples.weights.astype(np.float64)
    has_even_weights = weights.sum() ** 2 >= LEAST_EVEN_SHARE * len(weights) * (weights**2).sum()
    is_small = job.data.summary.entries <= MOST_SAMPLED_ENTRIES and job.encoder.n_features <= MOST_SAMPLED_FEATURES
    return bool(has_even_weights and is_small)


def train_sampled(job: Job) -> Result:
    """Sample a model on all rows. A short run with a validation set first shows whether it beats a linear one."""
    options, has_vectors = job.options, "factors" in job.spec.arguments
    factors = job.given_arguments().get("factors", SAMPLED_FACTORS) if has_vectors else 0
    k = min(_usual_k(job), factors)
    check_memory(job.encoder.n_features * (2 if options.implicit else 1), 2 * factors + 12 * k + 1)

    history: list[Logs] = []
    held_out, is_linear = None, bool(options.linear_share)
    if job.can_validate and options.linear_share is None:
        history, held_out = _validate(job, k, factors)
        scores = held_out.scores
        if "linear" in scores and not is_clear_gain(job.task, held_out.rows, scores["linear"], scores["model"]):
            held_out, is_linear, history = replace(held_out, scores=scores | {"model": scores["linear"]}), True, []

    rows = job.data.whole()
    design = _design(job, rows)
    sampling = Sampling(0 if is_linear else k, factors, options.epochs or _epochs(design, k), options.seed)
    engine = _engine(job, design, sampling, rows)
    model = job.new_model(job.model_config(job.first_penalty(), (), **({"factors": factors} if has_vectors else {})))
    announce(job, model)
    position = model.learn(
        InMemory(rows, job.data.n_features),
        _schedule(rows, sampling),
        valid=job.valid,
        callbacks=[Progress()],
        checkpoint=job.checkpoint,
        engine=engine,
    )

    # What more training goes on with.
    model.config = model.config.with_settings(penalty=replace(job.first_penalty(), linear_prior=engine.linear_prior()))
    model.learning_rate *= LATER_RATE_SHARE
    model.state.posterior = engine.posterior()
    chosen = dict.fromkeys(("l2", "learning_rate", "init_stddev")) | {"epochs": options.epochs, "solver": "gibbs"}
    chosen |= {"linear_share": float(is_linear)} | ({"implicit": list(options.implicit)} if options.implicit else {})
    return Result(model, position, len(position.history), model.learning_rate, chosen, history, held_out)


def _obstacle(job: Job) -> str | None:
    """What rules the sampler out, in words."""
    if not (job.spec.kernel and job.spec.kernel.can_be_sampled):
        return f"the model {job.spec.name}: it is for lr and fm"
    if job.encoder.histories():
        return "a history column"
    if not job.backend.has_linear_solver:
        return "several workers"
    if job.options.settings_of_adagrad:
        return f"{job.options.settings_of_adagrad[0]}, which only the solver 'adagrad' has"
    return None


def _validate(job: Job, k: int, factors: int) -> tuple[list[Logs], HeldOut]:
    """The logs and the validation scores of a short run, beside those of a linear model."""
    logger.info("Sampling without the validation set...")
    train, valid = job.split()
    rows, held = train.whole(), valid.whole()
    design = _design(job, rows)
    epochs = min(_epochs(design, k) // 3, TRIAL_SAMPLING_EPOCHS)

    def sample(k: int, factors: int) -> tuple[list[Logs], np.ndarray]:
        """The logs of each epoch, and the validation scores."""
        sampling, metric = Sampling(k, factors, epochs, job.options.seed), ScoreMetric(job.task, reports_metric=False)
        run = Run(_engine(job, design, sampling, rows), InMemory(rows, train.n_features), _schedule(rows, sampling))
        run.valid, run.valid_metric, run.callbacks = InMemory(held, train.n_features), metric, [Progress()]
        return run.fit().history, metric.rows()[1]

    history, scores = sample(k, factors)
    linear = {"linear": sample(0, 0)[1]} if k else {}
    return history, HeldOut.of(job.task, held, train.summary.mean, model=scores, **linear)


def _schedule(rows: Examples, sampling: Sampling) -> Schedule:
    return Schedule(sampling.epochs, batch_size=len(rows), seed=sampling.seed, shuffle=False)


def _design(job: Job, rows: Examples) -> Design:
    if not job.options.implicit:
        return Design(rows.entries, job.encoder.n_features)
    fields = implicit_fields(job.encoder, job.options.implicit)
    return Design(rows.entries, job.encoder.n_features, companions(rows.entries, job.encoder, fields), fields)


def _engine(job: Job, design: Design, sampling: Sampling, rows: Examples) -> GibbsEngine:
    check_memory(max(design.most_ids, 1), lanes(sampling.k) ** 2 // 2)  # a matrix for each id, in each of two chains
    (objective, bias), prior_groups = job.first_objective(), job.encoder.prior_groups()
    groups = prior_groups.of_feature
    with_companions = np.append(groups, groups + len(prior_groups.names))  # those have priors of their own
    return GibbsEngine(
        design,
        objective,
        sampling,
        groups=with_companions[: design.n_features],
        counts=np.bincount(rows.entries.ids, minlength=len(groups)),
        bias=bias,
        strangers=job.encoder.rare_ids(),
        rows=rows,
    )


def _usual_k(job: Job) -> int:
    return LONG_SAMPLED_K if job.data.summary.rows >= ROWS_FOR_LONG_K else SAMPLED_K


def _epochs(design: Design, k: int) -> int:
    """The number of epochs to sample. It follows a rough count of the work and not the clock, so that runs repeat."""
    sweep_seconds = design.work() * (15 + lanes(k) ** 2 / 32) * 1e-9
    affordable = SAMPLING_SECONDS / (sweep_seconds * SWEEPS_IN_EPOCH)
    worthwhile = len(design.places) / ROWS_PER_SAMPLING_EPOCH
    return int(np.clip(min(affordable, worthwhile), FEWEST_SAMPLING_EPOCHS, MOST_SAMPLING_EPOCHS))
