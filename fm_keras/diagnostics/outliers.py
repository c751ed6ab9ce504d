"""Finds a target that is so far out that it would decide a regression alone."""

import numpy as np

from fm_keras.core.warnings import warn
from fm_keras.data.summary import Summary

FEWEST_ROWS = 20
FAR = 100  # times the distance between the first and the last percentile


def warn_of_outlier(some_targets: np.ndarray, summary: Summary) -> None:
    """Warn if the summary's lowest or highest target lies far from `some_targets`, which are a fair sample."""
    if len(some_targets) < FEWEST_ROWS:
        return
    low, high = np.quantile(some_targets, 0.01, method="higher"), np.quantile(some_targets, 0.99, method="lower")
    lowest, highest = summary.target_range.lowest, summary.target_range.highest
    distance, farthest = max((low - lowest, lowest), (highest - high, highest))
    weighs_heavily = distance**2 > summary.variance * summary.counted_rows / 4  # in the squared error
    if high > low and weighs_heavily and distance > FAR * (high - low):
        warn(
            f"The label {farthest:g} is an outlier: 98% of the labels lie from {low:g} to {high:g}. It will pull "
            "every prediction towards itself. If it is a mistake, correct it or drop its row."
        )
