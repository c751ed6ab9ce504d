"""Measures of ranking. Targets may be rates between 0 and 1, and rows may have weights."""

import numpy as np


def auc(targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a positive outscores a negative, ties counting half. NaN with only one class."""
    _, ranks = np.unique(scores, return_inverse=True)
    positives = np.bincount(ranks, weights * targets)
    negatives = np.bincount(ranks, weights * (1 - targets))
    pairs = positives.sum() * negatives.sum()
    if not pairs:
        return float("nan")
    negatives_below = np.cumsum(negatives) - negatives / 2
    return float((positives * negatives_below).sum() / pairs)
