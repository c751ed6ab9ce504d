"""What is predicted. A task turns a model's score into a prediction, and says how good that is."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from fm_keras.core import metrics

LARGEST_EXPONENT = 80.0  # float32 ends a little beyond


class Task(ABC):
    """A *score* is the value of a model's equation. The task's *link* turns it into a prediction."""

    name: ClassVar[str]  # as `task=` takes it
    link: ClassVar[str]  # by which a saved model names its task, so no two tasks share one
    loss_option: ClassVar[str | None] = None  # as `loss=` takes it, if a regression can choose this loss
    loss_name: ClassVar[str]  # in Keras
    loss_in_words: ClassVar[str]
    metric_name: ClassVar[str]
    predicts_classes: ClassVar[bool]
    lowest_label: ClassVar[float] = -math.inf
    nats_per_loss: ClassVar[float] = 1.0  # from `row_losses` to the negative log-likelihood
    longest_step: ClassVar[float] = 1.0  # of a score, within which its curvature changes little

    @abstractmethod
    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """The probabilities or values that the link makes of these scores."""

    @abstractmethod
    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss of each row, as float64."""

    @abstractmethod
    def derivatives(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope of each row's log-likelihood by its score, and its curvature, which is positive."""

    @abstractmethod
    def first_score(self, mean_target: float) -> float:
        """The best constant score, which is where a new model starts."""

    @abstractmethod
    def report(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        """The figures that users are shown."""

    @abstractmethod
    def influences(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """For each figure of `report`, how far each row moves it. Standard errors follow from these."""

    @abstractmethod
    def beside_constant(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        """The figures that compare the scores with always predicting the mean target."""

    @abstractmethod
    def curvature(self, mean_target: float) -> float:
        """How fast the solver's slope grows with the score, for a typical row."""

    def overdispersion(self, mean: float, variance: float) -> float:
        """How many times more the targets vary than the loss assumes. Each row is that much less evidence."""
        return 1.0

    def mean_loss(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        """The weighted mean of the rows' losses."""
        return float((self.row_losses(targets, scores) * weights).sum() / weights.sum(dtype=np.float64))


class Binary(Task):
    """Clicks. A score is a logit, and a target is 0, 1 or a rate between."""

    name = "binary"
    link = "sigmoid"
    loss_name = "binary_crossentropy"
    loss_in_words = "log loss"
    metric_name = "auc"
    predicts_classes = True

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(-_softplus(-scores)).astype(scores.dtype)

    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return _softplus(scores) - targets * scores

    def derivatives(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = (1 + np.tanh(scores / 2)) / 2
        return targets - chances, chances * (1 - chances)

    def first_score(self, mean_target: float) -> float:
        rate = min(max(mean_target, 1e-6), 1 - 1e-6)
        return math.log(rate / (1 - rate))

    def curvature(self, mean_target: float) -> float:
        return mean_target * (1 - mean_target)

    def report(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        return {"log_loss": self.mean_loss(targets, scores, weights), "auc": metrics.auc(targets, scores, weights)}

    def influences(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        by_loss = metrics.mean_influences(self.row_losses(targets, scores), weights)
        return {"log_loss": by_loss, "auc": metrics.auc_influences(targets, scores, weights)}

    def beside_constant(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        rate = float(np.average(targets, weights=weights))
        entropy = sum(-share * math.log(share) for share in (rate, 1 - rate) if 0 < share < 1) or 0.0
        return {
            "constant_loss": entropy,
            "normalized_entropy": self.mean_loss(targets, scores, weights) / (entropy or math.nan),
            "calibration": float(np.average(self.predictions(scores), weights=weights)) / (rate or math.nan),
        }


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
    loss_option = "squared_error"
    loss_name = "mse"
    loss_in_words = "RMSE"
    metric_name = "rmse"
    predicts_classes = False
    nats_per_loss = 0.5
    longest_step = math.inf

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return (scores.astype(np.float64) - targets) ** 2

    def derivatives(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return targets - scores, np.ones(len(scores))

    def first_score(self, mean_target: float) -> float:
        return mean_target

    def curvature(self, mean_target: float) -> float:
        return 1.0

    def report(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        return {"rmse": math.sqrt(self.mean_loss(targets, scores, weights))}

    def influences(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        rmse = math.sqrt(self.mean_loss(targets, scores, weights))
        return {"rmse": metrics.mean_influences(self.row_losses(targets, scores), weights) / (2 * rmse or 1)}

    def beside_constant(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        constant = np.full(len(targets), np.average(targets, weights=weights))
        return {
            "constant_rmse": math.sqrt(self.mean_loss(targets, constant, weights)),
            "mean_error": float(np.average(scores - targets, weights=weights)),
        }


class Poisson(Regression):
    """Counts, rates and amounts from 0. The score is the logarithm of the prediction, and the loss the deviance."""

    link = "exp"
    loss_option = "poisson"
    loss_name = "poisson"
    loss_in_words = "Poisson deviance"
    lowest_label = 0.0
    longest_step = 1.0

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(scores, LARGEST_EXPONENT))

    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        scores = scores.astype(np.float64)
        return 2 * (targets * (np.log(np.where(targets > 0, targets, 1)) - scores - 1) + self.predictions(scores))

    def derivatives(self, targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.predictions(scores)
        return targets - means, means

    def first_score(self, mean_target: float) -> float:
        return math.log(max(mean_target, 1e-9))

    def curvature(self, mean_target: float) -> float:
        return mean_target

    def overdispersion(self, mean: float, variance: float) -> float:
        return variance / mean if variance else 1.0

    def report(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        by_error = REGRESSION.report(targets, self.predictions(scores), weights)
        return {"poisson_deviance": self.mean_loss(targets, scores, weights), **by_error}

    def influences(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        by_error = REGRESSION.influences(targets, self.predictions(scores), weights)
        return {"poisson_deviance": metrics.mean_influences(self.row_losses(targets, scores), weights), **by_error}

    def beside_constant(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        constant = np.full(len(targets), self.first_score(float(np.average(targets, weights=weights))))
        by_error = REGRESSION.beside_constant(targets, self.predictions(scores), weights)
        return {"constant_deviance": self.mean_loss(targets, constant, weights), **by_error}


class Classes(Binary):
    """Three or more classes, one-vs-rest. A target is a class's position, and each class has a logit."""

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(self._logarithms(scores))

    def row_losses(self, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return -self._logarithms(scores)[np.arange(len(targets)), targets.astype(int)]

    def report(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        accuracy = float(np.average(scores.argmax(axis=1) == targets, weights=weights))
        return {"log_loss": self.mean_loss(targets, scores, weights), "accuracy": accuracy}

    def influences(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        by_row = {"log_loss": self.row_losses(targets, scores), "accuracy": scores.argmax(axis=1) == targets}
        return {name: metrics.mean_influences(values, weights) for name, values in by_row.items()}

    def beside_constant(self, targets: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        shares = np.bincount(targets.astype(int), weights) / weights.sum(dtype=np.float64)
        entropy = float(-(shares * np.log(np.where(shares > 0, shares, 1))).sum())
        ratio = self.mean_loss(targets, scores, weights) / (entropy or math.nan)
        return {"constant_loss": entropy, "normalized_entropy": ratio}

    def _logarithms(self, scores: np.ndarray) -> np.ndarray:
        """The logarithm of each class's probability over their sum, which stays finite where that rounds to 0."""
        own = -_softplus(-scores)
        own -= own.max(axis=1, keepdims=True)
        return own - np.log(np.exp(own).sum(axis=1, keepdims=True))


BINARY, PROBIT, REGRESSION, POISSON, CLASSES = Binary(), Probit(), Regression(), Poisson(), Classes()
# Every task that a single model can have. A new loss is a subclass of `Task` that is listed here.
TASK_OF_LINK: dict[str, Task] = {task.link: task for task in (BINARY, PROBIT, REGRESSION, POISSON)}
TASK_OF_LOSS = {task.loss_option: task for task in TASK_OF_LINK.values() if task.loss_option}
TASKS = {task.name: task for task in (BINARY, REGRESSION)}  # the usual one for each kind of label


def _softplus(scores: np.ndarray) -> np.ndarray:
    """log(1 + exp(score)), without overflow."""
    scores = scores.astype(np.float64)
    return np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
