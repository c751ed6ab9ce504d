"""What `Vocabulary.codes` does, in TensorFlow ops, for many vocabularies at once."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fm_keras.features.encoders.coding import MISSING, RARE, RESERVED, Vocabulary
from fm_keras.layers.base import Tensor
from fm_keras.serving import text_graph


class VocabularyGraph:
    """Holds the keys of all vocabularies in one table, each behind its vocabulary's prefix.

    The table is a mutable one, which is saved with the weights and not in the graph, which ends at 2 GB.
    """

    def __init__(self, vocabularies: Iterable[Vocabulary]) -> None:
        distinct = {id(one): one for one in vocabularies}  # A history shares that of another column.
        self._prefixes = {identity: f"{number}:" for number, identity in enumerate(distinct)}
        self._table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, RARE)
        for identity, vocabulary in distinct.items():
            keys, codes = vocabulary.lookup_table
            self._table.insert(
                tf.strings.join([self._prefixes[identity], tf.constant(keys.to_pylist(), tf.string)]), codes
            )
        ignored = sorted({one.ignores for one in distinct.values()} - {"nothing"})
        self._plain_forms: dict[str, Any] = {one: text_graph.PlainForms(lower=one == "case") for one in ignored}
        self.resources = [self._table, *(table for one in self._plain_forms.values() for table in one.resources)]

    def of_text(self, vocabularies: Sequence[Vocabulary], text: Tensor) -> Tensor:
        """The codes of raw text, which has a column for each vocabulary. They must all have the same `reading`."""
        first, keys = vocabularies[0], text_graph.tokens(tf.reshape(text, [-1]))
        if first.ignores != "nothing":
            keys = self._plain_forms[first.ignores](keys)
        return self.of_keys(vocabularies, tf.reshape(keys, [-1, len(vocabularies)]), first.matches_bare_forms)

    def of_keys(self, vocabularies: Sequence[Vocabulary], keys: Tensor, tries_bare_forms: bool = False) -> Tensor:
        """The codes of keys, with a column for each vocabulary. An unknown key may be tried in its bare form."""
        if vocabularies[0].hash_buckets:
            flat = tf.reshape(keys, [-1])
            hashes = text_graph.hashes(text_graph.bare_forms(flat) if tries_bare_forms else flat)
            codes = RESERVED + tf.reshape(hashes, tf.shape(keys)) % np.array([one.hash_buckets for one in vocabularies])
        else:
            prefixes = tf.broadcast_to([self._prefixes[id(one)] for one in vocabularies], tf.shape(keys))
            codes = self._look_up(prefixes, keys)
            if tries_bare_forms:
                unknown = tf.where(codes == RARE)
                again = self._look_up(
                    tf.gather_nd(prefixes, unknown), text_graph.bare_forms(tf.gather_nd(keys, unknown))
                )
                codes = tf.tensor_scatter_nd_update(codes, unknown, again)
        return tf.where(keys == "", tf.constant(MISSING, tf.int64), codes)

    def _look_up(self, prefixes: Tensor, keys: Tensor) -> Tensor:
        joined = tf.strings.join([prefixes, keys])  # This is many times as fast as a `+` that broadcasts.
        return tf.ensure_shape(self._table.lookup(joined), keys.shape)


def reading(vocabulary: Vocabulary) -> tuple[str, bool, bool]:
    """What vocabularies must have in common for their text to go through the same ops."""
    return vocabulary.ignores, vocabulary.matches_bare_forms, bool(vocabulary.hash_buckets)
