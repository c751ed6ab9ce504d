"""The loss whose gradient `Softmax.step` follows, in plain NumPy: to read, and to test it against.

A *token* is something that has features: a user, an item as a candidate, or an item in a history. Its vector is the
sum of x * v over those. A *query* is a weighted sum of tokens, and a score is the cosine between a query and a
candidate over the temperature. The softmax over all items is estimated from a few, which a whole batch shares.

Paper: Bengio and Senecal, "Adaptive Importance Sampling to Accelerate Training of a Neural Probabilistic Language
Model", 2008.
"""

import numpy as np

from fm_keras.solvers.softmax.batch import Batch


def loss(token_vectors: np.ndarray, batch: Batch, temperature: float) -> float:
    def direction(vector: np.ndarray) -> np.ndarray:
        return vector / np.linalg.norm(vector)

    total = 0.0
    for example in range(len(batch.queries)):
        query = direction(batch.query_weights[example] @ token_vectors[batch.queries[example]])
        strengths = np.exp([query @ direction(vector) / temperature for vector in token_vectors])
        own = slice(*batch.spared_spans[example])
        is_spared = np.isin(
            batch.negatives, batch.spared[own][batch.spared_weights[own] >= batch.least_spared[example]]
        )
        is_spared |= np.isin(batch.negatives, batch.targets[example][batch.target_weights[example] > 0])
        others = (strengths[batch.negatives] * batch.stands_for)[~is_spared].sum()
        for target, weight in zip(batch.targets[example], batch.target_weights[example], strict=True):
            total -= weight * np.log(strengths[target] / (strengths[target] + others))
    return total
