"""An ensemble of FMs or FFMs, which train side by side and join with a linear part into one model.

A weighted mean of FMs is one FM: their vectors side by side, each times the root of its share.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Entries, Examples
from fm_keras.linear.part import LinearPart
from fm_keras.model.config import ModelConfig
from fm_keras.solvers.objective import Objective
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import NEGLIGIBLE_STDDEV, Weights, spare_rows
from fm_keras.training.compiled_engine import CompiledEngine

NEVER_MOVES = 1e30  # an accumulator with which AdaGrad's steps are nothing


@dataclass(frozen=True)
class Ensemble:
    """How an ensemble's members become the one model of `config`.

    Attributes:
        vector_of: For each of the model's features, the members' feature whose vector it gets, or -1 for none.
        weight: How much the members' mean counts.
        linear: The model's linear part, unless the members learn that too.
        addition: An FM whose vectors stand after the members', as they are.
    """

    config: ModelConfig
    vector_of: np.ndarray
    weight: float
    linear: LinearPart | None
    addition: Weights | None
    learning_rate: float

    def joined(self, members: Sequence[Weights]) -> Weights:
        """The weights of the one model that scores as the members and the other parts do together."""
        shape = self.config.table_shape
        joined, has_none = Weights(shape, spare_rows(shape)), self.vector_of < 0
        if not (members and self.weight):
            joined.randomize(NEGLIGIBLE_STDDEV, [self.config.settings.seed])
        if members:
            own = np.append(self.vector_of, joined.n_features)  # and the bias
            joined.scalars[: len(own)] = np.mean([member.scalars[own] for member in members], axis=0)
        for member, factors in self.places(members) if self.weight else ():
            scale = self.root_of_share(members)
            for piece in joined.pieces():
                joined.vectors[piece, ..., factors] = member.vectors[self.vector_of[piece]] * scale
        joined.table[: joined.n_features][has_none], joined.vector_accumulator[has_none] = 0, NEVER_MOVES
        if self.addition:  # an FM is an FFM that shows the same vector to every field
            added = self.addition.vectors
            joined.vectors[..., -self.addition.factors :] = added[:, None] if joined.n_fields else added
        if self.linear:  # with accumulators by which AdaGrad would step about as Bayes's rule does
            joined.bias[:], joined.linear[:] = self.linear.bias, self.linear.weights
            joined.linear_accumulator[:] = 1 + np.square(self.learning_rate * self.linear.precisions)
            joined.bias_accumulator[:] = joined.linear_accumulator.max()
        return joined

    def places(self, members: Sequence[Weights]) -> list[tuple[Weights, slice]]:
        """Each member with the model's factors that are its own."""
        return [(one, slice(number * one.factors, (number + 1) * one.factors)) for number, one in enumerate(members)]

    def root_of_share(self, members: Sequence[Weights]) -> np.float32:
        """What each member's vectors are multiplied by in the joined model."""
        return np.float32(math.sqrt(self.weight / len(members)))


class EnsembleEngine(CompiledEngine):
    """Trains the members, each on a core and in an order of its own. Its scores are those of the joined model.

    Args:
        seed: Of the members' orders. None keeps the order in which the rows come.
    """

    def __init__(
        self, members: Sequence[Weights], objective: Objective, ensemble: Ensemble, threads: int, seed: int | None
    ) -> None:
        super().__init__(members[0], objective, ensemble.learning_rate, threads=threads)
        self._solvers += [Solver(member, threads) for member in members[1:]]
        self._ensemble, self._seed = ensemble, seed

    def result(self) -> Weights:
        return self._ensemble.joined([solver.weights for solver in self._solvers])

    def set_result(self, weights: Weights) -> None:
        ensemble, members = self._ensemble, [solver.weights for solver in self._solvers]
        for member, factors in ensemble.places(members) if ensemble.weight else ():
            member.vectors[...] = weights.vectors[..., factors] / ensemble.root_of_share(members)
            if ensemble.linear is None:
                member.scalars[: member.first_spare] = weights.scalars[: member.first_spare]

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
        return Solver(self.result()).scores(entries.in_groups(self._ensemble.config.groups))
