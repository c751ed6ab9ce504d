"""The items that belong to each query, such as those to leave out, from any form in which people hold them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.io.cells import Cells
from fm_keras.io.inputs import as_files, as_table, has_names
from fm_keras.io.table import Table
from fm_keras.recall.ids import optional_tokens

FORMS = (
    "a table or file of interactions; a dict or Series from each user to their items; "
    "a list with the items of each query; or one list of items for all"
)


class UserItems:
    """Matches items to the rows of `users`.

    Args:
        users: The queries, as any kind of table.
        item_id: The item column, in a table of interactions.
        user_id: The column that names a user, or None to find it.
        catalogue: Tokens of known items, which tell an id from the name of a file.
    """

    def __init__(self, users: Any, item_id: str, user_id: str | None, catalogue: pd.Index) -> None:
        self.users = as_table(users, with_empty_rows=True)
        self._row_labels = users.index if isinstance(users, pd.DataFrame) else pd.RangeIndex(len(self.users))
        self._item_id, self._user_id, self._catalogue = item_id, user_id, catalogue

    def pairs(self, items: Any) -> pd.DataFrame:
        """A frame of `query` positions and `item` tokens. A missing user or item is in no pair."""
        if hasattr(type(items), "nnz"):
            raise InputError(f"A sparse matrix does not name its users and items. Give {FORMS}.")
        if self._is_table(items):
            return self._from_table(as_table(items))
        if isinstance(items, pd.Series):
            return self._from_series(items)
        if isinstance(items, Mapping):
            return self._from_dict(items)
        return self._from_list(as_list(items))

    def _is_table(self, items: Any) -> bool:
        if isinstance(items, Mapping):
            return self._item_id in items or {"query", "item"} <= set(items)
        if isinstance(items, str):
            return not _tokens([items]).isin(self._catalogue).any()
        if isinstance(items, list | tuple) and items and all(isinstance(one, str) for one in items):
            return all(map(os.path.isfile, items)) and not _tokens(items).isin(self._catalogue).any()
        return has_names(items) or as_files(items) is not None

    def _from_table(self, table: Table) -> pd.DataFrame:
        if {"query", "item"} <= set(table.names) and not self.users.find("query"):
            rows, items = _item_column(table, "item")
            return self._by_position(optional_tokens(table.cells("query")).take(rows), items)
        rows, items = _item_column(table, self._item_id)
        column = self._user_id
        if column is None:
            shared = [name for name in self.users.names if table.find(name) not in (None, table.find(self._item_id))]
            if len(shared) != 1:
                raise InputError(f"Name the column that tells users apart with user_id. The two tables share: {shared}")
            column = shared[0]
        table.require([column])
        return self._by_user(column, optional_tokens(table.cells(column)).take(rows), items)

    def _from_series(self, series: pd.Series) -> pd.DataFrame:
        if series.index.nlevels > 1:
            raise InputError("The Series has several index levels. Make it a table of interactions with reset_index().")
        name = series.index.name
        column = None if name is None else self.users.find(str(name))
        holds_lists = any(map(pd.api.types.is_list_like, series))
        if not (holds_lists or column or name == "query"):
            return self._from_list(series.tolist())
        rows, items = _flattened(series)
        keys = _tokens(series.index).take(rows)
        if column:
            return self._by_user(column, keys, items)
        if name == "query":
            return self._by_position(keys, items)
        if series.index.equals(self._row_labels) and name == self._row_labels.name:  # like a column of the users
            return _pairs(rows, items)
        return self._by_user(self._user_id or self._column_with(_tokens(series.index)), keys, items)

    def _from_dict(self, lists: Mapping[Any, Any]) -> pd.DataFrame:
        rows, items = _flattened(lists.values())
        keys = _tokens(lists)
        if self._user_id:
            return self._by_user(self._user_id, keys.take(rows), items)
        if not set(lists) <= set(range(len(self.users))):
            return self._by_user(self._column_with(keys), keys.take(rows), items)
        for name in self.users.names:
            ids = optional_tokens(self.users.cells(name))
            if ids.is_unique and keys.isin(ids).all() and ids.get_indexer(keys).tolist() != list(lists):
                raise InputError(
                    f"The keys may be row positions, or values of the column {name!r}. For the second, pass "
                    f"user_id={name!r}; for the first, give a list with the items of each query."
                )
        return self._by_position(keys.take(rows), items)

    def _from_list(self, values: list[Any]) -> pd.DataFrame:
        count = len(self.users)
        if not any(map(pd.api.types.is_list_like, values)):
            _, items = _flattened(values)
            return _pairs(np.repeat(np.arange(count), len(items)), items.take(np.tile(np.arange(len(items)), count)))
        if len(values) != count:
            raise InputError(f"There are {count} queries, but {len(values)} lists of items. Give {FORMS}.")
        return _pairs(*_flattened(values))

    def _column_with(self, keys: pd.Index) -> str:
        """The column whose values these keys are. Small numbers could match any by chance."""
        names = self.users.names
        matching = [name for name in names if keys.isin(optional_tokens(self.users.cells(name))).any()]
        if len(matching) != 1 or (len(names) > 1 and keys.str.isdigit().all()):
            raise InputError(
                f"The keys, such as {keys[0]!r}, are not row positions from 0 to {len(self.users) - 1}. "
                f"If they are users, name their column with user_id: one of {', '.join(names)}."
            )
        return matching[0]

    def _by_user(self, column: str, users: pd.Index, items: pd.Index) -> pd.DataFrame:
        self.users.require([column])
        queries = pd.DataFrame({"user": optional_tokens(self.users.cells(column)), "query": np.arange(len(self.users))})
        seen = pd.DataFrame({"user": users, "item": items}).dropna().drop_duplicates()
        return queries.merge(seen, on="user")[["query", "item"]]

    def _by_position(self, queries: pd.Index, items: pd.Index) -> pd.DataFrame:
        positions = _tokens(range(len(self.users))).get_indexer(queries)
        if (positions < 0).any():
            raise InputError(
                f"The query {queries[positions.argmin()]!r} is not a row position of the users, "
                f"from 0 to {len(self.users) - 1}."
            )
        return _pairs(positions, items)


def _pairs(queries: np.ndarray, items: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({"query": queries, "item": items}).dropna()


def _tokens(values: Iterable[Any]) -> pd.Index:
    return optional_tokens(Cells.of("id", pd.Series(list(values), dtype=object)))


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


def _flattened(cells: Iterable[Any]) -> tuple[np.ndarray, pd.Index]:
    """The items in cells of one or many, each with the position of its cell."""
    lists = [as_list(cell) for cell in cells]
    items = [item for some in lists for item in some]
    if not all(map(_is_one_id, items)):
        raise InputError(f"An item must be one id, as text or a number. Give {FORMS}.")
    return np.repeat(np.arange(len(lists)), [len(some) for some in lists]), _tokens(items)


def _item_column(table: Table, name: str) -> tuple[np.ndarray, pd.Index]:
    table.require([name])
    cells = table.cells(name)
    if cells.holds_lists:
        return _flattened(as_list(table.raw(name)))
    return np.arange(len(table)), optional_tokens(cells)
