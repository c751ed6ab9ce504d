"""Gathers encoded chunks in one block of memory, without holding any row twice."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fm_keras.core.entries import Entries, Examples, offsets


class Collector:
    """Takes chunks until their entries would fill more than `most_bytes`, or none if the expected rows are sure to.

    Its arrays have their largest size from the start, which costs nothing: memory is only given where it is written.
    """

    def __init__(self, most_bytes: int, expected_rows: int = 0) -> None:
        self._expected_rows = expected_rows
        self._most_bytes, self._bytes, self._count = most_bytes, 0, 0
        most_entries = most_bytes // 6  # a field takes two bytes, and an id four
        self._fields, self._ids = np.empty(most_entries, np.int16), np.empty(most_entries, np.int32)
        self._values: np.ndarray | None = None
        self._by_row: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, chunk: Examples) -> bool:
        """Append a chunk if there is room for it, and return whether there was."""
        entries = chunk.entries
        if self._bytes + entries.nbytes > self._most_bytes:
            return False
        expected_bytes = entries.nbytes / len(entries) * self._expected_rows if entries.width else 0
        if not self._by_row and expected_bytes > 1.1 * self._most_bytes:
            return False
        place = slice(self._count, self._count + len(entries.ids))
        self._fields[place], self._ids[place] = entries.fields, entries.ids
        if entries.values is not None and self._values is None:
            self._values = np.empty(len(self._ids), np.float32)
            self._values[: self._count] = 1
        if self._values is not None:
            self._values[place] = 1 if entries.values is None else entries.values
        self._by_row.append((entries.lengths, chunk.targets, chunk.weights))
        self._bytes, self._count = self._bytes + entries.nbytes, place.stop
        return True

    def chunks(self) -> Iterator[Examples]:
        """The chunks as they were added. Nothing can be added afterwards."""
        if self._by_row:
            rows = self.finish()
            for start, stop in pairwise(offsets(np.array([len(lengths) for lengths, _, _ in self._by_row]))):
                yield rows.between(start, stop)

    def finish(self) -> Examples:
        """All rows as one block. Nothing can be added afterwards."""
        for array in (self._fields, self._ids, self._values):
            if array is not None:
                array.resize(self._count, refcheck=False)  # in place; no view of it exists
        lengths, targets, weights = (np.concatenate(column) for column in zip(*self._by_row, strict=True))
        return Examples(Entries(offsets(lengths), self._fields, self._ids, self._values), targets, weights)
