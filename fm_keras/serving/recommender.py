"""A recommender as a SavedModel: from a raw history to the best items."""

import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import scipy.sparse
import tensorflow as tf

from fm_keras.core.entries import offsets
from fm_keras.core.errors import InputError
from fm_keras.features.encoders.coding import RESERVED
from fm_keras.features.parsing.lists import safe_separators
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.atomic import PathLike
from fm_keras.layers.base import Tensor
from fm_keras.serving import text_graph
from fm_keras.serving.export import TOLERANCE, add_signature, input_names, write_checked
from fm_keras.serving.table_graph import TableGraph, split_lists

HISTORY = "history"
NO_ITEM, NO_SCORE = "", -2.0  # where the catalogue runs out; a real score is at least -1
MOST_AWKWARD_IDS = 100  # in the export's check; each is one more request
# These are classes of `retrieval`, which imports this package.
Towers = Any
IdMap = Any


class RecommenderGraph:
    """A recommender's query tower and its top-k search, in TensorFlow ops. It mirrors `Towers.query_vectors`."""

    def __init__(self, towers: Towers, items: IdMap, encoder: TableEncoder | None, k: int, keep_seen: bool) -> None:
        ids, vocabulary = items.as_text(), items.vocabulary
        self._towers, self._k, self._keep_seen = towers, min(k, len(ids)), keep_seen
        keys, codes = vocabulary.lookup_table
        self.separators = safe_separators([*vocabulary.tokens, *keys.to_pylist()])
        if not self.separators:
            raise InputError("The item ids hold every character that could separate them. Remove the tabs from them.")
        self.users, self._side_scale = encoder and TableGraph(encoder), encoder.n_fields**-0.5 if encoder else 1.0
        self._vocabulary, self._plain_forms = vocabulary, text_graph.PlainForms(lower=vocabulary.ignores == "case")
        self._numbers = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        self._numbers.insert(tf.constant(keys.to_pylist()), tf.constant(codes - RESERVED, tf.int64))
        arrays = {name: getattr(towers, name) for name in ("items", "in_history", "as_last", "user_features")}
        self._tables = {
            name: tf.Variable(array, trainable=False) for name, array in arrays.items() if array is not None
        }
        self._ids = tf.Variable(list(ids), trainable=False)
        self.inputs = {HISTORY: tf.TensorSpec([None], tf.string)}
        self.resources = [self._numbers, self._ids, *self._tables.values(), *self._plain_forms.resources]
        if self.users:
            if HISTORY in self.users.inputs:
                raise InputError(f"The users have a column {HISTORY!r}, which is the name of the export's own input.")
            self.inputs |= self.users.inputs
            self.resources += self.users.resources

    def __call__(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        history = self._history(raw[HISTORY])
        scores = tf.matmul(self._queries(history, raw), self._tables["items"], transpose_b=True)
        if not self._keep_seen:
            seen = tf.stack([history.value_rowids(), history.flat_values], axis=1)
            scores = tf.tensor_scatter_nd_update(scores, seen, tf.fill(tf.shape(seen)[:1], NO_SCORE))
        scores, best = tf.math.top_k(scores, self._k)
        return {"items": tf.where(scores > NO_SCORE, tf.gather(self._ids, best), NO_ITEM), "scores": scores}

    def _history(self, text: Tensor) -> tf.RaggedTensor:
        """The numbers of the known items, oldest first. Without order, each counts once."""
        # Brackets and quotes may belong to the ids or to the list. The reading with fewer unknown items wins.
        marked = tf.strings.regex_replace(text, "|".join(map(re.escape, self.separators)), self.separators[0])
        plain = self._item_numbers(tf.strings.split(marked, self.separators[0]))
        listed = self._item_numbers(split_lists(text, self.separators))
        unknown_plain, unknown_listed = (tf.reduce_sum(tf.cast(one < 0, tf.int32), axis=1) for one in (plain, listed))
        rows = tf.range(plain.nrows()) + plain.nrows() * tf.cast(unknown_listed < unknown_plain, tf.int64)
        numbers = tf.gather(tf.concat([plain, listed], axis=0), rows)
        history = tf.ragged.boolean_mask(numbers, numbers >= 0)
        if "as_last" in self._tables:
            return history
        count = len(self._towers.items)
        pairs = tf.unique(history.value_rowids() * count + history.flat_values).y
        return tf.RaggedTensor.from_value_rowids(pairs % count, pairs // count, history.nrows(), validate=False)

    def _item_numbers(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """The number of each id, or -1 for an unknown one, as `IdMap.numbers` has it. Empty ids are left out."""
        keys, otherwise = text_graph.tokens(ids.flat_values), None
        if self._vocabulary.ignores != "nothing":
            keys = self._plain_forms(keys)
        if self._vocabulary.matches_bare_forms:
            otherwise = self._numbers.lookup(text_graph.bare_forms(keys))
        numbers = ids.with_flat_values(tf.reshape(self._numbers.lookup(keys, otherwise), [-1]))
        return tf.ragged.boolean_mask(numbers, ids.with_flat_values(keys != ""))

    def _queries(self, history: tf.RaggedTensor, raw: dict[str, Tensor]) -> Tensor:
        rows, items, settings = history.value_rowids(), history.flat_values, self._towers.hyperparameters

        def by_row(values: Tensor) -> Tensor:
            return tf.math.unsorted_segment_sum(values, rows, history.nrows())

        ages = tf.cast(tf.gather(history.row_limits(), rows) - 1 - tf.range(tf.size(items, tf.int64)), tf.float32)
        weights = tf.ones_like(ages)
        if "as_last" in self._tables:
            weights = tf.where(ages < settings.length, settings.decay**ages, 0.0)
        weights *= tf.math.rsqrt(tf.gather(by_row(weights**2), rows))
        vectors = by_row(weights[:, None] * tf.gather(self._tables["in_history"], items))
        if "as_last" in self._tables:
            vectors += by_row(tf.cast(ages == 0, tf.float32)[:, None] * tf.gather(self._tables["as_last"], items))
        if self.users:
            entries = self.users.entries(raw)
            sides = entries["values"][:, :, None] * tf.gather(self._tables["user_features"], entries["ids"])
            vectors += self._side_scale * tf.reduce_sum(sides, axis=1)

        width = self._towers.in_history.shape[1]
        by_member = tf.reshape(vectors, (-1, self._towers.members, width // self._towers.members))
        directions = tf.reshape(tf.math.l2_normalize(by_member, axis=2, epsilon=1e-24), (-1, width))
        is_empty = tf.reduce_all(vectors == 0, axis=1, keepdims=True)
        return tf.concat([directions, tf.where(is_empty, self._towers.bonus_of_empty_query, settings.bonus)], axis=1)


def export(path: PathLike, towers: Towers, items: IdMap, encoder: TableEncoder | None, k: int, keep_seen: bool) -> None:
    """Write the SavedModel, after checking that its lists equal Python's on some made-up histories."""
    graph, ids = RecommenderGraph(towers, items, encoder, k, keep_seen), items.as_text()
    names, archive = input_names(graph.inputs), keras.export.ExportArchive()
    add_signature(archive, "serving_default", graph, names, graph)

    rng = np.random.default_rng(0)
    histories = [rng.choice(len(ids), min(length, len(ids)), replace=False) for length in [3, *range(23)]]
    histories += [np.array([item]) for item in _awkward(ids)]
    columns = {HISTORY: [graph.separators[0].join(ids[item] for item in history) for history in histories]}
    sides = scipy.sparse.csr_array((len(histories), 0), dtype=np.float32)
    if graph.users and encoder:
        side_columns, table = graph.users.probe(len(histories))
        columns |= side_columns
        sides = encoder.entries(table).to_matrix(encoder.n_features) * encoder.n_fields**-0.5

    def check(served: dict[str, Tensor]) -> None:
        starts = offsets(np.array([len(history) for history in histories]))
        queries = towers.query_vectors(starts, np.concatenate(histories), sides)
        for row in np.argsort(np.diff(starts), kind="stable"):  # the shortest first, since it shows the cause best
            scores = towers.items @ queries[row]
            if not keep_seen:
                scores[histories[row]] = NO_SCORE
            if not np.allclose(served["scores"][row], -np.sort(-scores)[:k], TOLERANCE, TOLERANCE):
                request = {name: values[row] for name, values in columns.items()}
                raise InputError(f"The export's list differs from Python's for {request}, so nothing was written.")

    write_checked(path, lambda: archive, graph, columns, check, {"separators": graph.separators})


def _awkward(ids: Sequence[str]) -> list[int]:
    """The position of one id of each shape, such as `[a]`, `'a` or `0a`, where `a` stands for plain words."""
    shapes = {re.sub(r"[A-Za-z1-9]\w*( \w+)*", "a", one, flags=re.ASCII): at for at, one in enumerate(ids)}
    return [shapes[shape] for shape in sorted(shapes, key=len)[:MOST_AWKWARD_IDS]]
