"""Summaries of a column that stay small however many rows go by."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Tally:
    """Counts of tokens, which are exact up to a cardinality of twice `capacity`. Beyond, the rarest are dropped."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._parts = [pa.table({"token": pa.array([], pa.string()), "count": pa.array([], pa.int64())})]

    def add(self, tokens: pa.Array, counts: np.ndarray) -> None:
        self._parts.append(pa.table({"token": tokens, "count": counts}).filter(counts > 0).drop_null())
        if sum(map(len, self._parts[1:])) > max(len(self._parts[0]), min(self._capacity, 100_000)):
            self.merged()

    def merged(self) -> pa.Table:
        """All counts so far, as one table of `token` and `count`."""
        if len(self._parts) > 1:
            groups = pa.concat_tables(self._parts).group_by("token", use_threads=False).aggregate([("count", "sum")])
            table = groups.rename_columns({"count_sum": "count"})
            self._parts = [_by_count(table)[: self._capacity] if len(table) > 2 * self._capacity else table]
        return self._parts[0]

    def arrays(self) -> tuple[pa.Array, np.ndarray]:
        """The tokens and their counts, in no particular order."""
        table = self.merged()
        return table["token"].combine_chunks(), table["count"].to_numpy()

    def frequent(self, min_count: int) -> pa.Array:
        """The tokens seen at least that often, commonest first."""
        table = self.merged()
        return _by_count(table.filter(pc.greater_equal(table["count"], min_count)))["token"].combine_chunks()


class SystematicSample:
    """The token of every n-th row. The step n doubles whenever the sample would be over twice `size`."""

    def __init__(self, size: int) -> None:
        self.text = pa.array([], pa.string())
        self.size, self._rows, self._step = size, 0, 1

    def wanted(self, rows: int) -> np.ndarray:
        """The positions among the next `rows` rows of those whose tokens the caller must `add`."""
        while (self._rows + rows) // self._step > 2 * self.size:
            self.text, self._step = self.text[::2], self._step * 2
        first, self._rows = -self._rows % self._step, self._rows + rows
        return np.arange(first, rows, self._step)

    def add(self, text: pa.Array) -> None:
        self.text = pa.concat_arrays([self.text, text])


def sample_priorities(first_row: int, rows: int) -> np.ndarray:
    """A number from 0 to 1 for each row, by the golden ratio. The lowest are spread evenly, but in no rhythm."""
    turns = np.arange(first_row, first_row + rows) * _GOLDEN_RATIO
    return turns - np.floor(turns)


def lowest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the lowest values, in rising order of position."""
    return np.arange(len(values)) if len(values) <= count else np.sort(np.argpartition(values, count)[:count])


def _by_count(table: pa.Table) -> pa.Table:
    return table.sort_by([("count", "descending"), ("token", "ascending")])
