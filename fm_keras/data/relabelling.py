"""The same rows with one target, for a model that predicts one of several classes or labels."""

from collections.abc import Sequence

import numpy as np

from fm_keras.core.entries import by_label
from fm_keras.data.dataset import Dataset


def against_the_rest(data: Dataset, position: int) -> Dataset:
    """For rows whose targets are the positions of classes: the same rows, with 1 for one class and 0 for the rest."""
    return data.relabelled(lambda targets, weights: (targets == position, weights))


def one_label(data: Dataset, position: int) -> Dataset:
    """The rows that have this label."""
    return data.relabelled(lambda targets, weights: (by_label(targets)[position], weights))


def one_step(data: Dataset, position: int) -> Dataset:
    """For a funnel: the rows that got as far as the step before, with the share of them that took this one too."""
    if not position:
        return one_label(data, position)

    def relabel(targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = targets[:, position - 1]
        return targets[:, position] / np.where(before > 0, before, np.nan), weights * before

    return data.relabelled(relabel)


def funnel_scores(steps: Sequence[np.ndarray]) -> np.ndarray:
    """From the logit of each step, given the one before, to the logit of getting through them all."""
    log_chance = -sum(np.logaddexp(0, -step) for step in steps)
    return log_chance - np.log(-np.expm1(np.minimum(log_chance, -1e-12)))
