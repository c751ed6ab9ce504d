"""Ranking requests: one context, such as a user and a time, and many candidates that share it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.history import History
from fm_keras.features.encoders.odd_cells import OddCells
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.inputs import as_table
from fm_keras.io.table import Table


class Request(NamedTuple):
    """The entries of the context, as one row, and those of the candidates. No field is in both."""

    context: Entries
    candidates: Entries


def whole_rows(rows: Entries | Request) -> Entries:
    """Ordinary entries. A request's context is repeated in the row of each candidate."""
    if isinstance(rows, Entries):
        return rows
    return Entries.join([rows.context.take(np.zeros(len(rows.candidates), np.intp)), rows.candidates])


class Context:
    """A context that has been encoded once, for any number of chunks of candidates.

    Args:
        encoder: The model's.
        row: A dict or a Series by column, or any table of one row.
    """

    def __init__(self, encoder: Encoder, row: Any) -> None:
        if not isinstance(encoder, TableEncoder):
            raise InputError("A context needs a model with named columns, so one that was trained on a table.")
        self._encoder = encoder
        self._row = as_table([dict(row)] if isinstance(row, Mapping | pd.Series) else row, with_empty_rows=True)
        if len(self._row) != 1:
            raise InputError(f"The context must be one row, but {self._row.source} has {len(self._row):,}.")
        self._columns = [column for column in encoder.columns_ if self._row.find(column.name)]
        if not self._columns:
            raise InputError(f"The context has none of the model's columns: {', '.join(encoder.column_names)}")
        self._codes = encoder.encode_columns(self._row, self._columns)
        self._entries = encoder.assemble(self._codes, self._fields(self._codes))

    def request(self, candidates: Any, odd_cells: OddCells | None = None) -> Request:
        """Encode candidates, which hold the model's other columns. A history that neither has is an empty one."""
        encoder, table = self._encoder, as_table(candidates)
        if twice := [column.name for column in self._columns if table.find(column.name)]:
            raise InputError(f"Column {twice[0]!r} is in both the context and the candidates. Drop it from one.")
        others = [column for column in encoder.columns_ if column.name not in self._codes]
        if not others:
            raise InputError("The context has all of the model's columns, so nothing tells the candidates apart.")
        absent = [column for column in others if not table.find(column.name)]
        if lost := [column.name for column in absent if not isinstance(column, History)]:
            raise InputError(
                f"Neither the context nor the candidates have the column {lost[0]!r}. For a missing value, give None."
            )
        context = self._entries
        if absent:
            empty = encoder.encode_columns(Table.from_records([{column.name: "" for column in absent}]), absent)
            context = Entries.join([context, encoder.assemble(empty, self._fields(empty))])

        codes = encoder.encode_columns(table, [column for column in others if table.find(column.name)], odd_cells)
        fields = self._fields(codes, any_of_them=True)
        for names in encoder.combinations_.values():  # one with columns on both sides belongs to the candidates
            codes |= {name: self._codes[name].repeat(len(table)) for name in names if name in self._codes}
        return Request(context, encoder.assemble(codes, fields))

    def _fields(self, codes: Mapping[str, Any], any_of_them: bool = False) -> list[int]:
        """The fields of these columns, and of the combinations that are made of them alone, or of `any_of_them`."""
        made_of, has = self._encoder.combinations_, any if any_of_them else all
        names = enumerate(self._encoder.field_names)
        return [field for field, name in names if has(column in codes for column in made_of.get(name, [name]))]
