"""The two towers: which features each token has, and the query vectors and item vectors that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from fm_keras.core.entries import offsets
from fm_keras.retrieval.entities import Entities
from fm_keras.retrieval.ranking import Matrix
from fm_keras.solvers.lists import Lists
from fm_keras.solvers.softmax.examples import TokenOffsets, TwoTowerHyperparameters

OWN_SHARE_IN_HISTORY = 0.7  # sparse logs want a history to share the items' vectors, and dense ones want its own


@dataclass(frozen=True)
class Layout:
    """Which rows of an embedding table make up each token: an item in one of its three roles, or a user.

    An item has three features of its own: one that it always has, one in a history, and one as the last event.
    """

    items: Entities
    users: Entities
    is_ordered: bool

    @property
    def tokens(self) -> TokenOffsets:
        return TokenOffsets(in_history=len(self.items), as_last=2 * len(self.items), users=3 * len(self.items))

    @property
    def first_features(self) -> np.ndarray:
        """Where the items' own three kinds of features begin, then their side features, the users', and the end."""
        count = len(self.items)
        return offsets(np.array([count, count, count * self.is_ordered, self.items.n_features, self.users.n_features]))

    def matrix(self) -> Matrix:
        """The value of each feature in each token, of shape `(tokens, features)`."""
        count, item_sides, user_sides = len(self.items), side_matrix(self.items), side_matrix(self.users)
        own, last = scipy.sparse.eye_array(count), scipy.sparse.eye_array(count, count * self.is_ordered)
        blocks = [
            [own, None, None, item_sides, None],
            [own, OWN_SHARE_IN_HISTORY * own, None, item_sides, None],
            [None, None, last, None, None],
            [None, None, None, None, user_sides],
        ]
        return scipy.sparse.block_array(blocks, format="csr", dtype=np.float32)

    def lists(self) -> Lists:
        matrix = self.matrix()
        return Lists.of(matrix.indptr, matrix.indices, matrix.data)

    def used_features(self, items: np.ndarray, users: np.ndarray) -> np.ndarray:
        """A mask of the features that these items and users have."""
        tokens, matrix = self.tokens, self.matrix()
        is_used = np.zeros(matrix.shape[0])
        for first in (0, tokens.in_history, tokens.as_last):
            is_used[first + items] = 1
        is_used[tokens.users + users] = 1
        return is_used @ abs(matrix) > 0


@dataclass(frozen=True)
class Towers:
    """The vectors that serving needs. A score is the dot product of a query's vector and an item's.

    Attributes:
        items: Each item's vector, followed by the logarithm of its popularity. An empty query looks at that alone.
        in_history: The vector of each item in a history.
        as_last: The vector of each item as the last event, if events have an order.
        user_features: The vector of each of the users' side features.
        members: The size of the ensemble. Its members' vectors stand side by side, in equal parts.
    """

    items: np.ndarray
    in_history: np.ndarray
    as_last: np.ndarray | None
    user_features: np.ndarray
    members: int
    hyperparameters: TwoTowerHyperparameters

    @staticmethod
    def of(
        layout: Layout, tables: Sequence[np.ndarray], popularity: np.ndarray, hyperparameters: TwoTowerHyperparameters
    ) -> Towers:
        count, table = len(layout.items), np.hstack(tables)
        vectors = (layout.matrix()[: 3 * count] @ table).reshape(3, count, -1)
        items = at_length_one(vectors[0].reshape(count, len(tables), -1), popularity > 0).reshape(count, -1)
        return Towers(
            items=np.column_stack([items / len(tables), np.log1p(popularity)]).astype(np.float32),
            in_history=vectors[1].copy(),
            as_last=vectors[2].copy() if layout.is_ordered else None,
            user_features=table[layout.first_features[-2] :].copy(),
            members=len(tables),
            hyperparameters=hyperparameters,
        )

    @cached_property
    def bonus_of_empty_query(self) -> float:
        """The weight of popularity for a cold-start user, with which the most popular item scores 1."""
        return 1 / float(self.items[:, -1].max())

    def query_vectors(self, starts: np.ndarray, items: np.ndarray, sides: Matrix) -> np.ndarray:
        """The query tower. Query q has the events `items[starts[q] : starts[q + 1]]`, oldest first, and `sides[q]`."""
        counts = np.diff(starts)
        ages = np.repeat(starts[1:], counts) - 1 - np.arange(len(items))
        weights = (
            np.ones(len(items))
            if self.as_last is None
            else self.hyperparameters.decay**ages * (ages < self.hyperparameters.length)
        )
        rows = np.repeat(np.arange(len(counts)), counts)
        weights = (weights / np.sqrt(np.bincount(rows, weights**2))[rows]).astype(np.float32)

        history = scipy.sparse.csr_array((weights, (rows, items)), (len(counts), len(self.items)))
        history.eliminate_zeros()
        vectors = history @ self.in_history + sides @ self.user_features
        if self.as_last is not None:
            vectors[counts > 0] += self.as_last[items[ages == 0]]
        by_member = vectors.reshape(len(counts), self.members, vectors.shape[1] // self.members)
        directions = by_member / np.maximum(np.linalg.norm(by_member, axis=2, keepdims=True), 1e-12)
        bonuses = np.where(vectors.any(axis=1), self.hyperparameters.bonus, self.bonus_of_empty_query)
        return np.column_stack([directions.reshape(vectors.shape), bonuses]).astype(np.float32)


def side_matrix(entities: Entities) -> Matrix:
    """The side features as a matrix, scaled so that all columns together count about as much as an id."""
    scale = entities.encoder.n_fields**-0.5 if entities.encoder else 1.0
    return entities.sides.to_matrix(entities.n_features) * np.float32(scale)


def at_length_one(vectors: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Normalise vectors of shape `(items, members, k)`. That of an item without events may stay shorter than 1."""
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    lengths[~is_known] = np.maximum(lengths[~is_known], np.median(lengths[is_known], axis=0))
    return vectors / np.maximum(lengths, 1e-12)
