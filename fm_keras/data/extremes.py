"""The lowest and the highest of some numbers, and what they say about the numbers to come."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

ROWS_AT_A_LIMIT = 3  # the end of a scale is reached again and again, and a record only once or twice


class Extremes(NamedTuple):
    """The lowest and the highest number, each with how often it occurs. The default is that of no numbers."""

    lowest: float = math.inf
    highest: float = -math.inf
    at_lowest: int = 0
    at_highest: int = 0

    @staticmethod
    def of(numbers: np.ndarray) -> Extremes:
        lowest, highest = float(numbers.min(initial=math.inf)), float(numbers.max(initial=-math.inf))
        return Extremes(lowest, highest, int((numbers == lowest).sum()), int((numbers == highest).sum()))

    def merged(self, other: Extremes) -> Extremes:
        """The extremes of both sets of numbers together."""
        lowest, highest = min(self.lowest, other.lowest), max(self.highest, other.highest)
        at_lowest = sum(one.at_lowest for one in (self, other) if one.lowest == lowest)
        at_highest = sum(one.at_highest for one in (self, other) if one.highest == highest)
        return Extremes(lowest, highest, at_lowest, at_highest)

    @property
    def span(self) -> float:
        return max(self.highest - self.lowest, 0.0)

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds that later numbers will stay within: the ends of a fixed scale, and 0 if none was negative.

        >>> Extremes.of(np.array([1.0, 1, 1, 3, 5, 5, 5])).limits, Extremes.of(np.array([2.5, 4.0, 90.0])).limits
        ((1.0, 5.0), (0.0, inf))
        """
        floor = 0.0 if self.at_lowest and self.lowest >= 0 else -math.inf
        return (
            self.lowest if self.at_lowest >= ROWS_AT_A_LIMIT else floor,
            self.highest if self.at_highest >= ROWS_AT_A_LIMIT else math.inf,
        )
