"""Whether rows follow each other in time, and when each happened."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.features.encoders.columns import Column
from fm_keras.features.parsing.values import read_numbers, tokens
from fm_keras.io.table import Table

Newest = Literal["first", "last"]

FEWEST_ROWS = 100  # fewer cannot spare their newest as a validation set
LEAST_KNOWN = 0.9  # of the rows; a date that more of them lack is not the time of the events
MOST_AT_ONE_TIME = 0.6  # of the rows; a stable sort would find more than these in order, whatever the rest do
LEAST_CORRELATION = 0.98  # of time and position: a log is seldom in perfect order


@dataclass(frozen=True)
class Timeline:
    """What a sample of a column of times shows.

    Attributes:
        newest: Where the newest rows are, if the rows are in order.
    """

    newest: Newest | None

    @staticmethod
    def of(times: np.ndarray) -> "Timeline":
        """The timeline of these timestamps, which are in the order of the rows, with NaN for the missing."""
        known = times[~np.isnan(times)]
        if not len(known):
            return Timeline(None)
        commonest = np.unique(known, return_counts=True)[1].max()
        if len(known) >= max(FEWEST_ROWS, LEAST_KNOWN * len(times)) and commonest <= MOST_AT_ONE_TIME * len(known):
            if _rises(known):
                return Timeline("last")
            if _rises(known[::-1]):
                return Timeline("first")
        return Timeline(None)


def row_times(tables: Iterable[Table], column: Column) -> np.ndarray:
    """A number for each row that grows with time, or NaN."""
    parts = []
    for table in tables:
        cells = table.cells(column.name)
        text = tokens(cells.distinct)
        times = column.magnitudes(text)
        parts.append((read_numbers(text)[0] if times is None else times)[cells.index])  # nanoseconds can pass for ids
    times = np.concatenate(parts)
    if np.isnan(times).mean() > 0.5:
        raise InputError(f"Column {column.name!r} cannot be the time: most of its cells are neither dates nor numbers.")
    return times


def _rises(times: np.ndarray) -> bool:
    return np.corrcoef(np.argsort(times, kind="stable"), np.arange(len(times)))[0, 1] >= LEAST_CORRELATION
