"""What is predicted. A task turns a model's score into a prediction, and says how good that is."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from fm_keras.core import metrics


class Task(ABC):
    """A *score* is the value of a model's equation. The task's *link* turns it into a prediction."""

    name: ClassVar[str]  # as users give it
    link: ClassVar[str]
    loss_name: ClassVar[str]  # in Keras
    metric_name: ClassVar[str]
    predicts_classes: ClassVar[bool]
    n_outputs: ClassVar[int] = 1

    @abstractmethod
    def predictions(self, scores: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss of each row, as float64."""

    @abstractmethod
    def first_score(self, mean_target: float) -> float:
        """The best constant score, which is where a new model starts."""

    @abstractmethod
    def report(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        """The figures that users are shown."""

    def mean_loss(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        return float((self.row_losses(targets, scores) * weights).sum() / weights.sum(dtype=np.float64))


class Binary(Task):
    """Clicks. A score is a logit, and a target is 0, 1 or a rate between."""

    name = "binary"
    link = "sigmoid"
    loss_name = "binary_crossentropy"
    metric_name = "auc"
    predicts_classes = True

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(-_softplus(-scores)).astype(scores.dtype)

    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return _softplus(scores) - targets * scores

    def first_score(self, mean_target: float) -> float:
        rate = min(max(mean_target, 1e-6), 1 - 1e-6)
        return math.log(rate / (1 - rate))

    def report(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        return {"log_loss": self.mean_loss(targets, scores, weights), "auc": metrics.auc(targets, scores, weights)}


class Probit(Binary):
    """Clicks whose chance is the normal distribution function of the score, as in libFM's ALS and MCMC."""

    link = "probit"

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return ndtr(scores)

    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        from scipy.special import log_ndtr

        scores = scores.astype(np.float64)
        return -targets * log_ndtr(scores) - (1 - targets) * log_ndtr(-scores)


class Regression(Task):
    """Ratings and other numbers. The score is the prediction."""

    name = "regression"
    link = "linear"
    loss_name = "mse"
    metric_name = "rmse"
    predicts_classes = False

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return (scores.astype(np.float64) - targets) ** 2

    def first_score(self, mean_target: float) -> float:
        return mean_target

    def report(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        return {"rmse": math.sqrt(self.mean_loss(targets, scores, weights))}


BINARY, PROBIT, REGRESSION = Binary(), Probit(), Regression()
TASKS: dict[str, Task] = {"binary": BINARY, "regression": REGRESSION}


def _softplus(scores: np.ndarray) -> np.ndarray:
    """log(1 + exp(score)), without overflow."""
    scores = scores.astype(np.float64)
    return np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
