"""The engine of recall: sampled softmax, on a few members side by side."""

from collections.abc import Sequence

import numpy as np

from fm_keras.core.blas import one_blas_thread
from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Entries, Examples
from fm_keras.core.memory import aligned, aligned_zeros
from fm_keras.data.dataset import InMemory
from fm_keras.solvers.lists import Lists
from fm_keras.solvers.softmax.examples import TrainingExamples
from fm_keras.solvers.softmax.solver import Softmax
from fm_keras.training.callbacks import AVERAGES_IN_EPOCH, WeightAverage
from fm_keras.training.loop import FEWEST_STEPS_IN_EPOCH, Callback, Position, Run, Schedule

RECALL_FACTORS, RECALL_MEMBERS = 128, 2  # two of half the length do as well as one, and keep two cores busy
RECALL_RATE, RECALL_FIRST_ACCUMULATOR = 0.15, 0.1
RECALL_INIT_LENGTH = 0.8  # of a vector; a short one turns too fast under a cosine
RECALL_BATCH_LIMITS = (16, 512)


def new_weights(factors: int, is_used: np.ndarray, seed: Sequence[int]) -> list[np.ndarray]:
    """A table and its accumulators for each member. A feature that is not used stays zero, and so adds no noise."""
    members = RECALL_MEMBERS if factors >= 32 and factors % RECALL_MEMBERS == 0 else 1
    weights, k = [], factors // members
    for number in range(members):
        table = aligned_zeros(len(is_used), k)
        np.random.default_rng([*seed, number]).standard_normal(dtype=np.float32, out=table)
        table *= np.float32(RECALL_INIT_LENGTH / np.sqrt(k)) * is_used[:, None]
        weights += [table, np.full(len(is_used), RECALL_FIRST_ACCUMULATOR, np.float32)]
    return weights


class SoftmaxEngine:
    """Its rows are the numbers of cases. Each member takes them in an order of its own, on a core of its own.

    Args:
        features: Those of each token.
        weights: As `new_weights` makes them. They are changed in place.
    """

    rows_per_call = 1 << 16

    def __init__(self, features: Lists, weights: list[np.ndarray], examples: TrainingExamples, seed: int) -> None:
        self.learning_rate, self.steps = RECALL_RATE, 0
        self._examples, self._seed, self.n_examples = examples, seed, len(examples)
        pairs = zip(weights[::2], weights[1::2], strict=True)
        self._members = [Softmax(features, *pair, examples.hyperparameters.temperature) for pair in pairs]

    def fit(self, epochs: int, callbacks: Sequence[Callback] = ()) -> Position:
        """Run the loop. It ends with averaged weights."""
        count = self.n_examples
        numbers = Examples(Entries(np.zeros(count + 1), [], []), np.ones(count), np.ones(count))
        batch_size = int(np.clip(count // FEWEST_STEPS_IN_EPOCH, *RECALL_BATCH_LIMITS))
        average = WeightAverage(-(-count // AVERAGES_IN_EPOCH))
        return Run(
            self, InMemory(numbers, 1), Schedule(epochs, batch_size, self._seed), callbacks=[average, *callbacks]
        ).fit()

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        def train_member(number: int) -> None:
            rng = np.random.default_rng([self._seed, number, self.steps])
            order = rng.permutation(rows)
            for start in range(0, len(order), batch_size):
                self._members[number].step(
                    self._examples.batch(order[start : start + batch_size], rng), self.learning_rate
                )

        with one_blas_thread():
            in_parallel(train_member, range(len(self._members)))
        self.steps += -(-len(rows) // batch_size)
        return np.zeros(len(rows), np.float32)

    def scores(self, entries: Entries) -> np.ndarray:
        raise TypeError("A case has no one score. A callback judges this engine, by ranking.")

    def set_counts(self, counts: np.ndarray) -> None:
        """It has no priors."""

    def weights(self) -> list[np.ndarray]:
        return [array for member in self._members for array in (member.table, member.accumulators)]

    def set_weights(self, weights: list[np.ndarray]) -> None:
        for member, table, accumulators in zip(self._members, weights[::2], weights[1::2], strict=True):
            member.table, member.accumulators = aligned(table), accumulators

    def state(self) -> list[np.ndarray]:
        return [np.array(self.steps), *self.weights()]

    def set_state(self, state: list[np.ndarray]) -> None:
        self.steps = int(state[0])
        self.set_weights(state[1:])

    def is_finite(self) -> bool:
        return all(np.isfinite(member.accumulators).all() for member in self._members)
