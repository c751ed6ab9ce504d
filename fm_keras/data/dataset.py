"""Encoded training rows, as blocks that fit in memory."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from fm_keras.core.entries import Examples
from fm_keras.core.errors import InputError


@dataclass(frozen=True)
class Summary:
    """What one pass over the rows tells."""

    rows: int
    entries: int
    counts: np.ndarray  # of each feature, in rows whose weight is not 0
    moments: np.ndarray  # the number of such rows, and their sums of w, w * y and w * y^2
    checksums: np.ndarray  # of the rows as a set, and as a sequence

    @property
    def weight_scale(self) -> float:
        """Weights count as repeats. Where they average less than 1, as when they sum to 1, this restores their size."""
        return max(float(self.moments[0] / self.moments[1]), 1.0)

    @property
    def mean(self) -> float:
        return float(self.moments[2] / self.moments[1])

    @property
    def spread(self) -> float:
        return float(max(self.moments[3] / self.moments[1] - self.mean**2, 0) ** 0.5)

    def digest(self) -> str:
        """The same for the same rows in any order."""
        return hashlib.sha256(self.counts.tobytes() + self.checksums[:1].tobytes()).hexdigest()


class Dataset(ABC):
    def __init__(self, n_features: int) -> None:
        self.n_features = n_features

    @abstractmethod
    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        """Every row once: in order, or with `rng` so that each block is an even sample of the whole."""

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[tuple[Examples, np.ndarray]]:
        """Blocks with the numbers of up to `size` of their rows, shuffled if there is an `rng`."""
        for block in self.blocks(rng):
            order = np.arange(len(block), dtype=np.int32)
            if rng is not None:
                rng.shuffle(order)
            for start in range(0, len(order), size):
                yield block, order[start : start + size]

    def sample(self, rows: int, rng: np.random.Generator) -> Examples:
        """Up to that many random rows."""
        block, order = next(self.batches(rows, rng))
        return block.take(order)

    def split(self, share: float, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
        """The remaining rows, and a random share of them."""
        raise InputError("This data cannot be split. Pass validation_data.")

    @cached_property
    def summary(self) -> Summary:
        rows, entries, counts, moments = 0, 0, np.zeros(self.n_features, np.int64), np.zeros(4)
        checksums = np.zeros(2, np.int64)
        for block in self.blocks():
            if block.entries.id_bound > self.n_features:
                raise InputError(f"Feature id {block.entries.id_bound - 1} is outside the model's {self.n_features}.")
            bits = block.targets.view(np.uint32), block.weights.view(np.uint32)
            _count(block.entries.indptr, block.entries.ids, *bits, counts, checksums)
            weights, targets = block.weights.astype(np.float64), block.targets.astype(np.float64)
            moments += [
                np.count_nonzero(weights),
                weights.sum(),
                (weights * targets).sum(),
                (weights * targets**2).sum(),
            ]
            rows, entries = rows + len(block), entries + len(block.entries.ids)
        return Summary(rows, entries, counts, moments, checksums)


class InMemory(Dataset):
    def __init__(self, examples: Examples, n_features: int) -> None:
        super().__init__(n_features)
        self.examples = examples

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        yield self.examples

    def split(self, share: float, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
        return self.divide(rng.permutation(len(self.examples)), share)

    def divide(self, order: np.ndarray, share: float) -> tuple[Dataset, Dataset]:
        """The rows in `order`, cut before its last `share`."""
        cut = int(len(order) * (1 - share))
        if not 0 < cut < len(order):
            raise InputError(f"{len(order)} rows are too few to hold out a share of {share}.")
        first, last = (InMemory(self.examples.take(rows), self.n_features) for rows in np.split(order, [cut]))
        return first, last


@njit(cache=True, nogil=True)
def _count(
    indptr: np.ndarray, ids: np.ndarray, targets: np.ndarray, weights: np.ndarray, counts: np.ndarray, sums: np.ndarray
) -> None:
    """Targets and weights come as their bits. The checksums wrap around."""
    for row in range(len(weights)):
        if weights[row] != 0:
            mixed = np.int64(targets[row]) * 31 + np.int64(weights[row])
            for feature in ids[indptr[row] : indptr[row + 1]]:
                counts[feature] += 1
                mixed = mixed * 1_000_003 + feature
            mixed *= mixed >> 17 | 1
            sums[0] += mixed
            sums[1] = sums[1] * 1_000_003 + mixed
