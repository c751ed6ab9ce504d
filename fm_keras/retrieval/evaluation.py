"""Ranking metrics: how well lists find the relevant items."""

from typing import Any

import numpy as np

from fm_keras.core.errors import InputError, check_number
from fm_keras.io.inputs import as_table
from fm_keras.retrieval.ids import IdMap, whole_numbers
from fm_keras.retrieval.item_sets import ItemSetReader
from fm_keras.retrieval.ranking import Ranking


def ranking_metrics(
    recommendations: Any,
    users: Any,
    relevant: Any,
    item_id: str = "item",
    k: int = 10,
    user_id: str | None = None,
) -> dict[str, float]:
    """Measure lists of recommendations by their recall and their NDCG (normalised discounted cumulative gain).

    Recall is the share of a user's relevant items in the top k. NDCG sums `1 / log2(1 + rank)` over
    them, and divides by the best sum possible.

    Args:
        recommendations: What `Retriever.recommend(users)` returned, or any table or file of that.
        users: The table that `Retriever.recommend` was given.
        relevant: Held-out items, in any form that `Retriever.recommend` takes as `exclude`.
        item_id: The item column, if `relevant` is a table of interactions.
        k: Ranks beyond this count for nothing.
        user_id: The column that matches the relevant items to users, where that is not plain.

    Returns:
        A dict with keys such as `recall@10` and `ndcg@10`. Each is a mean over the users who have a relevant item.
    """
    check_number("k", k, 1, whole=True)
    table = as_table(recommendations)
    table.require(["query", "item", "rank"])
    queries, ranks = (whole_numbers(table.cells(name)) for name in ("query", "rank"))
    listed, items = IdMap.empty_for([table.cells("item")]).extended(table, "item")
    wanted = ItemSetReader(users, item_id, user_id, listed, {}).pairs(relevant)
    if not len(wanted[0]):
        raise InputError("None of these users has a relevant item.")
    recall, ndcg = recall_and_ndcg(Ranking(queries, items, -ranks, ranks), *wanted, k)
    return {f"recall@{k}": recall, f"ndcg@{k}": ndcg}


def recall_and_ndcg(ranking: Ranking, queries: np.ndarray, items: np.ndarray, k: int) -> tuple[float, float]:
    """The mean recall@k and NDCG@k of the `queries`, where `items[i]` is relevant to `queries[i]`."""
    relevant = np.unique(queries.astype(np.int64) << 32 | items)  # one number for each pair
    _, hits, places = np.intersect1d(relevant, ranking.queries << 32 | ranking.items, return_indices=True)
    gains = np.zeros(len(relevant))
    gains[hits] = (ranking.ranks[places] <= k) / np.log2(1 + ranking.ranks[places])
    _, owners, counts = np.unique(relevant >> 32, return_inverse=True, return_counts=True)
    ideal = np.cumsum(1 / np.log2(np.arange(2, min(k, counts.max()) + 2)))[np.minimum(counts, k) - 1]
    return float(np.mean(np.bincount(owners, gains > 0) / counts)), float(np.mean(np.bincount(owners, gains) / ideal))
