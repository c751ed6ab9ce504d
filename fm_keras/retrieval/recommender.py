"""`Recommender`: from a log of interactions to a list for each user."""

from __future__ import annotations

import io
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fm_keras.compat.recommenders import upgraded_pickle
from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError, check_number
from fm_keras.core.progress import logger, reporting
from fm_keras.core.warnings import warn
from fm_keras.diagnostics.batches import entries_to_score
from fm_keras.features.events.ids import anonymous_rows, id_numbers
from fm_keras.features.events.timestamps import TimeColumn, time_column
from fm_keras.features.table_encoder import Names, name_list
from fm_keras.io.atomic import PathLike, atomic, local_path
from fm_keras.io.cells import Cells
from fm_keras.io.inputs import as_table
from fm_keras.io.some_rows import take_rows
from fm_keras.io.table import Table
from fm_keras.model import keras_file
from fm_keras.retrieval import recommender_file, training
from fm_keras.retrieval.entities import Entities, other_than_sides
from fm_keras.retrieval.evaluation import recall_and_ndcg
from fm_keras.retrieval.ids import first_unknown, refuse_repeats, required_ids
from fm_keras.retrieval.interactions import Interactions, read_amounts
from fm_keras.retrieval.item_sets import ItemSetReader, read_ids
from fm_keras.retrieval.ranking import Matrix, ScoreMatrix, best_items, similar_items
from fm_keras.retrieval.two_tower import TwoTowerModel
from fm_keras.solvers.weights import MAX_FACTORS


class Recommender(BaseEstimator):
    """A two-tower model that learns which items a user chooses next. It needs neither TensorFlow nor Faiss.

    Every table may be a path, a glob, a folder, a pandas, polars or Arrow table, or a list of dicts.

    Args:
        user: The column that names a user.
        item: The column that names an item.
        time: A column of dates or numbers. With it, recent events count most. By default a date column is found.
            Without one, or with False, events have no order.
        weight: A column that says how much each event counts, such as plays. Rows of 0 are left out.
        ignore: Columns to leave out of the side features, and of the search for a time.
        factors: The length of the vectors.
        epochs: Passes over the events. By default, early stopping on a validation set decides.
        threads: The cores to use, by default all. The result is the same on any number.
        random_state: A seed, for the same lists in every run.
        verbose: Show the progress on stderr.

    Attributes:
        time_: The column by which events are put in order, or None.
        chosen_: The hyperparameters that were chosen.
        held_out_: The `ndcg@20` of the `model` and of `popularity` on the validation set, or None for a small log.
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
        factors: int = 128,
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
        model = self._fitted()
        chosen = model.hyperparameters
        return {
            "ordered": model.layout.is_ordered,
            "repeats": not chosen.spares_seen,
            **{name: getattr(chosen, name) for name in ("length", "decay", "evenness", "temperature", "bonus")},
            "epochs": model.epochs,
        }

    @property
    def held_out_(self) -> dict[str, float] | None:
        return self._fitted().held_out

    def fit(self, interactions: Any, items: Any = None, users: Any = None) -> Self:
        """Train anew. A call that is refused or interrupted changes nothing.

        Args:
            interactions: One row for each event, with its user and its item.
            items: One row for each item. Its other columns are side features, which also place cold-start items.
            users: One row for each user. Its other columns are side features, which also place cold-start users.

        Returns:
            This recommender.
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
            model = training.train(all_items, all_users, events, time, self.factors, self.epochs, self._seed())
            if model.time:
                logger.info(f"Time: {name}. Recent events count most.")
            elif self.time:
                warn(f"Most of a user's events have the same {self.time!r}, so they are taken to have no order.")
        self._model = model
        return self

    def partial_fit(self, interactions: Any = None, items: Any = None, users: Any = None) -> Self:
        """Go on training with what is new. A call that is refused or interrupted changes nothing.

        Args:
            interactions: New events, which are learnt among a sample of the old ones.
            items: New items, or new side features of known ones.
            users: New users, or new side features of known ones.

        Returns:
            This recommender.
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
            model = training.train_more(self._model, grown, (item_features, user_features), events, self._seed())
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
        """List the best k items for each user. A cold-start user, of whom nothing is known, gets what is popular.

        Args:
            user_ids: One or many, known or new, or a table that has their column.
            k: Items for each user. There are fewer if the catalogue runs out.
            history: Events that training never saw, with the columns of the interactions.
            users: Side features of new users, or new ones of known users.
            allowed: The only items that may be listed: ids for all, such as those in stock, or each user's own, as
                a table of users and items or a dict from user to items.
            keep_seen: Also list what a user has had, in training or in `history`.

        Returns:
            A frame of `user`, `item`, `rank` and `score`, which is a cosine plus any bonus for popularity.
        """
        check_number("k", k, 1, whole=True)
        known_users, items = self._fitted().layout.users.id_map, self._model.layout.items.id_map
        ids = read_ids(user_ids, self.user, known_users)
        scores, seen = self._scores(ids, history, _optional_table(users))
        if allowed is not None:
            vocabularies = {self.user: known_users.vocabulary}
            reader = ItemSetReader(ids.to_frame(self.user), self.item, self.user, items, vocabularies)
            allowed = reader.candidates(allowed, "allowed items", "partial_fit(items=...)")
        with using_threads(self.threads):
            return best_items(scores, k, None if keep_seen else seen, allowed).to_frame(items.ids, "user", ids)

    def evaluate(self, test: Any, k: int = 10, history: Any = None, *, keep_seen: bool = False) -> pd.DataFrame:
        """Measure how well the lists find held-out interactions, beside the baseline of listing what is popular.

        Args:
            test: The interactions to find.
            k: The length of the lists.
            history: Events between training and the test, with the columns of the interactions.
            keep_seen: Also list what a user has had, in training or in `history`.

        Returns:
            A frame with the rows `model` and `popularity`. Its column `recall@k` is the share of a user's test items
            in their list, and `ndcg@k` counts higher ranks more; both are means over the users. `coverage@k` is the
            share of the catalogue that is in any list.
        """
        check_number("k", k, 1, whole=True)
        layout, table = self._fitted().layout, self._rows_that_count(test, needs_all_columns=False)[0]
        items, wanted = layout.items, required_ids(table.cells(self.item))
        queries = pd.factorize(id_numbers(layout.users.id_map.vocabulary, [required_ids(table.cells(self.user))])[0])[0]
        users = table.series(self.user).iloc[np.unique(queries, return_index=True)[1]]
        (numbers,) = id_numbers(items.id_map.vocabulary, [wanted])
        if (numbers >= len(items)).mean() > 0.5:
            warn(f"Most items of the test are not known, such as {first_unknown(wanted, numbers < len(items))!r}.")

        (by_model, seen), rows = self._scores(users, history, None), {}
        for name, scores in {"model": by_model, "popularity": self._model.popularity_scores(len(users))}.items():
            with using_threads(self.threads):
                ranking = best_items(scores, k, None if keep_seen else seen)
            recall, ndcg = recall_and_ndcg(ranking, queries, numbers, k)
            coverage = len(np.unique(ranking.items)) / len(items)
            rows[name] = {f"recall@{k}": recall, f"ndcg@{k}": ndcg, f"coverage@{k}": coverage}
        return pd.DataFrame.from_dict(rows, orient="index")

    def similar(self, item_ids: Any, k: int = 10) -> pd.DataFrame:
        """List each item's nearest neighbours, which are the items that the same users choose.

        Args:
            item_ids: One id or many, or a table or file that has their column.
            k: Neighbours for each item.

        Returns:
            A frame of `similar_to`, `item`, `rank` and `score`, which is the cosine between the two items' vectors.
        """
        check_number("k", k, 1, whole=True)
        items = self._fitted().layout.items.id_map
        ids = read_ids(item_ids, self.item, items)
        numbers = items.item_numbers(ids, self.item, "partial_fit")
        with using_threads(self.threads):
            return similar_items(self._model.towers.items[:, :-1], numbers, k).to_frame(items.ids, "similar_to", ids)

    def describe(self) -> dict[str, Any]:
        """Summarise what the recommender was trained on.

        Returns:
            A dict with the numbers of `events`, `users` and `items`, and the names of the side features in
            `user_columns` and `item_columns`.
        """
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
        """Write one file, which `fk.load` opens. It holds every user's events.

        Args:
            path: The file to write.
        """
        model = self._fitted()
        settings = {name: value for name, value in self.get_params().items() if name not in ("threads", "verbose")}
        with atomic(path) as draft, draft.open("wb") as file:
            recommender_file.write(file, settings | {"ignore": name_list(self.ignore) or None}, model)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a saved recommender, as `fk.load` does.

        Args:
            path: A file that `save` wrote.

        Returns:
            The fitted recommender.
        """
        with keras_file.loading(path):
            settings, model = recommender_file.read(local_path(path))
            recommender = cls(**settings)
        recommender._model = model
        return recommender

    def export(self, path: PathLike, k: int = 10, keep_seen: bool = False) -> None:
        """Write a SavedModel from a raw `history`, and any side features of the user, to `items` and `scores`.

        It holds no user's events.

        Args:
            path: The folder to write.
            k: The length of its lists.
            keep_seen: Also list the items in a request's history.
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
        state = upgraded_pickle(state)
        if file := state.pop("_file", None):
            self._model = recommender_file.read(io.BytesIO(file))[1]
        self.__dict__.update(state)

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

    def _scores(self, ids: pd.Series, history: Any, sides: Table | None) -> tuple[ScoreMatrix, Matrix]:
        """These users' scores for all items, and a mask of the items that each has seen."""
        users, (newer, users_of_newer) = self._model.layout.users, self._read_history(history)
        users_of_sides = Cells.of(self.user, []) if sides is None else required_ids(sides.cells(self.user))
        columns = [Cells.of(self.user, ids), users_of_newer, users_of_sides]
        asked, of_newer, of_sides = id_numbers(users.id_map.vocabulary, columns)
        newer = replace(newer, users=of_newer).take(newer.items >= 0)
        if sides is None:
            return self._model.scores(asked, newer)
        if users.encoder is None:
            raise InputError("The recommender was trained without side features of users, so it cannot use `users`.")
        refuse_repeats(users_of_sides, of_sides)
        features = Entries.stack(list(entries_to_score([sides], users.encoder)))
        return self._model.scores(asked, newer, (of_sides, features))

    def _read_history(self, history: Any) -> tuple[Interactions, Cells]:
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


def _optional_table(data: Any) -> Table | None:
    return None if data is None else as_table(data)


def _timestamps(log: Table, time: TimeColumn | None) -> np.ndarray:
    return time.timestamps(log.cells(log.spelling(time.name))) if time else np.zeros(len(log), np.int64)
