"""A retriever's searches. In all of them, `excluded` holds `query * items + position` for each pair to leave out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fm_keras.retrieval.crosses import SpanningCrosses
from fm_keras.retrieval.index import Index
from fm_keras.retrieval.ranking import Ranking, best_items, pair_matrix

CANDIDATES_PER_BATCH = 1 << 22
FINDS_PER_ITEM, FEWEST_FINDS = 10, 500  # what an approximate index fetches, to be scored again with the crosses
CHECKED_QUERIES = 8

# From the numbers of some queries and a width, to that many scores and positions for each, as `Index.search` has them.
Finder = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]


def best_by_vectors(index: Index, vectors: np.ndarray, k: int, excluded: np.ndarray) -> Ranking:
    """Each query's top k by dot product."""
    return _best_of_finds(
        lambda queries, width: index.search(vectors[queries], width), len(vectors), len(index), k, k, excluded
    )


@dataclass(frozen=True)
class SearchWithCrosses:
    """Each query's top k by dot product plus the spanning crosses.

    Attributes:
        key_parts: The queries', as `SpanningCrosses.query_parts` gives them.
    """

    vectors: np.ndarray
    key_parts: np.ndarray
    crosses: SpanningCrosses
    item_vectors: np.ndarray
    k: int
    excluded: np.ndarray

    def among_all(self, count: int) -> Ranking:
        """Score every item for the first `count` queries."""
        vectors, key_parts, items = self.vectors[:count], self.key_parts[:, :count], len(self.item_vectors)
        excluded = pair_matrix(*np.divmod(self.excluded[self.excluded < count * items], items), (len(vectors), items))

        def add_crosses(scores: np.ndarray, queries: slice) -> None:
            self.crosses.add_to_all(scores, key_parts[:, queries])

        return best_items(vectors, self.item_vectors, self.k, excluded, add_terms=add_crosses)

    def among_finds(self, index: Index) -> Ranking:
        """Fetch many more than k by the vectors, and score those again."""

        def find(queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
            scores, positions = index.search(self.vectors[queries], width)
            self.crosses.add_to_found(scores, self.key_parts[:, queries], positions)
            order = np.argsort(-scores, axis=1, kind="stable")
            return np.take_along_axis(scores, order, axis=1), np.take_along_axis(positions, order, axis=1)

        finds = max(FINDS_PER_ITEM * self.k, FEWEST_FINDS)
        return _best_of_finds(find, len(self.vectors), len(index), self.k, finds, self.excluded)

    def share_found(self, found: Ranking) -> float:
        """For the first few queries, the share of the true top k that `found` has, where equal scores count alike."""
        best = self.among_all(CHECKED_QUERIES)
        lowest = np.full(len(self.vectors), np.inf)
        np.minimum.at(lowest, best.queries, best.scores - 1e-5 * np.maximum(np.abs(best.scores), 1))
        return np.count_nonzero(found.scores >= lowest[found.queries]) / len(best.scores) if len(best.scores) else 1.0


def _best_of_finds(find: Finder, n_queries: int, n_items: int, k: int, finds: int, excluded: np.ndarray) -> Ranking:
    """The best k of each query's `finds`. A query asks for as many more as it may have to drop."""
    needs = np.minimum(finds + np.bincount(excluded // n_items, minlength=n_queries), n_items)
    widths = np.minimum(finds * 2 ** np.ceil(np.log2(needs / finds).clip(min=0)), n_items).astype(int)
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))]
    for width in np.unique(widths).tolist():
        group = np.flatnonzero(widths == width)
        for queries in np.array_split(group, -(-len(group) * width // CANDIDATES_PER_BATCH)):
            scores, positions = find(queries, width)
            is_allowed = (positions >= 0) & ~np.isin(queries[:, None] * n_items + positions, excluded)
            ranks = is_allowed.cumsum(axis=1)
            kept = is_allowed & (ranks <= k)
            parts.append((queries[kept.nonzero()[0]], positions[kept], ranks[kept], scores[kept]))
    found = Ranking(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(found.queries, kind="stable")
    return Ranking(*(column[order] for column in found))
