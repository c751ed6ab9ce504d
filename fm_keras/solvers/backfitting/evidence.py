"""How much a cross of two terms would explain, without fitting it: its log marginal likelihood, compiled by Numba."""

import math

import numpy as np
from numpy import uint64 as u64  # an unsigned index skips Numba's test for negative ones

from fm_keras.core.compiling import compiled
from fm_keras.core.entries import offsets

Array = np.ndarray
PRIORS = np.array([0.002, 0.01, 0.05, 0.25, 1.0])  # the variances that are tried for a cell's weight
LEAST_SHARE = 0.05  # of a cell's curvature, that its parents' uncertainty must leave it


def rows_by_cell(codes: Array, n_cells: int) -> tuple[Array, Array]:
    """The rows of all cells with two or more, cell after cell, and where each cell's rows start."""
    counts = np.bincount(codes, minlength=n_cells)
    starts = offsets(counts * (counts > 1))
    rows = np.empty(starts[-1], np.uint32)
    _counting_sort(codes, starts, starts.copy(), rows)
    return rows, starts


@compiled()
def _counting_sort(codes: Array, starts: Array, filled: Array, rows: Array) -> None:
    for row in range(len(codes)):
        if filled[codes[row]] < starts[codes[row] + 1]:
            rows[filled[codes[row]]] = row
            filled[codes[row]] += 1


@compiled(error_model="numpy", fastmath={"reassoc", "contract", "arcp"})
def cross_evidence(
    rows: Array, starts: Array, g: Array, h: Array, variances: Array, codes: Array, partner_variances: Array
) -> Array:
    """The evidence for crossing a parent with a partner, in nats, at each of the `PRIORS`.

    A cell with the sums G and H gives (G² s / (1 + s H) - log(1 + s H)) / 2. The parents' own weights have already
    taken up a part of each cell's residuals, so H is lessened by their variances.

    Args:
        rows: With `starts`, the parent's cells, as `rows_by_cell` gives them.
        g: The slope of each of those rows, in that order.
        h: The curvature of each of those rows.
        variances: The variances of the parent's weights.
        codes: The partner's cell in each row.
    """
    sums, seen = np.zeros((len(partner_variances), 4)), np.empty(len(partner_variances) + 1, np.uint32)
    evidence, products = np.zeros(len(PRIORS)), np.zeros(len(PRIORS))  # a product saves a logarithm for each cell
    for i in range(len(PRIORS)):
        products[i] = 1
    for cell in range(len(starts) - 1):
        n_seen = 0
        for at in range(u64(starts[cell]), u64(starts[cell + 1])):
            code = codes[rows[at]]
            seen[u64(n_seen)] = code
            n_seen += sums[code, 3] == 0
            sums[code, 0] += g[at]
            sums[code, 1] += h[at]
            sums[code, 2] += h[at] * h[at]
            sums[code, 3] += 1
        for code in seen[:n_seen]:
            if sums[code, 3] > 1:
                total = sums[code, 1]
                taken = (total * total - sums[code, 2]) * (variances[cell] + partner_variances[code])
                curvature = max(total - taken, LEAST_SHARE * total)
                for i in range(len(PRIORS)):
                    evidence[i] += sums[code, 0] ** 2 * PRIORS[i] / (1 + PRIORS[i] * curvature)
                    products[i] *= 1 + PRIORS[i] * curvature
                if products[-1] > 1e200:
                    for i in range(len(PRIORS)):
                        evidence[i], products[i] = evidence[i] - math.log(products[i]), 1
            sums[code, 0] = sums[code, 1] = sums[code, 2] = sums[code, 3] = 0
    for i in range(len(PRIORS)):
        evidence[i] = (evidence[i] - math.log(products[i])) / 2
    return evidence
