"""Compiled look-ups in a sorted table of evenly spread 64-bit keys, such as the cells of a model's crosses."""

import math

import numpy as np
from numpy import uint64 as u64  # an unsigned index skips Numba's test for negative ones

from fm_keras.core.compiling import compiled
from fm_keras.solvers.simd import prefetch

AHEAD = 16  # look-ups; memory answers this many at once


@compiled()
def find_keys(keys: np.ndarray, directory: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted key stands among the sorted `keys`, or -1.

    `directory` has the first position for each value of a key's leading bits, and last the number of keys.
    """
    half = (len(directory) - 1) // 2
    shift, last = 63 - int(math.log2(half) + 0.5), len(wanted) - 1
    positions = np.empty(len(wanted), np.int64)
    for i in range(len(wanted)):
        prefetch(directory, (wanted[u64(min(i + 2 * AHEAD, last))] >> shift) + half)
        prefetch(keys, directory[u64((wanted[u64(min(i + AHEAD, last))] >> shift) + half)])
        prefix, positions[i] = u64((wanted[i] >> shift) + half), -1
        for position in range(directory[prefix], directory[prefix + u64(1)]):
            if keys[position] == wanted[i]:
                positions[i] = position
    return positions
