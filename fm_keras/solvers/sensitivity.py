"""What a stronger prior on each feature would do to the loss on held-out rows."""

from dataclasses import replace

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.memory import aligned_copy
from fm_keras.solvers.objective import Objective, Penalty
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import RARITY, Weights

TINY_STEP = 3e-4


def prior_gains(
    weights: Weights, objective: Objective, counts: np.ndarray, passes: float, held: Examples
) -> np.ndarray:
    """For each feature, how fast the held-out rows' summed loss falls with the logarithm of its prior.

    A weight w that feels the curvature h of the data and the prior p shrinks by w * p / (h + p) as log p grows
    by 1. AdaGrad's accumulators hold h, summed over the `passes`. The shrinking times the held-out gradient is
    the gain. That gradient is read off one pass of tiny steps, which leaves `weights` slightly changed.
    """
    before = Weights(weights.shape)
    before.table, before.scalars = aligned_copy(weights.table), aligned_copy(weights.scalars)
    steps = TINY_STEP / np.sqrt(np.bincount(held.entries.ids, minlength=weights.n_features) + 1)
    weights.linear_accumulator[:] = weights.vector_accumulator[:] = steps**-2
    mean_weight = float(held.weights.mean())
    without_penalty = replace(objective, penalty=Penalty(), use_bias=False, weight_scale=1 / mean_weight)
    Solver(weights).train(held, np.arange(len(held)), without_penalty, rate=1)

    penalty, scales = objective.penalty, before.scalars[: weights.n_features, RARITY] * np.maximum(counts, 1)

    def share_of_prior(prior: float, l2: float, accumulator: np.ndarray) -> np.ndarray:
        return prior * scales / ((accumulator - 1) / passes + prior * scales + l2 * counts + 1e-9)

    old, new = (one.table[: weights.n_features] for one in (before, weights))
    vector_gains = np.einsum("nk,nk->n", old - new, old)
    vector_gains = vector_gains * share_of_prior(penalty.prior, penalty.l2, before.vector_accumulator)
    linear_gains = (before.linear - weights.linear) * before.linear
    linear_gains = linear_gains * share_of_prior(penalty.linear_prior, penalty.linear_l2, before.linear_accumulator)
    return (vector_gains + linear_gains) / steps
