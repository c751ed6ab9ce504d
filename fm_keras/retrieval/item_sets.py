"""The items that belong to each query, such as those to leave out, from any form in which people hold them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.features.encoders.coding import Vocabulary
from fm_keras.features.events.ids import empty_vocabulary, id_numbers
from fm_keras.features.parsing.values import matches, tokens
from fm_keras.io.cells import Cells
from fm_keras.io.files import Files
from fm_keras.io.formats import FORMATS
from fm_keras.io.inputs import as_table, has_names
from fm_keras.io.sources import COMPRESSION_ENDINGS
from fm_keras.io.table import Table
from fm_keras.retrieval.ids import IdMap

FORMS = (
    "a table or file of interactions; a dict or Series from each user to their items; "
    "a list with the items of each query; or one list of items for all"
)


class Pairs(NamedTuple):
    """Items, each with the position of its query. Without `queries`, the items hold for all."""

    queries: np.ndarray | None
    items: Cells

    def each_with(self, numbers: np.ndarray, n_queries: int) -> tuple[np.ndarray, np.ndarray]:
        """The query and the item's number of every pair, given the items' numbers. Those of -1 are left out."""
        is_item = numbers >= 0
        if self.queries is None:
            return np.repeat(np.arange(n_queries), is_item.sum()), np.tile(numbers[is_item], n_queries)
        return self.queries[is_item], numbers[is_item]


class ItemSetReader:
    """Matches items to the rows of `users`.

    Args:
        users: The queries, as any kind of table.
        item_id: The item column, in a table of interactions.
        user_id: The column that names a user, or None to find it.
        catalogue: The known items, which tell an id from the name of a file.
        vocabularies: How a model compares the values of each column, where it has learnt that.
    """

    def __init__(
        self, users: Any, item_id: str, user_id: str | None, catalogue: IdMap, vocabularies: Mapping[str, Vocabulary]
    ) -> None:
        self.users = as_table(users, with_empty_rows=True)
        self._row_labels = users.index if isinstance(users, pd.DataFrame) else pd.RangeIndex(len(self.users))
        self._item_id, self._user_id, self._catalogue = item_id, user_id, catalogue
        self._vocabularies = {self.users.find(name): vocabulary for name, vocabulary in vocabularies.items()}
        self._vocabularies.pop(None, None)

    def pairs(self, items: Any) -> Pairs:
        """The items of each query. A missing user is in no pair."""
        if hasattr(type(items), "nnz"):
            raise InputError(f"A sparse matrix does not name its users and items. Give {FORMS}.")
        if self.is_table(items):
            return self._from_table(as_table(items))
        if isinstance(items, pd.Series):
            return self._from_series(items)
        if isinstance(items, Mapping):
            return self._from_dict(items)
        return self._from_list(as_list(items))

    def is_table(self, items: Any) -> bool:
        if isinstance(items, Mapping):
            return self._item_id in items or {"query", "item"} <= set(items)
        return has_names(items) or names_files(items, self._catalogue)

    def _from_table(self, table: Table) -> Pairs:
        if {"query", "item"} <= set(table.names) and not self.users.find("query"):
            rows, items = item_column(table, "item")
            return Pairs(self._positions(table.cells("query"))[rows], items)
        rows, items = item_column(table, self._item_id)
        column = self._user_id
        if column is None:
            shared = [name for name in self.users.names if table.find(name) not in (None, table.find(self._item_id))]
            if len(shared) != 1:
                raise InputError(f"Name the column that tells users apart with user_id. The two tables share: {shared}")
            column = shared[0]
        table.require([column])
        return self.by_user(column, table.cells(column), rows, items)

    def _from_series(self, series: pd.Series) -> Pairs:
        if series.index.nlevels > 1:
            raise InputError("The Series has several index levels. Make it a table of interactions with reset_index().")
        name = series.index.name
        column = None if name is None else self.users.find(str(name))
        holds_lists = any(map(pd.api.types.is_list_like, series))
        if not (holds_lists or column or name == "query"):
            return self._from_list(series.tolist())
        (rows, items), keys = _flattened(series), id_cells(series.index)
        if column:
            return self.by_user(column, keys, rows, items)
        if name == "query":
            return Pairs(self._positions(keys)[rows], items)
        if series.index.equals(self._row_labels) and name == self._row_labels.name:  # like a column of the users
            return Pairs(rows, items)
        return self.by_user(self._user_id or self._column_with(keys), keys, rows, items)

    def _from_dict(self, lists: Mapping[Any, Any]) -> Pairs:
        (rows, items), keys = _flattened(lists.values()), id_cells(lists)
        if self._user_id or not set(lists) <= set(range(len(self.users))):
            return self.by_user(self._user_id or self._column_with(keys), keys, rows, items)
        for name in self.users.names:
            own, wanted = map(pd.Index, self._numbers(name, keys))
            if own.is_unique and wanted.isin(own).all() and own.get_indexer(wanted).tolist() != list(lists):
                raise InputError(
                    f"The keys may be row positions, or values of the column {name!r}. For the second, pass "
                    f"user_id={name!r}; for the first, give a list with the items of each query."
                )
        return Pairs(self._positions(keys)[rows], items)

    def _from_list(self, values: list[Any]) -> Pairs:
        if not any(map(pd.api.types.is_list_like, values)):
            return Pairs(None, id_cells(values))
        if len(values) != len(self.users):
            raise InputError(f"There are {len(self.users)} queries, but {len(values)} lists of items. Give {FORMS}.")
        return Pairs(*_flattened(values))

    def _column_with(self, keys: Cells) -> str:
        """The column whose values these keys are. Small numbers could match any by chance."""
        names = self.users.names
        matching = [name for name in names if (np.intersect1d(*self._numbers(name, keys)) >= 0).any()]
        if len(matching) != 1 or (len(names) > 1 and matches(tokens(keys.distinct), r"^\d+$").all()):
            raise InputError(
                f"The keys, such as {keys.distinct[0].as_py()!r}, are not row positions from 0 to "
                f"{len(self.users) - 1}. If they are users, name their column with user_id: one of {', '.join(names)}."
            )
        return matching[0]

    def by_user(self, column: str, users: Cells, rows: np.ndarray, items: Cells) -> Pairs:
        """Each item goes to the queries that have its user in this column. `rows` are the items' rows of `users`."""
        self.users.require([column])
        own, theirs = self._numbers(column, users)
        queries = pd.DataFrame({"user": own, "query": np.arange(len(own))})[own >= 0]
        given = pd.DataFrame({"user": theirs[rows], "item": items.index}).drop_duplicates().reset_index(names="row")
        pairs = queries.merge(given, on="user")
        rows_of_pairs = pairs["row"].to_numpy()
        chosen = Cells(
            items.name, items.distinct, items.index[rows_of_pairs], lambda at: items.locate(rows_of_pairs[at])
        )
        return Pairs(pairs["query"].to_numpy(), chosen)

    def _numbers(self, column: str, others: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Numbers for the queries' values in this column, and alike for the other values."""
        both = [self.users.cells(column), others]
        own, theirs = id_numbers(self._vocabularies.get(self.users.find(column)) or empty_vocabulary(both), both)
        return own, theirs

    def _positions(self, queries: Cells) -> np.ndarray:
        own, positions = id_numbers(Vocabulary(), [id_cells(range(len(self.users))), queries])
        if (is_bad := (positions < 0) | (positions >= len(own))).any():
            raise InputError(
                f"The query {queries.distinct[queries.index[is_bad.argmax()]].as_py()!r} is not a row position of "
                f"the users, from 0 to {len(own) - 1}."
            )
        return positions


def names_files(values: Any, known: IdMap) -> bool:
    """Whether these are files and not ids. Text is a path if it is no known id, and exists or ends as data files do."""
    paths = values if isinstance(values, list | tuple) and values else [values]
    if all(isinstance(path, os.PathLike | Files) for path in paths):
        return True
    if not all(isinstance(path, str) and (_has_data_ending(path) or os.path.exists(path)) for path in paths):
        return False
    return bool((known.numbers(id_cells(paths)) < 0).all())


def id_cells(values: Iterable[Any]) -> Cells:
    """Ids of any types, as a column."""
    return Cells.of("id", list(values))


def _has_data_ending(path: str) -> bool:
    stem, ending = os.path.splitext(path.lower())
    return _has_data_ending(stem) if ending in COMPRESSION_ENDINGS else ending[1:] in FORMATS


def _is_one_id(value: Any) -> bool:
    return pd.api.types.is_scalar(value) or isinstance(value, UUID)


def as_list(values: Any) -> list[Any]:
    """Any collection, or one id, as a list of plain values."""
    if _is_one_id(values):
        return [values]
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    if isinstance(values, Iterable) and not isinstance(values, Mapping):
        return values.to_list() if hasattr(values, "to_list") else list(values)
    raise InputError(f"A {type(values).__name__} is not an item or a list of items. Give {FORMS}.")


def _flattened(cells: Iterable[Any]) -> tuple[np.ndarray, Cells]:
    """The items in cells of one or many, each with the position of its cell."""
    lists = [as_list(cell) for cell in cells]
    items = [item for some in lists for item in some]
    if not all(map(_is_one_id, items)):
        raise InputError(f"An item must be one id, as text or a number. Give {FORMS}.")
    return np.repeat(np.arange(len(lists)), [len(some) for some in lists]), id_cells(items)


def item_column(table: Table, name: str) -> tuple[np.ndarray, Cells]:
    """The items in a column that has one or a list in each row, each with its row."""
    table.require([name])
    cells = table.cells(name)
    return _flattened(as_list(table.raw(name))) if cells.holds_lists else (np.arange(len(table)), cells)
