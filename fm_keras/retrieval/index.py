"""Approximate nearest-neighbour search by inner product, through Faiss. Nothing else needs that library."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fm_keras.core.errors import InputError, require
from fm_keras.retrieval.ranking import PAIRS_PER_BATCH, Matrix, Ranking, ScoreMatrix, best_items, top_k

KINDS = ("exact", "ivf", "hnsw")
FEWEST_FOR_IVF = 2000  # items; fewer are too few to cluster, and are searched exactly
FINDS_PER_RANK, FEWEST_FINDS = 10, 500  # Crosses reorder the finds, so an index then fetches many more than k.
CHECKED_QUERIES = 8  # each costs an exact search


class ApproximateIndex:
    """An inverted file (IVF), which scans `depth` lists, or an HNSW graph, which keeps `depth` candidates."""

    def __init__(self, faiss_index: Any, depth: int | None) -> None:
        self._faiss, self.faiss_index, self.depth = require("faiss", "recall"), faiss_index, depth

    @staticmethod
    def build(vectors: np.ndarray, kind: str, depth: int | None) -> ApproximateIndex | None:
        """An index of the vectors, or None if they are to be searched exactly."""
        if kind not in KINDS:
            raise InputError(f"index must be one of {KINDS}, not {kind!r}.")
        if kind == "exact" or (kind == "ivf" and len(vectors) < FEWEST_FOR_IVF):
            return None
        faiss, layout = require("faiss", "recall"), f"IVF{int(len(vectors) ** 0.5)},Flat" if kind == "ivf" else "HNSW32"
        index = faiss.index_factory(vectors.shape[1], layout, faiss.METRIC_INNER_PRODUCT)
        if kind == "ivf":
            index.cp.max_points_per_centroid = 64
            index.train(vectors)
        index.add(vectors)
        return ApproximateIndex(index, depth)

    @staticmethod
    def from_bytes(data: np.ndarray, depth: int | None) -> ApproximateIndex:
        return ApproximateIndex(require("faiss", "recall").deserialize_index(data), depth)

    def to_bytes(self) -> np.ndarray:
        return self._faiss.serialize_index(self.faiss_index)

    def best_items(self, scores: ScoreMatrix, k: int, excluded: Matrix | None) -> Ranking:
        """Each query's top k by the exact scores, among the items that the index finds by the vectors."""
        finds = max(FINDS_PER_RANK * k, FEWEST_FINDS) if scores.crosses else k
        # A query fetches as many more as it may have to drop. Rounding up lets similar queries share a call.
        dropped = np.zeros(len(scores.queries)) if excluded is None else np.diff(excluded.indptr)
        widths = np.minimum(finds * 2 ** np.ceil(np.log2(1 + dropped / finds)), len(scores.items)).astype(int)
        parts = []
        for width in np.unique(widths).tolist():
            group, step = np.flatnonzero(widths == width), max(PAIRS_PER_BATCH // width, 1)
            for batch in np.split(group, range(step, len(group), step)):
                rows, items = np.repeat(np.arange(len(batch)), width), self._find(scores.queries[batch], width).ravel()
                is_kept = items >= 0 if excluded is None else (items >= 0) & ~excluded[batch][rows, items]
                queries, items = batch[rows[is_kept]], items[is_kept]
                parts.append(top_k(queries, items, scores.at(queries, items), k))
        best = Ranking.stack(parts)
        return top_k(best.queries, best.items, best.scores, k)

    def _find(self, queries: np.ndarray, count: int) -> np.ndarray:
        """The numbers of `count` items for each query, with -1 where the index finds fewer."""
        index = self.faiss_index
        if hasattr(index, "nlist"):
            enough = 4 * count * index.nlist // index.ntotal  # lists that hold four times the items that are wanted
            settings = self._faiss.SearchParametersIVF(nprobe=max(self.depth or max(index.nlist // 8, 16), enough))
        else:
            settings = self._faiss.SearchParametersHNSW(efSearch=max(self.depth or 256, 2 * count))
        return index.search(queries, count, params=settings)[1]


def share_found(found: Ranking, scores: ScoreMatrix, k: int, excluded: Matrix | None) -> float:
    """The recall of an index: the share of the first queries' true top k that it `found`. Equal scores count alike."""
    first = slice(CHECKED_QUERIES)
    checked = replace(scores, queries=scores.queries[first], query_keys=scores.query_keys[first])
    best = best_items(checked, k, None if excluded is None else excluded[first])
    lowest = np.full(len(scores.queries), np.inf)
    np.minimum.at(lowest, best.queries, best.scores - 1e-5 * np.maximum(np.abs(best.scores), 1))
    return np.count_nonzero(found.scores >= lowest[found.queries]) / len(best.scores) if len(best.scores) else 1.0
