"""How far the kernels are from one core's arithmetic and memory limits: python limits.py CLICKS"""

import sys

import numpy as np
from common import median_seconds, show
from numba import njit

import fm_keras as fk
from fm_keras.core.entries import Examples
from fm_keras.solvers.kernels import OPTIONS
from fm_keras.solvers.objective import Objective
from fm_keras.solvers.simd import load, prefetch, store, total
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import Weights


@njit(**OPTIONS)
def multiply_add(data: np.ndarray, times: int) -> float:
    """Enough independent chains to fill every arithmetic unit."""
    chains = load(data, 0, 64)
    for _ in range(times):
        chains = chains * data[0] + data[1]
    return total(chains)


@njit(**OPTIONS)
def touch(table: np.ndarray, ids: np.ndarray, stride: int) -> None:
    """Read and write each entry's vector once, and nothing else."""
    for at in range(len(ids) - 16):
        for i in range(0, stride, 16):
            prefetch(table, ids[at + 16] * stride + i)
            store(table, ids[at] * stride + i, load(table, ids[at] * stride + i, 16) + np.float32(1))


def main(clicks: str) -> None:
    rows, labels = fk.read_sparse(f"{clicks}/train.ffm", progress=False)
    encoder = fk.SparseEncoder().fit(rows)
    data = Examples(encoder.entries(rows), labels, np.ones(len(labels)))
    order, fields = np.random.default_rng(0).permutation(len(data)), encoder.n_fields
    flops = 2 * 64 * 10**8 / median_seconds(lambda: multiply_add(np.full(64, 0.5, np.float32), 10**8), 3)
    print(f"Peak arithmetic: {flops / 1e9:.0f} GFLOP/s")
    results = []
    # Operations a weight. FM: 4 to score, 4 for the gradient's norm, 6 to step. FFM: 2, 2 and 4.
    for name, shape, operations in (("FM", (16,), 14), ("FFM", (fields, 4), 8)):
        weights = Weights((encoder.n_features, *shape))
        weights.vectors[:] = 0.01
        solver, floats = Solver(weights), weights.floats
        table, stride = weights.table.ravel(), weights.table.shape[1]
        results.append(
            {
                "kernel": name,
                "epoch": median_seconds(lambda: solver.train(data, order, Objective(), 0.01), 3),  # noqa: B023
                "arithmetic alone": len(data.entries.ids) * floats * operations / flops,
                "memory alone": median_seconds(lambda: touch(table, data.entries.ids, stride), 3),  # noqa: B023
            }
        )
    show(results)


if __name__ == "__main__":
    main(sys.argv[1])
