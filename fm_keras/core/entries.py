"""The one form that every input takes: rows of (field, feature id, value) entries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fm_keras.core.errors import InputError

if TYPE_CHECKING:
    import scipy.sparse

MAX_FIELDS = 2**15 - 1
MAX_FEATURES = 2**31 - 1

Relabel = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # from targets and weights to new ones


class Entries:
    """Sparse rows in CSR layout: row `r` owns entries `indptr[r]` to `indptr[r + 1]`.

    The arrays are checked here and then read-only, so that compiled code can trust
    `id_bound` and `field_bound`. `values` is None when every value is 1.
    """

    def __init__(self, indptr: ArrayLike, fields: ArrayLike, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        fields, ids = np.asarray(fields), np.asarray(ids)
        self.field_bound = _bound(fields, MAX_FIELDS, "Fields")
        self.id_bound = _bound(ids, MAX_FEATURES, "Feature ids")
        self.indptr = _frozen(indptr, np.int64)
        self.fields = _frozen(fields, np.int16)
        self.ids = _frozen(ids, np.int32)
        self.values = None if values is None else _frozen(values, np.float32)

        same_length = len(self.fields) == len(self.ids) and (self.values is None or len(self.values) == len(self.ids))
        covers = len(self.indptr) > 0 and self.indptr[0] == 0 and self.indptr[-1] == len(self.ids)
        if not (same_length and covers) or (self.lengths < 0).any():
            raise InputError("indptr must rise from 0 to the common length of fields, ids and values.")

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def width(self) -> int:
        """The length that all rows share, or 0."""
        return int(self.lengths[0]) if len(self) and (self.lengths == self.lengths[0]).all() else 0

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.indptr, self.fields, self.ids, self.values) if array is not None)

    def row_numbers(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def all_values(self) -> np.ndarray:
        """The value of each entry, also where all are 1."""
        return np.ones(len(self.ids), np.float32) if self.values is None else self.values

    def values_and_step(self) -> tuple[np.ndarray, int]:
        """For compiled code: entry `e` has the value `values[e * step]`, so that all can share a single 1."""
        return (_ONE, 0) if self.values is None else (self.values, 1)

    def take(self, rows: np.ndarray) -> Entries:
        """The given rows, in the given order."""
        lengths = self.lengths[rows]
        indptr = offsets(lengths)
        if self.width:  # whole rows copy several times faster than single entries
            at, shape = rows, (len(self), self.width)
        else:
            at, shape = np.repeat(self.indptr[rows] - indptr[:-1], lengths) + np.arange(indptr[-1]), (len(self.ids), 1)

        def pick(array: np.ndarray) -> np.ndarray:
            return array.reshape(shape).take(at, axis=0).ravel()

        return Entries(indptr, pick(self.fields), pick(self.ids), None if self.values is None else pick(self.values))

    def between(self, start: int, stop: int) -> Entries:
        """The rows from `start` up to `stop`, without copying their entries."""
        indptr = self.indptr[start : stop + 1]
        part = slice(indptr[0], indptr[-1])
        values = None if self.values is None else self.values[part]
        return Entries(indptr - indptr[0], self.fields[part], self.ids[part], values)

    def batches(self, rows: int) -> Iterator[Entries]:
        """The rows in order, that many at a time. No rows are one empty batch."""
        for start in range(0, max(len(self), 1), rows):
            yield self.between(start, start + rows)

    def where(self, keep: np.ndarray) -> Entries:
        """The rows with only the entries that the mask keeps."""
        values = None if self.values is None else self.values[keep]
        return Entries(offsets(keep)[self.indptr], self.fields[keep], self.ids[keep], values)

    def with_ids(self, ids: np.ndarray) -> Entries:
        """The rows with each entry's feature id replaced."""
        return Entries(self.indptr, self.fields, ids, self.values)

    def in_groups(self, groups: Sequence[int] | None) -> Entries:
        """The rows with field f renamed to `groups[f]`."""
        if groups is None or list(groups) == list(range(len(groups))):
            return self
        return Entries(self.indptr, np.array(groups, np.int16)[self.fields], self.ids, self.values)

    def to_matrix(self, n_features: int) -> scipy.sparse.csr_array:
        """The rows as a SciPy matrix with a column for each feature."""
        import scipy.sparse

        indptr = self.indptr.astype(np.int32 if len(self.ids) < 2**31 else np.int64)
        matrix = scipy.sparse.csr_array((self.all_values().copy(), self.ids.copy(), indptr), (len(self), n_features))
        matrix.sum_duplicates()
        return matrix

    def in_features(self, sets: Sequence[np.ndarray], n_features: int) -> list[scipy.sparse.csr_array]:
        """For each set of feature ids, the rows as a matrix with those columns."""
        is_wanted = np.zeros(n_features, bool)
        for features in sets:
            is_wanted[features] = True
        by_column = self.where(is_wanted[self.ids]).to_matrix(n_features).tocsc()
        return [by_column[:, features].tocsr() for features in sets]

    def padded(self) -> dict[str, np.ndarray]:
        """A Keras model's input: three `(rows, longest row)` arrays. Padding has the value 0."""
        lengths = self.lengths
        shape = (len(self), max(self.longest, 1))
        flat = {"fields": self.fields.astype(np.int32), "ids": self.ids, "values": self.all_values()}
        if len(self.ids) == shape[0] * shape[1]:
            return {name: array.reshape(shape) for name, array in flat.items()}
        is_real = np.arange(shape[1]) < lengths[:, None]
        batch = {name: np.zeros(shape, array.dtype) for name, array in flat.items()}
        batch["ids"][:] = self.ids[0] if len(self.ids) else 0  # so that padding touches no further table row
        for name, array in flat.items():
            batch[name][is_real] = array
        return batch

    @staticmethod
    def stack(parts: Sequence[Entries]) -> Entries:
        """The rows of all parts, one part below the other."""
        has_values = any(part.values is not None for part in parts)
        return Entries(
            offsets(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.fields for part in parts]),
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.all_values() for part in parts]) if has_values else None,
        )

    @staticmethod
    def join(parts: Sequence[Entries]) -> Entries:
        """The parts side by side: row `r` holds the entries of row `r` of every part."""
        if all(part.width for part in parts):  # the usual case, and several times faster

            def beside(arrays: Iterable[np.ndarray]) -> np.ndarray:
                return np.hstack([array.reshape(len(parts[0]), -1) for array in arrays]).ravel()

            has_values = any(part.values is not None for part in parts)
            values = beside(part.all_values() for part in parts) if has_values else None
            indptr = np.sum([part.indptr for part in parts], axis=0)
            return Entries(indptr, beside(part.fields for part in parts), beside(part.ids for part in parts), values)
        rows = np.arange(len(parts[0]) * len(parts)).reshape(len(parts), -1).T.ravel()
        woven = Entries.stack(parts).take(rows)
        return Entries(woven.indptr[:: len(parts)], woven.fields, woven.ids, woven.values)


@dataclass(frozen=True)
class Examples:
    """Rows with their targets, as float64 so that large ones stay apart, and their float32 weights.

    With several labels, the targets have a column for each, and NaN where one is missing.
    `offsets` are what each row's score holds beside the terms that are being trained, in the model's own unit.
    """

    entries: Entries
    targets: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, dtype in (("targets", np.float64), ("weights", np.float32), ("offsets", np.float32)):
            if getattr(self, name) is None and name == "offsets":
                continue
            given = np.array(getattr(self, name), dtype)
            array = _frozen(given.ravel(), dtype).reshape(given.shape)
            if len(array) != len(self.entries):
                raise InputError(f"There are {len(self.entries)} rows but {len(array)} {name}.")
            object.__setattr__(self, name, array)

    def __len__(self) -> int:
        return len(self.entries)

    def take(self, rows: np.ndarray) -> Examples:
        return self._of_rows(self.entries.take(rows), rows)

    def between(self, start: int, stop: int) -> Examples:
        return self._of_rows(self.entries.between(start, stop), slice(start, stop))

    def with_entries(self, entries: Entries) -> Examples:
        return Examples(entries, self.targets, self.weights, self.offsets)

    def relabelled(self, relabel: Relabel) -> Examples:
        """The rows with other targets and weights, and without those whose new target is NaN."""
        rows = Examples(self.entries, *relabel(self.targets, self.weights))
        is_known = ~np.isnan(by_label(rows.targets)).all(axis=0)
        return rows if is_known.all() else rows.take(np.flatnonzero(is_known))

    def _of_rows(self, entries: Entries, rows: np.ndarray | slice) -> Examples:
        offsets = None if self.offsets is None else self.offsets[rows]
        return Examples(entries, self.targets[rows], self.weights[rows], offsets)

    @staticmethod
    def stack(parts: Sequence[Examples]) -> Examples:
        """The rows of all parts, one part below the other."""
        if len(parts) == 1:
            return parts[0]
        return Examples(
            Entries.stack([part.entries for part in parts]),
            np.concatenate([part.targets for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )


def by_label(values: np.ndarray) -> np.ndarray:
    """A view of targets or scores with the shape `(labels, rows)`, whether there is one label or several."""
    return np.atleast_2d(values.T)


def offsets(lengths: np.ndarray) -> np.ndarray:
    """Running totals that start at 0: `[2, 3]` gives `[0, 2, 5]`."""
    totals = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=totals[1:])
    return totals


def _bound(array: np.ndarray, limit: int, what: str) -> int:
    if array.size == 0:
        return 0
    if array.dtype.kind in "iu":
        largest = int(array.view(f"u{array.itemsize}").max())  # read as unsigned, a negative number is a huge one
        if largest < limit and largest <= np.iinfo(array.dtype).max:
            return largest + 1
    raise InputError(f"{what} must be whole numbers from 0 to {limit - 1}.")


def _frozen(array: ArrayLike, dtype: type) -> np.ndarray:
    frozen: np.ndarray = np.ascontiguousarray(array, dtype)
    if frozen.ndim != 1:
        raise InputError(f"Expected a one-dimensional array, got shape {frozen.shape}.")
    frozen.flags.writeable = False
    return frozen


_ONE = _frozen([1], np.float32)
