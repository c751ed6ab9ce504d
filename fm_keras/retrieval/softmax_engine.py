"""Runs sampled softmax in the training loop, for an ensemble of embedding tables that differ only by their seed."""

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
from fm_keras.training.loop import FEWEST_STEPS_IN_EPOCH, Callback, Run, Schedule

MEMBERS = 2  # Two of half the length do as well as one, and keep two cores busy.
INITIAL_LENGTH = 0.8  # of a vector; a short one turns too fast under a cosine
LEARNING_RATE, FIRST_ACCUMULATOR = 0.15, 0.1  # AdaGrad's; an accumulator above zero damps the first steps


def most_epochs(n_events: int, is_ordered: bool) -> int:
    """From 4 to 20 epochs: as many as make five million training examples, which bounds the time on a large log."""
    return int(np.clip(5_000_000 / (n_events if is_ordered else n_events / 2), 4, 20))


def new_weights(factors: int, is_used: np.ndarray, seed: Sequence[int]) -> list[np.ndarray]:
    """A random table and its accumulators for each member. An unused feature stays zero, and so adds no noise."""
    members = MEMBERS if factors >= 32 and factors % MEMBERS == 0 else 1
    weights, k = [], factors // members
    for number in range(members):
        table = aligned_zeros(len(is_used), k)
        np.random.default_rng([*seed, number]).standard_normal(dtype=np.float32, out=table)
        table *= np.float32(INITIAL_LENGTH / np.sqrt(k)) * is_used[:, None]
        weights += [table, np.full(len(is_used), FIRST_ACCUMULATOR, np.float32)]
    return weights


class SoftmaxEngine:
    """An `Engine` whose rows are the numbers of training examples. Each member shuffles them, on a core of its own.

    Args:
        features: The features of each token.
        weights: As `new_weights` makes them. They are changed in place.
    """

    rows_per_call = 1 << 16

    def __init__(self, features: Lists, weights: list[np.ndarray], examples: TrainingExamples, seed: int) -> None:
        self.learning_rate, self.steps = LEARNING_RATE, 0
        self._examples, self._seed, self.n_examples = examples, seed, len(examples)
        pairs = zip(weights[::2], weights[1::2], strict=True)
        self._members = [Softmax(features, *pair, examples.hyperparameters.temperature) for pair in pairs]

    def fit(self, epochs: int, callbacks: Sequence[Callback] = ()) -> None:
        """Train for some epochs, and end with a running average of the weights."""
        count = self.n_examples
        numbers = Examples(Entries(np.zeros(count + 1), [], []), np.ones(count), np.ones(count))
        batch_size = int(np.clip(count // FEWEST_STEPS_IN_EPOCH, 16, 512))  # A batch shares its negatives.
        average = WeightAverage(-(-count // AVERAGES_IN_EPOCH))
        Run(self, InMemory(numbers, 1), Schedule(epochs, batch_size, self._seed), callbacks=[average, *callbacks]).fit()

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
        raise TypeError("A training example has no one score. A callback validates this engine, by ranking.")

    def set_counts(self, counts: np.ndarray) -> None:
        """Do nothing, since this engine has no priors."""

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
