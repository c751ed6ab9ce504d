"""Who chose what, and when."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fm_keras.core.entries import offsets
from fm_keras.features.events.timestamps import earlier_ends
from fm_keras.features.parsing.values import numbers
from fm_keras.io.cells import Cells
from fm_keras.solvers.softmax.examples import EventLog

PROPORTIONAL_UP_TO = 10  # times the median weight; beyond it, a few huge counts would drown the rest


@dataclass(frozen=True)
class Interactions:
    """A log of events, with users and items by their numbers. Without a time, all timestamps are 0."""

    users: np.ndarray
    items: np.ndarray
    timestamps: np.ndarray
    amounts: np.ndarray

    @staticmethod
    def none() -> Interactions:
        return Interactions(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0))

    def __len__(self) -> int:
        return len(self.users)

    def __add__(self, other: Interactions) -> Interactions:
        return Interactions(**{name: np.append(array, getattr(other, name)) for name, array in vars(self).items()})

    def take(self, rows: np.ndarray) -> Interactions:
        return Interactions(**{name: array[rows] for name, array in vars(self).items()})

    def tidied(self) -> tuple[Interactions, np.ndarray]:
        """The events sorted by user and time, with repeats at one time merged, and each event's new position."""
        by_item = np.lexsort((self.items, self.timestamps, self.users))
        is_first = np.ones(len(self), bool)
        is_first[1:] = np.any([np.diff(one[by_item]) != 0 for one in (self.users, self.items, self.timestamps)], axis=0)
        places = np.empty(len(self), np.int64)
        places[by_item] = np.cumsum(is_first) - 1
        kept = self.take(by_item[is_first])
        amounts = np.bincount(places, self.amounts, len(kept))
        return Interactions(kept.users.astype(np.int32), kept.items.astype(np.int32), kept.timestamps, amounts), places

    def starts(self, n_users: int) -> np.ndarray:
        """Where each user's events begin, and then their number. The events must be sorted by user."""
        return offsets(np.bincount(self.users, minlength=n_users))

    def as_log(self, n_users: int, is_ordered: bool) -> EventLog:
        """The events as the softmax solver takes them. They must be sorted and merged by `tidied`."""
        ends = earlier_ends(self.users, self.timestamps) if is_ordered else None
        return EventLog(self.starts(n_users), self.users, self.items, as_weights(self.amounts), ends)


def read_amounts(cells: Cells) -> np.ndarray:
    distinct = numbers(cells)
    cells.refuse(~(distinct >= 0), "is not a weight. Give a number of at least 0.")
    return distinct[cells.index]


def as_weights(amounts: np.ndarray) -> np.ndarray:
    """Sample weights of mean 1. Counts such as plays have a long tail, so large ones count by their logarithm."""
    weights = np.log1p(amounts / np.median(amounts) / PROPORTIONAL_UP_TO)
    return (weights / weights.mean()).astype(np.float32)
