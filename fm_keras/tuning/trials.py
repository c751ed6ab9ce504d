"""One candidate LR, FM or FFM, tried on held-out rows."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.errors import DivergenceError
from fm_keras.data.dataset import InMemory
from fm_keras.data.summary import Summary
from fm_keras.modeling import defaults
from fm_keras.modeling.description import Settings
from fm_keras.solvers.objective import Penalty
from fm_keras.solvers.weights import Weights, spare_rows
from fm_keras.training.callbacks import EarlyStopping, RateSchedule, WeightAverage
from fm_keras.training.compiled_engine import CompiledEngine
from fm_keras.training.loop import Callback, Run, Schedule
from fm_keras.training.meter import Logs, ScoreMeter
from fm_keras.tuning.options import Options

Fold = tuple[Examples, Examples]  # rows to train on, and rows to judge by


@dataclass(frozen=True)
class Candidate:
    """What the search may choose.

    Attributes:
        vector_shape: `(0,)`, `(k,)` or `(fields, k)`.
        muted: Features that are taken out of the rows.
    """

    vector_shape: tuple[int, ...]
    penalty: Penalty
    learning_rate: float
    init_stddev: float
    muted: tuple[int, ...] = ()

    def knob(self, name: str) -> float:
        return getattr(self if hasattr(self, name) else self.penalty, name)

    def turned(self, knob: str, factor: float) -> Candidate | None:
        """With one number multiplied, or None if that takes it past its limits."""
        value, (low, high) = self.knob(knob) * factor, defaults.KNOB_LIMITS[knob]
        if not low <= value <= high:
            return None
        change: dict = {knob: value}
        return (
            replace(self, **change) if hasattr(self, knob) else replace(self, penalty=replace(self.penalty, **change))
        )

    def key(self) -> tuple[object, ...]:
        """The same for candidates that differ only by rounding."""
        return (self.vector_shape, self.muted, *(f"{self.knob(name):.4g}" for name in defaults.KNOB_LIMITS))

    def epoch_cost(self, rows: int, entries: int, n_features: int) -> float:
        """Rough seconds for an epoch. Budgets use this and not the clock, so that results can be repeated."""
        floats = math.prod(self.vector_shape)
        nanoseconds = max(150 * rows, entries * (10 + 0.35 * floats)) + 0.5 * n_features * floats
        return 2e-4 + 1e-9 * nanoseconds

    def first_weights(self, counts: np.ndarray, bias: float, seed: Sequence[int], threads: int = 1) -> Weights:
        shape = (len(counts), *self.vector_shape)
        weights = Weights(shape, spare_rows(shape, threads))
        weights.start(self.init_stddev, seed, counts)
        weights.bias[:] = bias
        return weights


@dataclass(frozen=True)
class Trial:
    """What came of a candidate.

    Attributes:
        epochs: Up to the best one.
        badness: Of that epoch, as `Options.badness` has it.
        history: The logs of every epoch that ran.
        scores: Of the held-out rows, in the best epoch.
    """

    candidate: Candidate
    epochs: int
    badness: float
    history: list[Logs]
    scores: np.ndarray
    cost: float = 0.0


class Bench:
    """The rows on which candidates are tried.

    Several folds are one problem in which each has features of its own. Only the features in use are numbered,
    so that a sample of a huge log needs a small table.

    Args:
        summary: Of all training rows, of which the folds may be a sample.
    """

    def __init__(self, folds: Sequence[Fold], settings: Settings, summary: Summary, options: Options) -> None:
        self._folds, self._options = folds, options
        self.has_fixed_epochs = options.epochs is not None
        self._objective = settings.objective(summary, settings.first_scaling(summary))
        self._bias = settings.first_bias(summary, self._objective.scaling)
        self._prepared: dict[tuple[int, ...], tuple[InMemory, InMemory]] = {}
        self._preparing = threading.Lock()

    def epoch_cost(self, candidate: Candidate) -> float:
        train, held = self._data(candidate.muted)
        entries = train.summary.entries + len(held.examples.entries.ids) // 2  # scoring is half of a step
        return candidate.epoch_cost(train.summary.rows, entries, train.n_features)

    def run(self, candidate: Candidate, most_epochs: int, is_unwanted: threading.Event | None = None) -> Trial:
        options, (train, held) = self._options, self._data(candidate.muted)
        weights = candidate.first_weights(train.summary.counts, self._bias, [options.seed])
        engine = CompiledEngine(weights, replace(self._objective, penalty=candidate.penalty), candidate.learning_rate)
        meter = self._meter()
        judge = _Judge(options, meter, is_unwanted)
        callbacks = [WeightAverage(rows_between_averages(train.summary)), RateSchedule(options.rate_factor), judge]
        schedule = Schedule(options.epochs or most_epochs, batch_size=1, seed=options.seed, shuffle=options.shuffle)
        run = Run(engine, train, schedule, valid=held, valid_meter=meter, callbacks=callbacks)
        try:
            run.fit()
        except DivergenceError:
            judge.best_value = math.inf if options.epochs else judge.best_value
        history, scores = run.position.history, np.zeros(len(held.examples)) if judge.scores is None else judge.scores
        cost = max(len(history), 1) * self.epoch_cost(candidate)
        return Trial(candidate, options.epochs or judge.best_epoch or 1, judge.best_value, history, scores, cost)

    def badness(self, scores: np.ndarray) -> float:
        """Of any scores for the held-out rows."""
        meter = self._meter()
        meter.add(self._data(())[1].examples, slice(None), scores)
        return self._options.badness({f"val_{name}": value for name, value in meter.logs().items()})

    def _meter(self) -> ScoreMeter:
        return ScoreMeter(self._objective.task, reports_metric=self._options.monitor != "loss")

    def _data(self, muted: tuple[int, ...]) -> tuple[InMemory, InMemory]:
        with self._preparing:
            if muted not in self._prepared:
                self._prepared[muted] = _as_one_problem([(a.without(muted), b.without(muted)) for a, b in self._folds])
            return self._prepared[muted]


class _Judge(EarlyStopping):
    """Keeps the held-out scores of the best epoch: of the last one, if the user has fixed their number."""

    def __init__(self, options: Options, meter: ScoreMeter, is_unwanted: threading.Event | None) -> None:
        super().__init__(options.badness, defaults.TRIAL_PATIENCE, keeps_best=False)
        self._takes_last, self._meter, self._is_unwanted = options.epochs is not None, meter, is_unwanted
        self.scores: np.ndarray | None = None

    def on_batch_end(self, run: Run) -> None:
        run.should_stop = self._is_unwanted is not None and self._is_unwanted.is_set()

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        if self._takes_last:
            self.best_value = math.inf
        super().on_epoch_end(run, logs)
        if self.best_epoch == run.position.epoch + 1:
            _, self.scores, _ = self._meter.rows()


class RecordedLosses(Callback):
    """For a training on all rows: logs what the held-out rows said of each epoch, when they were still held out."""

    def __init__(self, history: Sequence[Logs]) -> None:
        self._history = history

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        if run.valid is None and run.position.epoch < len(self._history):
            recorded = self._history[run.position.epoch]
            logs.update({name: value for name, value in recorded.items() if name.startswith("val_")})


def make_folds(examples: Examples, share: float, count: int, rng: np.random.Generator) -> list[Fold]:
    """Random splits whose held-out parts do not overlap."""
    order, size = rng.permutation(len(examples)), max(round(share * len(examples)), 1)
    folds = []
    for number in range(min(count, len(order) // size)):
        rolled = np.roll(order, -number * size)
        folds.append((examples.take(rolled[size:]), examples.take(rolled[:size])))
    return folds


def rows_between_averages(summary: Summary) -> int:
    affordable = summary.entries // (defaults.ENTRIES_BETWEEN_AVERAGES * len(summary.counts))
    in_epoch = np.clip(affordable, 1, defaults.AVERAGES_IN_EPOCH) if summary.rows > defaults.FEWEST_SAMPLE_ROWS else 1
    return math.ceil(summary.rows / in_epoch)


def _as_one_problem(folds: Sequence[Fold]) -> tuple[InMemory, InMemory]:
    trains, helds, n_features = [], [], 0
    for train, held in folds:
        is_used = np.zeros(max(train.entries.id_bound, held.entries.id_bound, 1), bool)
        is_used[0] = is_used[train.entries.ids] = is_used[held.entries.ids] = True
        numbers = np.cumsum(is_used, dtype=np.int32) + np.int32(n_features - 1)
        trains.append(train.with_entries(train.entries.with_ids(numbers[train.entries.ids])))
        helds.append(held.with_entries(held.entries.with_ids(numbers[held.entries.ids])))
        n_features += int(is_used.sum())
    return InMemory(Examples.stack(trains), n_features), InMemory(Examples.stack(helds), n_features)
