"""The statistics that one pass over encoded rows gives: counts, the targets' mean and variance, and checksums."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.errors import InputError
from fm_keras.data.extremes import Extremes

WORD = 2**64  # checksums wrap around at this
ORDER_FACTOR = 1_000_003


@dataclass(frozen=True)
class Summary:
    """The statistics of some encoded rows. The summaries of two sets of rows add up to that of both.

    Attributes:
        counted_rows: The rows whose weight is not 0. Only those make the counts and the checksums.
        counts: How often each feature occurs.
        mean: The weighted mean of the targets.
        variance: The weighted variance of the targets.
        target_range: The lowest and the highest target.
        weight_range: The lowest and the highest weight.
        squared_weight: The sum of the squares of the weights.
        given_weight_scale: What the weights are to be multiplied by, if earlier training has settled that.
        set_checksum: The same for the same rows in any order.
        order_checksum: The same only for the same rows in the same order.
        labels: With several labels, the targets' figures are here: one summary for each, without counts.
    """

    counts: np.ndarray
    rows: int = 0
    entries: int = 0
    counted_rows: int = 0
    total_weight: float = 0.0
    mean: float = 0.0
    variance: float = 0.0
    target_range: Extremes = Extremes()
    weight_range: Extremes = Extremes()
    squared_weight: float = 0.0
    given_weight_scale: float | None = None
    set_checksum: int = 0
    order_checksum: int = 0
    labels: tuple[Summary, ...] = ()

    @staticmethod
    def empty(n_features: int) -> Summary:
        return Summary(np.zeros(n_features, np.int64))

    @staticmethod
    def of(block: Examples, n_features: int) -> Summary:
        from fm_keras.data.counting import count_features  # which loads Numba

        if block.entries.id_bound > n_features:
            raise InputError(f"Feature id {block.entries.id_bound - 1} is outside the model's {n_features}.")
        labels: tuple[Summary, ...] = ()
        if block.targets.ndim > 1:
            labels = tuple(Summary._of_targets(column, block.weights * ~np.isnan(column)) for column in block.targets.T)
            mixed = np.nan_to_num(block.targets, nan=-1) * np.pi ** -np.arange(len(labels))  # for the checksums
            block = replace(block, targets=mixed.sum(axis=1))
        counts, set_checksum, order_checksum = count_features(block, n_features, ORDER_FACTOR)
        return replace(
            Summary._of_targets(block.targets, block.weights),
            counts=counts,
            entries=len(block.entries.ids),
            set_checksum=set_checksum,
            order_checksum=order_checksum,
            labels=labels,
        )

    @staticmethod
    def _of_targets(targets: np.ndarray, weights: np.ndarray) -> Summary:
        targets, weights = np.where(weights > 0, targets, 0), weights.astype(np.float64)
        total_weight = float(weights.sum())
        mean = float((weights * targets).sum()) / (total_weight or 1)
        return Summary(
            counts=np.zeros(0, np.int64),
            rows=len(targets),
            counted_rows=int(np.count_nonzero(weights)),
            total_weight=total_weight,
            mean=mean,
            variance=float((weights * (targets - mean) ** 2).sum()) / (total_weight or 1),
            target_range=Extremes.of(targets[weights > 0]),
            weight_range=Extremes.of(weights[weights > 0]),
            squared_weight=float(np.square(weights).sum()),
        )

    def __add__(self, later: Summary) -> Summary:
        total_weight = self.total_weight + later.total_weight
        share = later.total_weight / (total_weight or 1)
        gap = later.mean - self.mean
        moved_checksum = self.order_checksum * pow(ORDER_FACTOR, later.counted_rows, WORD)
        return Summary(
            counts=self.counts + later.counts,
            rows=self.rows + later.rows,
            entries=self.entries + later.entries,
            counted_rows=self.counted_rows + later.counted_rows,
            total_weight=total_weight,
            mean=self.mean + share * gap,
            variance=(1 - share) * self.variance + share * later.variance + share * (1 - share) * gap**2,
            target_range=self.target_range.merged(Extremes(*later.target_range)),  # a worker sends a plain list
            weight_range=self.weight_range.merged(Extremes(*later.weight_range)),
            squared_weight=self.squared_weight + later.squared_weight,
            set_checksum=(self.set_checksum + later.set_checksum) % WORD,
            order_checksum=(moved_checksum + later.order_checksum) % WORD,
            labels=tuple(
                one + other for one, other in zip_longest(self.labels, later.labels, fillvalue=Summary.empty(0))
            ),
        )

    @property
    def each_label(self) -> tuple[Summary, ...]:
        """The summary of each label's targets: this one, if there is a single label."""
        return self.labels or (self,)

    @property
    def spread(self) -> float:
        """The weighted standard deviation of the targets."""
        return math.sqrt(self.variance)

    @property
    def weight_scale(self) -> float:
        """The factor that brings the weights' mean up to 1, since they count as repeats. It never shrinks them."""
        return self.given_weight_scale or max(self.counted_rows / self.total_weight, 1.0)

    def digest(self) -> str:
        """A short hash of these rows, whatever their order."""
        return hashlib.sha256(f"{self.counted_rows} {self.set_checksum}".encode()).hexdigest()[:16]
