"""One Newton step for each weight of a term, and each weight's variance, compiled by Numba.

A sweep fixes each row's slope g and curvature h. `moved` is how far the row's score has moved since, so that its
slope is now g - h * moved. `plain.py` does the same in NumPy.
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
