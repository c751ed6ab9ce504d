"""What the rows of a chunk have in common, and the cache therefore stores only once.

Every row of a table has the same fields, and the value 1 in most places. That is over half of its bytes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Pattern(NamedTuple):
    """The first row's fields or values, and the places in which other rows differ. Uneven rows go entry by entry."""

    first: np.ndarray
    varying: np.ndarray

    @staticmethod
    def of(array: np.ndarray, width: int) -> Pattern:
        """The pattern of rows of this width, which is 0 if they are uneven. No numbers at all stand for ones."""
        if not len(array):
            return Pattern(np.ones(1, array.dtype), np.zeros(0, int))
        bits = array.view(f"u{array.itemsize}").reshape(-1, width or 1)
        return Pattern(array[: width or 1].copy(), np.flatnonzero((bits != bits[0]).any(axis=0)))

    def stored(self, array: np.ndarray) -> np.ndarray:
        """The numbers that the pattern does not tell."""
        if len(self.varying) == len(self.first):
            return array
        return array.reshape(-1, len(self.first)).take(self.varying, axis=1).ravel()

    def count_stored(self, entries: np.ndarray) -> np.ndarray:
        """How many numbers are stored for that many entries."""
        return entries // len(self.first) * len(self.varying)

    def restore(self, stored: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` with the array of which `stored` was taken."""
        rows = out.reshape(-1, len(self.first))
        rows[:] = self.first
        rows[:, self.varying] = stored.reshape(len(rows), len(self.varying))
