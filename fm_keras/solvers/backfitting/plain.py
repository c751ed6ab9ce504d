"""What the kernels do, in plain NumPy on dense matrices: to read, and to test them against."""

import numpy as np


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
