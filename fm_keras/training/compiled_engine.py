"""The engines of LR, FM and FFM: the compiled solver on one set of weights, or on several members."""

import math
from collections.abc import Sequence

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Entries, Examples
from fm_keras.core.memory import aligned
from fm_keras.solvers.objective import Objective
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import Weights, spare_rows

WORK_PER_CALL = 1 << 25  # rows times the floats of a vector: a few tenths of a second
NEGLIGIBLE_STDDEV = 2e-5  # of vectors that add nothing to a score, but that later training can grow


class CompiledEngine:
    """AdaGrad, row by row, on `weights` in place.

    Args:
        groups: For FFM, the field that each of the rows' fields counts as.
        threads: More than one share the weights without locks, so that runs differ slightly.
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
        """A vector that is not finite soon spoils the scalars, which are much quicker to check."""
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


class MembersEngine(CompiledEngine):
    """Trains several models side by side, each on a core and in an order of its own. The result is their mean.

    A weighted mean of FMs is one FM: their vectors side by side, each times the root of its share.

    Args:
        members: Weights of one shape.
        shape: That of the result's vectors.
        linear: A trained linear model, which makes `linear_share` of the result.
        muted: Features that the members do not get to see.
        seed: Of the members' orders. None keeps the order in which the rows come.
    """

    def __init__(
        self,
        members: Sequence[Weights],
        objective: Objective,
        learning_rate: float,
        *,
        shape: tuple[int, ...],
        groups: Sequence[int] | None = None,
        threads: int = 1,
        linear: Weights | None = None,
        linear_share: float = 0.0,
        muted: Sequence[int] = (),
        seed: int | None = None,
    ) -> None:
        super().__init__(members[0], objective, learning_rate, groups, threads)
        self._solvers += [Solver(member, threads) for member in members[1:]]
        self._shape, self._muted, self._seed = shape, muted, seed
        self._linear, self._linear_share = linear and Solver(linear), linear_share
        self._member_share = (1 - linear_share) / len(members)

    def result(self) -> Weights:
        joined = Weights(self._shape, spare_rows(self._shape))
        used = slice(joined.first_spare)
        joined.scalars[used] = sum(share * solver.weights.scalars[used] for solver, share in self._shares())
        if not self._solvers[0].weights.floats:
            joined.randomize(NEGLIGIBLE_STDDEV, [self._seed or 0])
        for solver, factors in self._factors_of_members():
            np.multiply(solver.weights.vectors, math.sqrt(self._member_share), out=joined.vectors[..., factors])
        return joined

    def set_result(self, weights: Weights) -> None:
        used = slice(weights.first_spare)
        for solver, _ in self._shares():
            solver.weights.scalars[used] = weights.scalars[used]
        for solver, factors in self._factors_of_members():
            solver.weights.vectors[...] = weights.vectors[..., factors] / math.sqrt(self._member_share)

    def _shares(self) -> list[tuple[Solver, float]]:
        members = [(solver, self._member_share) for solver in self._solvers]
        return [*members, (self._linear, self._linear_share)] if self._linear else members

    def _factors_of_members(self) -> list[tuple[Solver, slice]]:
        """Which of the result's factors are each member's."""
        k = self._solvers[0].weights.factors
        return [(solver, slice(number * k, (number + 1) * k)) for number, solver in enumerate(self._solvers) if k]

    def _prepared(self, block: Examples) -> Examples:
        return super()._prepared(block.without(self._muted))

    def _train_rows(self, block: Examples, rows: np.ndarray) -> np.ndarray:
        def train_member(number: int) -> np.ndarray:
            order = np.arange(len(rows))
            if number and self._seed is not None:
                np.random.default_rng([self._seed, number, self.steps]).shuffle(order)
            sums = np.empty(len(rows), np.float32)
            sums[order] = self._solvers[number].train(block, rows[order], self._objective, self.learning_rate)
            return sums

        return np.mean(in_parallel(train_member, range(len(self._solvers))), axis=0)

    def _sums(self, entries: Entries) -> np.ndarray:
        return np.sum([share * solver.scores(entries) for solver, share in self._shares()], axis=0)
