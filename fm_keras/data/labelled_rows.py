"""Rows with their labels, from files or from memory, and the first pass over them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.data.zero_weights import NOTHING_LEFT, FilesWithWeight
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.inference.timeline import row_times
from fm_keras.features.sparse import SparseEncoder
from fm_keras.features.table_encoder import TableEncoder, name_list
from fm_keras.io.files import Chunk, Files
from fm_keras.io.inputs import as_files, as_rows, is_records
from fm_keras.io.some_rows import take_rows
from fm_keras.io.table import Table
from fm_keras.targets.label_cells import LabelCells
from fm_keras.targets.labels import LabelCounts
from fm_keras.targets.several_labels import SeveralTargets, label_table, may_be_names
from fm_keras.targets.target import Target


class LabelledRows:
    """Rows with their labels, for training or validation, less those of weight zero.

    Args:
        X: Any kind of table, sparse rows, or files.
        y: A column's name, or for rows in memory one value for each. By default a usual name is tried. Several
            labels are a list of names, or a table.
        weights: The name of a column of sample weights, or for rows in memory one weight for each.
        impressions: The name of a column of impressions, or one number for each row. The label then counts clicks.
        usual: Columns to use where none are named, such as those that a model was trained with.
        features: A model's columns, none of which can be the label.

    Attributes:
        source: The files, or the one chunk in memory.
        columns: The columns that hold labels, weights and impressions.
        count: The number of rows in the files, once a pass has counted them, and 0 until then.
    """

    count = 0

    def __init__(
        self,
        X: Any,
        y: Any = None,
        weights: Any = None,
        impressions: Any = None,
        *,
        usual: Target | None = None,
        features: Collection[str] = (),
    ) -> None:
        self.source = as_rows(X)
        self.columns, labels = named_labels(y, self.source)
        self.columns = replace(self.columns, weight=_name(weights), impressions=_name(impressions))
        if usual and (usual.is_multi_label or self.columns.is_multi_label):
            self.columns = replace(usual, weight=usual.weight if labels is None else None).with_columns(self.columns)
        elif labels is None and not self.columns.is_multi_label:
            self.columns = self._with_usual(usual or Target(), features)

        arrays = [labels, _array(weights), _array(impressions)]
        if not isinstance(self.source, Files):
            cells = self.columns.cells(self.source, *arrays)
            kept = cells.rows_with_weight()
            if not len(kept):
                raise InputError(NOTHING_LEFT)
            self.source, self._cells = take_rows(self.source, kept), cells.take(kept)
        elif any(array is not None for array in arrays):
            raise InputError("With files, y, sample_weight and impressions are the names of columns.")
        elif self.columns.weight or self.columns.impressions:
            self.source = FilesWithWeight(self.source, self.columns)

    @cached_property
    def first_chunk(self) -> Chunk:
        return self.source.first() if isinstance(self.source, Files) else self.source

    @property
    def other_columns(self) -> list[str]:
        """The names of all columns but those of labels, weights and impressions."""
        table = self.first_chunk
        if not isinstance(table, Table):
            return []
        own = {table.find(name) for name in self.columns.columns}
        return [name for name in table.names if name not in own]

    def parts(self, keep: bool = False) -> Iterator[tuple[Chunk, LabelCells]]:
        """Yield each chunk with its labels, in order. With `keep`, the next pass need not parse them again."""
        if not isinstance(self.source, Files):
            yield self.source, self._cells
            return
        count = 0
        for chunk in self.source.chunks(keep):
            count += len(chunk)
            yield chunk, self.columns.cells(chunk)
        self.count = count

    def profile(self, table_encoder: TableEncoder) -> tuple[Encoder, list[LabelCounts]]:
        """A fitted encoder and the counts of each label's values, from one pass. Sparse rows get a `SparseEncoder`."""
        is_sparse = self.source.is_sparse if isinstance(self.source, Files) else not isinstance(self.source, Table)
        table_encoder.ignore = name_list(table_encoder.ignore) + self._own_columns()
        encoder = SparseEncoder() if is_sparse else table_encoder
        counts = [LabelCounts(from_files=isinstance(self.source, Files)) for _ in self.columns.each]

        def chunks() -> Iterator[Chunk]:
            for chunk, cells in self.parts(keep=True):
                for its_counts, labels in zip(counts, cells.each, strict=True):
                    its_counts.add(labels, cells.row_weights())
                yield chunk

        return encoder.fit_chunks(chunks()), counts

    def times(self, name: str, encoder: TableEncoder) -> np.ndarray:
        """A number for each row that grows with time, from a column that the encoder need not use."""
        column = next((column for column in encoder.columns_ if column.name == name), None)
        if column is None:
            assert isinstance(self.first_chunk, Table)
            others = [other for other in self.first_chunk.names if other != name]
            (column,) = TableEncoder(ignore=others, drop_uninformative=False).fit_chunks([self.first_chunk]).columns_
        return row_times((chunk for chunk, _ in self.parts(keep=True) if isinstance(chunk, Table)), column)

    def class_totals(self, target: Target) -> np.ndarray:
        """The weight of each class. A rate counts for both."""
        totals = np.zeros(len(target.class_names))
        for _, cells in self.parts(keep=True):
            targets, weights = target.read_cells(cells)
            if len(totals) == 2:
                totals += [weights @ (1 - targets), weights @ targets]
            else:
                totals += np.bincount(targets.astype(int), weights, len(totals))
        return totals

    def for_validation(self, X: Any, y: Any = None, weights: Any = None, impressions: Any = None) -> LabelledRows:
        """The rows of a validation set, whose columns are by default named as those of the training rows are."""
        return LabelledRows(X, y, weights, impressions, usual=self.columns, features=self.other_columns)

    def warn_of_unused_columns(self, used: Collection[str]) -> None:
        """Name the columns that more training of an old model will pass over."""
        table = self.first_chunk
        if not isinstance(table, Table):
            return
        known = {table.find(name) for name in used}
        if unused := [name for name in self.other_columns if name not in known]:
            warn(
                f"The model does not use {', '.join(map(repr, unused))}, and more training keeps its columns as "
                "they are. To use a new column, train a new model. To hide this, name it with --ignore or ignore=."
            )

    def _own_columns(self) -> list[str]:
        """The columns that are no features. Several labels have names even if they came as a table of their own."""
        table, names = self.first_chunk, self.columns.columns
        if not self.columns.is_multi_label:
            return names
        return [name for name in names if isinstance(table, Table) and table.find(name)]

    def _with_usual(self, usual: Target, features: Collection[str]) -> Target:
        columns = replace(usual, task="binary", classes=None).with_columns(self.columns)
        if columns.label is None:
            return columns.found_in(self.first_chunk, features)
        if not isinstance(self.source, Files | Table):
            raise InputError(f"{self.source.source} has no column {columns.label!r}. Pass the labels themselves as y.")
        return columns


def named_labels(y: Any, source: Files | Chunk) -> tuple[Target, Any]:
    """A target with the names that `y` gives the labels, and `y` itself if it holds the labels, or else None."""
    if may_be_names(y) and (isinstance(source, Files) or (isinstance(source, Table) and _are_columns(y, source))):
        return (SeveralTargets.named(y) if len(y) > 1 else Target(label=y[0])), None
    table = label_table(y)
    if table is None:
        return Target(label=_name(y)), _array(y)
    return SeveralTargets.named(table.names), table


def validation_parts(validation_data: Any) -> tuple[Any, ...]:
    """`(X, y, sample_weight, impressions)`, or the first few of those, from any form of `validation_data`."""
    if not isinstance(validation_data, tuple | list):
        return (validation_data,)
    if is_records(validation_data) and all(isinstance(row, Mapping) for row in validation_data):
        return (validation_data,)
    try:
        if files := as_files(validation_data):
            return (files,)
    except InputError:
        if len(validation_data) == 1:
            raise  # otherwise it may be a path and the names of its columns
    if not 1 <= len(validation_data) <= 4:
        raise InputError("validation_data must be (X, y), (X, y, sample_weight), or a table or path with its labels.")
    return tuple(validation_data)


def _are_columns(words: Sequence[str], table: Table) -> bool:
    """Whether these words name columns. One word for each row is the labels, unless each names its own column."""
    columns = set(map(table.find, words)) - {None}
    return len(columns) == len(words) if len(words) == len(table) else bool(columns)


def _name(argument: Any) -> str | None:
    return argument if isinstance(argument, str) else None


def _array(argument: Any) -> Any:
    return None if isinstance(argument, str) else argument
