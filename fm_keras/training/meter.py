"""Turns scores into the figures that a run logs."""

from typing import Protocol

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.tasks import Task

Logs = dict[str, float]
SomeRows = np.ndarray | slice


class Meter(Protocol):
    def reset(self) -> None: ...

    def add(self, block: Examples, rows: SomeRows, scores: np.ndarray) -> None: ...

    def logs(self) -> Logs:
        """The figures of all rows since the last reset, with `loss` first."""


class LossMeter:
    """The task's loss, as a weighted mean."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.reset()

    def reset(self) -> None:
        self._total_loss = self._total_weight = 0.0

    def add(self, block: Examples, rows: SomeRows, scores: np.ndarray) -> None:
        weights = block.weights[rows]
        with np.errstate(over="ignore", invalid="ignore"):  # the loop reports a loss that is not finite
            self._total_loss += float((self._task.row_losses(block.targets[rows], scores) * weights).sum())
        self._total_weight += float(weights.sum(dtype=np.float64))

    def logs(self) -> Logs:
        return {"loss": self._total_loss / (self._total_weight or 1)}


class ScoreMeter:
    """Keeps the scores, for the loss and, with `reports_metric`, the task's exact AUC or RMSE.

    With `calibrates`, they are judged after a shift to the targets' mean, such as the final model will get.
    """

    def __init__(self, task: Task, reports_metric: bool = True, calibrates: bool = False) -> None:
        self._task, self._reports_metric, self._calibrates = task, reports_metric, calibrates
        self.reset()

    def reset(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, block: Examples, rows: SomeRows, scores: np.ndarray) -> None:
        self._parts.append((block.targets[rows], scores, block.weights[rows]))

    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Targets, scores and weights."""
        targets, scores, weights = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        return targets, scores, weights

    def logs(self) -> Logs:
        task, (targets, scores, weights) = self._task, self.rows()
        with np.errstate(over="ignore", invalid="ignore"):
            if self._calibrates and weights.any():
                scores = scores + task.shift_to_mean(scores, weights, float(np.average(targets, weights=weights)))
            rows = targets, scores, weights
            logs = {"loss": task.mean_loss(*rows)}
            if self._reports_metric:
                logs[task.metric_name] = task.report(*rows)[task.metric_name]
        return logs
