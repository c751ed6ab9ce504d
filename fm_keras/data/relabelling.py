"""Gives rows a single target, for a model that predicts one of several classes or labels."""

from collections.abc import Sequence

import numpy as np

from fm_keras.core.entries import by_label
from fm_keras.data.dataset import Dataset


def against_the_rest(data: Dataset, position: int) -> Dataset:
    """A one-vs-rest dataset, with the target 1 for the class at this position and 0 for all other classes."""
    return data.relabelled(lambda targets, weights: (targets == position, weights))


def one_label(data: Dataset, position: int) -> Dataset:
    """A dataset of the rows that have the label at this position, with that label as their only target."""
    return data.relabelled(lambda targets, weights: (by_label(targets)[position], weights))


def one_step(data: Dataset, position: int) -> Dataset:
    """A dataset of the rows that reached a funnel's step before this one, with the share that took this one too."""
    if not position:
        return one_label(data, position)

    def relabel(targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = targets[:, position - 1]
        return targets[:, position] / np.where(before > 0, before, np.nan), weights * before

    return data.relabelled(relabel)


def funnel_scores(steps: Sequence[np.ndarray]) -> np.ndarray:
    """The logit of getting through a whole funnel, from the logit of each step given the one before."""
    log_chance = -sum(np.logaddexp(0, -step) for step in steps)
    return log_chance - np.log(-np.expm1(np.minimum(log_chance, -1e-12)))
