"""Interactions in, lists out."""

from __future__ import annotations

import io
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fm_keras.core.cores import using_threads
from fm_keras.core.errors import InputError, check_number
from fm_keras.core.progress import logger, reporting
from fm_keras.core.warnings import warn
from fm_keras.features.events.ids import anonymous_rows, id_numbers
from fm_keras.features.events.timestamps import TimeColumn, time_column
from fm_keras.features.table_encoder import Names, name_list
from fm_keras.io.arrow_columns import to_series
from fm_keras.io.atomic import PathLike, atomic, local_path
from fm_keras.io.cells import Cells
from fm_keras.io.inputs import as_table, has_names
from fm_keras.io.some_rows import take_rows
from fm_keras.io.table import Table
from fm_keras.model import keras_file
from fm_keras.retrieval import recommender_file
from fm_keras.retrieval.entities import Entities, other_than_sides
from fm_keras.retrieval.ids import IdMap, first_unknown, refuse_repeats, required_ids
from fm_keras.retrieval.interactions import Interactions, read_amounts
from fm_keras.retrieval.item_sets import ItemSetReader, Pairs, as_list, item_column, names_files
from fm_keras.retrieval.ranking import Ranking, best_items, pair_matrix, ranks_in, recall_and_ndcg
from fm_keras.retrieval.softmax_engine import RECALL_FACTORS
from fm_keras.retrieval.towers import Matrix
from fm_keras.retrieval.two_tower import TwoTowerModel
from fm_keras.solvers.weights import MAX_FACTORS


class Recommender(BaseEstimator):
    """Learns which items a user chooses next, from what they chose before. It needs neither TensorFlow nor Faiss.

    Every table may be a path, a glob, a folder, a pandas, polars or Arrow table, or a list of dicts.

    Args:
        user: The column that names a user.
        item: The column that names an item.
        time: A column of dates or numbers. With it, recent events count most. By default a date column is found.
            Without one, or with False, events have no order.
        weight: A column that says how much each event counts, such as plays. Rows of 0 are left out.
        ignore: Columns to leave out of the side features, and of the search for a time.
        factors: The length of the vectors.
        epochs: By default held-out events decide.
        threads: By default every core is used. The result is the same on any number.
        random_state: A seed, for the same lists in every run.
        verbose: Show the progress on stderr.

    Attributes:
        time_: The column by which events are put in order, or None.
        chosen_: The settings that were chosen.
        held_out_: NDCG@20 of the `model` and of `popularity` on held-out events, if there were enough.
    """

    _model: TwoTowerModel

    def __init__(
        self,
        user: str = "user",
        item: str = "item",
        time: str | bool | None = None,
        weight: str | None = None,
        *,
        ignore: Names = None,
        factors: int = RECALL_FACTORS,
        epochs: int | None = None,
        threads: int | None = None,
        random_state: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.user, self.item, self.time, self.weight, self.ignore = user, item, time, weight, ignore
        self.factors, self.epochs, self.threads = factors, epochs, threads
        self.random_state, self.verbose = random_state, verbose

    @property
    def time_(self) -> str | None:
        time = self._fitted().time
        return time.name if time else None

    @property
    def chosen_(self) -> dict[str, Any]:
        return self._fitted().chosen()

    @property
    def held_out_(self) -> dict[str, float] | None:
        return self._fitted().learnt.held_out

    def fit(self, interactions: Any, items: Any = None, users: Any = None) -> Self:
        """Train anew. `items` and `users` have one row for each id, and their other columns are side features.

        A call that is refused or interrupted changes nothing.
        """
        self._check_settings()
        item_table, user_table, ignore = _optional_table(items), _optional_table(users), name_list(self.ignore)
        with reporting(self.verbose), using_threads(self.threads):
            log, amounts = self._rows_that_count(interactions)
            for unused in ignore:
                if not any(table is not None and table.find(unused) for table in (log, item_table, user_table)):
                    raise InputError(f"No table has the column {unused!r}, which is to be ignored.")
            name = time_column(log, self.time, self.user, self.item, [*ignore, *name_list(self.weight)])
            time = TimeColumn.fit(log.cells(name)) if name else None
            listed_items = Entities.listed_in(item_table, self.item, log, ignore)
            listed_users = Entities.listed_in(user_table, self.user, log, ignore)
            events, all_items, all_users = self._read(log, amounts, time, listed_items, listed_users)
            for kind, listed, found in (("items", listed_items, all_items), ("users", listed_users, all_users)):
                if listed.encoder and len(found) > len(listed):
                    count, first = len(found) - len(listed), found.id_map.vocabulary.tokens[len(listed)]
                    warn(
                        f"{count:,} {kind} of the interactions, such as {first!r}, "
                        f"are not in the table of {kind}. They have no side features."
                    )
            logger.info(f"{len(events):,} events of {len(all_users):,} users and {len(all_items):,} items.")
            model = TwoTowerModel.learn(all_items, all_users, events, time, self.factors, self.epochs, self._seed())
            if model.time:
                logger.info(f"Time: {name}. Recent events count most.")
            elif self.time:
                warn(f"Most of a user's events have the same {self.time!r}, so they are taken to have no order.")
        self._model = model
        return self

    def partial_fit(self, interactions: Any = None, items: Any = None, users: Any = None) -> Self:
        """Go on with new events, new items or users, or new side features of known ones.

        A call that is refused or interrupted changes nothing.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(interactions, items, users)
        self._check_settings()
        item_table, user_table, layout = _optional_table(items), _optional_table(users), self._model.layout
        for kind, table, column in (("items", item_table, self.item), ("users", user_table, self.user)):
            has_sides = table is not None and other_than_sides(table, column, name_list(self.ignore)) != table.names
            if has_sides and getattr(layout, kind).encoder is None:
                raise InputError(f"The recommender was trained without side features of {kind}. To use them, fit anew.")
        with reporting(self.verbose), using_threads(self.threads):
            all_items, item_features = layout.items.with_values_of(item_table)
            all_users, user_features = layout.users.with_values_of(user_table)
            all_items, all_users = (
                all_items.with_sides(item_table, self.item),
                all_users.with_sides(user_table, self.user),
            )
            events = Interactions.none()
            if interactions is not None:
                log, amounts = self._rows_that_count(interactions)
                events, all_items, all_users = self._read(log, amounts, self._model.time, all_items, all_users)
            grown = replace(layout, items=all_items, users=all_users)
            model = self._model.learn_more(grown, item_features, user_features, events, self._seed())
        self._model = model
        return self

    def recommend(
        self,
        user_ids: Any,
        k: int = 10,
        history: Any = None,
        *,
        users: Any = None,
        allowed: Any = None,
        keep_seen: bool = False,
    ) -> pd.DataFrame:
        """The best k items for each user: a frame of `user`, `item`, `rank` and `score`.

        A user of whom nothing is known gets what is popular.

        Args:
            user_ids: One or many, known or new, or a table that has their column.
            k: Items for each. There are fewer if the catalogue runs out.
            history: Events that training never saw, with the columns of the interactions.
            users: Side features of new users, or new ones of known users.
            allowed: The only items that may be listed: ids for all, such as those in stock, or each user's own, as
                a table of users and items or a dict from user to items.
            keep_seen: Also list what a user has had, in training or in `history`.
        """
        ids = _ids(user_ids, self.user, self._fitted().layout.users.id_map)
        (ranking,) = self._rank(ids, k, history, _optional_table(users), allowed, keep_seen)
        return self._frame("user", ids, ranking)

    def evaluate(self, test: Any, k: int = 10, history: Any = None, *, keep_seen: bool = False) -> pd.DataFrame:
        """How well the lists find the `test` interactions. The rows are `model` and `popularity`.

        `recall@k` is the share of a user's test items in their list, and `ndcg@k` counts higher ranks more. Both are
        means over the users. `coverage@k` is the share of the catalogue that is in any list.
        """
        layout, table = self._fitted().layout, self._rows_that_count(test, needs_all_columns=False)[0]
        items, wanted = layout.items, required_ids(table.cells(self.item))
        queries = pd.factorize(id_numbers(layout.users.id_map.vocabulary, [required_ids(table.cells(self.user))])[0])[0]
        users = table.series(self.user).iloc[np.unique(queries, return_index=True)[1]]
        (numbers,) = id_numbers(items.id_map.vocabulary, [wanted])
        if (numbers >= len(items)).mean() > 0.5:
            warn(f"Most items of the test are not known, such as {first_unknown(wanted, numbers < len(items))!r}.")
        queries, numbers = pd.DataFrame({"query": queries, "item": numbers}).drop_duplicates().to_numpy().T

        rows = {}
        rankings = self._rank(users, k, history, None, None, keep_seen, with_popularity=True)
        for name, ranking in zip(("model", "popularity"), rankings, strict=True):
            recall, ndcg = recall_and_ndcg(queries, ranks_in(ranking, queries, numbers), k)
            coverage = len(np.unique(ranking.items)) / len(items)
            rows[name] = {f"recall@{k}": recall, f"ndcg@{k}": ndcg, f"coverage@{k}": coverage}
        return pd.DataFrame.from_dict(rows, orient="index")

    def similar(self, item_ids: Any, k: int = 10) -> pd.DataFrame:
        """For each item, the others that the same users choose: a frame of `similar_to`, `item`, `rank` and `score`."""
        check_number("k", k, 1, whole=True)
        items = self._fitted().layout.items.id_map
        ids = _ids(item_ids, self.item, items)
        numbers = items.numbers(cells := required_ids(Cells.of(self.item, ids)))
        if (numbers < 0).any():
            raise InputError(f"The item {first_unknown(cells, numbers)!r} is not known. Add it with partial_fit.")
        with using_threads(self.threads):
            return self._frame("similar_to", ids, self._model.similar(numbers, k))

    def describe(self) -> dict[str, Any]:
        """The numbers of events, users and items, and the columns of side features."""
        model = self._fitted()
        users, items = model.layout.users, model.layout.items
        return {
            "events": len(model.events),
            "users": len(users),
            "items": len(items),
            "user_columns": users.encoder.field_names if users.encoder else [],
            "item_columns": items.encoder.field_names if items.encoder else [],
        }

    def save(self, path: PathLike) -> None:
        """Write one file, which `fk.load` opens. It holds every user's events."""
        model = self._fitted()
        settings = {name: value for name, value in self.get_params().items() if name not in ("threads", "verbose")}
        with atomic(path) as draft, draft.open("wb") as file:
            recommender_file.write(file, settings | {"ignore": name_list(self.ignore) or None}, model)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """What `fk.load` does with a recommender's file."""
        with keras_file.loading(path):
            settings, model = recommender_file.read(local_path(path))
            recommender = cls(**settings)
        recommender._model = model
        return recommender

    def export(self, path: PathLike, k: int = 10, keep_seen: bool = False) -> None:
        """Write a SavedModel from a raw `history`, and any side features of the user, to `items` and `scores`.

        It holds no user's events.
        """
        check_number("k", k, 1, whole=True)
        model = self._fitted()
        from fm_keras.in_keras import export_recommender

        export_recommender(path, model.towers, model.layout.items.id_map, model.layout.users.encoder, k, keep_seen)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the arguments and the saved file, so that it names none of the inner classes."""
        state = dict(vars(self))
        if model := state.pop("_model", None):
            recommender_file.write(file := io.BytesIO(), {}, model)
            state["_file"] = file.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = {"ignore": None} | state
        if file := arguments.pop("_file", None):
            self._model = recommender_file.read(io.BytesIO(file))[1]
        if old := arguments.pop("_knowledge", None):  # what 0.2.0 pickled
            self._model = recommender_file.from_old_pickle(old, state["time"])
        self.__dict__.update(arguments)

    def _fitted(self) -> TwoTowerModel:
        check_is_fitted(self)
        return self._model

    def _check_settings(self) -> None:
        check_number("factors", self.factors, 2, MAX_FACTORS, whole=True)
        for name, least in (("epochs", 1), ("threads", 1), ("random_state", 0)):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), least, whole=True)
        columns = [self.user, self.item, *(name for name in (self.time or None, self.weight) if name is not None)]
        if not all(isinstance(name, str) for name in columns) or len(set(columns)) < len(columns):
            raise InputError(f"user, item, time and weight must name different columns, unlike {columns}.")

    def _seed(self) -> int:
        return int(np.random.default_rng().integers(2**31) if self.random_state is None else self.random_state)

    def _rows_that_count(self, interactions: Any, needs_all_columns: bool = True) -> tuple[Table, np.ndarray]:
        """The rows that have a user and a weight above zero, and those weights."""
        table = as_table(interactions)
        table.require([self.user, self.item])
        has_weights = self.weight is not None and (needs_all_columns or table.find(self.weight) is not None)
        amounts = read_amounts(table.cells(self.weight)) if self.weight and has_weights else np.ones(len(table))
        rows = np.flatnonzero((amounts > 0) & ~anonymous_rows(table.cells(self.user)))
        if not len(rows):
            raise InputError(f"{table.source} has no events: no rows, or all of weight zero or without a user.")
        kept = take_rows(table, rows)
        assert isinstance(kept, Table)
        return kept, amounts[rows]

    def _read(
        self, log: Table, amounts: np.ndarray, time: TimeColumn | None, items: Entities, users: Entities
    ) -> tuple[Interactions, Entities, Entities]:
        """The log's events, and the items and the users with its new ones."""
        items, item_numbers = items.with_ids(log, self.item)
        users, user_numbers = users.with_ids(log, self.user)
        return Interactions(user_numbers, item_numbers, _timestamps(log, time), amounts), items, users

    def _rank(
        self,
        ids: pd.Series,
        k: int,
        history: Any,
        sides: Table | None,
        allowed: Any,
        keep_seen: bool,
        with_popularity: bool = False,
    ) -> list[Ranking]:
        """The model's ranking for each of these users, and on request that by popularity."""
        check_number("k", k, 1, whole=True)
        newer, users_of_newer = self._newer(history)
        users_of_sides = Cells.of(self.user, []) if sides is None else required_ids(sides.cells(self.user))
        columns = [Cells.of(self.user, ids), users_of_newer, users_of_sides]
        asked, of_newer, of_sides = id_numbers(self._model.layout.users.id_map.vocabulary, columns)
        refuse_repeats(users_of_sides, of_sides)
        queries, distinct = pd.factorize(asked)
        newer = replace(newer, users=pd.Index(distinct).get_indexer(of_newer))
        vectors, seen = self._model.queries(
            distinct, newer.take((newer.users >= 0) & (newer.items >= 0)), sides, of_sides
        )

        numbers, own = (slice(None), None) if allowed is None else self._allowed(allowed, ids)
        items, excluded = self._model.towers.items[numbers], None if keep_seen else seen[queries][:, numbers]
        with using_threads(self.threads):
            rankings = [best_items(vectors[queries], items, k, excluded, own)]
            if with_popularity:
                rankings.append(best_items(np.ones((len(queries), 1), np.float32), items[:, -1:], k, excluded, own))
        return rankings if isinstance(numbers, slice) else [one._replace(items=numbers[one.items]) for one in rankings]

    def _newer(self, history: Any) -> tuple[Interactions, Cells]:
        """The events of a history, with -1 for an unknown item, and their users, who are not numbered yet."""
        if history is None or (hasattr(history, "__len__") and not len(history)):
            return Interactions.none(), Cells.of(self.user, [])
        table, amounts = self._rows_that_count(history, needs_all_columns=False)
        items = self._model.layout.items.id_map.numbers(cells := required_ids(table.cells(self.item)))
        if (items < 0).mean() > 0.5:
            first = first_unknown(cells, items)
            warn(f"Most items of the history are not known, such as {first!r}, and are passed over.")
        events = Interactions(np.full(len(table), -1), items, _timestamps(table, self._model.time), amounts)
        return events, required_ids(table.cells(self.user))

    def _allowed(self, allowed: Any, ids: pd.Series) -> tuple[np.ndarray, Matrix | None]:
        """The numbers of the items that anyone may get, and which of those each user may, unless all may get all."""
        items, users = self._model.layout.items.id_map, self._model.layout.users.id_map
        reader = ItemSetReader(ids.to_frame(self.user), self.item, self.user, items, {self.user: users.vocabulary})
        if reader.is_table(allowed):
            table = as_table(allowed)
            is_result = {"user", "item", "rank"} <= set(table.names)  # of `recommend`, whose columns have these names
            user, item = ("user", "item") if is_result else (self.user, self.item)
            rows, cells = item_column(table, item)
            pairs = (
                reader.by_user(self.user, table.cells(user), rows, cells) if table.find(user) else Pairs(None, cells)
            )
        else:
            pairs = reader.pairs(allowed)
        numbers = items.numbers(required_ids(pairs.items))
        if (numbers < 0).any():
            warn(
                f"{(numbers < 0).sum():,} of the allowed items are not known, such as "
                f"{first_unknown(pairs.items, numbers)!r}, and cannot be listed. Add them with partial_fit(items=...)."
            )
        for_anyone, places = np.unique(numbers[numbers >= 0], return_inverse=True)
        if pairs.queries is None:
            return for_anyone, None
        return for_anyone, pair_matrix(pairs.queries[numbers >= 0], places, (len(ids), len(for_anyone)))

    def _frame(self, name: str, ids: pd.Series, ranking: Ranking) -> pd.DataFrame:
        items = self._model.layout.items.id_map.ids.take(ranking.items).array
        return pd.DataFrame(
            {name: ids.take(ranking.queries).array, "item": items, "rank": ranking.ranks, "score": ranking.scores}
        )


def _optional_table(data: Any) -> Table | None:
    return None if data is None else as_table(data)


def _timestamps(log: Table, time: TimeColumn | None) -> np.ndarray:
    return time.timestamps(log.cells(log.spelling(time.name))) if time else np.zeros(len(log), np.int64)


def _ids(values: Any, column: str, known: IdMap) -> pd.Series:
    """The ids in one value, in any collection of them, or in this column of a table or file."""
    if has_names(values) or names_files(values, known):
        return as_table(values, with_empty_rows=True).series(column)
    return to_series(values if isinstance(values, pd.Series) else as_list(values))
