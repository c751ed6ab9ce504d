"""Finds target leakage: a column that gives the label away, as one does that was filled in after the event."""

from collections.abc import Iterator, Sequence

import numpy as np

from fm_keras.core.entries import Entries, Examples, offsets
from fm_keras.core.warnings import warn

# The share of the labels' variance that one column must explain. A number in 16 buckets explains 99.6% of its
# own ranks. For two even classes, 95% is one wrong row in eighty.
ENOUGH_FOR_NUMBERS = 0.99
ENOUGH_FOR_CLASSES = 0.95
SCREENING_ENTRIES = 150_000  # a small sample of all columns finds suspects
SCREENING_ROWS = 3000
CONFIRMING_ROWS = 100_000  # a large sample of the suspects rules chance out
FEWEST_ROWS = 50  # below these, chance can explain a perfect fit
FEWEST_OF_A_CLASS = 5
VALUE_GROUPS = 64
MOST_PLACES = 4  # a number or a date has a few entries in each row


def warn_of_leaks(examples: Examples, field_names: Sequence[str], has_classes: bool) -> None:
    """Warn of each column that alone tells almost every label. With `has_classes`, whole targets are classes."""
    if len(examples) < FEWEST_ROWS:
        return
    row_length = max(len(examples.entries.ids) / len(examples), 1)
    first_rows = int(np.clip(SCREENING_ENTRIES / row_length, 300, SCREENING_ROWS))
    fields = _Sample(examples, first_rows, has_classes).leaking_fields(range(len(field_names)))
    if fields and len(examples) > first_rows:
        fields = _Sample(examples, CONFIRMING_ROWS, has_classes).leaking_fields(fields)
    names = [repr(field_names[field]) for field in fields]
    if len(names) == 1:
        warn(
            f"Column {names[0]} gives the label away: it alone tells almost every row's label. "
            "If it is not known when you predict, leave it out with --ignore or ignore=."
        )
    elif names:
        warn(
            f"Each of the columns {', '.join(names)} gives the label away: it alone tells almost every row's label. "
            "Leave out those that are not known when you predict, with --ignore or ignore=."
        )


class _Sample:
    """A stratified sample of about `size` rows. Each class gets the same room, and weights make up for that."""

    def __init__(self, examples: Examples, size: int, has_classes: bool) -> None:
        rng, targets = np.random.default_rng(0), examples.targets
        self.has_classes = has_classes and bool((targets == np.floor(targets)).all())
        classes = targets.astype(np.int32) if self.has_classes else np.zeros(len(targets), np.int32)
        counts = np.bincount(classes)
        chances = np.minimum(size / np.count_nonzero(counts) / np.maximum(counts, 1), 1).astype(np.float32)
        rows = np.flatnonzero(rng.random(len(targets), np.float32) < chances[classes])

        self.entries = examples.entries.take(rows)
        self.weights = 1 / chances[classes[rows]].astype(np.float64)
        self.labels = classes[rows] if self.has_classes else _ranks(targets[rows])
        value_counts = np.unique(self.labels, return_counts=True)[1]
        self.varies = len(rows) - value_counts.max(initial=0) >= FEWEST_OF_A_CLASS

    def leaking_fields(self, fields: Sequence[int]) -> list[int]:
        if not self.varies:
            return []
        baseline = self._disagreement(np.zeros(len(self.labels), np.int64), np.nan)
        most_left = baseline * (1 - (ENOUGH_FOR_CLASSES if self.has_classes else ENOUGH_FOR_NUMBERS))
        return [
            field
            for field, entries in _by_field(self.entries, fields)
            if any(self._disagreement(keys, baseline) < most_left for keys in _groupings(entries))
        ]

    def _disagreement(self, keys: np.ndarray, when_alone: float) -> float:
        """The leave-one-out error of predicting a row's label from the other rows with its key.

        A row is never compared with itself, so a key that only one row has explains nothing.
        """
        groups = np.unique(keys, return_inverse=True)[1]

        def sum_of_others(values: np.ndarray | float, among: np.ndarray = groups) -> np.ndarray:
            own = self.weights * values
            return np.bincount(among, own)[among] - own

        has_others = np.bincount(groups)[groups] > 1
        others = np.where(has_others, sum_of_others(1), 1)
        labels = self.labels
        if self.has_classes:
            distances = 1 - sum_of_others(1, among=groups * (labels.max() + 1) + labels) / others
        else:
            distances = labels**2 + (sum_of_others(labels**2) - 2 * labels * sum_of_others(labels)) / others
        return float(np.average(np.where(has_others, distances, when_alone), weights=self.weights))


def _by_field(entries: Entries, fields: Sequence[int]) -> Iterator[tuple[int, Entries]]:
    """The same rows with the entries of one field, for each of these fields that has any."""
    order = np.argsort(entries.fields, kind="stable")
    bounds = offsets(np.bincount(entries.fields, minlength=max(fields) + 1))
    row_numbers, values = entries.row_numbers(), entries.all_values()
    for field in fields:
        own = order[bounds[field] : bounds[field + 1]]
        if len(own):
            indptr = offsets(np.bincount(row_numbers[own], minlength=len(entries)))
            yield field, Entries(indptr, entries.fields[own], entries.ids[own], values[own])


def _groupings(entries: Entries) -> Iterator[np.ndarray]:
    """Ways to sort rows by one field, each as a key for every row: by a feature, and by size."""
    for place in range(min(entries.longest, MOST_PLACES)):
        at = np.minimum(entries.indptr[:-1] + place, len(entries.ids) - 1)
        yield np.where(entries.lengths > place, entries.ids[at], -1)
    values = entries.all_values()
    if (values != 1).any():
        sizes = np.bincount(entries.row_numbers(), values, len(entries))
        yield (_ranks(sizes) * VALUE_GROUPS).astype(np.int64)


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1, and equal for equal values. Unlike the values, these have no outliers."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[index]
