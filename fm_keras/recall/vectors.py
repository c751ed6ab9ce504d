"""Query and item vectors whose dot product ranks items exactly as the model does.

    score(user, item) = score(user alone) + <[u, 1], [z, score(item alone) - bias]>

For FM, u and z are the sums of the two sides' vectors. For the field-aware models they list, for
every pair of a user field and an item field, the vectors that the two show each other.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from keras import ops

from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError
from fm_keras.features.encoder import FeatureEncoder
from fm_keras.layers import CrossLayer, HashedPairs
from fm_keras.layers.base import Tensor
from fm_keras.layers.tables import FeatureTable
from fm_keras.models.model import FactorizationModel
from fm_keras.models.pairwise import PAIRWISE, facing, field_vectors, interaction, keras_model
from fm_keras.serving.export import Query
from fm_keras.training.network import BATCH, trace

ROWS_PER_BATCH = 8192


class Sides:
    """A model's fields, split into the item's and the rest."""

    def __init__(self, model: FactorizationModel, item_fields: Sequence[int], pooling: str) -> None:
        self._model, self._network, self._layer = model, model.network, interaction(model.network)
        if not (self._layer is None or isinstance(self._layer, PAIRWISE)):
            why = (
                "gives each pair a weight of its own"
                if isinstance(self._layer, HashedPairs)
                else "is not linear in the item's vectors"
            )
            raise InputError(
                f"{model.recipe.name} {why}, so no dot product ranks as it does. Recall with lr, fm, ffm, "
                "bilinear-ffm, fwfm or fmfm, and rank those candidates with this model."
            )
        if pooling not in ("exact", "average") or (pooling == "average" and not isinstance(self._layer, CrossLayer)):
            raise InputError(
                f"pooling must be 'exact', or 'average' with an FM; not {pooling!r} with {model.recipe.name}."
            )
        self.pooling, self.item_fields, self._unit = pooling, list(item_fields), model.network.unit
        self.query_fields = [field for field in range(model.encoder.n_fields) if field not in self.item_fields]
        if not self.item_fields or not self.query_fields:
            raise InputError(
                f"The items must have some of the model's columns, but not all: {', '.join(model.encoder.field_names)}"
            )
        self._query, self._item = trace(self._query_graph, BATCH), trace(self._item_graph, BATCH)

    def queries(self, entries: Entries) -> np.ndarray:
        return _in_batches(self._query, entries)

    def items(self, entries: Entries) -> np.ndarray:
        bias = self._network.linear.bias.numpy() * self._unit
        alone = (self._model.score_entries(entries) - bias) * (self.pooling == "exact")
        return np.column_stack([_in_batches(self._item, entries), alone]).astype(np.float32)

    def signature(self) -> Query:
        """The export's `query` signature."""
        return Query(self.query_fields, self._query_graph)

    def _query_graph(self, batch: dict[str, Tensor]) -> Tensor:
        vectors = self._side(batch, is_item=False) * (self._unit if self.pooling == "exact" else 1)
        return ops.concatenate([vectors, ops.ones_like(batch["values"][:, :1])], axis=1)

    def _item_graph(self, batch: dict[str, Tensor]) -> Tensor:
        return self._side(batch, is_item=True)

    def _side(self, batch: dict[str, Tensor], is_item: bool) -> Tensor:
        if self._layer is None:
            return batch["values"][:, :0]
        if isinstance(self._layer, CrossLayer):
            total = ops.sum(field_vectors(self._network, batch), axis=1)
            count = ops.sum(ops.cast(batch["values"] != 0, "float32"), axis=1, keepdims=True)
            return total if self.pooling == "exact" else total / ops.maximum(count, 1)
        shown = facing(self._network, batch)
        shown = ops.swapaxes(shown, 1, 2) if is_item else shown
        block = ops.take(ops.take(shown, np.array(self.query_fields), axis=1), np.array(self.item_fields), axis=2)
        return ops.reshape(block, (-1, len(self.query_fields) * len(self.item_fields) * shown.shape[3]))


def embeddings(model: Any, column: str | None = None) -> pd.DataFrame:
    """The learnt vectors, indexed by column and value; or those of one column, indexed by value.

    FFM has a vector for each field, so its frame's columns are pairs of a field and a factor.
    """
    model = keras_model(model)
    encoder = model.encoder
    tables = [layer for layer in model.layers if isinstance(layer, FeatureTable) and layer is not model.network.linear]
    if not tables:
        raise InputError(f"{model.recipe.name} has no vectors.")
    vectors, labels = tables[0].kernel.numpy(), None
    if vectors.ndim == 3:
        names = np.array(encoder.field_names)
        groups = ["+".join(names[np.equal(tables[0].fields, group)]) for group in range(vectors.shape[1])]
        labels = pd.MultiIndex.from_product([groups, range(vectors.shape[2])], names=["field", "factor"])
    frame = pd.DataFrame(vectors.reshape(len(vectors), -1), pd.MultiIndex.from_frame(encoder.features()), labels)
    if column is not None and column not in encoder.field_names:
        raise InputError(f"The model has no column {column!r}. Its columns are: {', '.join(encoder.field_names)}")
    return frame if column is None else frame.xs(column)


def fields_named(model: Any, columns: Sequence[str]) -> list[int]:
    names = table_encoder(keras_model(model)).field_names
    if unknown := [column for column in columns if column not in names]:
        raise InputError(f"The model has no column {unknown[0]!r}. Its columns are: {', '.join(names)}")
    return sorted({names.index(column) for column in columns})


def table_encoder(model: FactorizationModel) -> FeatureEncoder:
    if not isinstance(model.encoder, FeatureEncoder):
        raise InputError("Recall needs a model with named columns, so one that was trained on a table.")
    return model.encoder


def _in_batches(function: Callable[..., Tensor], entries: Entries) -> np.ndarray:
    batches = np.split(np.arange(len(entries)), range(ROWS_PER_BATCH, len(entries), ROWS_PER_BATCH))
    return np.concatenate([function(entries.take(rows).padded()).numpy() for rows in batches])
