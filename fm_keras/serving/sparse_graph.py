"""`SparseEncoder` and `MatrixEncoder` again, in TensorFlow ops."""

from typing import Any

import numpy as np
import tensorflow as tf

from fm_keras.features.sparse import MatrixEncoder, SparseEncoder
from fm_keras.io.sparse_rows import ID_BITS, SparseRows, split_keys
from fm_keras.layers.base import Tensor


class SparseGraph:
    """Takes `ids` and `values`, and `fields` for libffm models, each `(rows, entries)` and padded with the value 0."""

    def __init__(self, encoder: SparseEncoder | MatrixEncoder) -> None:
        self._encoder = encoder
        names = ("fields", "ids", "values") if encoder.has_fields else ("ids", "values")
        self.inputs = {
            name: tf.TensorSpec([None, None], tf.float32 if name == "values" else tf.int64) for name in names
        }
        self.resources: list[Any] = []

    def entries(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        encoder, ids, values = self._encoder, raw["ids"], raw["values"]
        values = tf.debugging.check_numerics(values, "values must be finite")
        fields = raw["fields"] if encoder.has_fields else tf.zeros_like(ids)
        is_known = (ids >= 0) & (ids < 1 << ID_BITS) & (fields >= 0) & (fields < 1 << 15)
        if isinstance(encoder, SparseEncoder):
            keys = fields * (1 << ID_BITS) + ids
            found = tf.searchsorted(encoder.keys[None], tf.reshape(keys, [1, -1]))
            ids = tf.reshape(tf.minimum(found, encoder.n_features - 1), tf.shape(keys))
            values = tf.where(
                is_known & (tf.gather(encoder.keys, ids) == keys), values / tf.gather(encoder.scales, ids), 0
            )
            fields = tf.gather(encoder.fields_of(np.arange(encoder.n_features)).astype(np.int32), ids)
            return {"fields": fields, "ids": ids, "values": values}

        is_known &= (ids < encoder.width) & (fields < encoder.n_fields)
        ids, fields = (tf.cast(tf.where(is_known, part, 0), tf.int32) for part in (ids, fields))
        fields = fields if encoder.has_fields else tf.gather(encoder.column_fields.astype(np.int32), ids)
        length = tf.norm(values, axis=1, keepdims=True) if encoder.scaling else 1.0
        copies = range(encoder.n_features // encoder.width)
        return {
            "fields": tf.concat([fields for _ in copies], 1),
            "ids": tf.concat([ids + i * encoder.width for i in copies], 1),
            "values": tf.concat(
                [tf.math.divide_no_nan(tf.where(is_known, values, 0), length ** (i + 1)) for i in copies], 1
            ),
        }

    def parse_examples(self, serialized: Tensor) -> dict[str, Tensor]:
        features = {name: tf.io.RaggedFeature(spec.dtype) for name, spec in self.inputs.items()}
        return {name: values.to_tensor() for name, values in tf.io.parse_example(serialized, features).items()}

    def probe(self, rows: int = 24) -> tuple[dict[str, list[Any]], Any]:
        """Made-up rows: as inputs, and as the encoder takes them."""
        encoder, rng = self._encoder, np.random.default_rng(0)
        if isinstance(encoder, SparseEncoder):
            keys = rng.choice(encoder.keys, (rows, 4))
        else:
            fields = rng.integers(encoder.n_fields if encoder.has_fields else 1, size=(rows, 4))
            keys = fields << ID_BITS | rng.integers(encoder.width, size=(rows, 4))
        keys[1::2, 0] += 10**9  # unknown ids
        values = rng.integers(1, 5, keys.shape) / 4
        inputs = dict(zip(("fields", "ids", "values"), (*split_keys(keys), values), strict=True))
        parsed = SparseRows.of(np.arange(rows + 1) * 4, keys.ravel(), values.ravel(), has_fields=encoder.has_fields)
        return {name: inputs[name].tolist() for name in self.inputs}, parsed
