"""The encoder for tables."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fm_keras.core.entries import Entries, offsets
from fm_keras.core.errors import InputError, check_number
from fm_keras.core.progress import progress_bar
from fm_keras.features.base import Encoder
from fm_keras.features.codes import CODE_TYPE, Stamp, assemble, holds_codes, read_codes
from fm_keras.features.coding import RARE, Buckets, Vocabulary
from fm_keras.features.columns import ROLES, Category, Column, Integer
from fm_keras.features.survey import Limits, Survey
from fm_keras.io.inputs import as_frame, chunks_of
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.table import Table

Names = Sequence[str] | None


class FeatureEncoder(Encoder, TransformerMixin, BaseEstimator):
    """Turns the columns of a table into codes. It is fitted once, and then lives inside the model.

    A column that no argument names gets a role from its values; `describe()` shows the result.

    Args:
        dense: Columns of numbers, treated as `dense_transform` says.
        sparse: Columns of categories. Code 0 is missing, and code 1 is rare or unseen.
        multi: Columns of lists, or of text separated by `|`, `,` or `;`.
        ignore: Columns to leave out.
        roles: A role for any column: `category`, `integer`, `number`, `log`, `quantile`, `tags` or `date`.
        remainder: `infer` a role for the other columns, or `drop` them.
        dense_transform: `log`, `quantile` (buckets) or `number` (buckets and the standard score).
        buckets: The most quantile buckets for a column.
        min_count: Values seen less often are folded into the rare code. By default 2, and 1 below 500 rows.
        max_categories: The most values that a column keeps, commonest first.
        hash_buckets: Hash each column's values into this many features, and keep no vocabulary.
        verbose: Show a progress bar when the work takes long.
    """

    kind = "table"

    def __init__(
        self,
        dense: Names = None,
        sparse: Names = None,
        multi: Names = None,
        *,
        ignore: Names = None,
        roles: Mapping[str, str] | None = None,
        remainder: str = "infer",
        dense_transform: str = "log",
        buckets: int = 16,
        min_count: int | None = None,
        max_categories: int = 1_000_000,
        hash_buckets: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.dense, self.sparse, self.multi, self.ignore, self.roles = dense, sparse, multi, ignore, roles
        self.remainder, self.dense_transform, self.buckets = remainder, dense_transform, buckets
        self.min_count, self.max_categories, self.hash_buckets = min_count, max_categories, hash_buckets
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn roles, vocabularies and buckets from a table, or from files in bounded memory."""
        return self.fit_chunks(chunks_of(X, keep=True))

    def fit_chunks(self, chunks: Iterable[Any]) -> Self:
        surveys = self._survey(chunks, roles=None)
        return self._set_columns([survey.column() for survey in surveys])

    def transform(self, X: Any) -> pd.DataFrame:
        """The encoded frame, with the index and column names of `X`."""
        check_is_fitted(self)
        frame = as_frame(X)
        if Stamp.KEY in frame.attrs:
            raise InputError("This frame is already encoded. Pass the raw rows.")
        table, labels = Table.from_frame(frame), {str(label): label for label in frame.columns}
        encoded = {}
        for column in self._progress(self.columns_, "Encoding"):
            codes = column.encode(table.cells(column.name))
            if isinstance(codes, pa.Array):
                codes = pd.Series(codes.to_pylist(), dtype=object).to_numpy()
            elif column.n_codes is not None and column.n_codes <= np.iinfo(CODE_TYPE).max:
                codes = codes.astype(CODE_TYPE)
            encoded[labels.get(column.name, column.name)] = codes
        result = pd.DataFrame(encoded, index=frame.index)
        result.attrs[Stamp.KEY] = Stamp.of(self._fingerprint, copy.copy(self))
        return result

    def entries(self, rows: Any) -> Entries:
        """Entries from raw rows, from an encoded frame, or from an array of an encoded frame's values."""
        if isinstance(rows, SparseRows) or scipy.sparse.issparse(rows):
            raise InputError(
                f"This model takes a table with the columns {', '.join(self.field_names)}, not sparse rows."
            )
        if not isinstance(rows, Table) and holds_codes(rows, self.columns_, self._fingerprint):
            codes = read_codes(rows, self.columns_)
        else:
            table = rows if isinstance(rows, Table) else Table.from_frame(as_frame(rows))
            codes = [column.encode(table.cells(column.name)) for column in self.columns_]
        return assemble(self.columns_, codes, self.offsets_, range(self.n_fields))

    def some_entries(self, table: Table, fields: Sequence[int]) -> Entries:
        """The entries of the given fields alone, from raw rows."""
        columns = [self.columns_[field] for field in fields]
        return assemble(columns, [column.encode(table.cells(column.name)) for column in columns], self.offsets_, fields)

    def describe(self) -> pd.DataFrame:
        """Each column's role and number of features."""
        check_is_fitted(self)
        rows = [(column.name, column.role, column.size) for column in self.columns_]
        return pd.DataFrame(rows, columns=["column", "role", "features"]).set_index("column")

    def roles_in_words(self) -> str:
        groups = self.describe().groupby("role", sort=False).groups
        return "\n".join(f"Columns as {role}: {', '.join(names)}" for role, names in groups.items())

    def features(self) -> pd.DataFrame:
        rows = [(column.name, label) for column in self.columns_ for label in column.labels()]
        return pd.DataFrame(rows, columns=["column", "value"])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(self.field_names, dtype=object)

    @property
    def n_features(self) -> int:
        return int(self.offsets_[-1])

    @property
    def field_names(self) -> list[str]:
        check_is_fitted(self)
        return [column.name for column in self.columns_]

    def reserved_ids(self) -> list[int]:
        return [
            first + i for first, column in zip(self.offsets_, self.columns_, strict=False) for i in column.reserved()
        ]

    def optional_ids(self, counts: np.ndarray) -> list[int]:
        """Buckets and ranks of integer columns in which nearly every row's value has a feature of its own."""
        ids: list[int] = []
        for first, column in zip(self.offsets_.tolist(), self.columns_, strict=False):
            if isinstance(column, Integer):
                own = counts[first + column.first_own : first + column.size]
                ids += range(first, first + column.first_own) if own[RARE] < 0.02 * own.sum() else ()
        return ids

    def extended(self, chunks: Iterable[Any]) -> tuple[Self, np.ndarray]:
        surveys = self._survey(chunks, {column.name: column.role for column in self.columns_})
        columns = [
            replace(column, vocabulary=survey.vocabulary(column.vocabulary, column.role))
            if isinstance(column, Category)
            else column
            for column, survey in zip(self.columns_, surveys, strict=True)
        ]
        grown = copy.copy(self)._set_columns(columns)
        shifts = np.repeat((grown.offsets_ - self.offsets_)[:-1], np.diff(self.offsets_))
        return grown, np.arange(self.n_features) + shifts

    def fingerprint(self) -> str:
        return self._fingerprint

    def _set_columns(self, columns: list[Column]) -> Self:
        self.columns_ = columns
        self.offsets_ = offsets(np.array([column.size for column in columns]))
        self._fingerprint = super().fingerprint()
        return self

    def _survey(self, chunks: Iterable[Any], roles: Mapping[str, str | None] | None) -> list[Survey]:
        check_number("buckets", self.buckets, 2, 4096, whole=True)
        for name in ("min_count", "max_categories", "hash_buckets"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, 2**30, whole=True)
        limits = Limits(self.buckets, self.min_count, self.max_categories, self.hash_buckets)
        surveys: dict[str, Survey] = {}
        for table in chunks:
            if not isinstance(table, Table):
                raise InputError(f"{table.source} holds sparse rows, not a table. Use fk.SparseEncoder for those.")
            if not len(table):
                raise InputError(f"{table.source} has no rows.")
            if not surveys:
                surveys = {name: Survey(name, role, limits) for name, role in (roles or self._roles(table)).items()}
            for name, survey in self._progress(surveys.items(), "Fitting"):
                survey.add(table.cells(name))
        return list(surveys.values())

    def _roles(self, table: Table) -> dict[str, str | None]:
        """The declared role of each column to be encoded, or None where it is to be inferred."""
        if self.remainder not in ("infer", "drop"):
            raise InputError(f"remainder must be 'infer' or 'drop', not {self.remainder!r}.")
        groups = ((self.dense, self.dense_transform), (self.sparse, "category"), (self.multi, "tags"))
        declared = [(name, role) for names, role in groups for name in name_list(names)] + list(
            (self.roles or {}).items()
        )
        roles: dict[str, str | None] = {}
        for name, role in declared:
            if role not in ROLES:
                raise InputError(f"Column {name!r} cannot have the role {role!r}. Choose from: {', '.join(ROLES)}")
            if roles.setdefault(table.spelling(str(name)), role) != role:
                raise InputError(f"Column {name!r} is given two roles.")
        if self.remainder == "infer":
            roles = {name: roles.get(name) for name in table.names}
        for name in name_list(self.ignore):
            roles.pop(table.spelling(name), None)
        if not roles:
            raise InputError(f"{table.source} has no columns to learn from.")
        return roles

    def _progress(self, items: Any, task: str) -> Any:
        return progress_bar(task, "columns", items, wanted=self.verbose)

    def _state(self) -> dict[str, Any]:
        limits = {field.name: getattr(self, field.name) for field in fields(Limits)}
        return {"limits": limits, "columns": [{"role": column.role, **_plain(column)} for column in self.columns_]}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        columns = []
        for spec in state["columns"]:
            parts = {key: kind(**spec[key]) for key, kind in _PARTS.items() if spec.get(key)}
            columns.append(ROLES[spec.pop("role")](**spec | parts))
        roles = {column.name: column.role for column in columns}
        return cls(roles=roles, remainder="drop", **state["limits"])._set_columns(columns)


def process_feat(
    data: pd.DataFrame, dense_feats: Names = None, sparse_feats: Names = None, multi_feats: Names = None, **options: Any
) -> pd.DataFrame:
    """Fit a `FeatureEncoder` on the named columns and return them encoded. `data` is left unchanged.

    Dense columns become log(1 + x), or -1 for x <= -1, with missing as 0. Sparse columns become
    integer codes. The frame remembers its encoder, so a builder such as `FM` needs nothing else.
    With no columns named, every column is used, with an inferred role. `options` go to the encoder.
    """
    names_any = any(name_list(names) for names in (dense_feats, sparse_feats, multi_feats))
    options.setdefault("remainder", "drop" if names_any else "infer")
    return FeatureEncoder(dense_feats, sparse_feats, multi_feats, **options).fit(data).transform(data)


def name_list(names: Any) -> list[str]:
    """Column names from None, one name, or any collection of them."""
    return [] if names is None else [names] if isinstance(names, str) else [str(name) for name in names]


_PARTS: dict[str, Any] = {"vocabulary": Vocabulary, "buckets": Buckets}


def _plain(value: Any) -> Any:
    """`dataclasses.asdict` without its slow copy of every token."""
    return {field.name: _plain(getattr(value, field.name)) for field in fields(value)} if is_dataclass(value) else value
