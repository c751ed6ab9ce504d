"""Trains one embedding table by sampled softmax and AdaGrad."""

import numpy as np

from fm_keras.core.memory import aligned_zeros
from fm_keras.solvers.lists import Lists
from fm_keras.solvers.softmax import kernels
from fm_keras.solvers.softmax.batch import Batch


class Softmax:
    """Takes steps that change `table` and `accumulators` in place, which have a row for each feature.

    Args:
        features: The features of each token, with their values.
    """

    def __init__(self, features: Lists, table: np.ndarray, accumulators: np.ndarray, temperature: float) -> None:
        self.table, self.accumulators = table, accumulators
        self._features, self._temperature, self._k = features, temperature, table.shape[1]
        self._kernels = kernels.kernels_for(self._k)
        self._slots = self._new_slots(0)

    def step(self, batch: Batch, rate: float) -> float:
        """Learn from a batch, and return its loss from before the step."""
        slots, k, examples = self._slots_for(batch), self._k, len(batch.queries)
        candidates, used = kernels.give_slots(batch, slots)
        self._kernels.sum_tokens(self._features, self.table.ravel(), slots, candidates, used)
        queries, lengths, shares = aligned_zeros(examples, k), aligned_zeros(examples), aligned_zeros(examples)
        self._kernels.sum_queries(batch, slots, np.float32(1 / self._temperature), queries.ravel(), lengths)

        count = len(batch.negatives)
        negatives = slots.vectors[: count * k].reshape(count, k)
        strengths = queries @ negatives.T
        np.exp(strengths, out=strengths)
        kernels.spare(batch, slots, strengths)
        others, toward_others = strengths @ batch.stands_for, strengths @ (batch.stands_for[:, None] * negatives)

        loss = self._kernels.learn_targets(
            batch, slots, queries.ravel(), lengths, others, toward_others.ravel(), shares
        )
        slots.gradients[: count * k] += (
            batch.stands_for[:, None] * (strengths.T @ (shares[:, None] * queries))
        ).ravel()
        tables = self.table.ravel(), self.accumulators
        self._kernels.step_tokens(self._features, *tables, slots, (candidates, used), np.float32(rate))
        return loss

    def _slots_for(self, batch: Batch) -> kernels.Slots:
        needed = min(len(batch.negatives) + batch.targets.size + batch.queries.size, len(self._slots.of_token))
        if len(self._slots.tokens) < needed:
            self._slots = self._new_slots(min(2 * needed, len(self._slots.of_token)))
        return self._slots

    def _new_slots(self, count: int) -> kernels.Slots:
        return kernels.Slots(
            of_token=np.full(len(self._features.starts) - 1, kernels.NO_SLOT, np.int32),
            tokens=np.zeros(count, np.int32),
            vectors=aligned_zeros(count * self._k),
            gradients=aligned_zeros(count * self._k),
            lengths=aligned_zeros(count),
        )
