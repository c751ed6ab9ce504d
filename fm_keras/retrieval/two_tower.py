"""A recommender's two-tower model, which works on the numbers of users and items, and not on their ids."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.entries import Entries, offsets
from fm_keras.core.errors import InputError
from fm_keras.diagnostics.batches import entries_to_score
from fm_keras.features.events.timestamps import TimeColumn, has_order
from fm_keras.io.table import Table
from fm_keras.model.config import check_memory
from fm_keras.retrieval import training
from fm_keras.retrieval.entities import Entities
from fm_keras.retrieval.interactions import Interactions
from fm_keras.retrieval.ranking import Ranking, best_items, pair_matrix
from fm_keras.retrieval.softmax_engine import new_weights
from fm_keras.retrieval.towers import Layout, Matrix, Towers, side_matrix


@dataclass(frozen=True)
class TwoTowerModel:
    """All that a recommender has learnt. It never changes: more training makes a new one.

    Attributes:
        events: All that it was trained on, tidied.
        time: The column of their times, if they have an order.
    """

    layout: Layout
    events: Interactions
    learnt: training.Learnt
    time: TimeColumn | None

    @staticmethod
    def learn(
        items: Entities,
        users: Entities,
        events: Interactions,
        time: TimeColumn | None,
        factors: int,
        epochs: int | None,
        seed: int,
    ) -> TwoTowerModel:
        """Train a new model. Times that do not tell most of a user's events apart are dropped."""
        tidy = events.tidied()[0]
        layout = Layout(items, users, has_order(tidy.users, tidy.timestamps))
        check_memory(int(layout.first_features[-1]), factors)
        if time and not layout.is_ordered:
            tidy, time = replace(events, timestamps=np.zeros(len(events))).tidied()[0], None
        return TwoTowerModel(layout, tidy, training.learn(layout, tidy, factors, epochs, seed), time)

    def learn_more(
        self, layout: Layout, item_features: np.ndarray, user_features: np.ndarray, new: Interactions, seed: int
    ) -> TwoTowerModel:
        """`layout` has grown from this one's, in which the side features have moved to the given ids."""
        events, places = (self.events + new).tidied()
        old, firsts = self.learnt.weights, layout.first_features
        moved = [np.arange(size) for size in np.diff(self.layout.first_features)[:3]] + [item_features, user_features]
        new_ids = np.concatenate([first + ids for first, ids in zip(firsts, moved, strict=False)])
        was_used = old[0].any(axis=1)

        is_used = layout.used_features(events.items, events.users)
        weights = new_weights(sum(table.shape[1] for table in old[::2]), is_used, [seed, len(events)])
        for grown, array in zip(weights, old, strict=True):
            grown[new_ids[was_used]] = array[was_used]
        is_new = np.zeros(len(events), bool)
        is_new[places[len(self.events) :]] = True
        if is_new.any():
            weights = training.learn_more(layout, events, weights, self.learnt.queries, is_new, seed)
        return replace(self, layout=layout, events=events, learnt=replace(self.learnt, weights=weights))

    @cached_property
    def towers(self) -> Towers:
        popularity = training.popularity(self.events, len(self.layout.items))
        return Towers.of(self.layout, self.learnt.weights[::2], popularity, self.learnt.queries)

    def chosen(self) -> dict[str, Any]:
        queries = self.learnt.queries
        return {
            "ordered": self.layout.is_ordered,
            "repeats": not queries.spares_seen,
            **{name: getattr(queries, name) for name in ("length", "decay", "evenness", "temperature", "bonus")},
            "epochs": self.learnt.epochs,
        }

    def queries(
        self, users: np.ndarray, newer: Interactions, sides: Table | None, users_of_sides: np.ndarray
    ) -> tuple[np.ndarray, Matrix]:
        """The vectors of these users, and the items that each has seen.

        Args:
            users: Their distinct numbers, which need not be known ones.
            newer: Events that training never saw, whose users are positions in `users`.
            sides: Side features that replace those of training.
            users_of_sides: The number of the user in each row of `sides`.
        """
        numbers = np.where(users < len(self.layout.users), users, -1)
        starts = self._starts[numbers]
        counts = np.where(numbers >= 0, self._starts[numbers + 1] - starts, 0)
        rows = np.repeat(starts - offsets(counts)[:-1], counts) + np.arange(counts.sum())
        events = replace(self.events.take(rows), users=np.repeat(np.arange(len(users)), counts))
        if len(newer):
            events = (events + newer).tidied()[0]
        own_sides = self._sides(numbers, sides, pd.Index(users_of_sides).get_indexer(users))
        vectors = self.towers.query_vectors(events.starts(len(users)), events.items, own_sides)
        return vectors, pair_matrix(events.users, events.items, (len(users), len(self.layout.items)))

    def similar(self, items: np.ndarray, k: int) -> Ranking:
        """For each item, the others whose vectors have the highest cosine with its own."""
        vectors = self.towers.items[:, :-1]
        directions = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        themselves = pair_matrix(np.arange(len(items)), items, (len(items), len(vectors)))
        return best_items(directions[items], directions, k, themselves)

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.events.starts(len(self.layout.users))

    def _sides(self, numbers: np.ndarray, table: Table | None, given: np.ndarray) -> Matrix:
        """The users' side features: those in their `given` rows of the table, or else those that training had."""
        entities, rows = self.layout.users, np.where(numbers >= 0, np.cumsum(numbers >= 0), 0)
        parts = [Entries([0, 0], [], []), entities.sides.take(numbers[numbers >= 0])]
        if table is not None:
            if entities.encoder is None:
                raise InputError(
                    "The recommender was trained without side features of users, so it cannot use `users`."
                )
            rows = np.where(given >= 0, 1 + len(parts[1]) + given, rows)
            parts += entries_to_score([table], entities.encoder)
        return side_matrix(replace(entities, sides=Entries.stack(parts).take(rows)))
