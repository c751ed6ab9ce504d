"""Finds each user's best items without scoring them all."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError, check_number
from fm_keras.features.columns import Category
from fm_keras.io.atomic import PathLike, atomic, local_path
from fm_keras.io.inputs import as_table
from fm_keras.io.table import Table, folded
from fm_keras.recall.ids import IdMap, first_unknown, refuse_repeats
from fm_keras.recall.index import Index
from fm_keras.recall.user_items import UserItems, as_list, id_cells
from fm_keras.recall.vectors import Sides, table_encoder
from fm_keras.storage import keras_file
from fm_keras.training.model import Model

FORMAT_VERSION = 2
CANDIDATES_PER_BATCH = 1 << 22


class Retriever:
    """An index of items that ranks them exactly as the model does. It needs the `recall` extra.

    Args:
        model: An LR, FM, FFM, BilinearFFM, FwFM or FmFM on a table, or a fitted estimator of one.
        items: A raw table or file with one row an item. Its columns that the model has are the item's;
            the model's other columns come from the users.
        item_id: The column that names an item. The model need not use it.
        index: `exact`, or `ivf` or `hnsw`, which are faster and may miss a few.
        depth: How hard an approximate index looks: lists for IVF, candidates for HNSW.
        pooling: `exact`, or `average` for the common recipe that averages each side's vectors. That
            leaves out the item's own terms, so it ranks differently, and its score is no prediction.
    """

    _model: Model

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
        self._items, self.item_vectors = self._encode_items(table, empty)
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
        queries = UserItems(users, self.item_id, user_id, self._items, self._vocabularies)
        entries = self._query_entries(queries.users)
        vectors, banned = self._sides.queries(entries), np.zeros(0, np.int64)
        if exclude is not None:
            pairs = queries.pairs(exclude)
            rows, positions = pairs.each_with(self._items.numbers(pairs.items), len(vectors))
            banned = np.unique(rows * len(self._items) + positions)
        found = self._search(vectors, k, banned)
        if self._sides.pooling == "exact":
            scores = found["score"].to_numpy() + self._model.score_entries(entries)[found["query"]]
            found["score"] = self._model.predictions(scores)[:, 0]
        return found

    def query_vectors(self, users: Any) -> np.ndarray:
        """What to search `item_vectors` with, by inner product."""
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
        directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-30)
        themselves = np.arange(len(positions)) * len(directions) + positions
        return self._search(directions[positions], k, themselves, Index.build(directions, "exact", None))

    def add(self, items: Any) -> None:
        """Index new items. One whose id the model has never seen is placed by its other columns."""
        grown, vectors = self._encode_items(as_table(items), self._items)
        self._index.add(vectors)
        self._items, self.item_vectors = grown, np.concatenate([self.item_vectors, vectors])

    def save(self, path: PathLike) -> None:
        """Write the index to one file. The model is saved separately."""
        path = local_path(path)
        self._check_model_unchanged()
        about = {"format_version": FORMAT_VERSION, "model": _fingerprint(self._model), "item_id": self.item_id}
        about |= {"fields": self._sides.item_fields, "pooling": self._sides.pooling, "depth": self._index.depth}
        arrays = {"vectors": self.item_vectors, "index": self._index.to_bytes(), **self._items.to_arrays()}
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
            self._items = IdMap.from_arrays(saved)
        if about["model"] != _fingerprint(model):
            raise InputError(f"{path} was built from a different model. Build a new Retriever for this one.")
        self._attach(model, about["item_id"], about["fields"], about["pooling"])
        self._index = Index.from_bytes(index, about["depth"])
        return self

    def export(self, path: PathLike) -> None:
        """As `model.export`, with one more signature, `query`, from the user's raw columns to the query vector."""
        self._check_model_unchanged()
        self._sides.export(path)

    def _attach(self, model: Model, item_id: str, fields: list[int], pooling: str) -> None:
        self._model, self.item_id, self._sides = model, item_id, Sides(model, fields, pooling)
        self._steps = model.steps_taken()
        columns = [column for column in table_encoder(model).columns_ if type(column) is Category]
        self._vocabularies = {one.name: one.vocabulary for one in columns if not one.vocabulary.hash_buckets}

    def _check_model_unchanged(self) -> None:
        if self._model.steps_taken() != self._steps:
            raise InputError("The model was trained after this index was built. Build a new Retriever.")

    def _encode_items(self, table: Table, known: IdMap) -> tuple[IdMap, np.ndarray]:
        """The known items with those of the table, all of which must be new, and the new ones' vectors."""
        self._check_model_unchanged()
        vectors = self._sides.items(self._model.encoder.some_entries(table, self._sides.item_fields))
        grown, numbers = known.extended(table, self.item_id)
        if (numbers < len(known)).any():
            raise InputError(f"The item {known.ids.tolist()[numbers.min()]!r} is already in the index.")
        refuse_repeats(table.cells(self.item_id), numbers)
        return grown, vectors

    def _query_entries(self, table: Table) -> Entries:
        self._check_model_unchanged()
        return self._model.encoder.some_entries(table, self._sides.query_fields)

    def _search(self, vectors: np.ndarray, k: int, banned: np.ndarray, index: Index | None = None) -> pd.DataFrame:
        """`banned` holds `query * items + position`. A query asks for as many more as it may have to drop."""
        count = len(self._items)
        needs = np.minimum(k + np.bincount(banned // count, minlength=len(vectors)), count)
        widths = np.minimum(k * 2 ** np.ceil(np.log2(needs / k).clip(min=0)), count).astype(int)
        parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))]
        for width in np.unique(widths).tolist():
            group = np.flatnonzero(widths == width)
            for queries in np.array_split(group, -(-len(group) * width // CANDIDATES_PER_BATCH)):
                products, positions = (index or self._index).search(vectors[queries], width)
                is_allowed = (positions >= 0) & ~np.isin(queries[:, None] * count + positions, banned)
                ranks = is_allowed.cumsum(axis=1)
                kept = is_allowed & (ranks <= k)
                parts.append((queries[kept.nonzero()[0]], positions[kept], ranks[kept], products[kept]))
        queries, positions, ranks, products = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(queries, kind="stable")
        items = self.item_ids.take(positions[order]).array
        return pd.DataFrame({"query": queries[order], "item": items, "rank": ranks[order], "score": products[order]})


def _fingerprint(model: Model) -> str:
    digest = hashlib.sha256(model.encoder.fingerprint().encode())
    for weight in model.get_weights():
        if weight.dtype != np.float64 or weight.any():  # a regression's center of 0, which format 1 does not have
            digest.update(weight.tobytes())
    return digest.hexdigest()
