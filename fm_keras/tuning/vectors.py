"""The family of LR, FM and FFM, whose vectors the compiled solver trains on what the linear part leaves."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import DivergenceError, InputError
from fm_keras.core.memory import machine_memory
from fm_keras.data.dataset import Dataset
from fm_keras.model.config import COPIES_IN_TRAINING, INIT_STDDEV, check_memory
from fm_keras.solvers.objective import Objective, Penalty
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import Weights, spare_rows
from fm_keras.training.callbacks import RateSchedule, WeightAverage
from fm_keras.training.checkpoint import Checkpoint
from fm_keras.training.compiled_engine import CompiledEngine
from fm_keras.training.loop import Callback, Run, Schedule
from fm_keras.training.metrics import Logs
from fm_keras.tuning.ensemble import Ensemble, EnsembleEngine
from fm_keras.tuning.fitting import EPOCHS_WITHOUT_VALIDATION, LATER_RATE_SHARE, fit_model, without_training
from fm_keras.tuning.job import Job
from fm_keras.tuning.linear_stage import LinearStage
from fm_keras.tuning.matching import MATCH_FACTORS, match_part
from fm_keras.tuning.plan import Hyperparameters, Plan, rounded
from fm_keras.tuning.result import Result
from fm_keras.tuning.search import Step, Trial
from fm_keras.tuning.validation import Parts, Validator

FIRST_PRIOR_PER_FIELD = 0.25  # the more pairs a row has, the less each may weigh
STEEPER = 4.0  # the squared error's curvature, over the most that the log loss has
MOST_EPOCHS, PATIENCE = 20, 3  # of a trial's early stopping
LEAST_PROGRESS = 2e-4  # of the loss; an epoch that gains less does not renew the patience
BUDGET = 4.0  # the rough seconds that one epoch of all trials together may take
MOST_TRIALS = 30  # however small the data, since each further trial may win by luck
MEMBERS = 4  # more gained nothing
MOST_WEIGHTS = 100_000_000  # of all members together: 400 MB
IDLE_FACTORS = 4  # of vectors that did not help, which only keep the model's shape


class Vectors:
    """The `Family` of LR, FM and FFM. Without a linear stage, it trains the linear weights too."""

    fixed_weights: dict[str, float] = {}
    tries_without_crosses = True
    steps: Sequence[Step]

    def __init__(self, job: Job) -> None:
        options, kernel = job.options, job.spec.kernel
        assert kernel is not None
        usual = job.model_config(Penalty())
        self._groups, self._shape = usual.groups, usual.table_shape[1:]
        self._match_factors = MATCH_FACTORS if self._may_match(job) else 0
        self._members, factors = options.members or 1, job.given_arguments().get("factors")
        if factors:
            if (factors - self._match_factors) % self._members:
                raise InputError(f"factors is {factors}, which {self._members} members cannot share evenly.")
            self._shape = (*self._shape[:-1], (factors - self._match_factors) // self._members)
        elif self._shape[-1]:
            self._shape = (*self._shape[:-1], kernel.usual_factors(job.encoder, usual.arguments))
            self._members = options.members or (1 if options.has_plain_l2 else self._affordable_members(job))
        check_memory(job.encoder.n_features, *self._shape)

        rate = kernel.averaged_rate_factor * job.spec.default_rate(job.encoder)
        rate = options.learning_rate or rounded(rate if job.target.has_classes else rate / STEEPER)
        penalty = job.first_penalty()
        if job.has_linear_stage and options.l2 is None:
            penalty = Penalty(l2=penalty.l2, prior=FIRST_PRIOR_PER_FIELD * job.encoder.n_fields)
        self.first = Hyperparameters(penalty, rate, options.epochs)
        steps = [("l2", 3.0), ("prior", 2.0)] if job.has_linear_stage else [("penalty", 3.0)]
        self.steps = 2 * (steps * (options.l2 is None) + [("learning_rate", 2.0)] * (not options.learning_rate))
        self.most_trials = min(int(BUDGET / self._epoch_seconds(job)), MOST_TRIALS)

    def trials(
        self, job: Job, stages: Sequence[LinearStage], validators: Sequence[Validator]
    ) -> Callable[[Iterable[Hyperparameters]], Iterable[Trial]]:
        (validator,), residuals = validators, _Residuals(job, stages, self._groups)
        data, valid, others = residuals.data, residuals.entries(validator.rows.entries), {}
        if self._match_factors:
            others["match"] = Solver(match_part(job, 1.0)).scores(validator.rows.entries).astype(np.float64)

        def trial(hyperparameters: Hyperparameters) -> Trial:
            (weights,), objective = self._first_weights(job, residuals, 1), residuals.objective(hyperparameters)
            engine = CompiledEngine(weights, objective, hyperparameters.learning_rate)
            engine.set_counts(residuals.counts)
            stopper = _BlendedEarlyStopping(validator, valid, others, job, bool(hyperparameters.epochs))
            callbacks = [WeightAverage.for_rows(job.data.summary), RateSchedule(job.options.rate_factor), stopper]
            if job.checkpoint and self.most_trials < len(self.steps):  # then a trial takes long
                name = hashlib.sha256(repr(hyperparameters).encode()).hexdigest()[:8]
                identity = [self._shape, replace(job.options, callbacks=None)]
                callbacks.append(Checkpoint(job.checkpoint / f"trial-{name}", identity))
            schedule = Schedule(hyperparameters.epochs or MOST_EPOCHS, 1, job.options.seed, job.options.shuffle)
            run = Run(engine, data, schedule, callbacks=callbacks)
            try:
                run.fit()
            except DivergenceError:
                if hyperparameters.epochs:
                    stopper.scores = [np.zeros(len(valid))]
            found = replace(hyperparameters, epochs=hyperparameters.epochs or stopper.best_epoch)
            return Trial(found, [{"vectors": stopper.scores[0], **others}], run.position.history)

        return lambda candidates: in_parallel(trial, candidates)

    def refit(self, job: Job, stages: Sequence[LinearStage], plan: Plan) -> Result:
        (blend,), hyperparameters, options = plan.blends, plan.hyperparameters, job.options
        linear = stages[0].blended(blend) if stages else None
        members = self._members if blend.vectors or options.callbacks else 0
        own_factors = members * self._shape[-1] + MATCH_FACTORS * bool(blend.match) or IDLE_FACTORS
        arguments = {"factors": own_factors} if self._shape[-1] else {}
        config = job.model_config(hyperparameters.penalty, linear.crosses if linear else (), **arguments)
        model = job.begin(job.new_model(config, hyperparameters.learning_rate))
        if linear:
            model.set_linear_parts([linear])

        residuals = _Residuals(job, stages, self._groups)
        match = match_part(job, blend.match) if blend.match else None
        ensemble = Ensemble(config, residuals.vector_of, blend.vectors, linear, match, hyperparameters.learning_rate)
        if members:
            weights, objective = self._first_weights(job, residuals, members), residuals.objective(hyperparameters)
            threads = (options.threads or 1) if members == 1 else 1
            engine = EnsembleEngine(weights, objective, ensemble, threads, options.seed if options.shuffle else None)
            engine.set_counts(residuals.counts)
            epochs = hyperparameters.epochs or EPOCHS_WITHOUT_VALIDATION
            result = fit_model(
                replace(job, data=residuals.data), model, epochs, [WeightAverage.for_rows(job.data.summary)], engine
            )
        else:
            model.set_arrays(ensemble.joined([]))
            result = without_training(job, model)
        model.learning_rate = hyperparameters.learning_rate * LATER_RATE_SHARE
        return replace(result, settings={"members": max(members, 1)})

    def _first_weights(self, job: Job, residuals: "_Residuals", members: int) -> list[Weights]:
        shape, all_weights = (job.encoder.n_features, *self._shape), []
        for number in range(members):
            weights = Weights(shape, spare_rows(shape))
            weights.start(job.options.init_stddev or INIT_STDDEV, [job.options.seed, number], residuals.counts)
            if not job.has_linear_stage:
                weights.bias[:] = job.first_objective()[1]
            all_weights.append(weights)
        return all_weights

    def _may_match(self, job: Job) -> bool:
        """Whether factors are set aside for finding the candidate in its history."""
        factors, blend = job.given_arguments().get("factors"), job.options.blend
        if blend:
            return bool(blend.get("match"))
        fits = job.encoder.n_features * math.prod(self._shape[:-1]) * MATCH_FACTORS <= MOST_WEIGHTS
        return bool(job.encoder.histories() and self._shape[-1] and job.has_linear_stage and fits and not factors)

    def _affordable_members(self, job: Job) -> int:
        """The size of the ensemble that the budgets of memory and time allow."""
        weights = job.encoder.n_features * math.prod(self._shape)
        by_memory = min(MOST_WEIGHTS, machine_memory() / 8 / COPIES_IN_TRAINING) / weights
        return int(np.clip(min(by_memory, max(BUDGET / 2 / self._epoch_seconds(job), 2)), 1, MEMBERS))

    def _epoch_seconds(self, job: Job) -> float:
        """The seconds of one epoch by a rough count of the work. Budgets use this and not the clock, so runs repeat."""
        summary, floats = job.data.summary, math.prod(self._shape)
        nanoseconds_of_steps = max(150 * summary.rows, summary.entries * (10 + 0.35 * floats))
        return 1e-9 * (nanoseconds_of_steps + len(summary.counts) * floats / 2)  # the latter for the average


class _Residuals:
    """The rows as the vectors see them: a feature or two for each column, and the linear part's score as an offset.

    Attributes:
        vector_of: For each feature, the one whose vector it shares, or -1 if it has none.
        counts: How often each vector occurs.
    """

    def __init__(self, job: Job, stages: Sequence[LinearStage], groups: Sequence[int] | None) -> None:
        self._job, self._groups, self._stages = job, groups, stages
        self.vector_of = stages[0].design.shared_vectors() if stages else np.arange(job.encoder.n_features)
        has_vector = self.vector_of >= 0
        self.counts = np.bincount(self.vector_of[has_vector], job.data.summary.counts[has_vector], len(has_vector))

    @cached_property
    def data(self) -> Dataset:
        def as_seen(block: Examples) -> Examples:
            offsets = self._stages[0].training_scores(block) if self._stages else None
            return Examples(self.entries(block.entries), block.targets, block.weights, offsets)

        return self._job.data.mapped(as_seen)

    def entries(self, entries: Entries) -> Entries:
        if self._stages:
            entries = entries.where(self.vector_of[entries.ids] >= 0)
            entries = entries.with_ids(self.vector_of[entries.ids])
        return entries.in_groups(self._groups)

    def objective(self, hyperparameters: Hyperparameters) -> Objective:
        scales = self._job.encoder.prior_groups().scales(hyperparameters.penalty.prior_scales)
        objective = replace(self._job.first_objective()[0], penalty=hyperparameters.penalty, prior_scales=scales)
        return objective.with_fixed_linear_part() if self._stages else objective


class _BlendedEarlyStopping(Callback):
    """Early stopping on the validation loss of the blend. It keeps the vectors' scores of the best epoch.

    Args:
        others: The blend's parts beside the vectors.
        takes_last: Keep the last epoch's scores instead, since the user has fixed the number of epochs.
    """

    def __init__(self, validator: Validator, entries: Entries, others: Parts, job: Job, takes_last: bool) -> None:
        self._validator, self._entries, self._others, self._job = validator, entries, others, job
        self._takes_last, self._objective = takes_last, job.first_objective()[0]
        self.best_epoch, self.best_loss, self.scores = 1, math.inf, [np.zeros(len(entries))]
        self.idle_epochs = 0

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        validator, objective = self._validator, self._objective
        scores = objective.scaling.sums(run.engine.scores(self._entries))
        scores -= objective.offset if self._job.has_linear_stage else validator.constant
        blended = validator.blend({"vectors": scores, **self._others}, self._job.fixed_weights()).scores
        task_loss = validator.task.mean_loss(validator.rows.targets, blended, validator.rows.weights)
        logs["val_loss"] = objective.scaling.unit**2 * task_loss
        loss = validator.loss(blended)
        self.idle_epochs = 0 if self.best_loss - loss > LEAST_PROGRESS * abs(loss) else self.idle_epochs + 1
        if loss < self.best_loss or self._takes_last:
            self.best_epoch, self.best_loss, self.scores = run.position.epoch + 1, loss, [scores]
        run.should_stop = self.idle_epochs >= PATIENCE and not self._takes_last

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best_epoch", "best_loss", "scores", "idle_epochs")}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
