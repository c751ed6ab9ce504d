"""What the kernels do, in plain NumPy: to read, and to test them against.

A feature's *parameters* are its linear weight and then its vector. With all others held still, a row's score is a
straight line in them. So under Gaussian noise and a Gaussian prior they are Gaussian too, and can be drawn at once.

Paper: Freudenthaler, Schmidt-Thieme and Rendle, "Bayesian Factorization Machines", 2011, draws one number at a time.
"""

import numpy as np


def scores(x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """FM's equation without its bias, for a dense matrix."""
    linear, vectors = parameters[:, 0], parameters[:, 1:]
    return x @ linear + ((x @ vectors) ** 2 - x**2 @ vectors**2).sum(axis=1) / 2


def draw_feature(
    x: np.ndarray,
    targets: np.ndarray,
    precisions: np.ndarray,
    parameters: np.ndarray,
    *,
    feature: int,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """One feature's parameters, drawn from their conditional. `precisions` are the targets'; `noise` is N(0, 1)."""
    without = parameters.copy()
    without[feature] = 0
    partners = x @ without[:, 1:]
    slopes = x[:, [feature]] * np.column_stack([np.ones(len(x)), partners])
    unexplained = targets - scores(x, without)

    precision = slopes.T @ (precisions[:, None] * slopes) + np.diag(prior_precision)
    mean = np.linalg.solve(precision, slopes.T @ (precisions * unexplained) + prior_precision * prior_mean)
    return mean + np.linalg.solve(np.linalg.cholesky(precision).T, noise)
