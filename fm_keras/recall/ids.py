"""User and item ids, compared as the encoder compares them: 7, 7.0 and "7" are one id."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.errors import InputError
from fm_keras.features.cells import is_null, tokens
from fm_keras.io.cells import Cells
from fm_keras.io.table import Table


def id_tokens(cells: Cells) -> pd.Index:
    text = tokens(cells.distinct)
    cells.refuse(is_null(text), "is not an id.")
    return pd.Index(text.take(cells.index).to_pandas())


def distinct_ids(cells: Cells) -> pd.Index:
    ids = id_tokens(cells)
    if not ids.is_unique:
        row = int(ids.duplicated().argmax())
        raise InputError(f"{cells.locate(row)}: the item {ids[row]!r} is listed twice. Give one row for each item.")
    return ids


def query_item_pairs(items: Any, users: Table, item_id: str, user_id: str | None) -> pd.DataFrame:
    """Items that belong to each query, as a frame of `query` positions and `item` tokens.

    `items` is a frame of interactions, matched to the users by `user_id`; a frame of `query` and
    `item`; a list or dict with the ids of each query; or one list of ids for all.
    """
    if isinstance(items, pd.DataFrame):
        table = Table.from_frame(items)
        if {"query", "item"} <= set(table.names) and not users.find("query"):
            return pd.DataFrame({"query": items["query"].to_numpy(), "item": id_tokens(table.cells("item"))})
        shared = (
            [user_id]
            if user_id
            else [name for name in users.names if table.find(name) not in (None, table.find(item_id))]
        )
        if len(shared) != 1:
            raise InputError(f"Name the column that tells users apart with user_id. The two frames share: {shared}")
        queries = pd.DataFrame({"user": id_tokens(users.cells(shared[0])), "query": np.arange(len(users))})
        seen = pd.DataFrame({"user": id_tokens(table.cells(shared[0])), "item": id_tokens(table.cells(item_id))})
        return queries.merge(seen.drop_duplicates(), on="user")[["query", "item"]]
    if not isinstance(items, Mapping):
        lists = list(items) if pd.api.types.is_list_like(items) else [items]
        is_nested = any(map(pd.api.types.is_list_like, lists))
        if is_nested and len(lists) != len(users):
            raise InputError(f"There are {len(users)} queries, but {len(lists)} lists of items.")
        items = dict(enumerate(lists if is_nested else [lists] * len(users)))
    if not set(items) <= set(range(len(users))):
        raise InputError(f"The keys must be row positions of the users, from 0 to {len(users) - 1}.")
    queries = np.repeat(np.array(list(items), int), [len(ids) for ids in items.values()])
    flat = pd.Series([one for ids in items.values() for one in ids], dtype=object)
    return pd.DataFrame({"query": queries, "item": id_tokens(Cells.of(item_id, flat))})
