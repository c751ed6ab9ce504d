"""What `SparseEncoder` and `MatrixEncoder` do, in TensorFlow ops."""

from typing import Any

import numpy as np
import tensorflow as tf

from fm_keras.features.sparse import MatrixEncoder, SparseEncoder
from fm_keras.io.sparse_rows import ID_BITS, SparseRows, split_keys
from fm_keras.layers.base import Tensor
from fm_keras.serving.batching import without_padding
from fm_keras.serving.checks import checked, checked_each
from fm_keras.serving.example_graph import EXACT_IN_FLOAT32, Values, lists_of, named_features

FIELD_LIMIT = 1 << 15  # fields are int16 in the encoder


class SparseGraph:
    """Encodes `ids` and `values`, and `fields` for libffm models, each `(rows, entries)` and padded with value 0."""

    def __init__(self, encoder: SparseEncoder | MatrixEncoder) -> None:
        self._encoder = encoder
        names = ("fields", "ids", "values") if encoder.has_fields else ("ids", "values")
        self.inputs = {
            name: tf.TensorSpec([None, None], tf.float32 if name == "values" else tf.int64) for name in names
        }
        if isinstance(encoder, SparseEncoder):
            tables = {"keys": encoder.keys, "scales": encoder.scales}
            tables["fields"] = encoder.fields_of(np.arange(encoder.n_features))
        else:
            tables = {} if encoder.has_fields else {"fields": encoder.column_fields}
        # Variables are saved beside the graph. Constants would be in it, and it cannot pass 2 GiB.
        self._tables = {name: tf.Variable(table, trainable=False, name=name) for name, table in tables.items()}
        self.resources: list[Any] = list(self._tables.values())

    def entries(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        """The model's padded entries for a request's inputs. An unknown id gets the value 0."""
        shortfall = tf.maximum(1 - tf.shape(raw["values"])[1], 0)  # a request of empty rows has no width
        raw = without_padding({name: tf.pad(part, [[0, 0], [0, shortfall]]) for name, part in raw.items()})
        ids, values = raw["ids"], tf.debugging.check_numerics(raw["values"], "values must be finite")
        fields = raw["fields"] if self._encoder.has_fields else tf.zeros_like(ids)
        if isinstance(self._encoder, SparseEncoder):
            return self._learnt_entries(fields, ids, values)
        return self._matrix_entries(self._encoder, fields, ids, values)

    def parse_examples(self, serialized: Tensor) -> dict[str, Tensor]:
        """The inputs in tf.Examples. A list may hold integers or floats, as TF Serving types JSON by its spelling."""
        names = list(self.inputs)
        text, floats, integers = lists_of(names, *named_features(serialized))
        counts = floats.counts + integers.counts
        counts = checked_each(
            counts, tf.reduce_all(text.counts == 0, axis=0), [f"{one} must be numbers." for one in names]
        )
        counts = checked(counts, counts == counts[:, :1], f"{' and '.join(names)} must be lists of the same length.")
        with tf.control_dependencies([counts]):
            return {name: self._listed(name, floats, integers) for name in names}

    def probe(self, rows: int = 24) -> tuple[dict[str, list[Any]], Any]:
        """Made-up rows for checking an export, both as its inputs and as the encoder takes them."""
        encoder, rng = self._encoder, np.random.default_rng(0)
        if isinstance(encoder, SparseEncoder):
            keys = rng.choice(encoder.keys, (rows, 4))
            width = int(encoder.keys[-1]) + 1 if encoder.fitted_on == "matrix" else None
        else:
            fields = rng.integers(encoder.n_fields if encoder.has_fields else 1, size=(rows, 4))
            keys, width = fields << ID_BITS | rng.integers(encoder.width, size=(rows, 4)), encoder.width
        keys[1::2, 0] += 10**9  # unknown ids
        values = rng.integers(1, 5, keys.shape) / 4
        indptr = np.arange(rows + 1) * 4
        parsed = SparseRows.of(indptr, keys.ravel(), values.ravel(), has_fields=encoder.has_fields, width=width)
        inputs = dict(zip(("fields", "ids", "values"), (*split_keys(keys), values), strict=True))
        # Each row begins with an entry of the value 0, which is the form to copy from the example request.
        return {name: np.pad(inputs[name], [(0, 0), (1, 0)]).tolist() for name in self.inputs}, parsed

    def _listed(self, name: str, floats: Values, integers: Values) -> Tensor:
        """One input from the lists of all examples. It begins with 0, so that no entry is taken for a batcher's."""
        at, dtype = list(self.inputs).index(name), self.inputs[name].dtype
        real, whole = (tf.RaggedTensor.from_tensor(one.padded[:, at], one.counts[:, at]) for one in (floats, integers))
        numbers = tf.concat([tf.cast(whole, dtype), tf.cast(real, dtype)], axis=1).to_tensor()
        if dtype == tf.int64:
            is_exact = (real.values == tf.round(real.values)) & (tf.abs(real.values) < EXACT_IN_FLOAT32)
            numbers = checked(numbers, is_exact, f"{name} must be whole numbers, without a decimal point.")
        return tf.pad(numbers, [[0, 0], [1, 0]])

    def _learnt_entries(self, fields: Tensor, ids: Tensor, values: Tensor) -> dict[str, Tensor]:
        is_valid = (ids >= 0) & (ids < 1 << ID_BITS) & (fields >= 0) & (fields < FIELD_LIMIT)
        keys = fields * (1 << ID_BITS) + ids
        found = tf.searchsorted(tf.reshape(self._table("keys"), [1, -1]), tf.reshape(keys, [1, -1]))
        features = tf.reshape(tf.minimum(found, self._encoder.n_features - 1), tf.shape(keys))
        is_known = is_valid & (tf.gather(self._table("keys"), features) == keys)
        return {
            "fields": tf.cast(tf.gather(self._table("fields"), features), tf.int32),
            "ids": features,
            "values": tf.where(is_known, values / tf.gather(self._table("scales"), features), 0),
        }

    def _matrix_entries(self, encoder: MatrixEncoder, fields: Tensor, ids: Tensor, values: Tensor) -> dict[str, Tensor]:
        if encoder.other_fields == "keep":
            fields = tf.minimum(fields, encoder.n_fields - 1)
        is_known = (ids >= 0) & (ids < encoder.width) & (fields >= 0) & (fields < encoder.n_fields)
        ids = tf.cast(tf.where(is_known, ids, 0), tf.int32)
        fields = tf.where(is_known, fields, 0) if encoder.has_fields else tf.gather(self._table("fields"), ids)
        length = tf.norm(values, axis=1, keepdims=True) if encoder.scaling else 1.0
        values = tf.where(is_known, values, 0)
        copies = range(encoder.n_features // encoder.width)
        return {
            "fields": tf.concat([tf.cast(fields, tf.int32) for _ in copies], 1),
            "ids": tf.concat([ids + i * encoder.width for i in copies], 1),
            "values": tf.concat([tf.math.divide_no_nan(values, length ** (i + 1)) for i in copies], 1),
        }

    def _table(self, name: str) -> Tensor:
        """A table as a tensor. Once a variable is gathered from directly, every whole read of it makes a copy."""
        return tf.convert_to_tensor(self._tables[name])
