"""The encoder for tables, as a saved model needs it: without scikit-learn, which takes long to import."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeGuard

import numpy as np
import pandas as pd

from fm_keras.compat.format_1_pickles import encoder_attributes
from fm_keras.compat.format_2_cells import stored_cells
from fm_keras.core.entries import Entries, offsets
from fm_keras.core.errors import InputError, check_number
from fm_keras.core.warnings import warn
from fm_keras.features.each_column import on_each_column
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.coding import RARE
from fm_keras.features.encoders.columns import Category, Column, Encoded, Tags
from fm_keras.features.encoders.frames import assemble, holds_codes, read_codes
from fm_keras.features.encoders.groups import FeatureGroup, PriorGroups, group_name
from fm_keras.features.encoders.history import History
from fm_keras.features.encoders.odd_cells import OddCells
from fm_keras.features.encoders.saved_columns import as_data, column_as_data, column_from_data, from_data
from fm_keras.features.inference.combinations import Combination, OwnCodes, find_combinations
from fm_keras.features.inference.declared_roles import checked_roles
from fm_keras.features.inference.fitted_column import TINY_TABLE, fit_column, profile_of
from fm_keras.features.inference.fitters import with_new_values
from fm_keras.features.inference.limits import Limits
from fm_keras.features.inference.profile import ColumnProfile
from fm_keras.features.inference.profiler import ColumnProfiler
from fm_keras.features.inference.table_profiler import (
    first_profilers,
    further_profilers,
    profile_chunks,
    warn_of_uninformative,
)
from fm_keras.io.cells import Cells
from fm_keras.io.inputs import as_table, chunks_of, has_names
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.table import Table

Names = Sequence[str] | None
_REBUILT_FROM_JSON = ("columns_", "offsets_", "_profiles", "_combinations")


class TableEncoder(Encoder):
    """Turns the columns of a table into entries. `FeatureEncoder` is its public face, and describes the arguments."""

    kind = "table"
    _reads_stored_types = True  # as formats 1 and 2 did; any new fit ends that

    def __init__(
        self,
        dense: Names = None,
        sparse: Names = None,
        multi: Names = None,
        *,
        ignore: Names = None,
        roles: Mapping[str, str] | None = None,
        history: Mapping[str, str] | None = None,
        list_separators: Mapping[str, str] | None = None,
        remainder: str = "infer",
        drop_uninformative: bool = True,
        combine: bool = False,
        dense_transform: str = "log",
        buckets: int | None = None,
        fine_grained: bool = False,
        min_count: int | None = None,
        max_categories: int = 1_000_000,
        hash_buckets: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.dense, self.sparse, self.multi, self.ignore, self.roles = dense, sparse, multi, ignore, roles
        self.history, self.combine, self.fine_grained = history, combine, fine_grained
        self.remainder, self.dense_transform, self.buckets = remainder, dense_transform, buckets
        self.min_count, self.max_categories, self.hash_buckets = min_count, max_categories, hash_buckets
        self.list_separators, self.drop_uninformative, self.verbose = list_separators, drop_uninformative, verbose

    def __getstate__(self) -> dict[str, Any]:
        """The encoder as plain data, so that a pickle names no other class. Timelines serve only the first fit."""
        state = {name: value for name, value in vars(self).items() if name not in (*_REBUILT_FROM_JSON, "timelines_")}
        return state | {"saved": self.to_json()} if hasattr(self, "columns_") else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        start = TableEncoder._from_state(json.loads(state["saved"])) if "saved" in state else TableEncoder()
        vars(self).update(vars(start) | encoder_attributes(state))
        vars(self).pop("saved", None)

    def __copy__(self) -> Self:
        """A copy that shares the fitted columns, without the detour through JSON."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn roles, vocabularies and buckets from a table, or from files in bounded memory.

        Args:
            X: Any kind of table, or files.
            y: Ignored.

        Returns:
            The fitted encoder itself.
        """
        return self.fit_chunks(chunks_of(X, keep=True))

    def fit_chunks(self, chunks: Iterable[Any]) -> Self:
        """Learn roles, vocabularies and buckets in one pass over the chunks of a table.

        Args:
            chunks: The parts of one table, as `Files.chunks` yields them.

        Returns:
            The fitted encoder itself.
        """
        profilers, rows = profile_chunks(chunks, self._new_profilers, Table.cells, self.verbose)
        self.fitted_rows, self._reads_stored_types = rows, False
        all_fitted = on_each_column(fit_column, profilers, rows, "Fitting", self.verbose)
        is_all_there_is = all(fitted.why_uninformative for fitted in all_fitted)
        drops = self.drop_uninformative and not is_all_there_is
        kept = [fitted for fitted in all_fitted if not (drops and fitted.why_uninformative)]
        self.dropped_ = [fitted.column.name for fitted in all_fitted if drops and fitted.why_uninformative]
        self._profiles = {fitted.column.name: fitted.profile for fitted in kept}
        self.timelines_ = {fitted.column.name: fitted.timeline for fitted in kept if fitted.timeline}
        columns = [fitted.column for fitted in kept]
        self._combinations = (
            self._new_combinations(columns, profilers) if self.combine and not self.hash_buckets else []
        )
        self._set_columns(columns)
        if self.drop_uninformative:
            warn_of_uninformative(all_fitted, drops)
        for fitted in kept:
            if fitted.warning:
                warn(fitted.warning)
        return self

    def entries(self, rows: Any, odd_cells: OddCells | None = None) -> Entries:
        """Encode one batch of rows that is in memory.

        Args:
            rows: Raw rows, an encoded frame, or an array of an encoded frame's values.
            odd_cells: Gathers the cells that cannot be read, so that many batches give one warning. By default
                this call warns of them.

        Returns:
            The field, the feature id and the value of each entry of each row.
        """
        if isinstance(rows, SparseRows) or (not has_names(rows) and hasattr(rows, "tocsr")):
            raise InputError(
                f"This model takes a table with the columns {', '.join(self.column_names)}, not sparse rows."
            )
        table = as_table(rows) if has_names(rows) else None
        if table is None or holds_codes(rows, table, self.columns_, self._fingerprint):
            codes = dict(
                zip(self.column_names, read_codes(rows if table is None else table, self.columns_), strict=True)
            )
        else:
            codes = self.encode_columns(table, self.columns_, odd_cells)
        return self.assemble(codes, range(self.n_fields))

    def some_entries(self, table: Table, fields: Sequence[int]) -> Entries:
        """Encode only some fields, such as those of the items in a catalogue.

        Args:
            table: Raw rows, as one chunk, which need only the columns of these fields.
            fields: Positions in `field_names`, in rising order.

        Returns:
            The entries of these fields in each row.
        """
        columns = [self.columns_[field] for field in fields if field < len(self.columns_)]
        return self.assemble(self.encode_columns(table, columns), fields)

    def encode_columns(
        self, table: Table, columns: Sequence[Column], odd_cells: OddCells | None = None
    ) -> dict[str, Any]:
        """Read some columns of raw rows, which is the first half of `entries`.

        Args:
            table: Raw rows, as one chunk.
            columns: Some of `columns_`.
            odd_cells: Gathers the cells that cannot be read. By default this call warns of them.

        Returns:
            The codes of each column, by its name.
        """

        def encode(column: Column) -> tuple[Cells, Encoded]:
            cells = self._cells(table, column.name)
            return cells, column.encode(cells)

        table.require(column.name for column in columns)
        results = on_each_column(encode, columns, len(table), "Encoding", self.verbose)
        counter = odd_cells or OddCells(columns, {column.name: self.odd_words(column.name) for column in columns})
        counter.see([cells for cells, _ in results], [encoded.is_odd for _, encoded in results])
        if odd_cells is None:
            counter.report()
        return {cells.name: encoded.codes for cells, encoded in results}

    def assemble(self, codes: Mapping[str, Any], fields: Sequence[int]) -> Entries:
        """Turn codes into entries, which is the second half of `entries`.

        Args:
            codes: Those of each column by its name, with all the columns of any combination among `fields`.
            fields: Positions in `field_names`, in rising order.

        Returns:
            The entries of these fields in each row.
        """
        all_fields, codes = self.fields, dict(codes)
        for combination in (all_fields[field] for field in fields):
            if isinstance(combination, Combination):
                parts = [one for one in self.columns_ if one.name in combination.of and _can_be_combined(one)]
                codes[combination.name] = combination.codes({one.name: one.own_codes(codes[one.name]) for one in parts})
        return assemble(all_fields, [codes[all_fields[field].name] for field in fields], self.offsets_, fields)

    @property
    def profiles(self) -> Mapping[str, ColumnProfile]:
        """The column profiles of the training data by name, for the drift monitor. Models of 0.1.0 have none."""
        return self._profiles

    def describe(self) -> pd.DataFrame:
        """Show how each column is read.

        Returns:
            A frame with a row for each field, which gives its `role` and its number of `features`.
        """
        self._check_fitted()
        rows = [(column.name, column.role, column.size) for column in self.fields]
        return pd.DataFrame(rows, columns=["column", "role", "features"]).set_index("column")

    def roles_in_words(self) -> str:
        """List the columns by role, for a log.

        Returns:
            A line of text for each role, and one for each combination of columns.
        """
        by_role: dict[str, list[str]] = {}
        for column in self.columns_:
            by_role.setdefault(column.role, []).append(column.name)
        lines = [f"Columns as {role}: {', '.join(names)}" for role, names in by_role.items()]
        lines += [f"Together they act as an id: {', '.join(one.of)}" for one in self._combinations]
        return "\n".join(lines)

    def odd_words(self, name: str) -> list[str]:
        """List the words that the training data held in place of a column's numbers or dates.

        Args:
            name: The column's name.

        Returns:
            Up to 100 words, such as `unknown`, which count as missing without a further warning.
        """
        return self._profiles[name].odd if name in self._profiles else []

    def features(self) -> pd.DataFrame:
        rows = [(column.name, label) for column in self.fields for label in column.labels()]
        return pd.DataFrame(rows, columns=["column", "value"])

    @property
    def n_features(self) -> int:
        return int(self.offsets_[-1])

    @property
    def fields(self) -> list[Column]:
        """The fitted encoder of each column, and then of each combination of columns."""
        self._check_fitted()
        return [*self.columns_, *self._combinations]

    @property
    def combinations_(self) -> dict[str, list[str]]:
        """For each field that `combine` added, the columns that it is made of."""
        return {field.name: list(field.of) for field in self.fields if isinstance(field, Combination)}

    @property
    def field_names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def column_names(self) -> list[str]:
        self._check_fitted()
        return [column.name for column in self.columns_]

    def reserved_ids(self) -> list[int]:
        return [first + i for first, column in zip(self.offsets_, self.fields, strict=False) for i in column.reserved()]

    def rare_ids(self) -> list[int]:
        ends = zip(self.offsets_[1:].tolist(), self.fields, strict=True)
        return [end - column.vocabulary.size + RARE for end, column in ends if _has_own_vocabulary(column)]

    def fields_of(self, ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets_, ids, side="right") - 1

    def prior_groups(self) -> PriorGroups:
        sizes = [(group_name(one.name, kind), size) for one in self.fields for kind, size in one.prior_groups().items()]
        return PriorGroups([name for name, _ in sizes], np.repeat(np.arange(len(sizes)), [size for _, size in sizes]))

    def groups(self) -> list[FeatureGroup]:
        groups, first = [], 0
        for field, column in enumerate(self.fields):
            for kind, size in column.groups().items():
                is_ordered = kind.endswith("buckets")
                groups.append(FeatureGroup(group_name(column.name, kind), field, first + np.arange(size), is_ordered))
                first += size
        return groups

    def histories(self) -> dict[int, int]:
        names = self.field_names
        return {field: names.index(one.of) for field, one in enumerate(self.columns_) if isinstance(one, History)}

    def extended(self, chunks: Iterable[Any]) -> tuple[Self, np.ndarray]:
        def start(table: Table) -> list[ColumnProfiler]:
            return further_profilers(table, self.columns_, self.dropped_, self._limits())

        self._check_fitted()
        profilers, rows = profile_chunks(chunks, start, self._cells, self.verbose)
        grown, columns = copy.copy(self), []
        grown._profiles, grown.fitted_rows = dict(self._profiles), self.fitted_rows and self.fitted_rows + rows
        for column, profiler in zip(self.columns_, profilers, strict=False):
            columns.append(with_new_values(column, profiler) if _has_own_vocabulary(column) else column)
            if column.name in self._profiles and rows >= TINY_TABLE:
                grown._profiles[column.name] = self._profiles[column.name].widened(profile_of(columns[-1], profiler))
        for profiler in profilers[len(columns) :]:
            if rows >= TINY_TABLE and not fit_column(profiler).why_uninformative:
                warn(
                    f"Column {profiler.name!r} carried nothing in the first fit, and was left out. In these rows it "
                    "could carry something. To use it, declare its role and fit anew."
                )
        if self._combinations:
            grown._combinations = self._with_new_values(self._combinations, self._sampled_codes(columns, profilers))
        grown._set_columns(columns)
        shifts = np.repeat((grown.offsets_ - self.offsets_)[:-1], np.diff(self.offsets_))
        return grown, np.arange(self.n_features) + shifts

    def fingerprint(self) -> str:
        return self._fingerprint

    def _check_fitted(self) -> None:
        if not hasattr(self, "columns_"):
            raise InputError("The encoder is not fitted. Call its fit method first.")

    def _set_columns(self, columns: list[Column]) -> Self:
        by_name: dict[str, Any] = {column.name: column for column in columns}
        self.columns_ = [
            replace(column, vocabulary=by_name[column.of].vocabulary) if isinstance(column, History) else column
            for column in columns
        ]
        self.offsets_ = offsets(np.array([field.size for field in [*columns, *self._combinations]]))
        self._fingerprint = super().fingerprint()
        return self

    def _new_combinations(self, columns: Sequence[Column], profilers: Sequence[ColumnProfiler]) -> list[Combination]:
        own_codes = self._sampled_codes(columns, profilers)
        return self._with_new_values(find_combinations(own_codes), own_codes)

    def _with_new_values(self, combinations: Sequence[Combination], own_codes: OwnCodes) -> list[Combination]:
        return [one.with_new_values(own_codes, self.min_count or 2, self.max_categories) for one in combinations]

    def _sampled_codes(self, columns: Sequence[Column], profilers: Sequence[ColumnProfiler]) -> OwnCodes:
        profiler_of = {profiler.name: profiler for profiler in profilers}
        return {one.name: profiler_of[one.name].sampled_codes(one) for one in columns if _can_be_combined(one)}

    def _cells(self, table: Table, name: str) -> Cells:
        if not self._reads_stored_types:
            return table.cells(name)
        return stored_cells(table, name, any(one.name == name and not one.takes_numbers for one in self.columns_))

    def _new_profilers(self, table: Table) -> list[ColumnProfiler]:
        separators = {table.spelling(str(name)): mark for name, mark in (self.list_separators or {}).items()}
        for name, mark in separators.items():
            if not isinstance(mark, str) or not mark:
                raise InputError(f"The list separator of column {name!r} must be some text, not {mark!r}.")
        sources = {table.spelling(str(name)): table.spelling(str(of)) for name, of in (self.history or {}).items()}
        roles = self._roles(table, [name for name in separators if name not in sources], sources)
        return first_profilers(table, roles, separators, sources, self._limits())

    def _limits(self) -> Limits:
        if self.buckets is not None:
            check_number("buckets", self.buckets, 2, 4096, whole=True)
        for name in ("min_count", "max_categories", "hash_buckets"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, 2**30, whole=True)
        return Limits(self.buckets, self.min_count, self.max_categories, self.hash_buckets, self.fine_grained)

    def _roles(self, table: Table, with_separator: Sequence[str], sources: Mapping[str, str]) -> dict[str, str | None]:
        """The declared role of each column to be encoded, or None where it is to be inferred."""
        if self.remainder not in ("infer", "drop"):
            raise InputError(f"remainder must be 'infer' or 'drop', not {self.remainder!r}.")
        groups = ((self.dense, self.dense_transform), (self.sparse, "category"), (self.multi, "tags"))
        declared = [(name, role) for names, role in groups for name in name_list(names)]
        declared += (self.roles or {}).items()
        declared += [(name, "tags") for name in with_separator]
        return checked_roles(table, declared, sources, name_list(self.ignore), infers_rest=self.remainder == "infer")

    def _coding(self) -> dict[str, Any]:
        limits = {name: getattr(self, name) for name in ("buckets", "min_count", "max_categories", "hash_buckets")}
        coding: dict[str, Any] = {"limits": limits, "columns": [column_as_data(column) for column in self.columns_]}
        coding |= {} if self._reads_stored_types else {"reads_stored_types": False}
        return coding | ({"combinations": list(map(as_data, self._combinations))} if self._combinations else {})

    def _state(self) -> dict[str, Any]:
        state = self._coding()
        if self._profiles:
            state["profiles"] = {name: as_data(profile) for name, profile in self._profiles.items()}
        if self.dropped_:
            state["dropped"] = self.dropped_
        if self.fitted_rows:
            state["rows"] = self.fitted_rows
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        columns = [column_from_data(spec) for spec in state["columns"]]
        history = {column.name: column.of for column in columns if isinstance(column, History)}
        roles = {column.name: column.role for column in columns if column.name not in history}
        encoder = cls(roles=roles, history=history or None, remainder="drop", **state["limits"])
        encoder._reads_stored_types = state.get("reads_stored_types", True)
        encoder._profiles = {name: ColumnProfile(**spec) for name, spec in state.get("profiles", {}).items()}
        encoder.dropped_, encoder.fitted_rows = state.get("dropped", []), state.get("rows")
        encoder._combinations = [from_data(Combination, spec) for spec in state.get("combinations", [])]
        return encoder._set_columns(columns)


def name_list(names: Any) -> list[str]:
    """A list of column names, from None, one name, or any collection of them."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _has_own_vocabulary(column: Column) -> TypeGuard[Category]:
    return isinstance(column, Category) and not isinstance(column, History)


def _can_be_combined(column: Column) -> TypeGuard[Category]:
    return isinstance(column, Category) and not isinstance(column, Tags)
