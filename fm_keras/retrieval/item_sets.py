"""Reads each query's excluded, allowed or relevant items, from any form in which people hold them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.features.encoders.coding import Vocabulary
from fm_keras.features.events.ids import empty_vocabulary, id_numbers
from fm_keras.features.parsing.values import matches, tokens
from fm_keras.io.arrow_columns import to_series
from fm_keras.io.cells import Cells
from fm_keras.io.files import Files
from fm_keras.io.formats import FORMATS
from fm_keras.io.inputs import as_table, has_names
from fm_keras.io.sources import COMPRESSION_ENDINGS
from fm_keras.io.table import Table
from fm_keras.retrieval.ids import IdMap, first_unknown, required_ids
from fm_keras.retrieval.ranking import Matrix, pair_matrix

FORMS = (
    "a table or file of interactions; a dict or Series from each user to their items; "
    "a list with the items of each query; or one list of items for all"
)


class Pairs(NamedTuple):
    """Items, each with the position of its query. Without `queries`, the items hold for all."""

    queries: np.ndarray | None
    items: Cells


class ItemSetReader:
    """Matches items to the queries, which are the rows of `users`.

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
        self._vocabularies, self._shape = vocabularies, (len(self.users), len(catalogue))

    def pairs(self, items: Any) -> tuple[np.ndarray, np.ndarray]:
        """The query's position and the item's number of every pair. Unknown items are numbered after the known."""
        queries, numbers = None, self._catalogue.exact_numbers(items)
        if numbers is None:
            queries, cells = self._read(items, needs_users=True)
            (numbers,) = id_numbers(self._catalogue.vocabulary, [cells])
        if queries is None:
            queries, numbers = np.repeat(np.arange(len(self.users)), len(numbers)), np.tile(numbers, len(self.users))
        return queries[numbers >= 0], numbers[numbers >= 0]

    def excluded(self, items: Any) -> Matrix:
        """A mask of the pairs of a query and a known item."""
        queries, numbers = self.pairs(items)
        is_known = numbers < len(self._catalogue)
        return pair_matrix(queries[is_known], numbers[is_known], self._shape)

    def candidates(self, items: Any, called: str, adding_method: str) -> np.ndarray | Matrix:
        """The sorted numbers of items that hold for every query, or a mask of pairs. It warns of unknown items."""
        if (numbers := self._catalogue.exact_numbers(items)) is not None:
            return np.sort(pd.unique(numbers))
        queries, cells = self._read(items, needs_users=False)
        numbers = self._catalogue.numbers(required_ids(cells))
        if not (is_known := numbers >= 0).all():
            warn(
                f"{(~is_known).sum():,} of the {called} are not known, such as {first_unknown(cells, numbers)!r}, "
                f"and cannot be listed. Add them with {adding_method}."
            )
        if queries is None:
            return np.unique(numbers[is_known])
        return pair_matrix(queries[is_known], numbers[is_known], self._shape)

    def _read(self, items: Any, needs_users: bool) -> Pairs:
        """Unless it `needs_users`, a table of items alone holds for every query."""
        if hasattr(type(items), "nnz"):
            raise InputError(f"A sparse matrix does not name its users and items. Give {FORMS}.")
        if isinstance(items, pd.Series):
            return self._from_series(items)
        if isinstance(items, Mapping) and self._item_id not in items and not {"query", "item"} <= set(items):
            return self._from_dict(items)
        if _is_table(items, self._catalogue):
            return self._from_table(as_table(items), needs_users)
        return self._from_list(_as_list(items))

    def _from_table(self, table: Table, needs_users: bool) -> Pairs:
        names, column = set(table.names), self._user_id
        if {"query", "item"} <= names and not self.users.find("query") and not (column and table.find(column)):
            rows, items = _item_column(table, "item")  # a result of `Retriever.recommend`
            return Pairs(self._positions(table.cells("query"))[rows], items)
        is_result = {"user", "item", "rank"} <= names  # of `Recommender.recommend`, whatever its own columns' names
        item = table.find(self._item_id) or ("item" if is_result else self._item_id)
        rows, items = _item_column(table, item)
        shared = [column] if column else [name for name in self.users.names if table.find(name) not in (None, item)]
        if not (needs_users or is_result or any(map(table.find, shared))):
            if len(names) > 1 and items.counts().max(initial=0) > 1:
                warn(
                    f"{table.source} repeats items, but lacks the users' columns ({', '.join(self.users.names)}), "
                    "so its items hold for every user. If it has users, give their column the same name."
                )
            return Pairs(None, items)
        if len(shared) != 1:
            raise InputError(f"Name the column that tells users apart with user_id. The two tables share: {shared}")
        theirs = "user" if is_result and not table.find(shared[0]) else shared[0]
        table.require([theirs])
        return self._by_user(shared[0], table.cells(theirs), rows, items)

    def _from_series(self, series: pd.Series) -> Pairs:
        if series.index.nlevels > 1:
            raise InputError("The Series has several index levels. Make it a table of interactions with reset_index().")
        name = series.index.name
        column = None if name is None else self.users.find(str(name))
        holds_lists = any(map(pd.api.types.is_list_like, series))
        if not (holds_lists or column or name == "query"):
            return self._from_list(series.tolist())
        (rows, items), keys = _flattened(series), _id_cells(series.index)
        if column:
            return self._by_user(column, keys, rows, items)
        if name == "query":
            return Pairs(self._positions(keys)[rows], items)
        if series.index.equals(self._row_labels) and name == self._row_labels.name:  # like a column of the users
            return Pairs(rows, items)
        return self._by_user(self._user_id or self._column_with(keys), keys, rows, items)

    def _from_dict(self, lists: Mapping[Any, Any]) -> Pairs:
        (rows, items), keys = _flattened(lists.values()), _id_cells(lists)
        if self._user_id or not set(lists) <= set(range(len(self.users))):
            return self._by_user(self._user_id or self._column_with(keys), keys, rows, items)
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
            return Pairs(None, _id_cells(values))
        if len(values) != len(self.users):
            raise InputError(f"There are {len(self.users)} queries, but {len(values)} lists of items. Give {FORMS}.")
        return Pairs(*_flattened(values))

    def _column_with(self, keys: Cells) -> str:
        """The one column of the users whose values these keys are. Small numbers could match any by chance."""
        names = self.users.names
        matching = [name for name in names if (np.intersect1d(*self._numbers(name, keys)) >= 0).any()]
        if len(matching) != 1 or (len(names) > 1 and matches(tokens(keys.distinct), r"^\d+$").all()):
            raise InputError(
                f"The keys, such as {keys.distinct[0].as_py()!r}, are not row positions from 0 to "
                f"{len(self.users) - 1}. If they are users, name their column with user_id: one of {', '.join(names)}."
            )
        return matching[0]

    def _by_user(self, column: str, users: Cells, rows: np.ndarray, items: Cells) -> Pairs:
        """Pair each item with the queries that have its user in this column. Item i has the user `users[rows[i]]`."""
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
        """Numbers for the queries' values in this column and for the other values, which are equal for equal ids."""
        both = [self.users.cells(column), others]
        learnt = (one for name, one in self._vocabularies.items() if self.users.find(name) == self.users.find(column))
        own, theirs = id_numbers(next(learnt, None) or empty_vocabulary(both), both)
        return own, theirs

    def _positions(self, queries: Cells) -> np.ndarray:
        own, positions = id_numbers(Vocabulary(), [_id_cells(range(len(self.users))), queries])
        if (is_bad := (positions < 0) | (positions >= len(own))).any():
            raise InputError(
                f"The query {queries.distinct[queries.index[is_bad.argmax()]].as_py()!r} is not a row position of "
                f"the users, from 0 to {len(own) - 1}."
            )
        return positions


def read_ids(values: Any, column: str, known: IdMap) -> pd.Series:
    """The ids in one value, in any collection of them, or in this column of a table or file."""
    if _is_table(values, known):
        return as_table(values, with_empty_rows=True).series(column)
    return to_series(values if isinstance(values, pd.Series) else _as_list(values))


def _is_table(values: Any, known: IdMap) -> bool:
    """Whether this is a table or files. Text is a path if it is no known id, and exists or ends as data files do."""
    paths = values if isinstance(values, list | tuple) and values else [values]
    if has_names(values) or all(isinstance(path, os.PathLike | Files) for path in paths):
        return True
    if not all(isinstance(path, str) and (_has_data_ending(path) or os.path.exists(path)) for path in paths):
        return False
    return bool((known.numbers(_id_cells(paths)) < 0).all())


def _id_cells(values: Iterable[Any]) -> Cells:
    return Cells.of("id", list(values))


def _has_data_ending(path: str) -> bool:
    stem, ending = os.path.splitext(path.lower())
    return _has_data_ending(stem) if ending in COMPRESSION_ENDINGS else ending[1:] in FORMATS


def _is_one_id(value: Any) -> bool:
    return pd.api.types.is_scalar(value) or isinstance(value, UUID)


def _as_list(values: Any) -> list[Any]:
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
    lists = [_as_list(cell) for cell in cells]
    items = [item for some in lists for item in some]
    if not all(map(_is_one_id, items)):
        raise InputError(f"An item must be one id, as text or a number. Give {FORMS}.")
    return np.repeat(np.arange(len(lists)), [len(some) for some in lists]), _id_cells(items)


def _item_column(table: Table, name: str) -> tuple[np.ndarray, Cells]:
    """The items in a column that has one or a list in each row, each with its row."""
    table.require([name])
    cells = table.cells(name)
    return _flattened(_as_list(table.raw(name))) if cells.holds_lists else (np.arange(len(table)), cells)
