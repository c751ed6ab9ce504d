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


def group_auc(groups: np.ndarray, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The mean of the AUCs within groups, each counting by its weight. Groups of one class have none."""
    groups, ranks = np.unique(groups, return_inverse=True)[1], np.unique(scores, return_inverse=True)[1]
    levels, level_of_row = np.unique(groups * len(scores) + ranks, return_inverse=True)  # a score within a group
    group_of_level = levels // len(scores)
    positives = np.bincount(level_of_row, weights * targets)
    negatives = np.bincount(level_of_row, weights * (1 - targets))
    all_positives, all_negatives = np.bincount(group_of_level, positives), np.bincount(group_of_level, negatives)

    in_earlier_groups = (np.cumsum(all_negatives) - all_negatives)[group_of_level]
    negatives_below = np.cumsum(negatives) - negatives / 2 - in_earlier_groups
    wins, pairs = np.bincount(group_of_level, positives * negatives_below), all_positives * all_negatives
    has_both = pairs > 0
    if not has_both.any():
        return float("nan")
    return float(np.average(wins[has_both] / pairs[has_both], weights=(all_positives + all_negatives)[has_both]))
