"""A cheap first test for drift, which spares most calls the drift monitor's closer look.

It takes a small histogram of each column's encoded features, and compares that with the last one that the closer look
has found ordinary. Only the columns that have moved since are looked at again.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from weakref import WeakKeyDictionary

import numpy as np

from fm_keras.core.entries import Entries
from fm_keras.features.encoders.columns import Category, Column, Date, Log, Vector
from fm_keras.features.encoders.history import History
from fm_keras.features.table_encoder import TableEncoder

# The bins of a number's buckets, those of a vocabulary, and one that is not counted.
NO_NUMBER, LOWEST, HIGHEST, LOWER_HALF, NO_VALUE, UNSEEN, COMMONEST, EVERY_OTHER, UNCOUNTED = range(9)
ALARMING = [NO_NUMBER, LOWEST, HIGHEST, NO_VALUE, UNSEEN]  # every fault but a swap puts most rows into one of these
SCREENED_ROWS = 256  # enough to see a share move by a sixth
BEYOND_CHANCE = 3.5  # standard errors; one bin in two thousand moves that far by chance

_screens: WeakKeyDictionary[TableEncoder, DriftScreen] = WeakKeyDictionary()


class DriftScreen:
    """The last ordinary histogram of each of an encoder's columns."""

    def __init__(self, encoder: TableEncoder) -> None:
        self._columns, self._bins = encoder.columns_, _bins(encoder)
        self._ordinary = np.full((encoder.n_fields, UNCOUNTED), np.nan)
        self._shows_in_bins = np.array([_shows_in_bins(column) for column in encoder.fields])

    @staticmethod
    def of(encoder: TableEncoder) -> DriftScreen:
        """The screen that this encoder has had since it was last fitted."""
        if encoder not in _screens or _screens[encoder]._columns is not encoder.columns_:
            _screens[encoder] = DriftScreen(encoder)
        return _screens[encoder]

    def suspects(self, entries: Entries, is_request: bool) -> dict[str, np.ndarray]:
        """The columns that need a closer look, each with its histogram.

        The candidates of a ranking request are no random sample, so there only a move into an alarming bin counts.
        """
        step = -(-len(entries) // SCREENED_ROWS)
        rows = entries.take(np.arange(0, len(entries), step)) if step > 1 else entries
        weights = None if rows.values is None else np.square(rows.values)  # those of a list of tags sum to 1
        slots = rows.fields * np.intp(UNCOUNTED + 1) + self._bins.take(rows.ids)
        counts = np.bincount(slots, weights, len(self._ordinary) * (UNCOUNTED + 1))
        shares = counts.reshape(len(self._ordinary), -1)[:, :UNCOUNTED] / len(rows)

        mean = (shares + self._ordinary) / 2
        variance = (2 * np.abs(mean * (1 - mean)) + 1 / len(rows)) / len(rows)
        has_moved = ~(np.square(shares - self._ordinary) <= BEYOND_CHANCE**2 * variance)  # true for the first NaNs too
        if is_request:
            has_moved = has_moved[:, ALARMING] & (shares[:, ALARMING] > 0.4)  # most rows, less the sample's error
        fields = np.flatnonzero((has_moved.any(axis=1) | ~self._shows_in_bins)[: len(self._columns)])
        return {self._columns[field].name: shares[field] for field in fields}

    def accept(self, histograms: Mapping[str, np.ndarray], names: Collection[str]) -> None:
        """Take the histograms of these columns as ordinary."""
        for field, column in enumerate(self._columns if names else ()):
            if column.name in names:
                self._ordinary[field] = histograms[column.name]


def _shows_in_bins(column: Column) -> bool:
    """Whether a fault would show in the column's feature ids. It does not in a hash, a value, or a time's zone."""
    if isinstance(column, Date):
        return not (column.calendar and column.calendar.had_offsets)
    return not column.vocabulary.hash_buckets if isinstance(column, Category) else not isinstance(column, Log | Vector)


def _bins(encoder: TableEncoder) -> np.ndarray:
    """The bin of each feature."""
    bins, fields = np.full(encoder.n_features, UNCOUNTED, np.int8), encoder.fields
    for group in encoder.groups():
        features, column = group.features, fields[group.field]
        if group.is_ordered:
            bins[features[: len(features) // 2]] = LOWER_HALF
            bins[features[[-1, 1, 0]]] = HIGHEST, LOWEST, NO_NUMBER
        elif isinstance(column, History):
            bins[features[[0, -1]]] = NO_VALUE, UNSEEN
        elif isinstance(column, Category) and group.name == column.name:
            bins[features[::2]] = EVERY_OTHER
            bins[features[:3]] = (NO_VALUE, UNSEEN, COMMONEST)[: len(features)]
    return bins
