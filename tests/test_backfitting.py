"""The compiled backfitting against plain NumPy, and against the exact posterior."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from fm_keras.core.tasks import BINARY, REGRESSION
from fm_keras.solvers.backfitting import plain
from fm_keras.solvers.backfitting.backfit import Backfit
from fm_keras.solvers.backfitting.terms import MatrixTerm


def problem(task, seed, spread=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 8)) * (rng.random((60, 8)) < 0.4)
    targets = (rng.random(60) < 0.3) * 1.0 if task is BINARY else rng.normal(0, spread, 60)
    term = MatrixTerm(scipy.sparse.csr_array(x), rng.uniform(0.5, 3, 8))
    return x, term, Backfit(task, targets, rng.lognormal(0, spread, 60), rng.normal(0, spread, 60), [term])


@given(st.integers(0, 999))
def test_a_sweep_and_the_variances_equal_the_plain_version(seed):
    x, term, backfit = problem(REGRESSION, seed)
    for _ in range(2):
        g, h = backfit.derivatives()
        weights = plain.sweep(x, term.weights, term.precisions, g, h)
        variances = plain.renewed_variances(x, term.variances, term.precisions, h)
        backfit.sweep()
        backfit.renew_variances()
        np.testing.assert_allclose(term.weights, weights, atol=1e-5)
        np.testing.assert_allclose(term.variances, variances, rtol=1e-4)


@pytest.mark.parametrize("task", [BINARY, REGRESSION])
def test_it_finds_the_most_probable_weights(task):
    x, term, backfit = problem(task, seed=0)
    offsets = backfit.scores.copy()

    def objective(weights):
        losses = task.row_losses(backfit.targets, offsets + x @ weights)
        return backfit.weights @ losses * task.nats_per_loss + term.precisions @ weights**2 / 2

    for _ in range(40):
        backfit.sweep()
    np.testing.assert_allclose(term.weights, scipy.optimize.minimize(objective, np.zeros(8)).x, atol=1e-3)
    np.testing.assert_allclose(backfit.scores, offsets + x @ term.weights, atol=1e-4)


@given(st.integers(0, 999), st.floats(0, 8))
def test_no_sweep_does_harm_whatever_the_weights_and_the_start(seed, spread):
    _, term, backfit = problem(BINARY, seed, spread)
    totals = []
    for _ in range(5):
        totals.append(backfit.weights @ BINARY.row_losses(backfit.targets, backfit.scores) + term.penalty())
        backfit.sweep()
    assert (np.diff(totals) <= 1e-12 * totals[0]).all() and totals[-1] < totals[0]
