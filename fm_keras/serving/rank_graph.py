"""The signature `rank`, which scores a list of candidates for each context.

The context is encoded once for each request. A model that is a sum of pairs of vectors scores it once too:

    score = context alone + item alone - bias + <the context's vector, the item's> + the crosses

The key of a cross is the context's part plus the item's. Any other model scores the joined entries of each candidate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fm_keras.features.encoders.coding import RESERVED, Vocabulary
from fm_keras.io.table import Table
from fm_keras.layers.base import Tensor
from fm_keras.model.joined import members_of
from fm_keras.model.pairwise import Pairwise
from fm_keras.serving.checks import checked
from fm_keras.serving.probe import known_ids
from fm_keras.serving.sides import side_vectors
from fm_keras.serving.table_graph import TableGraph, as_rows
from fm_keras.serving.vocabulary_graph import VocabularyGraph

Columns = dict[str, list[Any]]  # The values of some rows, by column.
Batch = dict[str, Tensor]  # Padded entries.
CANDIDATES = 3  # In each made-up request.


@dataclass(frozen=True)
class Catalogue:
    """A retriever's items, which a request names by their ids.

    Attributes:
        name: The column of the ids.
        vocabulary: The ids, in the order of the arrays' rows.
        vectors: Each item's vector, followed by its score alone less the bias.
        keys: Each item's part of the keys of the crosses that have columns of both sides.
        predict: From contexts and ids to Python's prediction for each pair, which the export is checked against.
    """

    name: str
    vocabulary: Vocabulary
    vectors: np.ndarray
    keys: np.ndarray
    predict: Callable[[Table, list[str]], np.ndarray]


class RankGraph:
    """Scores candidates that come as a list of values for each of the item's columns."""

    def __init__(self, model: keras.Model, graph: TableGraph, item_fields: Sequence[int]) -> None:
        self._model, self._graph, self._item_fields = model, graph, item_fields
        self.context = graph.part([field for field in range(model.encoder.n_fields) if field not in item_fields])
        self._items = graph.part(item_fields)
        self._lists = {name: _as_lists(spec) for name, spec in self._items.inputs.items()}
        members: list[Any] = members_of(model)
        self._members = {member.network: _Member(member, item_fields) for member in members}
        self.resources: list[Any] = []  # The tables are those of the whole graph.

    @property
    def inputs(self) -> dict[str, tf.TensorSpec]:
        """The spec of each column of a request."""
        return self.context.inputs | self._lists

    def __call__(self, raw: dict[str, Tensor]) -> Tensor:
        """The predictions, of shape `(requests, candidates, outputs)`."""
        shape = tf.shape(raw[next(iter(self._lists))])[:2]
        flat = {name: tf.reshape(raw[name], [-1, *spec.shape[2:]]) for name, spec in self._lists.items()}
        requests = tf.range(tf.reduce_prod(shape)) // tf.maximum(shape[1], 1)  # The request of each candidate.
        predictions = self._predictions(*self.context.encode(raw, {}), flat, requests)
        outputs = predictions.shape[1]
        return tf.ensure_shape(tf.reshape(predictions, tf.concat([shape, [outputs]], 0)), [None, None, outputs])

    def probe(self) -> tuple[Columns, Columns, np.ndarray]:
        """Made-up requests, the same as repeated rows, and Python's predictions for those."""
        columns, table = self._graph.probe()
        contexts = np.arange(len(table)).repeat(CANDIDATES)
        items = (contexts + np.arange(len(contexts)) % CANDIDATES) % len(table)
        rows = {name: [one[at] for at in (items if name in self._lists else contexts)] for name, one in columns.items()}
        lists = {
            name: [rows[name][at : at + CANDIDATES] for at in range(0, len(items), CANDIDATES)] for name in self._lists
        }
        scores = self._model.score_entries(self._model.encoder.entries(as_rows(rows)))  # `predict` would warn of drift.
        return columns | lists, rows, self._model.predictions(scores)

    def _predictions(
        self, context: Batch, codes: dict[str, Tensor], raw: dict[str, Tensor], requests: Tensor
    ) -> Tensor:
        items, _ = self._items.encode(raw, {name: tf.gather(one, requests) for name, one in codes.items()})
        return self._model.serve(items, lambda network, _: self._members[network].scores(context, items, requests))


class CatalogueGraph(RankGraph):
    """Scores candidates that come as a list of ids. What they add to a score is stored in the export."""

    def __init__(self, model: keras.Model, graph: TableGraph, item_fields: Sequence[int], catalogue: Catalogue) -> None:
        super().__init__(model, graph, item_fields)
        self._catalogue, self._ids = catalogue, VocabularyGraph([catalogue.vocabulary])
        self._lists = {catalogue.name: tf.TensorSpec([None, None], tf.string)}
        arrays = catalogue.vectors[:, :-1], catalogue.vectors[:, -1:], catalogue.keys
        self._tables = [tf.Variable(array, trainable=False) for array in arrays]
        self.resources = [*self._ids.resources, *self._tables]

    def probe(self) -> tuple[Columns, Columns, np.ndarray]:
        (columns, table), ids = self.context.probe(), known_ids(self._catalogue.vocabulary)
        rows = {name: [value for value in values for _ in ids] for name, values in columns.items()}
        name, expected = self._catalogue.name, self._catalogue.predict(table, ids)
        return columns | {name: [ids] * len(table)}, rows | {name: ids * len(table)}, expected.reshape(-1, 1)

    def _predictions(
        self, context: Batch, codes: dict[str, Tensor], raw: dict[str, Tensor], requests: Tensor
    ) -> Tensor:
        ((name, ids),), (member,) = raw.items(), self._members.values()
        numbers = self._ids.of_text([self._catalogue.vocabulary], ids[:, None])[:, 0] - RESERVED
        unknown = tf.strings.reduce_join(tf.gather_nd(ids, tf.where(numbers < 0)[:1]))
        problem = tf.strings.join([f"Column {name} holds an item that is not known: ", unknown])
        numbers = checked(numbers, numbers >= 0, problem)
        vectors, alone, keys = (tf.gather(table, numbers) for table in self._tables)
        scores = member.sum_of_sides(context, requests, vectors, alone, keys, member.has_item & member.has_context)
        return self._model.serve(context, lambda *_: scores)


class _Member:
    """Scores candidates with one model, which may be that of one class or label."""

    def __init__(self, model: keras.Model, item_fields: Sequence[int]) -> None:
        self._network, self._item_fields, self._scaling = model.network, item_fields, model.scaling
        self._form: Any = model.pairwise()
        crosses = [] if model.state.cells is None else model.config.cross_keys.fields
        self.has_item = np.array([not fields.isdisjoint(item_fields) for fields in crosses], bool)
        self.has_context = np.array([not fields.issubset(item_fields) for fields in crosses], bool)

    def scores(self, context: Batch, items: Batch, requests: Tensor) -> Tensor:
        """The score of each row of `items` with the row of `context` that `requests` gives."""
        if not (isinstance(self._form, Pairwise) and self._form.own_weights is None):
            joined = {name: tf.concat([tf.gather(context[name], requests), items[name]], axis=1) for name in items}
            return self._network.whole_scores(joined)
        alone = self._network.scorer(items) - (self._form.bias - self._scaling.center)
        keys = self._network.cross_lookup.keys(items, self.has_item) if self.has_item.any() else None
        return self.sum_of_sides(context, requests, self._vectors(items, is_item=True), alone, keys, self.has_item)

    def sum_of_sides(
        self, context: Batch, requests: Tensor, vectors: Tensor, alone: Tensor, keys: Tensor, crosses: np.ndarray
    ) -> Tensor:
        """The scores of items with these vectors, own scores, and parts of the keys of the `crosses` in that mask."""
        lookup, once, terms = self._network.cross_lookup, self._network.scorer(context), tf.zeros_like(alone)
        if self._form.vectors is not None:
            products = tf.gather(self._vectors(context, is_item=False), requests) * vectors
            terms += tf.reduce_sum(products, axis=1, keepdims=True)
        if len(crosses):
            context_keys = lookup.keys(context)
            once += self._scaling.unit * lookup.scores(tf.gather(context_keys, np.flatnonzero(~self.has_item), axis=1))
            if crosses.any():
                shared = tf.gather(context_keys, np.flatnonzero(crosses), axis=1)
                terms += lookup.scores(tf.gather(shared, requests) + keys)
        return tf.gather(once, requests) + alone + self._scaling.unit * terms

    def _vectors(self, entries: Batch, is_item: bool) -> Tensor:
        if self._form.vectors is None:
            return None
        parts = self._network.entry_vectors if self._form.is_fm else self._network.field_vectors
        return side_vectors(self._form, parts(entries), self._item_fields, is_item, keras.ops)


def _as_lists(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec([None, *spec.shape], spec.dtype)
