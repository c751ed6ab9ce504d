"""Finds each user's best items without scoring them all."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError, check_number
from fm_keras.features.encoders.coding import Vocabulary
from fm_keras.features.encoders.columns import Category
from fm_keras.io.atomic import PathLike, atomic, local_path
from fm_keras.io.inputs import as_table
from fm_keras.io.table import Table, folded
from fm_keras.model import keras_file
from fm_keras.model.base import Model
from fm_keras.retrieval.crosses import SpanningCrosses
from fm_keras.retrieval.embeddings import warn_of_dropped_vectors
from fm_keras.retrieval.ids import IdMap, first_unknown, refuse_repeats
from fm_keras.retrieval.index import Index
from fm_keras.retrieval.item_sets import ItemSetReader, as_list, id_cells
from fm_keras.retrieval.ranking import Ranking
from fm_keras.retrieval.search import SearchWithCrosses, best_by_vectors
from fm_keras.retrieval.vectors import Sides, table_encoder

FORMAT_VERSION = 2
LEAST_SHARE_FOUND = 0.9


class Retriever:
    """An index of items that ranks them exactly as the model does. It needs the `recall` extra.

    Args:
        model: An LR, FM, FFM, BilinearFFM, FwFM or FmFM on a table, or a fitted estimator of one.
        items: A raw table or file with one row an item. Its columns that the model has are the item's;
            the model's other columns come from the users.
        item_id: The column that names an item. The model need not use it.
        index: `exact`, or `ivf` or `hnsw`, which are faster and may miss a few. They find by the vectors
            alone, so they miss more where crosses join the user's columns to the item's.
        depth: How hard an approximate index looks: lists for IVF, candidates for HNSW.
        pooling: `exact`, or `average` for the common recipe that averages each side's vectors. That
            leaves out the item's own terms and all crosses, so it ranks differently, and its score is no prediction.
    """

    _model: Model
    _vocabularies: dict[str, Vocabulary]

    def __init__(
        self,
        model: Any,
        items: Any,
        item_id: str,
        index: str = "exact",
        depth: int | None = None,
        pooling: str = "exact",
    ) -> None:
        model, table = backend.single_model(model), as_table(items)
        fields = [field for field, name in enumerate(table_encoder(model).column_names) if table.find(name)]
        self._attach(model, item_id, fields, pooling)
        if not len(table):
            raise InputError("There are no items.")
        empty = IdMap.empty_for([table.cells(item_id)])
        if any(
            folded(name) == folded(item_id) and known.ignores != "case" for name, known in self._vocabularies.items()
        ):
            empty = replace(empty, vocabulary=replace(empty.vocabulary, ignores="form"))  # the model tells a from A
        self._items, self.item_vectors, self._spanning = self._encode_items(table, empty)
        self._index = Index.build(self.item_vectors, index, depth)

    @property
    def model(self) -> Any:
        """The Keras model."""
        self._model = backend.as_keras(self._model)
        return self._model

    @property
    def item_ids(self) -> pd.Index:
        """The items, in the order of `item_vectors`."""
        return self._items.ids

    def recommend(self, users: Any, k: int = 10, exclude: Any = None, user_id: str | None = None) -> pd.DataFrame:
        """The best k items for each row of `users`: a frame of `query` (row position), `item`, `rank` and `score`.

        Args:
            users: A raw table or file with the model's user and context columns.
            k: Items for each query. There are fewer if the catalogue runs out.
            exclude: Items to leave out: a table or file of past interactions, a Series or dict from
                user to ids, a dict from row position to ids, a list with the ids for each query,
                or one list for all.
            user_id: The column that matches those to users, where that is not plain.
        """
        check_number("k", k, 1, whole=True)
        queries = ItemSetReader(users, self.item_id, user_id, self._items, self._vocabularies)
        entries = self._query_entries(queries.users)
        vectors, excluded = self._sides.queries(entries), np.zeros(0, np.int64)
        if exclude is not None:
            pairs = queries.pairs(exclude)
            rows, positions = pairs.each_with(self._items.numbers(pairs.items), len(vectors))
            excluded = np.unique(rows * len(self._items) + positions)
        if self._spanning is None:
            found = self._frame(best_by_vectors(self._index, vectors, k, excluded))
        else:
            with using_threads(self._model.threads):
                found = self._frame(self._best_with_crosses(self._spanning, entries, vectors, k, excluded))
        if self._sides.pooling == "exact":
            scores = found["score"].to_numpy() + self._sides.scores_alone(entries, is_item=False)[found["query"]]
            found["score"] = self._model.predictions(scores)[:, 0]
        return found

    def query_vectors(self, users: Any) -> np.ndarray:
        """What to search `item_vectors` with, by inner product. It warns if that leaves out some crosses."""
        self._sides.warn_of_spanning_crosses("their products with item_vectors do not rank as `recommend` does")
        return self._sides.queries(self._query_entries(as_table(users, with_empty_rows=True)))

    def similar(self, items: Any, k: int = 10) -> pd.DataFrame:
        """For each of these ids, the other items whose vectors point most nearly its way. `score` is the cosine."""
        check_number("k", k, 1, whole=True)
        wanted = id_cells(as_list(items))
        positions = self._items.numbers(wanted)
        if (positions < 0).any():
            raise InputError(f"The item {first_unknown(wanted, positions)!r} is not in the index.")
        directions = self.item_vectors[:, :-1]
        if not directions.shape[1]:
            raise InputError("lr has no vectors by which items could be similar.")
        warn_of_dropped_vectors(self._model)
        self._sides.warn_of_spanning_crosses("items that suit the same users may not come out as similar")
        directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-30)
        themselves = np.arange(len(positions)) * len(directions) + positions
        index = Index.build(directions, "exact", None)
        return self._frame(best_by_vectors(index, directions[positions], k, themselves))

    def add(self, items: Any) -> None:
        """Index new items. One whose id the model has never seen is placed by its other columns."""
        grown, vectors, self._spanning = self._encode_items(as_table(items), self._items)
        self._index.add(vectors)
        self._items, self.item_vectors = grown, np.concatenate([self.item_vectors, vectors])

    def save(self, path: PathLike) -> None:
        """Write the index to one file. The model is saved separately."""
        path = local_path(path)
        self._check_model_unchanged()
        about = {"format_version": FORMAT_VERSION, "model": _fingerprint(self._model), "item_id": self.item_id}
        about |= {"fields": self._sides.item_fields, "pooling": self._sides.pooling, "depth": self._index.depth}
        arrays = {"vectors": self.item_vectors, "index": self._index.to_bytes(), **self._items.to_arrays()}
        if self._spanning is not None:
            arrays["cross_codes"] = self._spanning.item_codes
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez(file, about=json.dumps(about), allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: PathLike, model: Any) -> Retriever:
        """Open an index, for the very model that it was built from."""
        self, model = cls.__new__(cls), backend.single_model(model)
        with keras_file.loading(path, "index"):
            saved = keras_file.read_arrays(local_path(path))
            about, self.item_vectors, index = json.loads(saved["about"].item()), saved["vectors"], saved["index"]
            if about["format_version"] > FORMAT_VERSION:
                raise InputError("it is from a newer fm_keras. Upgrade to open it.")
            self._items, cross_codes = IdMap.from_arrays(saved), saved.get("cross_codes")
        if about["model"] != _fingerprint(model):
            raise InputError(f"{path} was built from a different model. Build a new Retriever for this one.")
        self._attach(model, about["item_id"], about["fields"], about["pooling"], cross_codes)
        self._index = Index.from_bytes(index, about["depth"])
        return self

    def export(self, path: PathLike) -> None:
        """As `model.export`, with one more signature, `query`, from the user's raw columns to the query vector."""
        self._check_model_unchanged()
        self._sides.export(path)

    def _attach(
        self, model: Model, item_id: str, fields: list[int], pooling: str, cross_codes: np.ndarray | None = None
    ) -> None:
        self._model, self.item_id, self._sides = model, item_id, Sides(model, fields, pooling)
        self._spanning, self._has_checked_finds = self._sides.spanning_crosses(cross_codes), False
        self._steps = model.steps_taken()
        columns = [column for column in table_encoder(model).columns_ if type(column) is Category]
        self._vocabularies = {one.name: one.vocabulary for one in columns if not one.vocabulary.hash_buckets}

    def _check_model_unchanged(self) -> None:
        if self._model.steps_taken() != self._steps:
            raise InputError("The model was trained after this index was built. Build a new Retriever.")

    def _encode_items(self, table: Table, known: IdMap) -> tuple[IdMap, np.ndarray, SpanningCrosses | None]:
        """The known items with the table's, which must be new; the new ones' vectors; and the crosses for them all."""
        self._check_model_unchanged()
        entries = self._model.encoder.some_entries(table, self._sides.item_fields)
        grown, numbers = known.extended(table, self.item_id)
        if (numbers < len(known)).any():
            raise InputError(f"The item {known.ids.tolist()[numbers.min()]!r} is already in the index.")
        refuse_repeats(table.cells(self.item_id), numbers)
        return grown, self._sides.items(entries), self._spanning and self._spanning.with_items(entries)

    def _query_entries(self, table: Table) -> Entries:
        self._check_model_unchanged()
        return self._model.encoder.some_entries(table, self._sides.query_fields)

    def _best_with_crosses(
        self, crosses: SpanningCrosses, entries: Entries, vectors: np.ndarray, k: int, excluded: np.ndarray
    ) -> Ranking:
        search = SearchWithCrosses(vectors, crosses.query_parts(entries), crosses, self.item_vectors, k, excluded)
        if self._index.is_exact:
            return search.among_all(len(vectors))
        found = search.among_finds(self._index)
        if len(vectors) and not self._has_checked_finds:
            self._has_checked_finds = True
            if (share := search.share_found(found)) < LEAST_SHARE_FOUND:
                self._sides.warn_of_spanning_crosses(
                    f"this index found only {share:.0%} of the first queries' best items. index='exact' finds all"
                )
        return found

    def _frame(self, found: Ranking) -> pd.DataFrame:
        items = self.item_ids.take(found.items).array
        return pd.DataFrame({"query": found.queries, "item": items, "rank": found.ranks, "score": found.scores})


def _fingerprint(model: Model) -> str:
    digest = hashlib.sha256(model.encoder.fingerprint().encode())
    for weight in model.get_weights():
        if weight.dtype != np.float64 or weight.any():  # a regression's center of 0, which format 1 does not have
            digest.update(weight.tobytes())
    if (cells := model.state.cells) is not None:
        digest.update(json.dumps([cross.levels for cross in model.config.crosses], default=int).encode())
        digest.update(cells.keys.tobytes() + cells.weights.tobytes())
    return digest.hexdigest()
