"""The validation set: it blends the parts of a score, and says by one rule what counts as a gain."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.metrics import CLEAR, standard_error
from fm_keras.core.tasks import Task
from fm_keras.solvers.objective import Objective

LEAST_ROWS = 3.0  # a gain must also be worth the loss of this many rows; on few rows, a tiny one can look steady
NEAREST_SHARE = 0.1  # of a validation set in time; these rows stand for those that a new model meets first
# The precision of each weight's prior. The linear part is calibrated already, and the vectors may count for anything.
PRECISIONS = {"intercept": 100.0, "linear": 100.0, "vectors": 1.0, "match": 0.01}
NEWTON_STEPS = 4  # the loss is close to quadratic in so few weights

Parts = dict[str, np.ndarray]  # what each part of a model adds to the linear scores, by its name in `PRECISIONS`


def is_clear_gain(task: Task, rows: Examples, old: np.ndarray, new: np.ndarray, monitor: str = "loss") -> bool:
    """Whether the new scores beat the old by more than chance, in a paired test. It is the rule for every choice."""
    if not rows.weights.any():
        return False
    figures = [task.report(rows.targets, scores, rows.weights) for scores in (old, new)]
    name, sign = ("auc", -1) if monitor == "auc" else (next(iter(figures[0])), 1)
    influences = [task.influences(rows.targets, scores, rows.weights)[name] for scores in (old, new)]
    least = max(CLEAR * standard_error(influences[0] - influences[1]), LEAST_ROWS * figures[0][name] / len(rows))
    return sign * (figures[0][name] - figures[1][name]) > least


class Blended(NamedTuple):
    """The weight of each part, and the scores that they give together."""

    weights: dict[str, float]
    scores: np.ndarray


class Validator:
    """One label's validation set. Its targets, like all scores here, are in the model's own unit.

    Attributes:
        constant: The score of a model that has only learnt the mean.
        linear: The linear part's scores.
    """

    def __init__(self, rows: Examples, objective: Objective, constant: float, monitor: str) -> None:
        self.rows = Examples(rows.entries, objective.scaling.sums(rows.targets), rows.weights * objective.weight_scale)
        self.task, self.constant, self._monitor = objective.task, constant, monitor
        self.linear = np.full(len(rows), constant)

    def loss(self, scores: np.ndarray) -> float:
        """The validation loss of these scores, or 1 less their AUC if that is monitored."""
        if self._monitor == "loss":
            return self.task.mean_loss(self.rows.targets, scores, self.rows.weights)
        return 1 - np.nan_to_num(self.task.report(self.rows.targets, scores, self.rows.weights)["auc"], nan=0.5)

    def is_gain(self, old: np.ndarray, new: np.ndarray) -> bool:
        return is_clear_gain(self.task, self.rows, old, new, self._monitor)

    def nearest(self) -> tuple[Validator, slice]:
        """For rows in time: a validator of those that follow the training rows most closely, and which they are."""
        near, count = copy.copy(self), math.ceil(NEAREST_SHARE * len(self.rows))
        near.rows, near.linear = self.rows.take(np.arange(count)), self.linear[:count]
        return near, slice(count)

    def level_correction(self, scores: np.ndarray) -> float:
        """For rows in time: a shift of the intercept that takes back what the nearest rows do not bear out.

        Where the level keeps drifting, the validation set's mean is that of a far future. A model's first rows come
        next.
        """
        near, rows = self.nearest()
        g, h = (near.rows.weights @ one for one in self.task.derivatives(near.rows.targets, scores[rows]))
        added = float(np.average(scores - self.linear, weights=self.rows.weights))
        change = float(np.clip(g / max(h, 1e-9), min(-added, 0.0), max(-added, 0.0)))
        return change if near.is_gain(scores[rows], scores[rows] + change) else 0.0

    def blend(
        self,
        parts: Parts,
        fixed: Mapping[str, float],
        rows: np.ndarray | slice = slice(None),
        offsets: np.ndarray | float = 0.0,
    ) -> Blended:
        """Stack the linear part and some others: their most probable weights, none negative, by Newton's method.

        Args:
            fixed: The weights that are given.
            rows: The rows to learn from. The result has the scores of all.
            offsets: What else the scores hold. The result's scores lack it.
        """
        columns = {"intercept": np.ones(len(self.rows)), "linear": self.linear - self.constant, **parts}
        weights = {name: float(name == "linear") for name in columns} | dict(fixed)
        free = [name for name in columns if name not in fixed]
        start = self._scores(weights, columns) + offsets
        x, precisions = np.array([columns[name][rows] for name in free]), np.array([PRECISIONS[name] for name in free])
        changes, targets, row_weights = np.zeros(len(free)), self.rows.targets[rows], self.rows.weights[rows]
        for _ in range(NEWTON_STEPS * bool(free)):
            g, h = self.task.derivatives(targets, start[rows] + np.einsum("j,ji->i", changes, x))
            hessian = np.einsum("ji,ki->jk", x * (row_weights * h), x) + np.diag(precisions)
            changes += np.linalg.solve(hessian, np.einsum("ji,i->j", x, row_weights * g) - precisions * changes)
        weights |= {name: weights[name] + change for name, change in zip(free, changes.tolist(), strict=True)}
        if negative := [name for name in free if name != "intercept" and not weights[name] >= 0]:
            return self.blend(parts, {**fixed, negative[0]: 0.0}, rows, offsets)
        return Blended(weights, self._scores(weights, columns))

    def _scores(self, weights: Mapping[str, float], columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.constant + np.sum([weights[name] * column for name, column in columns.items()], axis=0)
