"""The terms of a score. Each has weights with normal priors around 0, and knows which rows use which."""

from typing import Any, NamedTuple

import numpy as np

from fm_keras.solvers.backfitting import kernels


class Sweep(NamedTuple):
    """Each row's slope and curvature at the start of a sweep, how far its score has moved since, and the step limit."""

    g: np.ndarray
    h: np.ndarray
    moved: np.ndarray
    longest: float


class Term:
    """A part of the score that is linear in its weights.

    Attributes:
        precisions: Of each weight's prior.
        variances: Of each weight, given the rows.
    """

    def __init__(self, precisions: np.ndarray) -> None:
        self.precisions = np.array(precisions, np.float64)
        self.weights, self.variances = np.zeros(len(precisions)), np.zeros(len(precisions))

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
    """A weight for each column of a sparse matrix."""

    def __init__(self, matrix: Any, precisions: np.ndarray) -> None:
        super().__init__(precisions)
        by_column = matrix.tocsc()
        starts, rows = by_column.indptr.astype(np.int64), by_column.indices.astype(np.int32)
        self._columns = starts, rows, by_column.data.astype(np.float32)

    def step(self, sweep: Sweep) -> None:
        kernels.step_columns(self._columns, self.weights, self.precisions, *sweep)

    def renew_variances(self, h: np.ndarray, row_variances: np.ndarray) -> None:
        kernels.column_variances(self._columns, self.variances, self.precisions, h, row_variances)
