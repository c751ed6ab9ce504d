"""How good a list of recommendations is."""

from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.errors import InputError, check_number
from fm_keras.features.events.ids import id_numbers
from fm_keras.io.inputs import as_table
from fm_keras.retrieval.ids import IdMap, whole_numbers
from fm_keras.retrieval.item_sets import ItemSetReader
from fm_keras.retrieval.ranking import recall_and_ndcg


def ranking_metrics(
    recommendations: Any,
    users: Any,
    relevant: Any,
    item_id: str = "item",
    k: int = 10,
    user_id: str | None = None,
) -> dict[str, float]:
    """recall@k and NDCG@k, averaged over the users who have a relevant item.

    Recall is the share of a user's relevant items in the top k. NDCG sums 1 / log2(1 + rank) over
    them, and divides by the best sum possible.

    Args:
        recommendations: What `Retriever.recommend(users)` returned, or any table or file of that.
        users: The table that it was given.
        relevant: Held-out items, in any form that `exclude` takes.
        item_id: The item column, if `relevant` is a table of interactions.
        k: Ranks beyond this count for nothing.
        user_id: As for `recommend`.
    """
    check_number("k", k, 1, whole=True)
    table = as_table(recommendations)
    table.require(["query", "item", "rank"])
    found = pd.DataFrame({name: whole_numbers(table.cells(name)) for name in ("query", "rank")})
    listed, found["item"] = IdMap.empty_for([table.cells("item")]).extended(table, "item")
    queries = ItemSetReader(users, item_id, user_id, listed, {})
    pairs = queries.pairs(relevant)
    (numbers,) = id_numbers(listed.vocabulary, [pairs.items])
    truth = pd.DataFrame(np.column_stack(pairs.each_with(numbers, len(queries.users))), columns=["query", "item"])
    if truth.empty:
        raise InputError("None of these users has a relevant item.")
    ranks = truth.drop_duplicates().merge(found[found["rank"] <= k], how="left", on=["query", "item"])
    recall, ndcg = recall_and_ndcg(ranks["query"].to_numpy(), ranks["rank"].to_numpy(float), k)
    return {f"recall@{k}": recall, f"ndcg@{k}": ndcg}
