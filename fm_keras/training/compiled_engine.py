"""The engine of LR, FM and FFM: the compiled solver on one set of weights."""

import math
from collections.abc import Sequence

import numpy as np

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.memory import aligned
from fm_keras.solvers.objective import Objective
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import Weights

WORK_PER_CALL = 1 << 25  # rows times the floats of a vector: a few tenths of a second


class CompiledEngine:
    """The engine that runs AdaGrad row by row, on `weights` in place.

    Args:
        groups: For FFM, the field that each of the rows' fields counts as.
        threads: More than one share the weights without locks (Hogwild), so that runs differ slightly.
        steps: The batches of the model's earlier training.
    """

    def __init__(
        self,
        weights: Weights,
        objective: Objective,
        learning_rate: float,
        groups: Sequence[int] | None = None,
        threads: int = 1,
        steps: int = 0,
    ) -> None:
        self.learning_rate, self.steps = learning_rate, steps
        self.rows_per_call = WORK_PER_CALL // (32 + weights.floats)
        self._objective, self._groups, self._threads = objective, groups, threads
        self._solvers = [Solver(weights, threads)]
        self._last_block: tuple[Examples, Examples] | None = None  # as it came, and as the solver takes it

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        if self._last_block is None or self._last_block[0] is not block:
            self._last_block = block, self._prepared(block)
        sums = self._train_rows(self._last_block[1], rows)
        self.steps += math.ceil(len(rows) / batch_size)
        return self._objective.scaling.scores(sums)

    def scores(self, entries: Entries) -> np.ndarray:
        sums = self._sums(entries.in_groups(self._groups))
        return self._objective.scaling.scores(sums + np.float32(self._objective.offset))

    def set_counts(self, counts: np.ndarray) -> None:
        for solver in self._solvers:
            solver.set_counts(counts, self._objective.prior_scales)

    def weights(self) -> list[np.ndarray]:
        return [table for solver in self._solvers for table in (solver.weights.table, solver.weights.scalars)]

    def set_weights(self, weights: list[np.ndarray]) -> None:
        for solver, table, scalars in zip(self._solvers, weights[::2], weights[1::2], strict=True):
            solver.set_tables(aligned(table), aligned(scalars))

    def state(self) -> list[np.ndarray]:
        return [np.array(self.learning_rate), np.array(self.steps), *self.weights()]

    def set_state(self, state: list[np.ndarray]) -> None:
        learning_rate, steps, *weights = state
        self.learning_rate, self.steps = float(learning_rate), int(steps)
        self.set_weights(weights)

    def is_finite(self) -> bool:
        """Whether the scalars are finite. A vector that is not soon spoils them, and they are quicker to check."""
        return all(np.isfinite(solver.weights.scalars).all() for solver in self._solvers)

    def result(self) -> Weights:
        """The model's weights as they are now."""
        return self._solvers[0].weights

    def set_result(self, weights: Weights) -> None:
        """Go on from what `result` gave, after someone has changed it."""
        self.set_weights([weights.table, weights.scalars])

    def _prepared(self, block: Examples) -> Examples:
        entries = block.entries.in_groups(self._groups)
        return block if entries is block.entries else block.with_entries(entries)

    def _train_rows(self, block: Examples, rows: np.ndarray) -> np.ndarray:
        return self._solvers[0].train(block, rows, self._objective, self.learning_rate)

    def _sums(self, entries: Entries) -> np.ndarray:
        return self._solvers[0].scores(entries)
