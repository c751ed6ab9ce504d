"""Encoders for rows that are already sparse: SciPy matrices, and libsvm or libffm text."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fm_keras.compat.format_1_encoders import MATRIX_ARGUMENTS, was_fitted_on_text
from fm_keras.core.entries import MAX_FEATURES, Entries
from fm_keras.core.errors import InputError, check_number
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.frames import Stamp
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.inputs import chunks_of
from fm_keras.io.sparse_rows import SparseRows, split_keys
from fm_keras.io.table import Table

MOST_INFERRED_FIELDS = 64
NUMBERING_ADVICE = (
    "Give the rows in the form that the model was trained on (fk.read_sparse reads a file as it is). Or, in Python, "
    "set model.encoder.zero_based to True if column 0 is the id 0, and to False if it is the id 1; save keeps that."
)


class SparseEncoder(Encoder):
    """Learns which ids occur in sparse rows. Ids that it has not seen add nothing to a score.

    In libffm text each (field, id) pair is a feature of its own, so fields never share weights.
    Without fields, each run of neighbouring ids that never occur together is one field, which
    recovers the columns behind one-hot data. Values beyond 1 are scaled by their feature's largest.

    Args:
        zero_based: For a model that gets both text and matrices: whether column 0 is the id 0, or
            else the id 1. By default, rows in the other form are refused unless they show which.
    """

    kind = "sparse"

    def __init__(self, zero_based: bool | None = None) -> None:
        self.zero_based = zero_based
        self.fitted_on: str | None = None  # "text" or "matrix"; format 1 did not save it
        self.keys = np.zeros(0, np.int64)  # sorted
        self.scales = np.zeros(0, np.float32)
        self.field_starts = np.zeros(0, np.int64)  # the lowest key of each field
        self.has_fields = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the ids, their fields and their scales.

        Args:
            X: A sparse matrix, rows from `read_sparse`, or libsvm or libffm files.
            y: Ignored.

        Returns:
            The fitted encoder itself.
        """
        return self.fit_chunks(chunks_of(X, keep=True))

    def fit_chunks(self, chunks: Iterable[Any]) -> Self:
        """Learn the ids, their fields and their scales in one pass over chunks of rows.

        Args:
            chunks: Matrices, or sparse rows as `Files.chunks` yields them.

        Returns:
            The fitted encoder itself.
        """
        keys: list[np.ndarray] = []
        scales: list[np.ndarray] = []
        for chunk in chunks:
            rows = sparse_rows(chunk)
            if not keys:
                self.has_fields, self.fitted_on = rows.has_fields, _form_of(rows)
                self.field_starts = self.field_starts if rows.has_fields else _one_hot_blocks(rows)
            keys.append(rows.keys)
            scales.append(_largest(rows.index, rows.values, len(rows.keys)))
            if sum(map(len, keys[1:])) > 4 * len(keys[0]):
                merged_keys, merged_scales = _merge(keys, scales)
                keys, scales = [merged_keys], [merged_scales]
        self.keys, self.scales = _merge(keys, scales)
        if not len(self.keys):
            raise InputError(f"{rows.source} has no entries to learn from.")
        if self.has_fields:
            self.field_starts = np.unique(self.keys - split_keys(self.keys)[1])
        return self

    def entries(self, rows: Any) -> Entries:
        rows = sparse_rows(rows)
        _check_fields(rows, self.has_fields)
        rows = self._in_own_numbering(rows)
        ids, fields = np.empty(len(rows.keys), np.int32), np.empty(len(rows.keys), np.int16)
        in_order = np.argsort(rows.keys)  # sorted keys are found much faster
        sorted_ids = np.searchsorted(self.keys, rows.keys[in_order]).clip(max=len(self.keys) - 1)
        ids[in_order], fields[in_order] = sorted_ids, self.fields_of(sorted_ids)
        values = rows.values
        if (self.scales[ids] != 1).any():
            values = (1 if values is None else values) / self.scales[ids][rows.index]
        index = rows.index.astype(np.intp)  # which each `take` would otherwise do
        entries = Entries(rows.indptr, fields.take(index), ids.take(index), values)
        is_known = self.keys[ids] == rows.keys
        return entries if is_known.all() else entries.where(is_known[rows.index])

    def fields_of(self, ids: np.ndarray) -> np.ndarray:
        return (np.searchsorted(self.field_starts, self.keys[ids], side="right") - 1).astype(np.int16)

    @property
    def n_features(self) -> int:
        return len(self.keys)

    @property
    def field_names(self) -> list[str]:
        fields, ids = split_keys(self.field_starts)
        return [f"field {field}" for field in fields] if self.has_fields else [f"ids from {first}" for first in ids]

    def features(self) -> pd.DataFrame:
        columns = np.array(self.field_names)[self.fields_of(np.arange(self.n_features))]
        return pd.DataFrame({"column": columns, "value": split_keys(self.keys)[1]})

    def extended(self, chunks: Iterable[Any]) -> tuple[Self, np.ndarray]:
        seen = SparseEncoder().fit_chunks(self._in_own_numbering(sparse_rows(chunk)) for chunk in chunks)
        grown = copy.copy(self)
        if seen.has_fields != self.has_fields or (
            self.has_fields and not np.isin(seen.field_starts, self.field_starts).all()
        ):
            raise InputError("The new rows have fields that the model lacks. Train a new model to use them.")
        is_new = ~np.isin(seen.keys, self.keys)
        grown.keys, grown.scales = _merge([self.keys, seen.keys[is_new]], [self.scales, seen.scales[is_new]])
        return grown, np.searchsorted(grown.keys, self.keys)

    def _in_own_numbering(self, rows: SparseRows) -> SparseRows:
        """The rows with the model's ids. scikit-learn makes the id j of a file its column j or j - 1."""
        form = _form_of(rows)
        if self.has_fields or rows.has_fields or form == self.fitted_on or not len(rows.keys):
            return rows
        if self.fitted_on is None and not was_fitted_on_text(self.keys, rows.width):
            return rows
        step = 1 if form == "matrix" else -1  # to the model's numbers, if the text counts from 1
        lowest, highest = rows.keys.min(), rows.keys.max()
        if self.zero_based is not None:
            return rows if self.zero_based else _renumbered(rows, step)
        if (form == "text" and lowest == 0) or (lowest, highest) == (self.keys[0], self.keys[-1]):
            return rows
        if (lowest + step, highest + step) == (self.keys[0], self.keys[-1]):
            return _renumbered(rows, step)
        trained_on = "the ids of a text file" if form == "matrix" else "the columns of a matrix"
        raise InputError(
            f"{rows.source} may be numbered from 0 or from 1: the model was trained on {trained_on}, and "
            f"scikit-learn moves ids down by one if a file has no id 0. {NUMBERING_ADVICE}"
        )

    def _state(self) -> dict[str, Any]:
        state = {name: getattr(self, name).tolist() for name in ("keys", "scales", "field_starts")}
        state["has_fields"] = self.has_fields
        for name in ("fitted_on", "zero_based"):  # only if set, so that an older encoder keeps its fingerprint
            if getattr(self, name) is not None:
                state[name] = getattr(self, name)
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        encoder = cls(state.get("zero_based"))
        encoder.fitted_on = state.get("fitted_on")
        encoder.keys, encoder.field_starts = (np.array(state[name], np.int64) for name in ("keys", "field_starts"))
        encoder.scales, encoder.has_fields = np.array(state["scales"], np.float32), state["has_fields"]
        return encoder


class MatrixEncoder(Encoder):
    """Takes column j of a matrix, or id j of a sparse file, as feature j. `FM(n)` uses one.

    Args:
        width: The number of columns. Larger ids in a file add nothing to a score.
        fields: The field of each column; or, for libffm rows that carry their own, how many there
            are. By default each of up to 64 columns is a field, and more are all in one.
        scaling: `unit` divides each row by its length, as libffm and xLearn do. `xlearn-fm` doubles
            the features, since xLearn's FM divides by the length in one term and by its square in the other.
        zero_based: False if files count from 1, so that the id 1 is column 0. By default the id 0 is,
            and a file is refused if it has no id 0 and ends just one past the last column.
        other_fields: What becomes of a libffm entry in a field that the model lacks: `drop` it, or
            `keep` it, in the last field.
    """

    kind = "matrix"

    def __init__(
        self,
        width: int,
        fields: Sequence[int] | int | None = None,
        scaling: str | None = None,
        *,
        zero_based: bool | None = None,
        other_fields: str = "drop",
    ) -> None:
        check_number("The width", width, 1, MAX_FEATURES // 2, whole=True)
        if other_fields not in ("drop", "keep"):
            raise InputError(f"other_fields must be 'drop' or 'keep', not {other_fields!r}.")
        self.width, self.scaling, self.zero_based, self.other_fields = int(width), scaling, zero_based, other_fields
        self.fields = fields if fields is None or isinstance(fields, int) else [int(field) for field in fields]
        if isinstance(self.fields, list) and (len(self.fields) != width or min(self.fields) < 0):
            raise InputError(f"fields must give a field number from 0 up for each of the {width} columns.")
        self.has_fields = isinstance(self.fields, int)
        self.column_fields = np.zeros(width, np.int16)
        if isinstance(self.fields, list) or (fields is None and width <= MOST_INFERRED_FIELDS):
            self.column_fields[:] = self.fields or range(width)

    def entries(self, rows: Any) -> Entries:
        rows = sparse_rows(rows)
        self._check(rows)
        fields, ids = split_keys(self._as_columns(rows).keys)
        if self.other_fields == "keep":
            fields = np.minimum(fields, self.n_fields - 1)
        is_known = (ids < self.width) & ((fields < self.n_fields) | (not self.has_fields))
        ids = ids * is_known
        fields = fields * is_known if self.has_fields else self.column_fields[ids]
        entries = Entries(rows.indptr, fields[rows.index], ids[rows.index], rows.values)
        parts = [entries]
        if self.scaling:
            values, row_numbers = entries.all_values().astype(np.float64), entries.row_numbers()
            length = np.sqrt(np.bincount(row_numbers, values**2))[row_numbers]
            parts = [
                Entries(entries.indptr, entries.fields, entries.ids + i * self.width, values / length ** (i + 1))
                for i in range(self.n_features // self.width)
            ]
        parts = [part if is_known.all() else part.where(is_known[rows.index]) for part in parts]
        return parts[0] if len(parts) == 1 else Entries.join(parts)

    def fields_of(self, ids: np.ndarray) -> np.ndarray:
        return self.column_fields[ids % self.width]

    @property
    def n_features(self) -> int:
        return self.width * (2 if self.scaling == "xlearn-fm" else 1)

    @property
    def field_names(self) -> list[str]:
        count = self.fields if isinstance(self.fields, int) else int(self.column_fields.max()) + 1
        return [f"field {field}" for field in range(count)]

    def features(self) -> pd.DataFrame:
        ids = np.arange(self.n_features) % self.width
        return pd.DataFrame({"column": np.array(self.field_names)[self.column_fields[ids]], "value": ids})

    def extended(self, chunks: Iterable[Any]) -> tuple[Self, np.ndarray]:
        top = 0
        for rows in map(sparse_rows, chunks):
            _, ids = split_keys(self._as_columns(rows).keys)
            top = max(top, int(ids.max(initial=0)))
        old_ids = np.arange(self.n_features)
        if top < self.width or isinstance(self.fields, list) or (self.fields is None and self.n_fields > 1):
            return self, old_ids
        fields = self.fields if self.has_fields or top >= MOST_INFERRED_FIELDS else [0] * (top + 1)
        grown = type(self)(top + 1, fields, self.scaling, zero_based=self.zero_based, other_fields=self.other_fields)
        return grown, old_ids // self.width * grown.width + old_ids % self.width

    def _check(self, rows: SparseRows) -> None:
        # As in xLearn, either form will do if the model tells no fields apart. Its last is for the others.
        takes_either = self.other_fields == "keep" and (not self.has_fields or self.n_fields <= 2)
        if not takes_either:
            _check_fields(rows, self.has_fields)
        if rows.width not in (None, self.width):
            raise InputError(f"The matrix has {rows.width} columns, but the model has {self.width}.")

    def _as_columns(self, rows: SparseRows) -> SparseRows:
        """The rows with the ids of a libsvm file as column numbers."""
        if self.zero_based or rows.has_fields or _form_of(rows) == "matrix" or not len(rows.keys):
            return rows
        if self.zero_based is not None:
            return _renumbered(rows, -1)
        if rows.keys.min() > 0 and rows.keys.max() == self.width:
            raise InputError(
                f"{rows.source} seems to be numbered from 1: its ids end at {self.width}, and the model's columns "
                f"at {self.width - 1}. {NUMBERING_ADVICE}"
            )
        return rows

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"width": self.width, "fields": self.fields, "scaling": self.scaling}
        for name, value in MATRIX_ARGUMENTS.items():
            if getattr(self, name) != value:
                state[name] = getattr(self, name)
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**MATRIX_ARGUMENTS | state)


def sparse_rows(data: Any) -> SparseRows:
    """The data as `SparseRows`, which it may be already. Tables and frames of label codes are refused."""
    if isinstance(data, SparseRows):
        return data
    if isinstance(data, Table):
        raise InputError(
            f"{data.source} is a table, but this model takes sparse rows. Name their format with --format."
        )
    if isinstance(data, pd.DataFrame) and Stamp.KEY in data.attrs:
        encoder = getattr(data.attrs[Stamp.KEY], "encoder", None)
        if not isinstance(encoder, TableEncoder) or any(column.role != "log" for column in encoder.columns_):
            raise InputError(
                "This frame holds label codes, which FM(n) would multiply as if they were amounts. "
                "Build the model from the frame instead: FM(feats)."
            )
    return SparseRows.from_matrix(data if hasattr(data, "tocsr") else np.asarray(data))


def _form_of(rows: SparseRows) -> str:
    return "text" if rows.width is None else "matrix"


def _renumbered(rows: SparseRows, step: int) -> SparseRows:
    if rows.keys.min() + step < 0:
        raise InputError(f"{rows.source} has the id 0, but zero_based=False says that ids count from 1.")
    return replace(rows, keys=rows.keys + step)


def _check_fields(rows: SparseRows, expected: bool) -> None:
    if rows.has_fields != expected:
        form = "field:id:value (libffm)" if expected else "id:value (libsvm, or a matrix)"
        raise InputError(f"{rows.source} is not in the form that the model was trained on: {form}.")


def _largest(index: np.ndarray, values: np.ndarray | None, count: int) -> np.ndarray:
    """The largest magnitude under each index, and at least 1."""
    largest = np.ones(count, np.float32)
    if values is not None:
        np.maximum.at(largest, index, np.abs(values))
    return largest


def _merge(keys: list[np.ndarray], scales: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in order, and the largest scale of each. Most scales are 1, and need no search."""
    all_keys, all_scales = np.concatenate(keys), np.concatenate(scales)
    in_order, is_scaled = np.sort(all_keys), all_scales > 1
    distinct = in_order[np.diff(in_order, prepend=-1) > 0]
    return distinct, _largest(np.searchsorted(distinct, all_keys[is_scaled]), all_scales[is_scaled], len(distinct))


def _one_hot_blocks(rows: SparseRows) -> np.ndarray:
    """The first id of each run of ids that never share a row."""
    distinct, ranks = np.unique(rows.keys, return_inverse=True)
    row_of = np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
    in_order = np.sort(row_of * len(distinct) + ranks[rows.index]) - row_of * len(distinct)  # within each row
    later = np.flatnonzero(row_of[1:] == row_of[:-1]) + 1
    nearest = np.full(len(distinct), -1)  # the closest lower id that shares a row with each
    np.maximum.at(nearest, in_order[later], in_order[later - 1])
    starts = [0]
    for rank, neighbour in enumerate(nearest.tolist()):
        if neighbour >= starts[-1]:
            starts.append(rank)
    step = -(-len(starts) // MOST_INFERRED_FIELDS)
    return np.append(0, distinct[starts[step::step]]).astype(np.int64)
