"""How much evidence a unit of row weight is worth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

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
    def of(rows: Summary, has_classes: bool) -> Weighting:
        """The weight of a rate counts its trials. Other weights only say how much a row matters beside the others."""
        has_rates = has_classes and not rows.labels and rows.variance < rows.mean * (1 - rows.mean) * (1 - 1e-9)
        rows_per_unit = 1.0 if has_rates else rows.total_weight / rows.squared_weight / rows.weight_scale
        return Weighting(rows.weight_scale, rows.weight_range.lowest, rows.weight_range.highest, rows_per_unit)

    def scale_for(self, rows: Summary) -> float:
        """What to multiply the weights of later rows by.

        Weights like the first ones count as those did, in a batch of any size. Others are brought into that range
        together, by Kish's mean weight, so that a heavy row is never more evidence than a row can be.
        """
        typical = rows.squared_weight / rows.total_weight
        return self.scale * float(np.clip(typical, self.lightest, self.heaviest)) / typical
