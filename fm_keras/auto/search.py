"""Chooses the learning rate, the penalties and the number of epochs on held-out rows."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_keras.auto.options import Options
from fm_keras.core.entries import Examples
from fm_keras.core.metrics import mean_loss
from fm_keras.data.dataset import InMemory
from fm_keras.solvers.learner import Learner, Setup

MOST_EPOCHS = 60
FEWEST_TRIALS = 20  # a trial is cut short so that the budget pays for this many
PATIENCE = 3
LEAST_GAIN = 1e-4  # as a share of the loss
STRIDES = (3.0, 3.0, 1.7)  # of the passes over the knobs
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
LIMITS = {
    "rate": (0.004, 0.7),
    "init_stddev": (0.005, 0.2),
    "prior": (0.03, 3000),
    "l2": (3e-5, 0.3),
    "linear_prior": (0.1, 3000),
}

Fold = tuple[Examples, Examples]
PreparedFold = tuple[Examples, Examples, np.ndarray]


@dataclass(frozen=True)
class Trial:
    setup: Setup
    epochs: int
    value: float  # of the criterion
    losses: list[float]  # held out, by epoch
    scores: np.ndarray  # held out, in the chosen epoch


def make_folds(examples: Examples, share: float, count: int, rng: np.random.Generator) -> list[Fold]:
    """Training and held-out rows. The held-out parts do not overlap."""
    order, size = rng.permutation(len(examples)), max(round(share * len(examples)), 1)
    cuts = [np.split(np.roll(order, -fold * size), [size]) for fold in range(min(count, len(order) // size))]
    return [(examples.take(rest), examples.take(held)) for held, rest in cuts]


class Search:
    """Walks one knob at a time, by factors, for as long as that helps and the budget lasts."""

    def __init__(self, folds: Sequence[Fold], options: Options, budget: float) -> None:
        self._options, self.budget = options, budget
        self._most_for_a_trial = budget / FEWEST_TRIALS
        self._folds = folds
        self._prepared: dict[tuple[int, ...], list[PreparedFold]] = {}
        self._targets, self._weights = (
            np.concatenate([getattr(held, name) for _, held in folds]) for name in ("targets", "weights")
        )
        self._trials: dict[tuple[object, ...], Trial] = {}

    def descend(self, start: Setup, knobs: Sequence[str]) -> Trial:
        best = self.run(start)
        for stride in STRIDES:
            for knob in knobs:
                for factor in (stride, 1 / stride):
                    before = best
                    while self.budget > 0 and (setup := _turned(best.setup, knob, factor)):
                        trial = self.run(setup)
                        if not trial.value < best.value * (1 - LEAST_GAIN):
                            break
                        best = trial
                    if best is not before:
                        break
        return best

    def best_share(self, full: Trial, linear: Trial) -> float:
        """How much of the first model to mix with the second. A tie goes to the linear one."""
        criterion = self._options.criterion(full.setup.objective.logistic)
        return min(
            SHARES, key=lambda s: criterion(self._targets, s * full.scores + (1 - s) * linear.scores, self._weights)
        )

    def run(self, setup: Setup) -> Trial:
        key = (setup.vector_shape, setup.muted, *(round(math.log(_knob(setup, knob) + 1e-12), 3) for knob in LIMITS))
        if key not in self._trials:
            self._trials[key] = self._train(setup, self._most_for_a_trial)
        return self._trials[key]

    def finished(self, trial: Trial) -> Trial:
        """The trial with more time, if it was cut short while it still improved."""
        is_cut = len(trial.losses) - trial.epochs < PATIENCE and len(trial.losses) < MOST_EPOCHS
        return self._train(trial.setup, 2.5 * self._most_for_a_trial) if is_cut and not self._options.epochs else trial

    def _train(self, setup: Setup, allowance: float) -> Trial:
        options, logistic = self._options, setup.objective.logistic
        criterion = options.criterion(logistic)
        if setup.muted not in self._prepared:
            self._prepared[setup.muted] = [_prepare(fold, setup.muted) for fold in self._folds]
        trains, helds, counts = zip(*self._prepared[setup.muted], strict=True)
        learners = [Learner(setup, trains[i], counts[i], [options.seed, i]) for i in range(len(trains))]

        def advance(learner: Learner, held: Examples) -> np.ndarray:
            learner.epoch()
            return learner.scores(held)

        entries = sum(len(part.entries.ids) for part in trains) + sum(len(part.entries.ids) for part in helds) // 2
        cost = setup.epoch_cost(sum(map(len, trains)), entries, sum(map(len, counts)))
        best_epoch, best_value, best_scores, losses = 1, math.inf, np.zeros(len(self._targets)), []
        with ThreadPoolExecutor(options.threads) as pool:
            run_all = pool.map if options.threads > 1 else map
            for epoch in range(1, (options.epochs or int(np.clip(allowance / cost, 8, MOST_EPOCHS))) + 1):
                scores = np.concatenate(list(run_all(advance, learners, helds)))
                self.budget -= cost
                if not np.isfinite(scores).all():
                    break
                losses.append(mean_loss(logistic, self._targets, scores, self._weights))
                value = criterion(self._targets, scores, self._weights)
                if options.epochs or value < best_value * (1 - LEAST_GAIN):
                    best_epoch, best_value, best_scores = epoch, value, scores
                elif epoch - best_epoch >= PATIENCE:
                    break
        return Trial(setup, options.epochs or best_epoch, best_value, losses, best_scores)


def _knob(setup: Setup, knob: str) -> float:
    return getattr(setup if hasattr(setup, knob) else setup.objective.penalty, knob)


def _turned(setup: Setup, knob: str, factor: float) -> Setup | None:
    value, (low, high) = _knob(setup, knob) * factor, LIMITS[knob]
    if not low <= value <= high:
        return None
    change: dict[str, Any] = {knob: value}
    return replace(setup, **change) if hasattr(setup, knob) else setup.with_penalty(**change)


def _prepare(fold: Fold, muted: Sequence[int]) -> PreparedFold:
    """With ids that count only the features in use, so that a sample of a huge log needs a small table."""
    parts = [part.without(muted) for part in fold]
    is_used = np.bincount(np.concatenate([[0], *(part.entries.ids for part in parts)])) > 0
    numbers = np.cumsum(is_used, dtype=np.int32) - 1
    train, held = (replace(part, entries=part.entries.with_ids(numbers[part.entries.ids])) for part in parts)
    return train, held, InMemory(train, int(is_used.sum())).summary.counts
