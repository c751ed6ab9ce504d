from itertools import combinations

import numpy as np
import pytest
from conftest import python, randomize
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import fm_keras as fk
from fm_keras.core.entries import Entries, Examples, offsets
from fm_keras.core.metrics import mean_loss
from fm_keras.solvers.objective import Objective, Penalty
from fm_keras.solvers.solver import Solver

N = 30
SHAPES = [(N, 0), (N, 3), (N, 16), (N, 21), (N, 3, 4), (N, 4, 3), (N, 1, 1)]


def random_rows(rng, n_fields, rows=4, longest=12):
    """Empty rows, absent and repeated fields, and values of 1 and otherwise."""
    lengths = rng.integers(longest, size=rows)
    ids = np.concatenate([rng.choice(N, length, replace=False) for length in lengths])
    values = np.where(rng.random(len(ids)) < 0.5, 1, rng.normal(size=len(ids)))
    entries = Entries(offsets(lengths), rng.integers(n_fields, size=len(ids)), ids, values)
    return Examples(entries, rng.random(rows), rng.choice([0, 0.5, 1, 2], rows))


def random_solver(shape, rng, threads=1):
    solver = Solver(shape, threads)
    for view in (solver.vectors, solver.linear, solver.bias):
        view[:] = rng.normal(0, 0.3, view.shape)
    return solver


def plain_step(state, row, target, weight, objective, rate, counts):
    """The documented rule, pair by pair, in float64."""
    b, w, v, gb, gw, gv = state
    slopes = {j: np.zeros(v.shape[1:]) for _, j, _ in row}
    score = objective.offset + b[0] + sum(w[j] * x for _, j, x in row)
    for (f, i, x), (g, j, y) in combinations(row, 2):
        mine, theirs = (g, f) if v.ndim == 3 else (..., ...)
        score += v[i][mine] @ v[j][theirs] * x * y
        slopes[i][mine] += v[j][theirs] * x * y
        slopes[j][theirs] += v[i][mine] * x * y
    slope, penalty = weight * ((expit(score) if objective.logistic else score) - target), objective.penalty
    if weight == 0:
        return score
    gb += slope**2
    b -= rate * slope / np.sqrt(gb)
    for _, j, x in row:
        gw[j] += (slope * x) ** 2
        step = rate / np.sqrt(gw[j])
        w[j] = (w[j] - step * slope * x) / (1 + step * (weight * penalty.linear_l2 + penalty.linear_prior / counts[j]))
        if v.size:
            gv[j] += np.mean((slope * slopes[j]) ** 2)
            step = rate / np.sqrt(gv[j])
            v[j] = (v[j] - step * slope * slopes[j]) / (1 + step * (weight * penalty.l2 + penalty.prior / counts[j]))
    return score


@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 10**6), logistic=st.booleans())
def test_steps_equal_plain_numpy(shape, seed, logistic):
    rng = np.random.default_rng(seed)
    solver, data = random_solver(shape, rng), random_rows(rng, shape[1] if len(shape) == 3 else 5)
    counts, objective = rng.integers(1, 9, N), Objective(logistic, Penalty(0.1, 0.5, 0.2, 0.3), offset=0.25)
    solver.set_counts(counts)
    views = [solver.bias, solver.linear, solver.vectors]
    views += [solver.bias_accumulator, solver.linear_accumulator, solver.vector_accumulator]
    state, entries, order = [view.astype(np.float64) for view in views], data.entries, rng.permutation(len(data))

    scores = solver.train(data, order, objective, 0.1)
    for row, score in zip(order, scores, strict=True):
        part = slice(*entries.indptr[row : row + 2])
        triples = list(zip(entries.fields[part], entries.ids[part], entries.values[part], strict=True))
        expected = plain_step(state, triples, data.targets[row], data.weights[row], objective, 0.1, counts)
        assert score == pytest.approx(expected, abs=1e-4)
    for view, expected in zip(views, state, strict=True):
        np.testing.assert_allclose(view, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "build",
    [
        fk.LR,
        fk.FM,
        fk.FFM,
        lambda feats: fk.FFM(feats, field_groups={"user": ["user", "country"], "ad": ["ad", "tags"]}),
    ],
)
def test_scores_equal_the_keras_layers(build, feats):
    model = randomize(build(feats))
    for rows in (feats[:2], feats):  # few rows copy only a part of the table
        np.testing.assert_allclose(model.predict(rows), model(rows), atol=1e-5)
    assert model.predict(feats[:2]).tolist() == model.predict(feats)[:2].tolist()


@pytest.mark.parametrize("shape", [(N, 16), (N, 3, 4)])
def test_threads_learn_as_well_as_one(shape):
    rng = np.random.default_rng(0)
    rows = 60_000
    ids = rng.integers(10, size=(rows, 3)) + [0, 10, 20]
    entries = Entries(np.arange(rows + 1) * 3, np.tile([0, 1, 2], rows), ids.ravel())
    data = Examples(entries, rng.random(rows) < expit(random_solver(shape, rng).scores(entries) * 2), np.ones(rows))
    losses = []
    for threads in (1, 3):
        solver = random_solver(shape, np.random.default_rng(1), threads)
        for _ in range(3):
            solver.train(data, rng.permutation(rows), Objective(), 0.1)
        losses.append(mean_loss(True, data.targets, solver.scores(entries), data.weights))
    assert losses[1] == pytest.approx(losses[0], abs=0.005)
    assert losses[1] < 0.62


@pytest.mark.parametrize(
    "arrays",
    [
        ([0, 1], [0], [-1]),
        ([0, 1], [-1], [0]),
        ([0, 2], [0], [0]),
        ([0, 2, 1], [0], [0]),
        ([1, 1], [0], [0]),
        ([], [], []),
    ]
    + [([0, 1], [0], [2**32]), ([0, 1], [2**16], [0]), ([0, 1], [0], [0.5]), ([0, 1], [0], [0], [1, 1])],
)
def test_malformed_entries_are_refused(arrays):
    with pytest.raises(fk.InputError):
        Entries(*arrays)


def test_nothing_out_of_bounds_reaches_a_kernel():
    solver = Solver((N, 3, 4))
    with pytest.raises(fk.InputError, match="Feature id 30"):
        solver.scores(Entries([0, 1], [0], [N]))
    with pytest.raises(fk.InputError, match="Field 3"):
        solver.scores(Entries([0, 1], [3], [0]))
    good = Examples(Entries([0, 1], [0], [0]), [1], [1])
    for order in ([1], [-1]):
        with pytest.raises(fk.InputError, match="order"):
            solver.train(good, order, Objective(), 0.1)
    with pytest.raises(ValueError, match="read-only"):
        good.entries.ids[0] = 99
    assert solver.scores(Entries([0, 5000], [1] * 5000, [2] * 5000)).tolist() == [0]


def test_kernels_are_cached_between_processes():
    code = """
import sys
from fm_keras.core.entries import Entries
from fm_keras.solvers import kernels, solver
solver.Solver((2, 16)).scores(Entries([0, 1], [0], [1]))
print(sum(kernels.fm_kernel(16).stats.cache_hits.values()), "tensorflow" in sys.modules)"""
    python(code)
    assert python(code).split() == ["1", "False"]
