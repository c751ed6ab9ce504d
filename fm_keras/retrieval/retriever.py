"""Candidate retrieval with a click or rating model, from its items' precomputed vectors."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.compat.recommenders import upgraded_index
from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError, check_number
from fm_keras.features.encoders.coding import Vocabulary
from fm_keras.features.encoders.columns import Category
from fm_keras.io.atomic import PathLike, atomic, local_path
from fm_keras.io.cells import Cells
from fm_keras.io.inputs import as_table
from fm_keras.io.table import Table, folded
from fm_keras.model import keras_file
from fm_keras.model.base import Model
from fm_keras.retrieval.embeddings import warn_of_dropped_vectors
from fm_keras.retrieval.ids import IdMap, refuse_repeats
from fm_keras.retrieval.index import ApproximateIndex, share_found
from fm_keras.retrieval.item_sets import ItemSetReader, read_ids
from fm_keras.retrieval.ranking import Matrix, Ranking, ScoreMatrix, best_items, similar_items
from fm_keras.retrieval.vectors import Sides, table_encoder

FORMAT_VERSION = 3
LEAST_SHARE_FOUND = 0.9  # An approximate index finds nearly all by the vectors, so it is crosses that lose more.


class Retriever:
    """Retrieves each user's best items, and ranks them exactly as a trained model does.

    Args:
        model: An LR, FM, FFM, BilinearFFM, FwFM or FmFM on a table, or a fitted estimator of one.
        items: A raw table or file with one row an item. Its columns that the model has are the item's;
            the model's other columns come from the users.
        item_id: The column that names an item. The model need not use it.
        index: `exact`, or an approximate nearest-neighbour index, `ivf` or `hnsw`. Those need Faiss, from the
            `recall` extra. They are faster and may miss a few items, or more where crosses join the user's
            columns to the item's.
        depth: How hard an approximate index looks: lists for IVF, candidates for HNSW.
        pooling: `exact`, or `average` for the common recipe that averages each side's vectors. That
            leaves out the item's own terms and all crosses, so it ranks differently, and its score is no prediction.

    Attributes:
        item_vectors: A row for each item, whose dot product with a query vector ranks it.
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
        self._items, self.item_vectors, keys = self._encode_items(table, empty)
        self._crosses = self._sides.spanning_crosses(keys)
        self._index = ApproximateIndex.build(self.item_vectors, index, depth)

    @property
    def model(self) -> Any:
        """The Keras model."""
        self._model = backend.as_keras(self._model)
        return self._model

    @property
    def item_ids(self) -> pd.Index:
        """The items' ids, in the order of `item_vectors`."""
        return self._items.ids

    def recommend(
        self, users: Any, k: int = 10, exclude: Any = None, user_id: str | None = None, *, candidates: Any = None
    ) -> pd.DataFrame:
        """List the best k items for each row of `users`.

        Args:
            users: A raw table or file with the model's user and context columns. Each row is a query.
            k: Items for each query. There are fewer if the catalogue runs out.
            exclude: Items to leave out: a table or file of past interactions, a Series or dict from
                user to ids, a dict from row position to ids, a list with the ids for each query,
                or one list for all.
            user_id: The column that matches excluded items and candidates to users, where that is not plain.
            candidates: The only items to rank: one list of ids for all, or each user's own, in any form that
                `exclude` takes. All are scored, whatever the index. Unknown ones are left out, with a warning.

        Returns:
            A frame of `query`, which is the row's position, `item`, `rank`, and `score`, the model's prediction.
        """
        check_number("k", k, 1, whole=True)
        reader = ItemSetReader(users, self.item_id, user_id, self._items, self._vocabularies)
        entries = self._query_entries(reader.users)
        scores_alone, query_keys = self._sides.scores_alone(entries, is_item=False)
        scores = ScoreMatrix(self._sides.queries(entries), self.item_vectors, self._crosses, query_keys)
        excluded = None if exclude is None else reader.excluded(exclude)
        with using_threads(self._model.threads):
            if candidates is None:
                best = self._search(scores, k, excluded)
            else:
                best = best_items(scores, k, excluded, reader.candidates(candidates, "candidates", "Retriever.add"))
        if self._sides.pooling == "exact":
            best = best._replace(scores=self._model.predictions(best.scores + scores_alone[best.queries])[:, 0])
        return best.to_frame(self.item_ids)

    def query_vectors(self, users: Any) -> np.ndarray:
        """Make the vectors with which to search `item_vectors` by inner product. It warns if they omit any crosses.

        Args:
            users: A raw table or file with the model's user and context columns.

        Returns:
            An array with a row for each row of `users`.
        """
        self._sides.warn_of_spanning_crosses("their products with item_vectors do not rank as `recommend` does")
        return self._sides.queries(self._query_entries(as_table(users, with_empty_rows=True)))

    def similar(self, items: Any, k: int = 10) -> pd.DataFrame:
        """List each item's nearest neighbours, by the cosine between their vectors. The search is always exact.

        Args:
            items: One id or many, or a table or file that has their column.
            k: Neighbours for each item.

        Returns:
            A frame of `query`, which is the given item's position, `item`, `rank`, and `score`, the cosine.
        """
        check_number("k", k, 1, whole=True)
        numbers = self._items.item_numbers(read_ids(items, self.item_id, self._items), self.item_id, "Retriever.add")
        if self.item_vectors.shape[1] == 1:
            raise InputError("lr has no vectors by which items could be similar.")
        warn_of_dropped_vectors(self._model)
        self._sides.warn_of_spanning_crosses("items that suit the same users may not come out as similar")
        with using_threads(self._model.threads):
            return similar_items(self.item_vectors[:, :-1], numbers, k).to_frame(self.item_ids)

    def add(self, items: Any) -> None:
        """Index new items. One whose id the model has never seen, a cold start, is placed by its other columns.

        Args:
            items: A raw table or file with one row for each new item.
        """
        grown, vectors, keys = self._encode_items(as_table(items), self._items)
        if self._index:
            self._index.faiss_index.add(vectors)
        if self._crosses:
            self._crosses = self._sides.spanning_crosses(np.concatenate([self._crosses.item_keys, keys]))
        self._items, self.item_vectors = grown, np.concatenate([self.item_vectors, vectors])

    def save(self, path: PathLike) -> None:
        """Write the index to one file. The model is saved separately.

        Args:
            path: The file to write.
        """
        path = local_path(path)
        self._check_model_unchanged()
        about = {"format_version": FORMAT_VERSION, "model": _fingerprint(self._model), "item_id": self.item_id}
        about |= {"fields": self._sides.item_fields, "pooling": self._sides.pooling}
        arrays = {"vectors": self.item_vectors, **self._items.to_arrays()}
        if self._index:
            about["depth"], arrays["index"] = self._index.depth, self._index.to_bytes()
        if self._crosses:
            arrays["cross_keys"] = self._crosses.item_keys
        with atomic(path) as draft, draft.open("wb") as file:
            np.savez(file, about=json.dumps(about), allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: PathLike, model: Any) -> Retriever:
        """Open a saved index.

        Args:
            path: A file that `save` wrote.
            model: The very model that the index was built from, or its estimator. Any other is refused.

        Returns:
            The retriever.
        """
        self, model = cls.__new__(cls), backend.single_model(model)
        with keras_file.loading(path, "index"):
            saved = keras_file.read_arrays(local_path(path))
            about = json.loads(saved["about"].item())
            if about["format_version"] > FORMAT_VERSION:
                raise InputError("it is from a newer fm_keras. Upgrade to open it.")
            saved = upgraded_index(saved) if about["format_version"] < FORMAT_VERSION else saved
            self._items, self.item_vectors = IdMap.from_arrays(saved), saved["vectors"]
        if about["model"] != _fingerprint(model):
            raise InputError(f"{path} was built from a different model. Build a new Retriever for this one.")
        self._attach(model, about["item_id"], about["fields"], about["pooling"])
        self._crosses = self._sides.spanning_crosses(saved["cross_keys"]) if "cross_keys" in saved else None
        self._index = ApproximateIndex.from_bytes(saved["index"], about["depth"]) if "index" in saved else None
        return self

    def export(self, path: PathLike) -> None:
        """Write the model as a SavedModel with two more signatures, which both take a user's raw columns.

        `query` gives the user's vector. `rank` scores a list of item ids, or with average pooling the items' columns.

        Args:
            path: The folder to write.
        """
        from fm_keras.in_keras import Catalogue

        def predict(users: Table, ids: list[str]) -> np.ndarray:
            best = self.recommend(users, len(ids), candidates=ids)
            by_item = best.pivot(index="query", columns="item", values="score")
            return by_item[self.item_ids[self._items.numbers(Cells.of(self.item_id, ids))]].to_numpy()

        self._check_model_unchanged()
        keys = self._crosses.item_keys if self._crosses else np.zeros((len(self._items), 0), np.int64)
        catalogue = Catalogue(self.item_id, self._items.vocabulary, self.item_vectors, keys, predict)
        self._sides.export(path, catalogue if self._sides.pooling == "exact" else None)

    def _attach(self, model: Model, item_id: str, fields: list[int], pooling: str) -> None:
        self._model, self.item_id, self._sides = model, item_id, Sides(model, fields, pooling)
        self._steps, self._has_checked_index = model.steps_taken(), False
        columns = [column for column in table_encoder(model).columns_ if type(column) is Category]
        self._vocabularies = {one.name: one.vocabulary for one in columns if not one.vocabulary.hash_buckets}

    def _check_model_unchanged(self) -> None:
        if self._model.steps_taken() != self._steps:
            raise InputError("The model was trained after this index was built. Build a new Retriever.")

    def _encode_items(self, table: Table, known: IdMap) -> tuple[IdMap, np.ndarray, np.ndarray]:
        """The known ids with the table's, which must be new, and the new items' vectors and cross keys."""
        self._check_model_unchanged()
        entries = self._model.encoder.some_entries(table, self._sides.item_fields)
        grown, numbers = known.extended(table, self.item_id)
        if (numbers < len(known)).any():
            raise InputError(f"The item {known.ids.tolist()[numbers.min()]!r} is already in the index.")
        refuse_repeats(table.cells(self.item_id), numbers)
        return grown, *self._sides.items(entries)

    def _query_entries(self, table: Table) -> Entries:
        self._check_model_unchanged()
        return self._model.encoder.some_entries(table, self._sides.query_fields)

    def _search(self, scores: ScoreMatrix, k: int, excluded: Matrix | None) -> Ranking:
        """The top k of the whole catalogue. The first approximate search with crosses warns if it misses many."""
        if self._index is None:
            return best_items(scores, k, excluded)
        best = self._index.best_items(scores, k, excluded)
        if scores.crosses and len(scores.queries) and not self._has_checked_index:
            self._has_checked_index = True
            if (share := share_found(best, scores, k, excluded)) < LEAST_SHARE_FOUND:
                self._sides.warn_of_spanning_crosses(
                    f"this index found only {share:.0%} of the first queries' best items. index='exact' finds all"
                )
        return best


def _fingerprint(model: Model) -> str:
    digest = hashlib.sha256(model.encoder.fingerprint().encode())
    for weight in model.get_weights():
        if weight.dtype != np.float64 or weight.any():  # a regression's center of 0, which format 1 does not have
            digest.update(weight.tobytes())
    if (cells := model.state.cells) is not None:
        digest.update(json.dumps([cross.levels for cross in model.config.crosses], default=int).encode())
        digest.update(cells.keys.tobytes() + cells.weights.tobytes())
    return digest.hexdigest()
