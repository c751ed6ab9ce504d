"""The mean of many sampled FMs as one FM.

That mean is an FM with all their vectors side by side. Only the products between features matter, and a few directions
hold nearly all of those. So whenever the vectors have grown long, they are cut to their leading directions.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


class Average:
    """The running mean of sampled FMs, whose vectors a truncated SVD keeps short.

    Args:
        counts: How often each feature occurs. The cut favours the products that many rows use.
        factors: The length of the vectors that is wanted in the end. Until then it keeps more.

    Attributes:
        tally: The number of samples, and of the columns of `vectors` that are in use.
    """

    def __init__(self, counts: np.ndarray, factors: int, k: int) -> None:
        self._roots, self._factors = np.sqrt(counts, dtype=np.float32)[:, None], factors
        self._kept = min(factors + 2 * k, len(counts))
        self.tally, self.bias, self.linear = np.zeros(2, np.int64), np.zeros(1), np.zeros(len(counts))
        self.vectors = np.zeros((len(counts), self._kept + 8 * k), np.float32)

    def state(self) -> list[np.ndarray]:
        """The arrays that hold the mean, not copied, for a checkpoint to read or to fill."""
        return [self.tally, self.bias, self.linear, self.vectors]

    def add(self, bias: float, sample: np.ndarray) -> None:
        """Add one sampled FM. `sample` has each feature's linear weight and then its vector."""
        samples, used = self.tally.tolist()
        k = sample.shape[1] - 1
        if used + k > self.vectors.shape[1]:
            self.vectors[:, : self._kept], used = self._cut(self.vectors[:, :used], self._kept), self._kept
        self.vectors[:, used : used + k] = sample[:, 1:]
        self.bias += bias
        self.linear += sample[:, 0]
        self.tally[:] = samples + 1, used + k

    @staticmethod
    def as_one(averages: Sequence[Average]) -> tuple[float, np.ndarray, np.ndarray]:
        """The bias, the linear weights and the vectors of the mean of all their samples."""
        first, samples = averages[0], sum(one.tally[0] for one in averages)
        vectors = np.hstack([one.vectors[:, : one.tally[1]] for one in averages])
        return (
            sum(one.bias[0] for one in averages) / samples,
            np.sum([one.linear for one in averages], axis=0) / samples,
            first._cut(vectors, first._factors) / np.float32(np.sqrt(samples)),
        )

    def _cut(self, vectors: np.ndarray, factors: int) -> np.ndarray:
        if vectors.shape[1] <= factors:
            return vectors
        weighted = vectors * self._roots
        _, directions = np.linalg.eigh(weighted.T @ weighted)
        return vectors @ np.ascontiguousarray(directions[:, : -factors - 1 : -1])
