"""Encoders for rows that are already sparse: SciPy matrices, and libsvm or libffm text."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from fm_keras.core.entries import MAX_FEATURES, Entries, offsets
from fm_keras.core.errors import InputError, check_number
from fm_keras.features.base import Encoder
from fm_keras.features.codes import Stamp
from fm_keras.features.encoder import FeatureEncoder
from fm_keras.io.inputs import chunks_of
from fm_keras.io.sparse_rows import SparseRows, split_keys
from fm_keras.io.table import Table

MOST_INFERRED_FIELDS = 64


class SparseEncoder(Encoder):
    """Learns which ids occur in sparse rows. Ids that it has not seen add nothing to a score.

    In libffm text each (field, id) pair is a feature of its own, so fields never share weights.
    Without fields, each run of neighbouring ids that never occur together is one field, which
    recovers the columns behind one-hot data. Values beyond 1 are scaled by their feature's largest.
    """

    kind = "sparse"

    def __init__(self) -> None:
        self.keys = np.zeros(0, np.int64)  # sorted
        self.scales = np.zeros(0, np.float32)
        self.field_starts = np.zeros(0, np.int64)  # the lowest key of each field
        self.has_fields = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a sparse matrix, or from libsvm or libffm files."""
        return self.fit_chunks(chunks_of(X, keep=True))

    def fit_chunks(self, chunks: Iterable[Any]) -> Self:
        keys: list[np.ndarray] = []
        scales: list[np.ndarray] = []
        for chunk in chunks:
            rows = sparse_rows(chunk)
            if not keys:
                self.has_fields = rows.has_fields
                self.field_starts = self.field_starts if rows.has_fields else _one_hot_blocks(rows)
            keys.append(rows.keys)
            scales.append(_largest(rows.index, rows.values, len(rows.keys)))
            if sum(map(len, keys[1:])) > 4 * len(keys[0]):
                keys, scales = ([merged] for merged in _merge(keys, scales))
        self.keys, self.scales = _merge(keys, scales)
        if not len(self.keys):
            raise InputError(f"{rows.source} has no entries to learn from.")
        if self.has_fields:
            self.field_starts = np.unique(self.keys - split_keys(self.keys)[1])
        return self

    def entries(self, rows: Any) -> Entries:
        rows = sparse_rows(rows)
        _check_fields(rows, self.has_fields)
        ids = np.searchsorted(self.keys, rows.keys).clip(max=len(self.keys) - 1).astype(np.int32)
        values = rows.values
        if (self.scales[ids] != 1).any():
            values = (1 if values is None else values) / self.scales[ids][rows.index]
        entries = Entries(rows.indptr, self.fields_of(ids).take(rows.index), ids.take(rows.index), values)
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
        seen, grown = SparseEncoder().fit_chunks(chunks), copy.copy(self)
        if seen.has_fields != self.has_fields or (
            self.has_fields and not np.isin(seen.field_starts, self.field_starts).all()
        ):
            raise InputError("The new rows have fields that the model lacks. Train a new model to use them.")
        is_new = ~np.isin(seen.keys, self.keys)
        grown.keys, grown.scales = _merge([self.keys, seen.keys[is_new]], [self.scales, seen.scales[is_new]])
        return grown, np.searchsorted(grown.keys, self.keys)

    def _state(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).tolist() for name in ("keys", "scales", "field_starts")}
        return {**arrays, "has_fields": self.has_fields}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        encoder = cls()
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
    """

    kind = "matrix"

    def __init__(self, width: int, fields: Sequence[int] | int | None = None, scaling: str | None = None) -> None:
        check_number("The width", width, 1, MAX_FEATURES // 2, whole=True)
        self.width, self.scaling = int(width), scaling
        self.fields = fields if fields is None or isinstance(fields, int) else [int(field) for field in fields]
        if isinstance(self.fields, list) and (len(self.fields) != width or min(self.fields) < 0):
            raise InputError(f"fields must give a field number from 0 up for each of the {width} columns.")
        self.has_fields = isinstance(self.fields, int)
        self.column_fields = np.zeros(width, np.int16)
        if isinstance(self.fields, list) or (fields is None and width <= MOST_INFERRED_FIELDS):
            self.column_fields[:] = self.fields or range(width)

    def entries(self, rows: Any) -> Entries:
        rows = sparse_rows(rows)
        _check_fields(rows, self.has_fields)
        if rows.width not in (None, self.width):
            raise InputError(f"The matrix has {rows.width} columns, but the model has {self.width}.")
        fields, ids = split_keys(rows.keys)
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
        top = max((int(split_keys(sparse_rows(chunk).keys)[1].max(initial=0)) for chunk in chunks), default=0)
        old_ids = np.arange(self.n_features)
        if top < self.width or isinstance(self.fields, list) or (self.fields is None and self.n_fields > 1):
            return self, old_ids
        grown = type(self)(
            top + 1, self.fields if self.has_fields or top >= MOST_INFERRED_FIELDS else [0] * (top + 1), self.scaling
        )
        return grown, old_ids // self.width * grown.width + old_ids % self.width

    def _state(self) -> dict[str, Any]:
        return {"width": self.width, "fields": self.fields, "scaling": self.scaling}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


def sparse_rows(data: Any) -> SparseRows:
    """Sparse rows as they are, or from a matrix of real values."""
    if isinstance(data, SparseRows):
        return data
    if isinstance(data, Table):
        raise InputError(
            f"{data.source} is a table, but this model takes sparse rows. Name their format with --format."
        )
    if isinstance(data, pd.DataFrame) and Stamp.KEY in data.attrs:
        encoder = getattr(data.attrs[Stamp.KEY], "encoder", None)
        if not isinstance(encoder, FeatureEncoder) or any(column.role != "log" for column in encoder.columns_):
            raise InputError(
                "This frame holds label codes, which FM(n) would multiply as if they were amounts. "
                "Build the model from the frame instead: FM(feats)."
            )
    return SparseRows.from_matrix(data if scipy.sparse.issparse(data) else np.asarray(data))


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
    distinct, index = np.unique(np.concatenate(keys), return_inverse=True)
    return distinct, _largest(index, np.concatenate(scales), len(distinct))


def _one_hot_blocks(rows: SparseRows) -> np.ndarray:
    """The first id of each run of ids that never share a row."""
    distinct, ranks = np.unique(rows.keys, return_inverse=True)
    shape = (len(rows), max(len(distinct), 1))
    pattern = scipy.sparse.csr_array(
        (np.ones(len(rows.index), bool), ranks[rows.index], rows.indptr), shape
    ).sorted_indices()
    follows = np.ones(pattern.nnz + 1, bool)
    follows[offsets(np.diff(pattern.indptr))] = False
    later = np.flatnonzero(follows)
    nearest = np.full(len(distinct), -1)  # the closest lower id that shares a row with each
    np.maximum.at(nearest, pattern.indices[later], pattern.indices[later - 1])
    starts = [0]
    for rank, neighbour in enumerate(nearest.tolist()):
        if neighbour >= starts[-1]:
            starts.append(rank)
    step = -(-len(starts) // MOST_INFERRED_FIELDS)
    return np.append(0, distinct[starts[step::step]]).astype(np.int64)
