"""Measures of ranking, and standard errors. Targets may be rates between 0 and 1, and rows may have weights."""

import numpy as np

CLEAR = 2.0  # the standard errors of a clear difference; chance reaches that, in one direction, once in forty tries


def auc(targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The ROC AUC: the chance that a positive outscores a negative, ties counting half. NaN with only one class."""
    _, ranks = np.unique(scores, return_inverse=True)
    positives = np.bincount(ranks, weights * targets)
    negatives = np.bincount(ranks, weights * (1 - targets))
    pairs = positives.sum() * negatives.sum()
    if not pairs:
        return float("nan")
    negatives_below = np.cumsum(negatives) - negatives / 2
    return float((positives * negatives_below).sum() / pairs)


def auc_influences(targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far each row moves the AUC, by DeLong's placement values. They sum to 0."""
    _, ranks = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(ranks, weights * targets), np.bincount(ranks, weights * (1 - targets))
    if not positives.sum() * negatives.sum():
        return np.full(len(targets), np.nan)
    negatives_below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    positives_above = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    area = (positives * negatives_below).sum() / positives.sum()
    as_positive = targets * (negatives_below[ranks] - area) / positives.sum()
    return weights * (as_positive + (1 - targets) * (positives_above[ranks] - area) / negatives.sum())


def group_auc(groups: np.ndarray, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The mean of the AUCs within groups, each counting by its weight. Groups of one class have none."""
    aucs, shares = _auc_of_own_group(groups, targets, scores, weights)
    return float((aucs * shares).sum())


def group_auc_influences(
    groups: np.ndarray, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """How far each row moves `group_auc`, as a part of its group."""
    aucs, shares = _auc_of_own_group(groups, targets, scores, weights)
    return shares * (aucs - (aucs * shares).sum())


def mean_influences(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far each row moves the weighted mean of the values."""
    shares = weights / weights.sum(dtype=np.float64)
    return shares * (values - (shares * values).sum())


def standard_error(influences: np.ndarray, groups: np.ndarray | None = None) -> float:
    """The standard error of a figure, from how far each row moves it. Rows of one group count as one draw.

    A row of the group -1 stands alone. One draw alone says nothing about its noise, which is then infinite.
    """
    if groups is not None:
        numbers = np.unique(np.where(groups < 0, -np.arange(len(groups)) - 1, groups), return_inverse=True)[1]
        influences = np.bincount(numbers, influences)
    draws = len(influences)
    return float(np.sqrt(np.square(influences).sum() * draws / (draws - 1))) if draws > 1 else float("inf")


def _auc_of_own_group(
    groups: np.ndarray, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the AUC within its group, and its share in the mean. The shares are NaN if no group has an AUC."""
    groups, ranks = np.unique(groups, return_inverse=True)[1], np.unique(scores, return_inverse=True)[1]
    levels, level_of_row = np.unique(groups * len(scores) + ranks, return_inverse=True)  # a score within a group
    group_of_level = levels // len(scores)
    positives = np.bincount(level_of_row, weights * targets)
    negatives = np.bincount(level_of_row, weights * (1 - targets))
    all_positives, all_negatives = np.bincount(group_of_level, positives), np.bincount(group_of_level, negatives)
    in_earlier_groups = (np.cumsum(all_negatives) - all_negatives)[group_of_level]
    negatives_below = np.cumsum(negatives) - negatives / 2 - in_earlier_groups
    wins, pairs = np.bincount(group_of_level, positives * negatives_below), all_positives * all_negatives
    counted = weights.astype(np.float64) * (pairs > 0)[groups]
    return (wins / np.where(pairs > 0, pairs, 1))[groups], counted / (counted.sum() or np.nan)
