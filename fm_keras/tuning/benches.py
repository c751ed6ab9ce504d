"""Tries candidates on held-out rows: on folds of a sample, or on all rows of a large log."""

from __future__ import annotations

import hashlib
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.errors import DivergenceError
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.modeling import defaults
from fm_keras.solvers.objective import Penalty
from fm_keras.solvers.sensitivity import prior_gains
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import Weights
from fm_keras.training.callbacks import EarlyStopping, RateSchedule, WeightAverage
from fm_keras.training.checkpoint import Checkpoint
from fm_keras.training.compiled_engine import CompiledEngine
from fm_keras.training.loop import Callback, Run, Schedule
from fm_keras.training.meter import Logs, ScoreMeter
from fm_keras.tuning.held_out import is_clear_gain
from fm_keras.tuning.job import Job
from fm_keras.tuning.matching import match_part
from fm_keras.tuning.sampling import sampled_part
from fm_keras.tuning.trials import Candidate, Trial, muted_features, rows_between_averages

Fold = tuple[Examples, Examples]  # rows to train on, and rows to judge by


@dataclass(frozen=True)
class Split:
    """Rows to train on and rows to judge by. Their feature i is the encoder's `features[i]`."""

    train: Dataset
    held: InMemory
    features: np.ndarray


class Bench:
    """Tries candidates on held-out rows. The subclasses say on which."""

    patience = defaults.TRIAL_PATIENCE
    measures_gains = False
    _groups: Sequence[int] | None = None  # FFM's, unless the rows have them already

    def __init__(self, job: Job) -> None:
        self._job, self.parts = job, job.encoder.parts()
        self._calibrates = job.options.use_bias and job.valid is None  # a user's rows may have another rate
        self.has_fixed_epochs = job.options.epochs is not None
        self._objective, self._bias = job.first_objective()

    def epoch_cost(self, candidate: Candidate) -> float:
        split = self._split(candidate.penalty)
        entries = split.train.summary.entries + len(split.held.examples.entries.ids) // 2  # scoring is half of a step
        return candidate.epoch_cost(split.train.summary.rows, entries, split.train.n_features)

    def run(self, candidate: Candidate, most_epochs: int, is_unwanted: threading.Event | None = None) -> Trial:
        options, split = self._job.options, self._split(candidate.penalty)
        engine, meter = self._engine(candidate, split), self._meter()
        judge = _Judge(self._job, meter, self.patience, self.measures_gains, is_unwanted)
        callbacks = [WeightAverage(rows_between_averages(split.train.summary)), RateSchedule(options.rate_factor)]
        callbacks += [judge, *self._more_callbacks(candidate)]
        schedule = Schedule(options.epochs or most_epochs, batch_size=1, seed=options.seed, shuffle=options.shuffle)
        run = Run(engine, split.train, schedule, valid=split.held, valid_meter=meter, callbacks=callbacks)
        gains = None
        try:
            run.fit()
            if self.measures_gains and judge.scores and not (is_unwanted and is_unwanted.is_set()):
                gains = self._prior_gains(candidate, split, engine.result(), judge)
        except DivergenceError:
            judge.best_value = math.inf if options.epochs else judge.best_value
        history = run.position.history
        return Trial(
            candidate,
            epochs=options.epochs or judge.best_epoch or 1,
            badness=judge.best_value,
            history=history,
            scores=judge.scores[0] if judge.scores else self.constant_scores(),
            cost=max(len(history), 1) * self.epoch_cost(candidate),
            prior_gains=gains,
        )

    def logs(self, scores: np.ndarray) -> Logs:
        """Of any scores for the held-out rows."""
        meter = self._meter()
        meter.add(self._held, slice(None), scores)
        return {f"val_{name}": value for name, value in meter.logs().items()}

    def badness(self, scores: np.ndarray) -> float:
        return self._job.options.badness(self.logs(scores))

    def sampled_scores(self) -> np.ndarray:
        """Those of a sampled FM, for the held-out rows."""
        split = self._split(Penalty())
        weights = sampled_part(self._job, split.train.whole(), split.features, is_trial=True)
        return self._objective.scaling.scores(
            Solver(weights).scores(self._held.entries) + np.float32(self._objective.offset)
        )

    def match_scores(self) -> np.ndarray:
        """Those of the match part with the weight 1, for the held-out rows, less their mean."""
        scores = Solver(match_part(self._job, 1.0, self._split(Penalty()).features)).scores(self._held.entries)
        return (scores - scores.mean()) * self._objective.scaling.unit

    def constant_scores(self) -> np.ndarray:
        return np.full(len(self._held), self._objective.task.first_score(self._job.data.summary.mean))

    def evidence(self, old_scores: np.ndarray, new_scores: np.ndarray) -> float:
        """By how much the held-out rows' log-likelihood is higher under the new scores."""
        old_loss, new_loss = self.logs(old_scores)["val_loss"], self.logs(new_scores)["val_loss"]
        return (old_loss - new_loss) * self._likelihood_per_loss(old_loss)

    def beats_constant(self, scores: np.ndarray) -> bool:
        """Whether the gain on the held-out rows stands out from its noise."""
        held, task = self._held, self._objective.task
        losses = []
        for some in (self.constant_scores(), scores):
            shift = task.shift_to_mean(some, held.weights, float(np.average(held.targets, weights=held.weights)))
            losses.append(task.row_losses(held.targets, some + shift))
        gains = (losses[0] - losses[1]) * held.weights
        is_uneven = self._effective_rows() < defaults.UNEVEN_SHARE * len(held)
        rests_on_few = is_uneven or task.curvature(self._job.data.summary.mean) < defaults.RARE_RATE
        least = defaults.LEAST_STANDARD_ERRORS_IF_FEW if rests_on_few else defaults.LEAST_STANDARD_ERRORS
        return is_clear_gain(gains, least)

    @property
    def _held(self) -> Examples:
        return self._split(Penalty()).held.examples

    def _split(self, penalty: Penalty) -> Split:
        raise NotImplementedError

    def _more_callbacks(self, candidate: Candidate) -> list[Callback]:
        return []

    def _engine(self, candidate: Candidate, split: Split) -> CompiledEngine:
        counts = split.train.summary.counts
        weights = candidate.first_weights(counts, self._bias, [self._job.options.seed])
        scales = self.parts.scales(candidate.penalty.prior_scales)[split.features]
        objective = replace(self._objective, penalty=candidate.penalty, prior_scales=scales)
        engine = CompiledEngine(weights, objective, candidate.learning_rate, self._groups)
        engine.set_counts(counts)
        return engine

    def _meter(self) -> ScoreMeter:
        options = self._job.options
        return ScoreMeter(self._objective.task, options.monitor != "loss", calibrates=self._calibrates)

    def _effective_rows(self) -> float:
        """Uneven weights make the held-out rows count as fewer."""
        weights = self._held.weights.astype(np.float64)
        return weights.sum() ** 2 / (weights**2).sum()

    def _likelihood_per_loss(self, loss: float) -> float:
        rows = self._effective_rows()
        return rows if self._objective.task.predicts_classes else rows / (2 * max(loss, 1e-300))

    def _prior_gains(self, candidate: Candidate, split: Split, weights: Weights, judge: _Judge) -> np.ndarray:
        held, objective = split.held.examples, replace(self._objective, penalty=candidate.penalty)
        task, unit, (scores,) = objective.task, objective.scaling.unit, judge.scores
        if self._calibrates:
            weights.bias[:] += task.shift_to_mean(scores, held.weights, split.held.summary.mean) / unit
        passes = defaults.PASSES_IN_AVERAGE * judge.best_epoch
        by_feature = prior_gains(weights, objective, split.train.summary.counts, passes, held)
        by_part = np.bincount(self.parts.of_feature[split.features], by_feature, len(self.parts.names))
        loss_per_slope = 1 if task.predicts_classes else 2 * unit**2  # the solver halves the squared error
        return by_part / len(held) * loss_per_slope * self._likelihood_per_loss(self.logs(scores)["val_loss"])


class FoldBench(Bench):
    """Rows in memory, which may be a sample.

    Several folds are one problem in which each has features of its own. Only the features in use are numbered,
    so that a sample of a huge log needs a small table.
    """

    def __init__(self, job: Job, folds: Sequence[Fold]) -> None:
        super().__init__(job)
        self._folds, self.measures_gains = folds, job.options.l2 is None
        self._splits: dict[tuple[str, ...], Split] = {}
        self._preparing = threading.Lock()

    def _split(self, penalty: Penalty) -> Split:
        with self._preparing:
            if penalty.muted_parts not in self._splits:
                ids = muted_features(self._job, penalty)
                folds = [(train.without(ids), held.without(ids)) for train, held in self._folds]
                self._splits[penalty.muted_parts] = _as_one_problem(folds)
            return self._splits[penalty.muted_parts]


class WholeBench(Bench):
    """All rows of a large log, where a trial takes long enough to have a checkpoint."""

    patience = defaults.LARGE_PATIENCE

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        train, valid = job.split()
        self._groups = job.describe(job.first_penalty()).groups
        held = valid.sample(defaults.MOST_HELD_OUT_ROWS, job.rng()) if job.valid else valid.whole()
        self._whole = Split(train, InMemory(held, train.n_features), np.arange(train.n_features))

    def _split(self, penalty: Penalty) -> Split:
        return self._whole

    def _more_callbacks(self, candidate: Candidate) -> list[Callback]:
        job = self._job
        if job.checkpoint is None:
            return []
        identity = [candidate, self._objective, replace(job.options, callbacks=None)]
        name = hashlib.sha256(repr(candidate).encode()).hexdigest()[:8]
        return [Checkpoint(job.checkpoint / f"trial-{name}", identity)]


class _Judge(EarlyStopping):
    """Keeps the held-out scores of the best epoch: of the last one, if the user has fixed their number."""

    def __init__(
        self, job: Job, meter: ScoreMeter, patience: int, keeps_best: bool, is_unwanted: threading.Event | None
    ) -> None:
        super().__init__(job.options.badness, patience, keeps_best)
        self._takes_last, self._meter, self._is_unwanted = job.options.epochs is not None, meter, is_unwanted
        self.scores: list[np.ndarray] = []  # one array, or none before the first epoch

    def on_batch_end(self, run: Run) -> None:
        run.should_stop = self._is_unwanted is not None and self._is_unwanted.is_set()

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        if self._takes_last:
            self.best_value = math.inf
        super().on_epoch_end(run, logs)
        if self.best_epoch == run.position.epoch + 1:
            _, scores, _ = self._meter.rows()
            self.scores = [scores]

    def state(self) -> dict[str, Any]:
        return super().state() | {"scores": self.scores}


def make_folds(examples: Examples, share: float, count: int, rng: np.random.Generator) -> list[Fold]:
    """Random splits whose held-out parts do not overlap."""
    order, size = rng.permutation(len(examples)), max(round(share * len(examples)), 1)
    folds = []
    for number in range(min(count, len(order) // size)):
        rolled = np.roll(order, -number * size)
        folds.append((examples.take(rolled[size:]), examples.take(rolled[:size])))
    return folds


def _as_one_problem(folds: Sequence[Fold]) -> Split:
    trains, helds, features = [], [], np.zeros(0, np.int64)
    for train, held in folds:
        is_used = np.zeros(max(train.entries.id_bound, held.entries.id_bound, 1), bool)
        is_used[0] = is_used[train.entries.ids] = is_used[held.entries.ids] = True
        numbers = np.cumsum(is_used, dtype=np.int32) + np.int32(len(features) - 1)
        trains.append(train.with_entries(train.entries.with_ids(numbers[train.entries.ids])))
        helds.append(held.with_entries(held.entries.with_ids(numbers[held.entries.ids])))
        features = np.append(features, np.flatnonzero(is_used))
    size = len(features)
    return Split(InMemory(Examples.stack(trains), size), InMemory(Examples.stack(helds), size), features)
