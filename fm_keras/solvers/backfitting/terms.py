"""The terms of a score. Each has weights with normal priors around 0, and knows which rows use which."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fm_keras.solvers.backfitting import kernels

FIRST_PRIOR = 0.02  # a variance; the priors move from here by up to a factor of three in each update


class Sweep(NamedTuple):
    """Each row's slope and curvature at the start of a sweep, how far its score has moved since, and the step limit."""

    g: np.ndarray
    h: np.ndarray
    moved: np.ndarray
    longest: float


class Term:
    """A part of the score that is linear in its weights. Those of one *level* share a prior.

    Attributes:
        levels: Where each level's weights are.
        priors: The variance of each level's prior.
        precisions: The precision of each weight's prior, times the dispersion.
        variances: The posterior variance of each weight, over the dispersion.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        ends = np.cumsum(sizes).tolist()
        self.levels = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        self.weights, self.variances, self.precisions = np.zeros((3, ends[-1]))
        self.priors = np.full(len(sizes), FIRST_PRIOR)
        self.set_precisions(1.0)

    def set_precisions(self, dispersion: float) -> None:
        """Let `precisions` follow the priors."""
        for level, prior in zip(self.levels, self.priors.tolist(), strict=True):
            self.precisions[level] = dispersion / prior

    def step(self, sweep: Sweep) -> None:
        """Take one Newton step for each weight."""
        raise NotImplementedError

    def renew_variances(self, h: np.ndarray, row_variances: np.ndarray) -> None:
        """Work out `variances` again, and correct their sum in each row."""
        raise NotImplementedError

    def penalty(self) -> float:
        """The negative logarithm of the prior, but for a constant."""
        return float(np.einsum("i,i,i->", self.precisions, self.weights, self.weights)) / 2


class MatrixTerm(Term):
    """A weight for each column of a sparse matrix. With `precisions`, its prior is fixed, and it has no levels."""

    def __init__(self, matrix: Any, precisions: np.ndarray | None = None) -> None:
        super().__init__([matrix.shape[1]])
        if precisions is not None:
            self.levels, self.priors, self.precisions[:] = [], np.zeros(0), precisions
        by_column = matrix.tocsc()
        starts, rows = by_column.indptr.astype(np.int64), by_column.indices.astype(np.int32)
        self._columns = starts, rows, by_column.data.astype(np.float32)

    def step(self, sweep: Sweep) -> None:
        kernels.step_columns(self._columns, self.weights, self.precisions, *sweep)

    def renew_variances(self, h: np.ndarray, row_variances: np.ndarray) -> None:
        kernels.column_variances(self._columns, self.variances, self.precisions, h, row_variances)


class TableTerm(Term):
    """A look-up: each row has one cell, which adds up one weight from each level.

    Args:
        codes: Each row's cell.
        coarse_codes: For each level, which of its weights each cell takes.
        sizes: The number of each level's weights.
    """

    def __init__(self, codes: np.ndarray, coarse_codes: Sequence[np.ndarray], sizes: Sequence[int]) -> None:
        super().__init__(sizes)
        self.codes = np.ascontiguousarray(codes, np.uint32)
        self._places = np.array([at.start + own for at, own in zip(self.levels, coarse_codes, strict=True)], np.uint32)

    def step(self, sweep: Sweep) -> None:
        kernels.step_table(self.codes, self._places, self.weights, self.precisions, *sweep)

    def renew_variances(self, h: np.ndarray, row_variances: np.ndarray) -> None:
        kernels.table_variances(self.codes, self._places, self.variances, self.precisions, h, row_variances)
