"""The figures that fm_keras reports. Targets may be rates between 0 and 1, and rows may have weights."""

import numpy as np
from scipy.special import expit


def row_losses(logistic: bool, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Log loss from logits, or the squared error."""
    scores = scores.astype(np.float64)
    if not logistic:
        return (scores - targets) ** 2
    return np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))) - targets * scores


def mean_loss(logistic: bool, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    return float((row_losses(logistic, targets, scores) * weights).sum() / weights.sum(dtype=np.float64))


def auc(targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a positive outscores a negative, ties counting half. NaN with only one class."""
    ranks = np.unique(scores, return_inverse=True)[1]
    positives, negatives = np.bincount(ranks, weights * targets), np.bincount(ranks, weights * (1 - targets))
    pairs = positives.sum() * negatives.sum()
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pairs) if pairs else float("nan")


def report(logistic: bool, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """`log_loss` and `auc`, or `rmse`."""
    loss = mean_loss(logistic, targets, scores, weights)
    return {"log_loss": loss, "auc": auc(targets, scores, weights)} if logistic else {"rmse": loss**0.5}


def predictions(logistic: bool, scores: np.ndarray) -> np.ndarray:
    return expit(scores) if logistic else scores
