"""A recommender's two-tower model, which works on the numbers of users and items, and not on their ids."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fm_keras.core.entries import Entries, offsets
from fm_keras.features.events.timestamps import TimeColumn
from fm_keras.retrieval.interactions import Interactions, as_weights
from fm_keras.retrieval.ranking import Matrix, ScoreMatrix, pair_matrix
from fm_keras.retrieval.towers import Layout, Towers, side_matrix
from fm_keras.solvers.softmax.examples import TwoTowerHyperparameters

SideFeatures = tuple[np.ndarray, Entries]  # some users' numbers, and a row of features for each


@dataclass(frozen=True)
class TwoTowerModel:
    """All that a recommender has learnt. More training makes a new one.

    Attributes:
        events: All that it was trained on, sorted and merged by `Interactions.tidied`.
        time: The column of their times, if they have an order.
        weights: An embedding table and its AdaGrad accumulators for each member of the ensemble.
        epochs: How many its first training took.
        held_out: The NDCG of the `model` and of `popularity` on the validation set, if it had one.
    """

    layout: Layout
    events: Interactions
    time: TimeColumn | None
    weights: list[np.ndarray]
    hyperparameters: TwoTowerHyperparameters
    epochs: int
    held_out: dict[str, float] | None = None

    @cached_property
    def towers(self) -> Towers:
        popularity = np.bincount(self.events.items, as_weights(self.events.amounts), len(self.layout.items))
        return Towers.of(self.layout, self.weights[::2], popularity, self.hyperparameters)

    def scores(
        self, users: np.ndarray, newer: Interactions | None = None, sides: SideFeatures | None = None
    ) -> tuple[ScoreMatrix, Matrix]:
        """These users' scores for all items, and a mask of the items that each has seen.

        Args:
            users: Their numbers, which may recur, and need not be known ones.
            newer: Events that training never saw, of these users or others.
            sides: Side features that replace those of training.
        """
        of_query, distinct = pd.factorize(users)
        known = np.where(distinct < len(self.layout.users), distinct, -1)
        starts = self._starts[known]
        counts = np.where(known >= 0, self._starts[known + 1] - starts, 0)
        rows = np.repeat(starts - offsets(counts)[:-1], counts) + np.arange(counts.sum())
        events = replace(self.events.take(rows), users=np.repeat(np.arange(len(known)), counts))
        if newer:
            newer = replace(newer, users=pd.Index(distinct).get_indexer(newer.users))
            events = (events + newer.take(newer.users >= 0)).tidied()[0]
        vectors = self.towers.query_vectors(events.starts(len(known)), events.items, self._sides(distinct, sides))
        seen = pair_matrix(events.users, events.items, (len(known), len(self.layout.items)))
        return ScoreMatrix(vectors[of_query], self.towers.items), seen[of_query]

    def popularity_scores(self, n_queries: int) -> ScoreMatrix:
        """The scores of the baseline, which gives every query the most popular items."""
        return ScoreMatrix(np.ones((n_queries, 1), np.float32), self.towers.items[:, -1:])

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.events.starts(len(self.layout.users))

    def _sides(self, users: np.ndarray, sides: SideFeatures | None) -> Matrix:
        """A row for each user: their given side features, or else those that training had, or else none."""
        is_known = (users >= 0) & (users < len(self.layout.users))
        parts = [Entries([0, 0], [], []), self.layout.users.sides.take(users[is_known])]
        rows = np.cumsum(is_known) * is_known
        if sides:
            given = pd.Index(sides[0]).get_indexer(users)
            rows = np.where(given >= 0, 1 + len(parts[1]) + given, rows)
            parts.append(sides[1])
        return side_matrix(replace(self.layout.users, sides=Entries.stack(parts).take(rows)))
