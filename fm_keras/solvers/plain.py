"""What the kernels do, in plain NumPy: to read, to test them against, and to score a few rows without compiling."""

from itertools import combinations

import numpy as np

from fm_keras.core.entries import Entries
from fm_keras.solvers.objective import Objective
from fm_keras.solvers.weights import RARITY, Weights

FLOATS_PER_BATCH = 1 << 18  # bounds the memory of the gathered vectors


def scores(weights: Weights, entries: Entries) -> np.ndarray:
    """The score of every row: b + sum_i w_i x_i + the pairs' terms."""
    rows_per_batch = max(FLOATS_PER_BATCH // (max(entries.longest, weights.n_fields, 1) * max(weights.floats, 1)), 1)
    return np.concatenate([_batch_scores(weights, batch.padded()) for batch in entries.batches(rows_per_batch)])


def _batch_scores(weights: Weights, batch: dict[str, np.ndarray]) -> np.ndarray:
    """A padded batch's scores. Twice the sum over pairs is everything times everything, less each with itself."""
    ids, fields, values = batch["ids"], batch["fields"], batch["values"]
    rows, width = ids.shape
    vectors = weights.table[ids, : weights.floats]  # (rows, entries, floats)
    if weights.n_fields:
        n_fields, k = weights.n_fields, weights.factors
        value_in_field = (fields[:, None, :] == np.arange(n_fields)[:, None]) * values[:, None, :]
        sums = (value_in_field @ vectors).reshape(rows, n_fields, n_fields, k)  # what field f shows to field g
        everything = np.einsum("bfgk,bgfk->b", sums, sums)
        by_field = vectors.reshape(rows, width, n_fields, k)
        vectors = by_field[np.arange(rows)[:, None], np.arange(width), fields]  # what each entry shows to itself
    else:
        everything = np.square(values[:, None, :] @ vectors).sum(axis=(1, 2))
    with_itself = (np.einsum("bek,bek->be", vectors, vectors) * values**2).sum(axis=1)
    return weights.bias + (weights.linear[ids] * values).sum(axis=1) + (everything - with_itself) / 2


def step(weights: Weights, row: Entries, target: float, weight: float, objective: Objective, rate: float) -> float:
    """Learn from one row by AdaGrad, pair by pair. Returns the row's score from before."""
    entries = list(zip(row.fields, row.ids, row.all_values().astype(np.float64), strict=True))
    vectors, linear = weights.vectors, weights.linear

    # The score, and how it changes with each vector.
    score = objective.offset + float(weights.bias[0]) + sum(linear[i] * x for _, i, x in entries)
    directions = {i: np.zeros(weights.shape[1:]) for _, i, _ in entries}
    for (field_i, i, x_i), (field_j, j, x_j) in combinations(entries, 2):
        # In FFM, each shows the other its vector for the other's field. In FM there is only one.
        toward_j, toward_i = (field_j, field_i) if weights.n_fields else (..., ...)
        score += vectors[i][toward_j] @ vectors[j][toward_i] * x_i * x_j
        directions[i][toward_j] += vectors[j][toward_i] * x_i * x_j
        directions[j][toward_i] += vectors[i][toward_j] * x_i * x_j
    weight *= objective.weight_scale
    if weight == 0:
        return score

    scaled_target = (target - objective.scaling.center) / objective.scaling.unit
    slope = weight * (float(objective.task.predictions(np.array(score))) - scaled_target)

    def move(table: np.ndarray, accumulators: np.ndarray, i: int, gradient: np.ndarray | float, l2: float) -> None:
        accumulators[i] += np.mean(np.square(gradient))
        length = rate / np.sqrt(accumulators[i])
        table[i] = (table[i] - length * gradient) / (1 + length * l2)

    penalty = objective.penalty
    if objective.use_bias:
        move(weights.bias, weights.bias_accumulator, 0, slope, l2=0)
    for _, i, x in entries:
        rarity = weights.scalars[i, RARITY]
        if objective.use_linear:
            l2 = weight * penalty.linear_l2 + penalty.linear_prior * rarity
            move(linear, weights.linear_accumulator, i, slope * x, l2)
        if weights.floats:
            l2 = weight * penalty.l2 + penalty.prior * rarity
            move(vectors, weights.vector_accumulator, i, slope * directions[i], l2)
    return score
