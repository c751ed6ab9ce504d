"""The compiled backfitting against plain NumPy, and against the exact posterior."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from fm_keras.core.tasks import BINARY, REGRESSION
from fm_keras.linear.crosses import Cells
from fm_keras.linear.part import cell_weights
from fm_keras.solvers.backfitting import plain
from fm_keras.solvers.backfitting.backfit import Backfit
from fm_keras.solvers.backfitting.evidence import PRIORS, cross_evidence, rows_by_cell
from fm_keras.solvers.backfitting.priors import learn_priors
from fm_keras.solvers.backfitting.terms import MatrixTerm, TableTerm


def problem(task, seed, stddev=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 8)) * (rng.random((60, 8)) < 0.4)
    targets = (rng.random(60) < 0.3) * 1.0 if task is BINARY else rng.normal(0, stddev, 60)
    term = MatrixTerm(scipy.sparse.csr_array(x), rng.uniform(0.5, 3, 8))
    return x, term, Backfit(task, targets, rng.lognormal(0, stddev, 60), rng.normal(0, stddev, 60), [term])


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
def test_no_sweep_does_harm_whatever_the_weights_and_the_start(seed, stddev):
    _, term, backfit = problem(BINARY, seed, stddev)
    totals = []
    for _ in range(5):
        totals.append(backfit.weights @ BINARY.row_losses(backfit.targets, backfit.scores) + term.penalty())
        backfit.sweep()
    assert (np.diff(totals) <= 1e-12 * totals[0]).all() and totals[-1] < totals[0]


@given(st.integers(0, 999))
def test_a_table_of_nested_levels_equals_the_plain_version_on_its_one_hot_matrix(seed):
    rng = np.random.default_rng(seed)
    codes, levels = rng.integers(8, size=80), [np.arange(8) // 4, np.arange(8) // 2, np.arange(8)]
    term = TableTerm(codes, levels, [2, 4, 8])
    x = np.hstack([np.eye(level.max() + 1)[level[codes]] for level in levels])
    backfit = Backfit(REGRESSION, rng.normal(size=80), rng.lognormal(size=80), np.zeros(80), [term])
    for _ in range(2):
        weights = plain.sweep(x, term.weights, term.precisions, *backfit.derivatives())
        backfit.sweep()
        np.testing.assert_allclose(term.weights, weights, atol=1e-5)
        np.testing.assert_allclose(backfit.scores, x @ weights, atol=1e-5)


@pytest.mark.parametrize("stddev", [0.3, 1.0])
def test_the_learnt_prior_and_noise_are_those_that_made_the_rows(stddev):
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(1000, size=10_000), rng.normal(0, stddev, 1000)
    term = TableTerm(codes, [np.arange(1000)], [1000])
    backfit = Backfit(
        REGRESSION, effects[codes] + rng.normal(0, 0.7, 10_000), np.ones(10_000), np.zeros(10_000), [term]
    )
    for _ in range(20):
        backfit.sweep()
        learn_priors(backfit)
    assert (term.priors[0], backfit.dispersion) == pytest.approx((stddev**2, 0.7**2), rel=0.12)


def evidences(first, second, g, h, first_variances, second_variances):
    rows, starts = rows_by_cell(first.astype(np.uint32), len(first_variances))
    g, h = g[rows].astype(np.float32), h[rows].astype(np.float32)
    return cross_evidence(rows, starts, g, h, first_variances, second.astype(np.uint32), second_variances)


@given(st.integers(0, 999))
def test_the_evidence_for_a_cross_equals_the_plain_version(seed):
    rng = np.random.default_rng(seed)
    (first, second), variances = rng.integers(7, size=(2, 90)), rng.uniform(0, 0.6, (2, 7))
    g, h, parents = rng.normal(size=90), rng.random(90), variances[0][first] + variances[1][second]
    expected = [plain.cross_evidence(7 * first + second, g, h, parents, prior) for prior in PRIORS]
    np.testing.assert_allclose(evidences(first, second, g, h, *variances), expected, atol=1e-4)


def test_with_known_parents_the_evidence_is_a_ratio_of_two_normal_densities():
    rng = np.random.default_rng(0)
    (first, second), residuals = rng.integers(2, size=(2, 40)), rng.normal(size=40)
    share_a_cell = (first[:, None] == first) & (second[:, None] == second)
    with_cross = [multivariate_normal.logpdf(residuals, cov=np.eye(40) + prior * share_a_cell) for prior in PRIORS]
    expected = with_cross - multivariate_normal.logpdf(residuals, cov=np.eye(40))
    np.testing.assert_allclose(evidences(first, second, residuals, np.ones(40), *np.zeros((2, 2))), expected, atol=1e-4)


@given(st.integers(0, 999), st.integers(1, 300))
def test_the_compiled_look_up_of_cells_equals_a_dict(seed, n_cells):
    rng = np.random.default_rng(seed)
    keys = np.append(rng.integers(-(2**63), 2**63, 2 * n_cells), [-(2**63), 2**63 - 1, 0])
    known = dict(zip(rng.permutation(keys)[:n_cells].tolist(), rng.normal(size=n_cells), strict=True))
    cells = Cells.sorted(np.array(list(known)), np.array(list(known.values())), np.ones(n_cells))
    expected = [known.get(key, 0) for key in keys.tolist()]
    np.testing.assert_allclose(cell_weights(cells, keys), expected, rtol=1e-6)
    np.testing.assert_allclose(cells.plain_weights(keys), expected, rtol=1e-6)
