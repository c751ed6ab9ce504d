"""How much evidence a unit of row weight is worth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fm_keras.core.tasks import Task
from fm_keras.data.summary import Summary


class Weighting(NamedTuple):
    """The row weights of a model's first training. The default is that of rows without weights.

    Attributes:
        scale: What that training multiplied them by.
        rows_per_unit: How many independent rows a weight of 1 then stood for.
    """

    scale: float = 1.0
    lightest: float = 1.0
    heaviest: float = 1.0
    rows_per_unit: float = 1.0

    @staticmethod
    def of(rows: Summary, task: Task, scale: float | None) -> Weighting:
        """The weighting of a training on these rows that multiplied their weights by `scale`, or else by their own."""
        scale = scale or rows.weight_scale
        return Weighting(scale, rows.weight_range.lowest, rows.weight_range.highest, evidence_scale(rows, task) / scale)

    def scale_for(self, rows: Summary) -> float:
        """What to multiply the weights of later rows by.

        Weights like the first ones count as those did, in a batch of any size. Others are brought into that range
        together, by Kish's mean weight, so that a heavy row is never more evidence than a row can be.
        """
        typical = rows.squared_weight / rows.total_weight
        return self.scale * float(np.clip(typical, self.lightest, self.heaviest)) / typical


def evidence_scale(rows: Summary, task: Task) -> float:
    """What to multiply the weights by, for them to count in independent rows.

    The weight of a rate counts its trials. Other weights only say how much a row matters beside the others, and
    together are worth Kish's effective number of rows. Amounts that vary more than counts do are worth less.
    """
    if task.predicts_classes and not rows.labels and rows.variance < rows.mean * (1 - rows.mean) * (1 - 1e-9):
        return rows.weight_scale
    return rows.total_weight / rows.squared_weight / task.overdispersion(rows.mean, rows.variance)
