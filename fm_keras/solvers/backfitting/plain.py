"""What the kernels do, in plain NumPy on dense matrices: to read, and to test them against."""

import numpy as np

from fm_keras.solvers.backfitting.evidence import LEAST_SHARE


def sweep(x: np.ndarray, weights: np.ndarray, precisions: np.ndarray, g: np.ndarray, h: np.ndarray) -> np.ndarray:
    """The weights after one Newton step for each column of `x` in turn, from each row's slope g and curvature h."""
    weights, g = weights.copy(), g.copy()
    for j, column in enumerate(x.T):
        step = (column @ g - precisions[j] * weights[j]) / (column**2 @ h + precisions[j])
        weights[j] += step
        g -= h * column * step
    return weights


def renewed_variances(x: np.ndarray, variances: np.ndarray, precisions: np.ndarray, h: np.ndarray) -> np.ndarray:
    """Each weight's variance, where the uncertainty of a row's other weights counts as noise in that row."""
    variances = variances.copy()
    for j, column in enumerate(x.T):
        others = x**2 @ variances - column**2 * variances[j]
        variances[j] = 1 / (column**2 @ (h / (1 + h * others)) + precisions[j])
    return variances


def cross_evidence(cells: np.ndarray, g: np.ndarray, h: np.ndarray, parents: np.ndarray, prior: float) -> float:
    """How much more probable the rows are, in nats, if each cell gets a weight whose prior has this variance.

    `cells` has each row's cell, and `parents` the summed variances of the two weights that the row's cell refines.
    """
    evidence = 0.0
    for cell in np.unique(cells):
        (rows,) = np.nonzero(cells == cell)
        if len(rows) > 1:
            explained = (h[rows].sum() ** 2 - (h[rows] ** 2).sum()) * parents[rows[0]]
            inflation = 1 + prior * max(h[rows].sum() - explained, LEAST_SHARE * h[rows].sum())
            evidence += (prior * g[rows].sum() ** 2 / inflation - np.log(inflation)) / 2
    return evidence
