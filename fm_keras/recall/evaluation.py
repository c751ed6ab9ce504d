"""How good a list of recommendations is."""

from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.errors import InputError
from fm_keras.io.cells import Cells
from fm_keras.io.table import Table
from fm_keras.recall.ids import id_tokens, query_item_pairs


def ranking_metrics(
    recommendations: pd.DataFrame,
    users: pd.DataFrame,
    relevant: Any,
    item_id: str = "item",
    k: int = 10,
    user_id: str | None = None,
) -> dict[str, float]:
    """recall@k and NDCG@k, averaged over the users who have a relevant item.

    Recall is the share of a user's relevant items in the top k. NDCG sums 1 / log2(1 + rank) over
    them, and divides by the best sum possible.

    Args:
        recommendations: What `Retriever.recommend(users)` returned.
        users: The frame that it was given.
        relevant: Held-out items, in any form that `exclude` takes.
        item_id: The item column, if `relevant` is a frame of interactions.
        k: Ranks beyond this count for nothing.
        user_id: As for `recommend`.
    """
    truth = query_item_pairs(relevant, Table.from_frame(users), item_id, user_id).drop_duplicates()
    if truth.empty:
        raise InputError("None of these users has a relevant item.")
    top = recommendations[recommendations["rank"] <= k]
    ranks = truth.merge(top.assign(item=id_tokens(Cells.of(item_id, top["item"]))), how="left", on=["query", "item"])
    by_query = ranks.assign(gain=1 / np.log2(1 + ranks["rank"])).groupby("query")["gain"]
    best = np.cumsum(1 / np.log2(np.arange(2, k + 2)))[np.minimum(by_query.size(), k) - 1]
    return {
        f"recall@{k}": float((by_query.count() / by_query.size()).mean()),
        f"ndcg@{k}": float((by_query.sum() / best).mean()),
    }
