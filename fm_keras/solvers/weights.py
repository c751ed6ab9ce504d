"""The weights of an LR, FM or FFM with AdaGrad's state, laid out for the kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fm_keras.core.cores import cores, in_parallel
from fm_keras.core.errors import InputError
from fm_keras.core.memory import aligned, aligned_zeros

NEGLIGIBLE_STDDEV = 2e-5  # of vectors that add nothing to a score, but that later training can grow
MAX_FACTORS = 1024
LINE = 16  # floats in a cache line
LINEAR, LINEAR_G, VECTOR_G, RARITY = range(4)  # a feature's four scalars
HOT_FEATURES = 4096  # the most frequent ones, whose cache lines threads would otherwise pass back and forth
FLOATS_PER_PIECE = 1 << 20  # 4 MB, so that copying a table needs little memory beside it


class Weights:
    """Two tables with a row for each feature: its vector, padded to whole cache lines, and its four scalars.

    `shape` is that of the vectors: `(n, 0)` for LR, `(n, k)` for FM, `(n, fields, k)` for FFM. Row n
    holds the bias. The rows after it are spare ones, for the solver's threads. The properties are
    views, to read or to fill.
    """

    def __init__(self, shape: tuple[int, ...], spare_rows: int = 0) -> None:
        if shape[-1] > MAX_FACTORS:
            raise InputError(f"factors is {shape[-1]}; the limit is {MAX_FACTORS}.")
        self.shape = shape
        self.n_features, self.factors = shape[0], shape[-1]
        self.n_fields = shape[1] if len(shape) == 3 else 0
        self.floats = math.prod(shape[1:])  # in one feature's vectors
        self.first_spare = round_up(self.n_features + 1, LINE)
        rows = self.first_spare + spare_rows
        tiled_floats = round_up(self.n_fields, tile_side(self.factors)) * self.factors if self.n_fields else self.floats
        self.table = aligned_zeros(rows, padded_size(max(tiled_floats, 1)))
        self.scalars = aligned_zeros(rows, 4)
        self.scalars[:, LINEAR_G:] = 1

    @property
    def vectors(self) -> np.ndarray:
        return self.table[: self.n_features, : self.floats].reshape(self.shape)

    @property
    def linear(self) -> np.ndarray:
        return self.scalars[: self.n_features, LINEAR]

    @property
    def bias(self) -> np.ndarray:
        return self.scalars[self.n_features, LINEAR : LINEAR + 1]

    @property
    def vector_accumulator(self) -> np.ndarray:
        return self.scalars[: self.n_features, VECTOR_G]

    @property
    def linear_accumulator(self) -> np.ndarray:
        return self.scalars[: self.n_features, LINEAR_G]

    @property
    def bias_accumulator(self) -> np.ndarray:
        return self.scalars[self.n_features, LINEAR_G : LINEAR_G + 1]

    def set_counts(self, counts: np.ndarray, prior_scales: np.ndarray | float = 1.0) -> None:
        """Tell how often each feature occurs, which sets its share of the prior."""
        self.scalars[: self.n_features, RARITY] = prior_scales / np.maximum(counts, 1)

    def pieces(self) -> list[slice]:
        """The features in runs of a few MB. Copying piece by piece never holds a table twice."""
        step = max(FLOATS_PER_PIECE // max(self.floats, 1), 1)
        return [slice(start, min(start + step, self.n_features)) for start in range(0, self.n_features, step)]

    def randomize(self, stddev: float, seed: Sequence[int]) -> None:
        """Draw every vector afresh."""

        def draw(piece: slice) -> None:
            rng = np.random.default_rng([*seed, piece.start])
            vectors = self.vectors[piece]
            np.multiply(rng.standard_normal(vectors.shape, np.float32), np.float32(stddev), out=vectors)

        in_parallel(draw, self.pieces())

    def start(self, stddev: float, seed: Sequence[int], counts: np.ndarray) -> None:
        """Draw the vectors for a training on rows with these counts. Unseen features stay zero, and add no noise."""
        self.randomize(stddev, seed)
        self.table[np.flatnonzero(counts == 0)] = 0
        self.set_counts(counts)

    def grow_from(self, old: Weights, new_ids: np.ndarray, stddev: float, seed: Sequence[int]) -> None:
        """Take over feature i of `old` as `new_ids[i]`, and draw vectors for the other features."""
        for piece in old.pieces():
            self.table[new_ids[piece]], self.scalars[new_ids[piece]] = old.table[piece], old.scalars[piece]
        self.scalars[self.n_features] = old.scalars[old.n_features]
        added = np.setdiff1d(np.arange(self.n_features), new_ids, assume_unique=True)
        self.vectors[added] = np.random.default_rng(seed).normal(0, stddev, (len(added), *self.shape[1:]))

    def make_room(self, spare_rows: int) -> None:
        """See that there are that many spare rows. If not, the tables move, and earlier views are left behind."""
        if len(self.table) < self.first_spare + spare_rows:
            larger, used = Weights(self.shape, spare_rows), slice(self.first_spare)
            larger.table[used], larger.scalars[used] = self.table[used], self.scalars[used]
            self.table, self.scalars = larger.table, larger.scalars

    def is_finite(self) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            return bool(np.isfinite(self.scalars[: self.first_spare].sum() + self.table[: self.n_features].sum()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle or a copy, whose arrays may be unaligned or read-only."""
        vars(self).update(state)
        self.table = aligned(np.require(self.table, requirements="W"))
        self.scalars = aligned(np.require(self.scalars, requirements="W"))


def spare_rows(shape: tuple[int, ...], training_threads: int = 1) -> int:
    """The number of spare rows that a solver needs in weights of this shape. Weights that have them need not move."""
    n_fields = shape[1] if len(shape) == 3 else 0
    sums = max(training_threads, cores()) * (n_fields + 1)
    return training_threads * hot_rows(shape[0], training_threads) + sums


def hot_rows(n_features: int, threads: int) -> int:
    """The number of rows for the most frequent features, of which each training thread has a copy."""
    return round_up(min(n_features + 1, HOT_FEATURES), LINE) if threads > 1 else 0


def tile_side(k: int) -> int:
    """The number of fields that FFM's kernel takes at a time, so that their short vectors fill a cache line."""
    if k <= LINE // 4:
        return 4
    return 2 if k <= LINE else 1


def round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


def padded_size(floats: int) -> int:
    """The next size with which vectors touch no more cache lines than they must."""
    return round_up(floats, LINE) if floats > LINE else 2 ** math.ceil(math.log2(floats))
