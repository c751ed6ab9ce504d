"""The parts of a step that gather and scatter, compiled by Numba. The matrix products between them are NumPy's.

Each token that a batch uses gets a *slot*, so that its vector is summed once and stepped once.
A *strength* is the exponential of a score.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from fm_keras.core.compiling import compiled
from fm_keras.solvers.kernels import OPTIONS
from fm_keras.solvers.lists import Lists
from fm_keras.solvers.simd import load, prefetch, store, total, zeros
from fm_keras.solvers.softmax.batch import Batch

NO_SLOT = -1
TINY = f32(1e-12)  # keeps a vector of zeros from being divided by zero
AHEAD = 4  # tokens; their rows are prefetched, so that they are in the cache when their turn comes


class Slots(NamedTuple):
    of_token: np.ndarray
    tokens: np.ndarray
    vectors: np.ndarray
    gradients: np.ndarray
    lengths: np.ndarray  # of the candidates, whose vectors are kept at length 1


class Kernels(NamedTuple):
    sum_tokens: Callable[..., None]
    sum_queries: Callable[..., None]
    learn_targets: Callable[..., float]
    step_tokens: Callable[..., None]


@compiled(**OPTIONS)
def give_slots(batch: Batch, slots: Slots) -> tuple[int, int]:
    """Give slots to the negatives, the targets and the queries' tokens, and return where the last two kinds end."""
    for slot, token in enumerate(batch.negatives):
        slots.of_token[token], slots.tokens[slot] = slot, token
    candidates = _give_more(batch.targets, batch.target_weights, slots, len(batch.negatives))
    return candidates, _give_more(batch.queries, batch.query_weights, slots, candidates)


@compiled(**OPTIONS)
def _give_more(tokens: np.ndarray, weights: np.ndarray, slots: Slots, used: int) -> int:
    for example in range(len(tokens)):
        for place in range(tokens.shape[1]):
            token = tokens[example, place]
            if weights[example, place] != 0 and slots.of_token[token] == NO_SLOT:
                slots.of_token[token], slots.tokens[used] = used, token
                used += 1
    return used


@compiled(**OPTIONS)
def spare(batch: Batch, slots: Slots, strengths: np.ndarray) -> None:
    """Remove accidental hits: take each example's own items out of its negatives."""
    count = len(batch.negatives)
    for example in range(len(strengths)):
        for at in range(batch.spared_spans[example, 0], batch.spared_spans[example, 1]):
            slot = slots.of_token[batch.spared[at]]
            if 0 <= slot < count and batch.spared_weights[at] >= batch.least_spared[example]:
                strengths[example, slot] = 0
        for place in range(batch.targets.shape[1]):
            slot = slots.of_token[batch.targets[example, place]]
            if batch.target_weights[example, place] != 0 and slot < count:
                strengths[example, slot] = 0


@cache
def kernels_for(k: int) -> Kernels:
    kernel = compiled(f"k{k}", **OPTIONS)

    @kernel
    def sum_tokens(features: Lists, table: np.ndarray, slots: Slots, candidates: int, used: int) -> None:
        for slot in range(used):
            soon = slots.tokens[min(slot + AHEAD, used - 1)]
            for entry in range(features.starts[soon], features.starts[soon + 1]):
                prefetch(table, features.members[entry] * k)
            token, vector = slots.tokens[slot], zeros(k)
            for entry in range(features.starts[token], features.starts[token + 1]):
                vector += features.values[entry] * load(table, features.members[entry] * k, k)
            if slot < candidates:
                slots.lengths[slot] = np.sqrt(total(vector * vector) + TINY)
                vector = vector * (f32(1) / slots.lengths[slot])
            store(slots.vectors, slot * k, vector)
            store(slots.gradients, slot * k, zeros(k))

    @kernel
    def sum_queries(batch: Batch, slots: Slots, size: f32, queries: np.ndarray, lengths: np.ndarray) -> None:
        """Fill `queries` with the examples' query vectors at the length `size`, and `lengths` with their own."""
        for example in range(len(lengths)):
            query = zeros(k)
            for place in range(batch.queries.shape[1]):
                if batch.query_weights[example, place] != 0:
                    slot = slots.of_token[batch.queries[example, place]]
                    query += batch.query_weights[example, place] * load(slots.vectors, slot * k, k)
            lengths[example] = np.sqrt(total(query * query) + TINY)
            store(queries, example * k, query * (size / lengths[example]))

    @kernel
    def learn_targets(
        batch: Batch,
        slots: Slots,
        queries: np.ndarray,
        lengths: np.ndarray,
        others: np.ndarray,
        toward_others: np.ndarray,
        shares: np.ndarray,
    ) -> float:
        """Add the gradients of the targets and of the queries' tokens, and return the loss.

        `others` is each example's sum of its negatives' strengths, and `toward_others` that of strength times vector.
        `shares` gets what a negative's strength must be multiplied by to be the slope of its score.
        """
        loss = 0.0
        for example in range(len(lengths)):
            query, gradient, share = load(queries, example * k, k), zeros(k), f32(0)
            for place in range(batch.targets.shape[1]):
                weight = batch.target_weights[example, place]
                if weight != 0:
                    at = slots.of_token[batch.targets[example, place]] * k
                    target = load(slots.vectors, at, k)
                    strength = np.exp(total(query * target))
                    loss += weight * np.log(f32(1) + others[example] / strength)
                    own_share = weight / (strength + others[example])
                    share += own_share
                    gradient = gradient - own_share * others[example] * target
                    store(slots.gradients, at, load(slots.gradients, at, k) - own_share * others[example] * query)
            shares[example] = share

            # Only a change of direction counts.
            gradient += share * load(toward_others, example * k, k)
            square = total(query * query) + TINY
            gradient = (gradient - query * (total(query * gradient) / square)) * (np.sqrt(square) / lengths[example])
            for place in range(batch.queries.shape[1]):
                weight = batch.query_weights[example, place]
                if weight != 0:
                    at = slots.of_token[batch.queries[example, place]] * k
                    store(slots.gradients, at, load(slots.gradients, at, k) + weight * gradient)
        return loss

    @kernel
    def step_tokens(
        features: Lists, table: np.ndarray, accumulators: np.ndarray, slots: Slots, ends: tuple[int, int], rate: f32
    ) -> None:
        """Take a step of AdaGrad, with one accumulator a feature, and free the slots."""
        candidates, used = ends
        for slot in range(used):
            token, gradient = slots.tokens[slot], load(slots.gradients, slot * k, k)
            slots.of_token[token] = NO_SLOT
            if slot < candidates:
                vector = load(slots.vectors, slot * k, k)
                gradient = (gradient - vector * total(vector * gradient)) * (f32(1) / slots.lengths[slot])
            mean_square = total(gradient * gradient) * f32(1 / k)
            for entry in range(features.starts[token], features.starts[token + 1]):
                feature, x = features.members[entry], features.values[entry]
                accumulators[feature] += x * x * mean_square
                step = rate * x / np.sqrt(accumulators[feature])
                store(table, feature * k, load(table, feature * k, k) - step * gradient)

    return Kernels(sum_tokens, sum_queries, learn_targets, step_tokens)
