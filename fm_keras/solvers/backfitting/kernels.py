"""One Newton step for each weight of a term, and each weight's variance, compiled by Numba.

A sweep fixes each row's slope g and curvature h. `moved` is how far the row's score has moved since, so that its
slope is now g - h * moved. `plain.py` does the same in NumPy.

The kernels spell out every loop, since Numba takes seconds to compile an operation on whole arrays.
"""

import numpy as np
from numpy import uint64 as u64  # an unsigned index skips Numba's test for negative ones

from fm_keras.core.compiling import compiled

Array = np.ndarray
Columns = tuple[Array, Array, Array]  # a matrix in CSC layout: where each column starts, its rows, and its values


@compiled(error_model="numpy")
def step_columns(
    columns: Columns, weights: Array, precisions: Array, g: Array, h: Array, moved: Array, longest: float
) -> None:
    """Step the weight of each column in turn, by at most `longest`."""
    starts, rows, values = columns
    for column in range(len(weights)):
        slope, curvature = -precisions[column] * weights[column], precisions[column]
        for at in range(starts[column], starts[column + 1]):
            row, x = u64(rows[u64(at)]), values[u64(at)]
            slope += x * (g[row] - h[row] * moved[row])
            curvature += x * x * h[row]
        step = min(max(slope / curvature, -longest), longest)
        weights[column] += step
        for at in range(starts[column], starts[column + 1]):
            moved[u64(rows[u64(at)])] += step * values[u64(at)]


@compiled(error_model="numpy")
def column_variances(columns: Columns, variances: Array, precisions: Array, h: Array, row_variances: Array) -> None:
    """Renew each weight's variance, and with it the sums by row. A row counts less the less sure its other weights."""
    starts, rows, values = columns
    for column in range(len(variances)):
        old, precision = variances[column], precisions[column]
        for at in range(starts[column], starts[column + 1]):
            row, squared = u64(rows[u64(at)]), values[u64(at)] ** 2
            precision += squared * h[row] / (1 + h[row] * max(row_variances[row] - squared * old, 0.0))
        variances[column] = 1 / precision
        for at in range(starts[column], starts[column + 1]):
            row_variances[u64(rows[u64(at)])] += values[u64(at)] ** 2 * (1 / precision - old)


@compiled(error_model="numpy")
def step_table(
    codes: Array, places: Array, weights: Array, precisions: Array, g: Array, h: Array, moved: Array, longest: float
) -> None:
    """Step the weights of a table, in which a row's cell adds up one weight from each level.

    The rows are summed by cell once, and all levels are then stepped on those sums.
    `places[level, cell]` says which weight that is.
    """
    cells, by_weight = np.zeros((places.shape[1], 3)), np.zeros((len(weights), 2))
    for row in range(len(codes)):
        cells[codes[row], 0] += g[row] - h[row] * moved[row]
        cells[codes[row], 1] += h[row]
    for level in places:
        first, last = len(weights), 0
        for cell in range(len(cells)):
            first, last = min(first, level[cell]), max(last, level[cell])
            by_weight[level[cell], 0] += cells[cell, 0] - cells[cell, 1] * cells[cell, 2]
            by_weight[level[cell], 1] += cells[cell, 1]
        for at in range(first, last + 1):
            step = (by_weight[at, 0] - precisions[at] * weights[at]) / (by_weight[at, 1] + precisions[at])
            by_weight[at, 0] = min(max(step, -longest), longest)
            weights[at] += by_weight[at, 0]
        for cell in range(len(cells)):
            cells[cell, 2] += by_weight[level[cell], 0]
    for row in range(len(codes)):
        moved[row] += np.float32(cells[codes[row], 2])


@compiled(error_model="numpy")
def table_variances(
    codes: Array, places: Array, variances: Array, precisions: Array, h: Array, row_variances: Array
) -> None:
    """Renew the variance of each weight of a table, and the sums by row. Its levels are no noise to each other."""
    own, sums = np.zeros(places.shape[1], np.float32), np.zeros(places.shape[1])
    for level in places:
        for cell in range(len(own)):
            own[cell] += variances[level[cell]]
    for row in range(len(codes)):
        row_variances[row] = max(row_variances[row] - own[codes[row]], np.float32(0))
        sums[codes[row]] += h[row] / (np.float32(1) + h[row] * row_variances[row])
    for at in range(len(variances)):
        variances[at] = precisions[at]
    for level in places:
        for cell in range(len(own)):
            variances[level[cell]] += sums[cell]
    for at in range(len(variances)):
        variances[at] = 1 / variances[at]
    own = np.zeros(len(own), np.float32)
    for level in places:
        for cell in range(len(own)):
            own[cell] += variances[level[cell]]
    for row in range(len(codes)):
        row_variances[row] += own[codes[row]]
