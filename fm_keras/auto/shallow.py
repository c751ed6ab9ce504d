"""Automatic training of LR, FM and FFM, which the compiled solver makes cheap enough to search."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from fm_keras.auto.job import EPOCHS_WITHOUT_HOLD_OUT, Job, Result, epoch_table
from fm_keras.auto.search import Search, Trial, make_folds
from fm_keras.core.entries import Examples
from fm_keras.core.errors import DivergenceError
from fm_keras.core.metrics import mean_loss
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.models.builder import INIT_STDDEV, as_penalty, default_penalty, default_rate
from fm_keras.models.ffm import group_numbers
from fm_keras.models.graph import check_memory
from fm_keras.models.model import FactorizationModel
from fm_keras.solvers.learner import Learner, Setup
from fm_keras.solvers.objective import Objective, Penalty, mean_score, unit_of
from fm_keras.training.compiled_engine import CompiledEngine

# Costs are those of `Setup.epoch_cost`: about seconds on one core.
QUICK_EPOCH = 0.4  # up to this, the search uses all rows
SEARCH_BUDGET = 22.0
BUDGET_PER_ROW = 2e-3
CLEAR_GAIN = 0.005
MEMBERS = 4
MOST_MEMBER_WEIGHTS = 16_000_000
RESUME_RATE = 1 / 3  # later training is not averaged, so it takes shorter steps


@dataclass(frozen=True)
class Plan:
    """The final model is `share` of the main one, and for the rest a linear one."""

    main: Trial
    linear: Trial | None = None
    share: float = 1.0


@dataclass
class Shallow:
    """Small data: search, then average a few members trained on all rows. Large: search on a sample, then `fit`."""

    job: Job

    def __post_init__(self) -> None:
        job, summary = self.job, self.job.data.summary
        self._unit = 1.0 if job.target.logistic else unit_of(summary)
        self._groups = None
        if job.recipe.name == "ffm":
            self._groups = np.array(group_numbers(job.encoder.field_names, job.arguments().get("field_groups")))

    def train(self) -> Result:
        job = self.job
        setup = self._first_setup()
        check_memory(job.encoder.n_features, *setup.vector_shape)
        is_quick = isinstance(job.data, InMemory) and self._cost(setup) <= QUICK_EPOCH and not job.team.has_strategy
        plan = self._search(replace(setup, averages=is_quick))
        return self._train_members(plan) if is_quick else self._train_large(plan.main.setup)

    def linear_prior(self) -> float:
        """The best prior for the linear weights alone, which is a good one beside any interaction."""
        setup = replace(self._first_setup(), vector_shape=(0,), rate=0.1)
        return self._new_search(setup).descend(setup, ["linear_prior"]).setup.objective.penalty.linear_prior

    def _first_setup(self) -> Setup:
        job, options, summary = self.job, self.job.options, self.job.data.summary
        penalty = default_penalty(job.recipe, job.encoder, job.target) if options.l2 is None else as_penalty(options.l2)
        offset = -float(np.log(options.negative_rate))
        objective = Objective(
            job.target.logistic, penalty, options.use_bias, options.use_linear, offset, summary.weight_scale
        )
        bias = (mean_score(job.target.logistic, summary) / self._unit - offset) * options.use_bias
        rate = options.learning_rate or 2 * default_rate(job.recipe, job.encoder)
        spread = options.init_stddev or INIT_STDDEV
        setup = Setup((0,), objective, rate, bias, spread, options.rate_factor, options.shuffle, averages=True)
        if job.recipe.name not in ("fm", "ffm"):
            return setup
        fields = () if self._groups is None else (int(self._groups.max()) + 1,)
        given = job.arguments().get("factors")
        usual = [k for k in (16, 8) if k * fields[0] <= 256] + [4] if fields else [32, 16]
        for factors in [given] if given else usual:  # the most that stay quick
            setup = replace(setup, vector_shape=(*fields, factors))
            if self._cost(setup) <= QUICK_EPOCH:
                break
        return setup

    def _cost(self, setup: Setup) -> float:
        summary = self.job.data.summary
        return setup.epoch_cost(summary.rows, summary.entries, self.job.encoder.n_features)

    def _new_search(self, setup: Setup) -> Search:
        job, rows = self.job, self.job.data.summary.rows
        wanted = max(int(rows * QUICK_EPOCH / setup.epoch_cost(rows, job.data.summary.entries, 0)), 1000)
        sample = self._prepared(job.data, wanted)
        if job.valid is not None:
            folds = [(sample, self._prepared(job.valid, max(wanted // 2, 20_000)))]
        else:
            share = job.options.held_out_share(len(sample))
            count = int(np.clip(8000 / (share * len(sample)), 1, 3))  # few held-out rows are a noisy judge
            folds = make_folds(sample, share, count, job.rng())
        return Search(folds, job.options, min(SEARCH_BUDGET, 0.15 + rows * BUDGET_PER_ROW))

    def _search(self, setup: Setup) -> Plan:
        job, options = self.job, self.job.options
        if not job.can_validate:
            return Plan(Trial(setup, options.epochs or EPOCHS_WITHOUT_HOLD_OUT, np.nan, [], np.zeros(0)))
        options.say("Choosing the settings on held-out rows...")
        search, rate = self._new_search(setup), ["rate"] * (options.learning_rate is None)
        if options.l2 is not None:
            return Plan(search.finished(search.descend(setup, rate)))
        budget, search.budget = search.budget, search.budget / 5
        at_first_rate = search.descend(replace(setup, vector_shape=(0,)), ["linear_prior"]).setup
        linear = search.finished(search.descend(at_first_rate, [*rate, "linear_prior"]))
        if setup.vector_shape == (0,):
            return Plan(linear)
        search.budget += budget * 4 / 5
        start = replace(at_first_rate, vector_shape=setup.vector_shape)
        if setup.averages:  # an id's order may be mere noise
            muted = replace(start, muted=tuple(job.encoder.optional_ids(job.data.summary.counts)))
            start = min(start, muted, key=lambda candidate: search.run(candidate).value)
        knobs = [*rate, "prior", "l2", *["init_stddev"] * (options.init_stddev is None), "linear_prior"]
        full = search.finished(search.descend(start, knobs))
        if not setup.averages and full.value > linear.value * (1 - CLEAR_GAIN):
            # The sample is too small to show interactions, so the search has only learnt to mute them.
            usual = options.learning_rate or default_rate(job.recipe, job.encoder)
            return Plan(replace(full, setup=replace(start, rate=usual)))
        return Plan(full, linear, search.best_share(full, linear))

    def _train_large(self, setup: Setup) -> Result:
        job, penalty = self.job, setup.objective.penalty
        if job.options.l2 is None:  # a prior suits any number of rows, but the best L2 for each row falls as they grow
            penalty = replace(penalty, l2=penalty.l2 * min(QUICK_EPOCH / self._cost(setup), 1) ** 0.5)
        numbers, rate, spread = job.team.share([vars(penalty), setup.rate, setup.init_stddev])[0]
        model = job.build(job.arguments(setup.vector_shape[-1]), Penalty(**numbers), rate, spread)
        job.announce(model)
        return job.fit(model, job.options.epochs)

    def _train_members(self, plan: Plan) -> Result:
        """A weighted mean of FMs is one FM: their vectors side by side, each times the root of its share."""
        job, options, setup = self.job, self.job.options, plan.main.setup
        k, count = setup.vector_shape[-1], 1
        if k and plan.share and "factors" not in job.arguments():
            count = int(
                np.clip(MOST_MEMBER_WEIGHTS // (job.encoder.n_features * np.prod(setup.vector_shape)), 1, MEMBERS)
            )
        model = job.build(
            job.arguments(k * count), setup.objective.penalty, setup.rate * RESUME_RATE, setup.init_stddev
        )
        job.announce(model)

        examples, valid = self._prepared(job.data, None), job.valid and self._prepared(job.valid, None)
        trial = plan.main if plan.share or plan.linear is None else plan.linear
        heard = InMemory(examples.without(trial.setup.muted), job.encoder.n_features)
        members = [Learner(trial.setup, heard.examples, heard.summary.counts, [options.seed, i]) for i in range(count)]
        mixture = dict.fromkeys(members, (plan.share or 1) / count)
        if plan.linear and 0 < plan.share < 1:
            linear = Learner(plan.linear.setup, examples, job.data.summary.counts, [options.seed, 0])
            for _ in range(plan.linear.epochs):
                linear.epoch()
            mixture[linear] = 1 - plan.share

        def loss(rows: Examples, scores: np.ndarray) -> float:
            return mean_loss(job.target.logistic, rows.targets, scores, rows.weights) * self._unit**2

        seconds, train_losses = [], []
        valid_losses = [] if valid else [value * self._unit**2 for value in trial.losses]
        with ThreadPoolExecutor(options.threads) as pool:
            for epoch in range(1, trial.epochs + 1):
                started = time.perf_counter()
                scores = list(pool.map(Learner.epoch, members))
                seconds.append(time.perf_counter() - started)
                if not all(member.result.is_finite() for member in mixture):
                    raise DivergenceError(f"Training diverged in epoch {epoch}. Lower the learning rate.")
                train_losses.append(loss(examples, np.mean(scores, axis=0)))
                if valid:
                    valid_losses.append(
                        loss(valid, np.sum([share * one.scores(valid) for one, share in mixture.items()], axis=0))
                    )
        self._install(model, mixture)
        epochs = epoch_table(seconds, train_losses, valid_losses)
        return Result(model, epochs, trial.epochs, trial.setup.rate, count, 1 - plan.share if k else 1.0)

    def _install(self, model: FactorizationModel, mixture: dict[Learner, float]) -> None:
        summary, network = self.job.data.summary, model.network
        model.optimizer.build(model.trainable_variables)
        model.optimizer.iterations.assign(1)
        network.start_from(summary)
        network.count(summary)
        engine = CompiledEngine(model.optimizer, network, summary, threads=1)
        for name in ("bias", "linear", "bias_accumulator", "linear_accumulator", "vector_accumulator"):
            getattr(engine.solver, name)[:] = sum(share * getattr(one.result, name) for one, share in mixture.items())
        vectors = [one.result.vectors * share**0.5 for one, share in mixture.items() if one.result.vectors.size]
        # Without interactions the vectors are made negligible, but not zero, so that later training can grow them.
        engine.solver.vectors[:] = np.concatenate(vectors, axis=-1) if vectors else engine.solver.vectors * 1e-3
        engine.overwrite_weights()

    def _prepared(self, data: Dataset, most_rows: int | None) -> Examples:
        """Rows as the solver takes them."""
        if most_rows is not None and data.summary.rows > most_rows:
            examples = data.sample(most_rows, self.job.rng())
        else:
            examples = Examples.stack(list(data.blocks()))
        entries = examples.entries if self._groups is None else examples.entries.with_fields(self._groups)
        return Examples(entries, examples.targets / self._unit, examples.weights)
