"""Learns the variance of each level's prior, and the noise of a regression, by MacKay's evidence approximation."""

import numpy as np

from fm_keras.solvers.backfitting.backfit import Backfit

LEAST_SQUARES = 0.001  # as if each level had one more weight of this square, so that no prior collapses to nothing
DOUBTED_SLOPES = 10  # as if that many slopes of that square had been seen, so that a few real ones do not set the rule
MOST_CHANGE = 3.0  # in one update, since the weights have yet to follow
LEAST_FREE_ROWS = 0.05  # the share of the rows that must be left to measure the noise


def learn_priors(backfit: Backfit) -> None:
    """Set each prior to its weights' sum of squares over their effective number, and re-estimate the dispersion.

    A column's slope is a level of one weight, which says little about its own prior. So slopes also learn from each
    other how large they usually are.
    """
    backfit.renew_variances()
    levels = [(term, number, at) for term in backfit.terms for number, at in enumerate(term.levels)]
    sizes = np.array([at.stop - at.start for _, _, at in levels])
    squares = np.array([np.square(term.weights[at]).sum() for term, _, at in levels])
    parameters = sizes - np.array([term.precisions[at.start] * term.variances[at].sum() for term, _, at in levels])
    is_slope = sizes == 1
    usual = (squares[is_slope].sum() + DOUBTED_SLOPES * LEAST_SQUARES) / (parameters[is_slope].sum() + DOUBTED_SLOPES)
    all_learnt = (squares + np.where(is_slope, usual, LEAST_SQUARES)) / (parameters + 1)
    for (term, number, _), learnt in zip(levels, all_learnt, strict=True):
        term.priors[number] = np.clip(learnt, term.priors[number] / MOST_CHANGE, term.priors[number] * MOST_CHANGE)
    if not backfit.task.predicts_classes:
        g, h = (one.astype(np.float64) for one in backfit.derivatives())
        free_share = max(1 - parameters.sum() / len(g), LEAST_FREE_ROWS)
        backfit.dispersion = max(float(np.square(g).sum() / h.sum()) / free_share, 1e-6)
    for term in backfit.terms:
        term.set_precisions(backfit.dispersion)
