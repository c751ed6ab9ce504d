"""Exact top-k search. Queries and items are known here only by their numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse

from fm_keras.core.blas import one_blas_thread
from fm_keras.core.cores import in_parallel
from fm_keras.retrieval.crosses import SpanningCrosses

SCORES_PER_TILE = 1 << 21  # 8 MB, which stays in the cache between the product and the search
TILE_WIDTH_PER_RANK = 1000  # items; each tile's top k are merged, so it must be much wider than k
FEW_CANDIDATES = 5000  # One request for so few is scored before tiles would be set up.
PAIRS_PER_BATCH = 1 << 15  # each holds a copy of two vectors

Matrix: TypeAlias = scipy.sparse.csr_array


class Ranking(NamedTuple):
    """Each query's best items, with one element for each item, in the order of the ranks. Those start at 1."""

    queries: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray

    @staticmethod
    def stack(parts: Sequence[Ranking]) -> Ranking:
        """The elements of all parts, one part after the other."""
        empty = Ranking(np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32), np.zeros(0, int))
        return parts[0] if len(parts) == 1 else Ranking(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def to_frame(self, item_ids: pd.Index, name: str = "query", query_ids: pd.Series | None = None) -> pd.DataFrame:
        """The frame that callers get. Its first column has the queries' ids, or else their positions."""
        queries = self.queries if query_ids is None else query_ids.array.take(self.queries)
        columns = {name: queries, "item": item_ids.array.take(self.items), "rank": self.ranks, "score": self.scores}
        return pd.DataFrame(columns, copy=False)


@dataclass(frozen=True)
class ScoreMatrix:
    """The score of every query for every item, computed on demand: their vectors' dot product, plus any crosses.

    Attributes:
        query_keys: Each query's part of its key in each of the `crosses`.
    """

    queries: np.ndarray
    items: np.ndarray
    crosses: SpanningCrosses | None = None
    query_keys: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def of_items(self, items: np.ndarray) -> ScoreMatrix:
        """The matrix with the columns of these items alone."""
        return replace(self, items=self.items[items], crosses=self.crosses and self.crosses.of_items(items))

    def tile(self, queries: slice, items: slice) -> np.ndarray:
        """A block of the scores. With crosses, it must span all items."""
        scores = self.queries[queries] @ self.items[items].T
        if self.crosses:
            self.crosses.add_to(scores, self.query_keys[queries])
        return scores

    def at(self, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score of each pair `queries[i]` and `items[i]`."""
        scores = np.einsum("pk,pk->p", self.queries[queries], self.items[items])
        return scores + self.crosses.at(self.query_keys[queries], items) if self.crosses else scores


def best_items(
    scores: ScoreMatrix, k: int, excluded: Matrix | None = None, candidates: np.ndarray | Matrix | None = None
) -> Ranking:
    """Each query's top k. Equal scores keep the order of the items.

    Args:
        excluded: A mask of the pairs of a query and an item to leave out.
        candidates: The only items to score: sorted numbers that hold for every query, or a mask of pairs.
    """
    if candidates is None:
        return _best_of_all(scores, k, excluded)
    if not isinstance(candidates, np.ndarray):
        return _best_of_pairs(scores, k, candidates if excluded is None else candidates > excluded)
    if len(scores.queries) == 1 and len(candidates) <= FEW_CANDIDATES:
        items = candidates if excluded is None else np.setdiff1d(candidates, excluded.indices, assume_unique=True)
        queries = np.zeros(len(items), int)
        return top_k(queries, items, scores.at(queries, items), k)
    best = _best_of_all(scores.of_items(candidates), k, None if excluded is None else excluded[:, candidates])
    return best._replace(items=candidates[best.items])


def similar_items(vectors: np.ndarray, items: np.ndarray, k: int) -> Ranking:
    """For each of the `items`, its k nearest neighbours by cosine. Of equally near ones, the newest come first."""
    last, directions = len(vectors) - 1, vectors[::-1] / np.linalg.norm(vectors[::-1], axis=1)[:, None].clip(1e-30)
    themselves = pair_matrix(np.arange(len(items)), last - items, (len(items), len(vectors)))
    best = best_items(ScoreMatrix(directions[last - items], directions), k, themselves)
    return best._replace(items=last - best.items)


def top_k(queries: np.ndarray, items: np.ndarray, scores: np.ndarray, k: int) -> Ranking:
    """The best k of each query's scored pairs, which may come in any order. The queries come out sorted."""
    # Complex numbers sort by their real part first. Where pairs come by query, this is quicker than `lexsort`.
    order = np.argsort(queries - 1j * scores, kind="stable")
    queries = queries[order]
    ranks = np.arange(1, len(order) + 1) - np.searchsorted(queries, queries)
    is_kept = ranks <= k
    return Ranking(queries[is_kept], items[order[is_kept]], scores[order[is_kept]], ranks[is_kept])


def pair_matrix(queries: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> Matrix:
    """A sparse mask that is True at each pair of a query and an item."""
    return scipy.sparse.csr_array((np.ones(len(queries), bool), (queries, items)), shape)


def _best_of_all(scores: ScoreMatrix, k: int, excluded: Matrix | None) -> Ranking:
    """Score the whole matrix, a tile at a time, and merge the top k of the tiles that stand side by side."""
    # Even one query gets several tiles of a large catalogue, so that it can use several cores.
    n_queries, n_items = max(len(scores.queries), 8), max(len(scores.items), 1)
    width = n_items if scores.crosses else min(max(TILE_WIDTH_PER_RANK * k, SCORES_PER_TILE // n_queries), n_items)
    height = max(SCORES_PER_TILE // width, 1)
    tops, lefts = range(0, len(scores.queries), height), range(0, len(scores.items), width)

    def search_tile(top: int, left: int) -> Ranking:
        span = slice(top, top + height), slice(left, left + width)
        tile = scores.tile(*span)
        if excluded is not None:
            tile[excluded[span].nonzero()] = -np.inf
        rows, columns = _contenders(tile, k)
        return top_k(top + rows, left + columns, tile[rows, columns], k)

    def search_rows(top: int) -> Ranking:
        best = Ranking.stack(in_parallel(lambda left: search_tile(top, left), lefts))
        return top_k(best.queries, best.items, best.scores, k) if len(lefts) > 1 else best

    with one_blas_thread():  # The cores share out the longer side.
        return Ranking.stack(in_parallel(search_rows, tops) if len(tops) > len(lefts) else list(map(search_rows, tops)))


def _contenders(tile: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the few scores that may be in their row's top k.

    Of the maxima of disjoint groups of a row's scores, the k-th largest is a floor for its top k. Maxima are several
    times as quick to find as a partition of the whole row.
    """
    height, width = tile.shape
    groups = min(max(16 * k, 256), width)  # With many more groups than ranks, few scores pass the floor.
    maxima = tile[:, : width - width % groups].reshape(height, -1, groups).max(axis=1)
    place = max(groups - k, 0)
    floor = np.maximum(np.partition(maxima, place, axis=1)[:, place], np.finfo(tile.dtype).min)
    return np.divmod(np.flatnonzero(tile >= floor[:, None]), width)


def _best_of_pairs(scores: ScoreMatrix, k: int, pairs: Matrix) -> Ranking:
    height = max(PAIRS_PER_BATCH // np.diff(pairs.indptr).max(initial=1), 1)

    def search_rows(top: int) -> Ranking:
        rows, items = pairs[top : top + height].nonzero()
        queries = top + rows.astype(int)
        return top_k(queries, items, scores.at(queries, items), k)

    return Ranking.stack(in_parallel(search_rows, range(0, len(scores.queries), height)))
