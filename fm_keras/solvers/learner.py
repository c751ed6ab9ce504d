"""One LR, FM or FFM learning from rows in memory, epoch by epoch, with its weights averaged."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.solvers.objective import Objective
from fm_keras.solvers.solver import Solver


@dataclass(frozen=True)
class Setup:
    """Everything about a learner but its rows and its seed."""

    vector_shape: tuple[int, ...]  # (0,), (k,) or (fields, k)
    objective: Objective
    rate: float
    bias: float  # at the start
    init_stddev: float
    rate_factor: Callable[[int], float]  # of the epoch
    shuffle: bool
    averages: bool
    muted: tuple[int, ...] = ()  # features that the caller takes out of the rows

    def with_penalty(self, **changes: float) -> "Setup":
        return replace(self, objective=replace(self.objective, penalty=replace(self.objective.penalty, **changes)))

    def epoch_cost(self, rows: int, entries: int, n_features: int) -> float:
        """Rough seconds for an epoch. Budgets use this and not the clock, so that results can be repeated."""
        floats = int(np.prod(self.vector_shape))
        return 2e-4 + 1e-9 * (max(150 * rows, entries * (10 + 0.35 * floats)) + 0.5 * n_features * floats)


def average_share(count: int) -> float:
    """How far an average moves towards its newest member. This weighs the t-th by about t^2."""
    return 3 / (count + 2)


class Learner:
    """Long steps find better models than short ones, but leave noise in the weights. The average removes it."""

    def __init__(self, setup: Setup, examples: Examples, counts: np.ndarray, seed: list[int]) -> None:
        self._setup, self._examples, self._rng = setup, examples, np.random.default_rng(seed)
        self.latest = Solver((len(counts), *setup.vector_shape))
        self.latest.set_counts(counts)
        self.latest.bias[:] = setup.bias
        self.latest.vectors[:] = self._rng.standard_normal(self.latest.shape, np.float32) * np.float32(
            setup.init_stddev
        )
        self.latest.vectors[counts == 0] = 0  # what training never sees adds nothing
        self.result = Solver(self.latest.shape) if setup.averages else self.latest
        self._parts = int(np.clip(len(examples.entries.ids) / (20 * len(counts)), 1, 4)) if len(examples) > 1000 else 1
        self._epochs = self._averaged = 0

    def epoch(self) -> np.ndarray:
        """Train once on every row, and return the rows' scores from before their steps."""
        setup, examples = self._setup, self._examples
        order = self._rng.permutation(len(examples)) if setup.shuffle else np.arange(len(examples))
        rate = setup.rate * setup.rate_factor(self._epochs)
        scores = np.empty(len(examples), np.float32)
        for rows in np.array_split(order, self._parts):
            scores[rows] = self.latest.train(examples, rows, setup.objective, rate)
            if setup.averages:
                self._averaged += 1
                self.result.move_towards(self.latest, average_share(self._averaged))
        self._epochs += 1
        return scores

    def scores(self, examples: Examples) -> np.ndarray:
        return self.result.scores(examples.entries) + np.float32(self._setup.objective.offset)
