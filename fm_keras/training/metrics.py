"""Turns scores into the figures that a run logs."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.tasks import Task

Logs = dict[str, float]
SomeRows = np.ndarray | slice


class Metric(Protocol):
    """Gathers scores batch by batch, and gives the figures for a run's logs."""

    def reset(self) -> None: ...

    def add(self, block: Examples, rows: SomeRows, scores: np.ndarray) -> None: ...

    def logs(self) -> Logs:
        """The figures of all rows since the last reset, with `loss` first."""


class LossMetric:
    """Measures the task's loss, as a weighted mean."""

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


class ScoreMetric:
    """Keeps all scores, to measure the loss and, with `reports_metric`, the task's exact AUC or RMSE."""

    def __init__(self, task: Task, reports_metric: bool = True) -> None:
        self._task, self._reports_metric = task, reports_metric
        self.reset()

    def reset(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, block: Examples, rows: SomeRows, scores: np.ndarray) -> None:
        self._parts.append((block.targets[rows], scores, block.weights[rows]))

    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The targets, the scores and the weights of all rows since the last reset."""
        targets, scores, weights = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        return targets, scores, weights

    def logs(self) -> Logs:
        task, (targets, scores, weights) = self._task, self.rows()
        with np.errstate(over="ignore", invalid="ignore"):
            rows = targets, scores, weights
            logs = {"loss": task.mean_loss(*rows)}
            if self._reports_metric:
                logs[task.metric_name] = task.report(*rows)[task.metric_name]
        return logs


class LabelMetrics:
    """A metric for each of several labels, on the rows that have it. The logs name each figure after its label.

    In the logs, `loss` is the sum that training minimises, in which a regression's error counts in its `units`, and
    `auc` is the labels' mean. A label that no row had has no figures.
    """

    def __init__(self, names: Sequence[str], metrics: Sequence[Metric], units: Any) -> None:
        self._names, self._metrics, self._units = names, metrics, np.broadcast_to(units, len(names))
        self.reset()

    def reset(self) -> None:
        self._has_rows = [False] * len(self._metrics)
        for metric in self._metrics:
            metric.reset()

    def add(self, block: Examples, rows: SomeRows, scores: np.ndarray) -> None:
        targets, weights = block.targets[rows], block.weights[rows]
        for position, metric in enumerate(self._metrics):
            known = np.flatnonzero(~np.isnan(targets[:, position]) & (weights > 0))
            no_entries = Entries(np.zeros(len(known) + 1), [], [])
            metric.add(
                Examples(no_entries, targets[known, position], weights[known]), slice(None), scores[known, position]
            )
            self._has_rows[position] |= len(known) > 0

    def logs(self) -> Logs:
        each = [one.logs() if has_rows else {} for one, has_rows in zip(self._metrics, self._has_rows, strict=True)]
        logs = {"loss": float(sum(one.get("loss", 0) / unit**2 for one, unit in zip(each, self._units, strict=True)))}
        if any("auc" in one for one in each):
            logs["auc"] = float(np.mean([one["auc"] for one in each if "auc" in one]))
        for name, one in zip(self._names, each, strict=True):
            logs |= {f"{figure}:{name}": value for figure, value in one.items()}
        return logs

    @staticmethod
    def of_label(name: str, logs: Logs) -> Logs:
        """One label's figures in an epoch's logs, under their plain names."""
        return {key.partition(":")[0]: value for key, value in logs.items() if key.partition(":")[2] == name}
