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
from fm_keras.model.base import Model
from fm_keras.model.pairwise import Array
from fm_keras.retrieval.crosses import SpanningCrosses, SplitCrosses, warn_of_crosses

ENTRIES_PER_BATCH = 1 << 14


class Sides:
    """A model's fields, split into the item's and the rest."""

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
        self._crosses = None if model.state.cells is None else SplitCrosses(model, self.item_fields)

    def spanning_crosses(self, item_codes: np.ndarray | None = None) -> SpanningCrosses | None:
        """What the scores need besides the dot product, if anything: for items with these codes, or for none yet."""
        if self._crosses is None or not len(self._crosses.spanning) or self.pooling != "exact":
            return None
        no_items = np.zeros((len(self._crosses.item_levels), 0), np.int32)
        return SpanningCrosses(self._crosses, no_items if item_codes is None else item_codes)

    def warn_of_spanning_crosses(self, consequence: str) -> None:
        if self._crosses is not None and self.pooling == "exact":
            warn_of_crosses([self._model.config.crosses[one] for one in self._crosses.spanning], consequence)

    def scores_alone(self, entries: Entries, is_item: bool) -> np.ndarray:
        """The bias, and every term whose columns are all on this side."""
        with using_threads(self._model.threads):
            scores = self._model.scorer_without_crosses()(entries)
        return scores if self._crosses is None else scores + self._crosses.own_scores(entries, is_item)

    def queries(self, entries: Entries) -> np.ndarray:
        unit = self._form.unit if self.pooling == "exact" else 1
        vectors = self._vectors(entries, is_item=False) * unit
        return np.column_stack([vectors, np.ones(len(entries))]).astype(np.float32)

    def items(self, entries: Entries) -> np.ndarray:
        alone = np.zeros(len(entries))
        if self.pooling == "exact":
            alone = self.scores_alone(entries, is_item=True) - self._form.bias
        return np.column_stack([self._vectors(entries, is_item=True), alone]).astype(np.float32)

    def export(self, path: Any) -> None:
        """Export the model with one more signature, `query`, which gives what `queries` does."""
        self.warn_of_spanning_crosses("score the finds of the signature 'query' again with 'serving_default'")
        from fm_keras import in_keras

        model, ops = backend.as_keras(self._model), in_keras.ops

        def query(batch: dict[str, Array]) -> Array:
            ones = ops.ones_like(batch["values"][:, :1])
            if self._form.vectors is None:
                return ones
            vectors = self._side(model.network.field_vectors(batch), batch["values"], is_item=False, ops=ops)
            return ops.concatenate([vectors * (self._form.unit if self.pooling == "exact" else 1), ones], axis=1)

        in_keras.export(model, path, in_keras.Query(self.query_fields, query))

    def _vectors(self, entries: Entries, is_item: bool) -> np.ndarray:
        if self._form.vectors is None:
            return np.zeros((len(entries), 0), np.float32)
        per_row = max(entries.longest, self._form.n_fields)
        batches = (batch.padded() for batch in entries.batches(max(ENTRIES_PER_BATCH // per_row, 1)))
        return np.concatenate([self._side(self._form.field_vectors(one), one["values"], is_item) for one in batches])

    def _side(self, field_vectors: Array, values: Array, is_item: bool, ops: Any = np) -> Array:
        """With `keras.ops` as `ops`, this runs in an exported graph."""
        if self._form.is_fm:
            total = ops.sum(field_vectors, axis=1)
            count = ops.sum(ops.abs(ops.sign(values)), axis=1, keepdims=True)
            return total if self.pooling == "exact" else total / ops.maximum(count, 1)
        shown = self._form.facing(field_vectors, ops)
        if is_item:
            shown = ops.swapaxes(shown, 1, 2)
        block = ops.take(ops.take(shown, np.array(self.query_fields), axis=1), np.array(self.item_fields), axis=2)
        return ops.reshape(block, (-1, len(self.query_fields) * len(self.item_fields) * shown.shape[3]))


def fields_named(model: Model, columns: Sequence[str]) -> list[int]:
    names = table_encoder(model).column_names
    if unknown := [column for column in columns if column not in names]:
        raise InputError(f"The model has no column {unknown[0]!r}. Its columns are: {', '.join(names)}")
    return sorted({names.index(column) for column in columns})


def table_encoder(model: Model) -> TableEncoder:
    if not isinstance(model.encoder, TableEncoder):
        raise InputError("Recall needs a model with named columns, so one that was trained on a table.")
    return model.encoder


def _with_their_combinations(encoder: TableEncoder, item_fields: Sequence[int]) -> list[int]:
    """A combination belongs to the side that has its columns."""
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
