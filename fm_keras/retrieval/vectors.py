"""Query and item vectors whose dot product ranks items exactly as the model does.

    score(user, item) = score(user alone) + <[u, 1], [z, score(item alone) - bias]>

For FM, u and z are the sums of the two sides' vectors. For the field-aware models they list, for
every pair of a user field and an item field, the vectors that the two show each other.
A side's own crosses are in its score alone. Those that span both sides are left out here: see `crosses.py`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fm_keras import backend
from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.linear.crosses import ROWS_PER_BATCH
from fm_keras.linear.part import cell_weights
from fm_keras.model.base import Model
from fm_keras.model.pairwise import Array
from fm_keras.retrieval.crosses import SpanningCrosses, warn_of_crosses
from fm_keras.serving.sides import side_vectors

ENTRIES_PER_BATCH = 1 << 14  # An FFM holds a vector for each field for each of them.


class Sides:
    """A model's fields, split into the item's side and the query's, and what each side adds to a score."""

    def __init__(self, model: Model, item_fields: Sequence[int], pooling: str) -> None:
        form, name = model.pairwise(), model.spec.name
        if form is None or form.own_weights is not None:
            why = "gives each pair a weight of its own" if form else "is not linear in the item's vectors"
            raise InputError(
                f"{name} {why}, so no dot product ranks as it does. Recall with lr, fm, ffm, "
                "bilinear-ffm, fwfm or fmfm, and rank those candidates with this model."
            )
        if pooling not in ("exact", "average") or (pooling == "average" and not form.is_fm):
            raise InputError(f"pooling must be 'exact', or 'average' with an FM; not {pooling!r} with {name}.")
        self._model, self._form, self.pooling = model, form, pooling
        self.item_fields = _with_their_combinations(model.encoder, item_fields)
        self.query_fields = [field for field in range(form.n_fields) if field not in self.item_fields]
        if not self.item_fields or not self.query_fields:
            raise InputError(
                f"The items must have some of the model's columns, but not all: {', '.join(model.encoder.column_names)}"
            )
        crosses = model.config.cross_keys.fields if model.state.cells is not None and pooling == "exact" else []
        self._has_item = np.array([not fields.isdisjoint(self.item_fields) for fields in crosses], bool)
        self._has_query = np.array([not fields.isdisjoint(self.query_fields) for fields in crosses], bool)
        self._spanning = np.flatnonzero(self._has_item & self._has_query)
        self._query_unit = form.unit if pooling == "exact" else 1

    def queries(self, entries: Entries) -> np.ndarray:
        """The query vector of each row of the queries' entries."""
        vectors = self._vectors(entries, is_item=False) * self._query_unit
        return np.column_stack([vectors, np.ones(len(entries))]).astype(np.float32)

    def items(self, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
        """The item vector of each row of the items' entries, and its part of the keys of the spanning crosses."""
        scores, keys = self.scores_alone(entries, is_item=True)
        last = scores - self._form.bias if self.pooling == "exact" else np.zeros(len(entries))
        return np.column_stack([self._vectors(entries, is_item=True), last]).astype(np.float32), keys

    def scores_alone(self, entries: Entries, is_item: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score from the bias and the terms of its own side, and its part of the spanning crosses' keys."""
        with using_threads(self._model.threads):
            scores = self._model.scorer_without_crosses()(entries)
        if not len(self._has_item):
            return scores, np.zeros((len(entries), 0), np.int64)
        is_own, own_scores, key_parts = ~self._has_query if is_item else ~self._has_item, [], []
        for batch in entries.batches(ROWS_PER_BATCH):
            keys = self._model.config.cross_keys.keys(batch)
            own_scores.append(self._cross_weights(keys[is_own]).sum(axis=0))
            key_parts.append(np.ascontiguousarray(keys[self._spanning].T))
        return scores + np.concatenate(own_scores), np.concatenate(key_parts)

    def spanning_crosses(self, item_keys: np.ndarray) -> SpanningCrosses | None:
        """What the scores of items with these keys need besides the dot product, or None if they need nothing."""
        return SpanningCrosses(self._cross_weights, item_keys) if len(self._spanning) else None

    def warn_of_spanning_crosses(self, consequence: str) -> None:
        warn_of_crosses([self._model.config.crosses[cross] for cross in self._spanning], consequence)

    def export(self, path: Any, catalogue: Any = None) -> None:
        """Export with `query`, which gives what `queries` does, and `rank`, by id if there is a `catalogue`."""
        self.warn_of_spanning_crosses("score the finds of the signature 'query' again with 'serving_default'")
        from fm_keras import in_keras

        model, ops = backend.as_keras(self._model), in_keras.ops

        def query(batch: dict[str, Array]) -> Array:
            ones = ops.ones_like(batch["values"][:, :1])
            if self._form.vectors is None:
                return ones
            vectors = self._side(model.network.field_vectors(batch), batch["values"], is_item=False, ops=ops)
            return ops.concatenate([vectors * self._query_unit, ones], axis=1)

        columns = [name for field, name in enumerate(model.encoder.column_names) if field in self.item_fields]
        in_keras.export(model, path, columns, query, catalogue)

    def _cross_weights(self, keys: np.ndarray) -> np.ndarray:
        assert self._model.state.cells is not None
        return cell_weights(self._model.state.cells, keys) * np.float32(self._model.scaling.unit)

    def _vectors(self, entries: Entries, is_item: bool) -> np.ndarray:
        if self._form.vectors is None:
            return np.zeros((len(entries), 0), np.float32)
        per_row = max(entries.longest, self._form.n_fields)
        batches = (batch.padded() for batch in entries.batches(max(ENTRIES_PER_BATCH // per_row, 1)))
        parts = self._form.entry_vectors if self._form.is_fm else self._form.field_vectors  # An FM sums them all alike.
        return np.concatenate([self._side(parts(batch), batch["values"], is_item) for batch in batches])

    def _side(self, field_vectors: Array, values: Array, is_item: bool, ops: Any = np) -> Array:
        """The vector u or z of each row. With `keras.ops` as `ops`, this runs in an exported graph."""
        vectors = side_vectors(self._form, field_vectors, self.item_fields, is_item, ops)
        if self.pooling == "exact":
            return vectors
        return vectors / ops.maximum(ops.sum(ops.abs(ops.sign(values)), axis=1, keepdims=True), 1)


def table_encoder(model: Model) -> TableEncoder:
    if not isinstance(model.encoder, TableEncoder):
        raise InputError("Recall needs a model with named columns, so one that was trained on a table.")
    return model.encoder


def _with_their_combinations(encoder: TableEncoder, item_fields: Sequence[int]) -> list[int]:
    """The item's fields, with those that combine its columns into one id."""
    names, fields = encoder.field_names, set(item_fields)
    for name, columns in encoder.combinations_.items():
        of_items = [column for column in columns if names.index(column) in fields]
        if of_items == columns:
            fields.add(names.index(name))
        elif of_items:
            raise InputError(
                f"The model reads {', '.join(columns)} together as one id, but the items have only "
                f"{', '.join(of_items)}. Train it with encoder_options={{'combine': False}} or --no-combine."
            )
    return sorted(fields)
