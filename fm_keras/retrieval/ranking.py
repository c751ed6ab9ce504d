"""The best items for each query, by scoring them all, a few queries at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from fm_keras.core.blas import one_blas_thread
from fm_keras.core.cores import in_parallel

SCORES_PER_BATCH = 1 << 22


class Ranking(NamedTuple):
    """One row for each item that was found, by query and rank."""

    queries: np.ndarray
    items: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray


def best_items(
    queries: np.ndarray,
    items: np.ndarray,
    k: int,
    excluded: scipy.sparse.csr_array | None,
    allowed: scipy.sparse.csr_array | None = None,
    add_terms: Callable[[np.ndarray, slice], None] | None = None,
) -> Ranking:
    """Each query's top k by dot product, where equal scores keep the order of the items.

    `excluded` and `allowed` mark pairs of a query and an item. By default every pair is allowed.
    `add_terms` is given the products of a slice of the queries, and adds to them in place.
    """
    k, step = min(k, len(items)), max(SCORES_PER_BATCH // max(len(items), 1), 1)

    def search(start: int) -> tuple[np.ndarray, np.ndarray]:
        scores = queries[start : start + step] @ items.T
        if add_terms is not None:
            add_terms(scores, slice(start, start + step))
        if allowed is not None:
            scores[~allowed[start : start + step].toarray()] = -np.inf
        if excluded is not None:
            scores[excluded[start : start + step].nonzero()] = -np.inf
        best = np.argpartition(scores, -k, axis=1)[:, len(items) - k :] if k else np.zeros((len(scores), 0), int)
        best = np.sort(best, axis=1)
        best_scores = np.take_along_axis(scores, best, axis=1)
        order = np.argsort(-best_scores, axis=1, kind="stable")
        return np.take_along_axis(best, order, axis=1), np.take_along_axis(best_scores, order, axis=1)

    with one_blas_thread():
        parts = in_parallel(search, range(0, max(len(queries), 1), step))
    best, scores = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    rows, places = np.nonzero(scores > -np.inf)
    return Ranking(rows, best[rows, places], places + 1, scores[rows, places])


def pair_matrix(queries: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(queries), bool), (queries, items)), shape)


def recall_and_ndcg(queries: np.ndarray, ranks: np.ndarray, k: int) -> tuple[float, float]:
    """From the query and the rank of each relevant item, which is NaN if it was not found. Queries count alike."""
    _, queries, counts = np.unique(queries, return_inverse=True, return_counts=True)
    gains = np.where(ranks <= k, 1 / np.log2(1 + ranks), 0)
    best = np.cumsum(1 / np.log2(np.arange(2, min(k, counts.max()) + 2)))[np.minimum(counts, k) - 1]
    return float(np.mean(np.bincount(queries, gains > 0) / counts)), float(np.mean(np.bincount(queries, gains) / best))


def ranks_in(ranking: Ranking, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The rank of each pair, or NaN."""
    size = int(max(ranking.items.max(initial=0), items.max(initial=0))) + 1
    keys, wanted = ranking.queries.astype(np.int64) * size + ranking.items, queries.astype(np.int64) * size + items
    order = np.argsort(keys)
    keys, ranks = np.append(keys[order], -1), np.append(ranking.ranks[order], 0)
    places = np.searchsorted(keys[:-1], wanted)
    return np.where(keys[places] == wanted, ranks[places], np.nan)
