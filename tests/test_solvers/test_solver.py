import copy

import numpy as np
import pytest
from conftest import python, randomize
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import fm_keras as fk
from fm_keras.core.entries import Entries, Examples, offsets
from fm_keras.core.tasks import BINARY, REGRESSION
from fm_keras.solvers import plain
from fm_keras.solvers.objective import Objective, Penalty, Scaling
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import Weights

N = 30
SHAPES = [(N, 0), (N, 3), (N, 16), (N, 21), (N, 3, 4), (N, 4, 3), (N, 1, 1)]


def random_rows(rng, n_fields, rows=4, longest=12):
    """Empty rows, absent and repeated fields, and values of 1 and otherwise."""
    lengths = rng.integers(longest, size=rows)
    ids = np.concatenate([rng.choice(N, length, replace=False) for length in lengths])
    values = np.where(rng.random(len(ids)) < 0.5, 1, rng.normal(size=len(ids)))
    entries = Entries(offsets(lengths), rng.integers(n_fields, size=len(ids)), ids, values)
    return Examples(entries, rng.random(rows), rng.choice([0, 0.5, 1, 2], rows))


def random_weights(shape, rng):
    weights = Weights(shape)
    for view in (weights.vectors, weights.linear, weights.bias):
        view[:] = rng.normal(0, 0.3, view.shape)
    return weights


def random_solver(shape, rng, threads=1):
    return Solver(random_weights(shape, rng), threads)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 10**6), task=st.sampled_from([BINARY, REGRESSION]))
def test_the_kernel_takes_the_steps_of_plain_numpy(shape, seed, task):
    rng = np.random.default_rng(seed)
    ours, data = random_weights(shape, rng), random_rows(rng, shape[1] if len(shape) == 3 else 5)
    ours.set_counts(rng.integers(1, 9, N))
    slow, order = copy.deepcopy(ours), rng.permutation(len(data))
    scaling = Scaling() if task is BINARY else Scaling(unit=2, center=0.5)
    objective = Objective(task, Penalty(0.1, 0.5, 0.2, 0.3), offset=0.25, weight_scale=1.5, scaling=scaling)

    scores = Solver(ours).train(data, order, objective, 0.1)
    for row, score in zip(order, scores, strict=True):
        entries = data.entries.between(row, row + 1)
        expected = plain.step(slow, entries, data.targets[row], data.weights[row], objective, 0.1)
        assert score == pytest.approx(expected, abs=1e-4)
    for name in ("bias", "linear", "vectors", "bias_accumulator", "linear_accumulator", "vector_accumulator"):
        np.testing.assert_allclose(getattr(ours, name), getattr(slow, name), rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 10**6))
def test_the_kernel_scores_as_plain_numpy(shape, seed):
    rng = np.random.default_rng(seed)
    weights, data = random_weights(shape, rng), random_rows(rng, shape[1] if len(shape) == 3 else 5)
    np.testing.assert_allclose(Solver(weights).scores(data.entries), plain.scores(weights, data.entries), atol=1e-5)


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
        losses.append(BINARY.mean_loss(data.targets, solver.scores(entries), data.weights))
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
    solver = Solver(Weights((N, 3, 4)))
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


@pytest.mark.slow
def test_kernels_are_cached_between_processes():
    code = """
import sys
from fm_keras.core.entries import Entries
from fm_keras.solvers import kernels, solver, weights
solver.Solver(weights.Weights((2, 16))).scores(Entries([0, 1], [0], [1]))
print(sum(kernels.fm_kernel(16).stats.cache_hits.values()), "tensorflow" in sys.modules)"""
    python(code)
    assert python(code).split() == ["1", "False"]


def test_each_shape_has_a_cache_of_its_own():
    """Two processes that add to one of Numba's index files at once can swap its entries."""
    from fm_keras.solvers import kernels

    shapes = [kernels.fm_kernel(8), kernels.fm_kernel(16), kernels.ffm_kernel(1, 14), kernels.ffm_kernel(11, 4)]
    assert len({kernel._cache._cache_file._index_path for kernel in shapes}) == len(shapes)


@pytest.mark.slow
def test_all_works_without_a_folder_for_the_cache(tmp_path):
    (tmp_path / "rows.svm").write_text("1 1:1\n0 2:1\n")
    code = """
import sys, numba.core.caching
def refuse(self):
    raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
import fm_keras as fk
print(fk.FMClassifier("lr", epochs=9, l2=0).fit(sys.argv[1]).predict(sys.argv[1]).tolist())"""
    assert python(code, tmp_path / "rows.svm") == "[1, 0]\n"
