"""`FeatureEncoder` again, in TensorFlow ops. Both read the same fitted columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from fm_keras.features.cells import MAX_EXACT, TAG_BREAK, TOKEN_REWRITES
from fm_keras.features.coding import HASH_FACTORS, HASH_PRIME, MISSING, RARE, RESERVED, Buckets, Vocabulary
from fm_keras.features.columns import (
    NOT_WHOLE,
    SLOPE_LIMIT,
    Category,
    Column,
    Date,
    Integer,
    Log,
    Number,
    Quantile,
    Tags,
)
from fm_keras.features.encoder import FeatureEncoder
from fm_keras.io.table import Table
from fm_keras.layers.base import Tensor

ISO_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]([01]\d|2[0-3]):.*)?"


class TableGraph:
    """Raw values to entries, for all fields or some. Numbers arrive as float64, and all else as text."""

    def __init__(self, encoder: FeatureEncoder, fields: Sequence[int] | None = None) -> None:
        self._encoder = encoder
        self._columns = {
            field: encoder.columns_[field] for field in (range(encoder.n_fields) if fields is None else fields)
        }
        self._lookups = {
            column.name: _lookup_table(column.vocabulary)
            for column in self._columns.values()
            if isinstance(column, Category) and column.vocabulary.tokens
        }
        self.resources = list(self._lookups.values())
        self.inputs = {
            column.name: tf.TensorSpec([None], tf.float64 if column.takes_numbers else tf.string)
            for column in self._columns.values()
        }

    def entries(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        parts: dict[str, list[Tensor]] = {"fields": [], "ids": [], "values": []}
        for field, column in self._columns.items():
            rows = tf.shape(raw[column.name])[0]
            for ids, values in self._expand(column, raw[column.name]):
                shape = tf.shape(ids) if isinstance(column, Tags) else [rows]
                row = {
                    "fields": field,
                    "ids": ids + self._encoder.offsets_[field],
                    "values": 1 if values is None else values,
                }
                for name, value in row.items():
                    value = tf.broadcast_to(tf.cast(value, tf.float32 if name == "values" else tf.int32), shape)
                    parts[name].append(value if isinstance(column, Tags) else value[:, None])
        return {name: tf.concat(tensors, axis=1) for name, tensors in parts.items()}

    def parse_examples(self, serialized: Tensor) -> dict[str, Tensor]:
        """Raw values from tf.Examples: int64 for integer columns, float for other numbers, bytes for the rest."""
        kinds = {
            column.name: tf.int64 if isinstance(column, Integer) else tf.float32 if column.takes_numbers else tf.string
            for column in self._columns.values()
        }
        keys = tf.io.parse_example(serialized, {name: tf.io.RaggedFeature(kind) for name, kind in kinds.items()})
        return {
            name: tf.strings.reduce_join(values, axis=1, separator="|")
            if values.dtype == tf.string
            else tf.cast(values, tf.float64).to_tensor(np.nan, shape=[None, 1])[:, 0]
            for name, values in keys.items()
        }

    def probe(self, rows: int = 24) -> tuple[dict[str, list[Any]], Any]:
        """Made-up rows that mix known, unseen and missing values: as inputs, and as the encoder takes them."""
        inputs = {}
        for field, column in self._columns.items():
            choices = _probe_values(column)
            inputs[column.name] = [choices[(row * (field % 3 + 1) + row // 7) % len(choices)] for row in range(rows)]
        return inputs, Table.from_frame(pd.DataFrame(inputs))

    def _expand(self, column: Column, raw: Tensor) -> list[tuple[Any, Any]]:
        if column.takes_numbers:
            is_finite = tf.math.is_nan(raw) | tf.math.is_finite(tf.cast(raw, tf.float32))
            raw = _checked(raw, is_finite, f"Column {column.name} holds a number that is not finite.")
        match column:
            case Log():
                x = _or_zero(raw)
                return column.expand(tf.where(x > -1, tf.math.log1p(x), -1))
            case Quantile():
                return column.expand(_bucket(column.buckets, raw))
            case Number():
                score = _or_zero((tf.cast(tf.cast(raw, tf.float32), tf.float64) - column.center) / column.spread)
                return [
                    (_bucket(column.buckets, raw), None),
                    (column.buckets.size, tf.clip_by_value(score, -SLOPE_LIMIT, SLOPE_LIMIT)),
                ]
            case Integer():
                digits = tf.strings.as_string(tf.cast(tf.clip_by_value(_or_zero(raw), -MAX_EXACT, MAX_EXACT), tf.int64))
                text = tf.where(tf.math.is_nan(raw), "", tf.where(raw == tf.floor(raw), digits, NOT_WHOLE))
                codes = self._codes(column, text)
                return column.expand(
                    codes * column.n_buckets + _bucket(column.buckets, raw) if column.buckets else codes
                )
            case Tags():
                tags = tf.strings.split(tf.strings.regex_replace(_tokens(raw), TAG_BREAK, "|"), "|")
                tags = tf.ragged.map_flat_values(_tokens, tags)
                tags = tf.ragged.boolean_mask(tags, tags != "")
                counts = tf.maximum(tags.row_lengths(), 1)  # no tags is one missing tag
                width = tf.reduce_max(tf.concat([counts, [1]], 0))
                codes = tags.with_flat_values(self._codes(column, tags.flat_values)).to_tensor(
                    MISSING, shape=tf.stack([tf.size(counts, tf.int64), width])
                )
                return [
                    (
                        codes,
                        tf.sequence_mask(counts, width, tf.float32)
                        * tf.math.rsqrt(tf.cast(counts, tf.float32))[:, None],
                    )
                ]
            case Category():
                return column.expand(self._codes(column, _tokens(raw)))
            case Date():
                return column.expand(_date_codes(column, tf.strings.strip(raw)))
        raise TypeError(f"No graph for the role {column.role!r}.")

    def _codes(self, column: Category, tokens: Tensor) -> Tensor:
        if column.vocabulary.hash_buckets:
            codes = RESERVED + _hashes(tokens) % column.vocabulary.hash_buckets
        elif column.vocabulary.tokens:
            codes = self._lookups[column.name].lookup(tokens)
        else:
            codes = tf.constant(RARE, tf.int64)
        return tf.where(tokens == "", tf.constant(MISSING, tf.int64), codes)


def _lookup_table(vocabulary: Vocabulary) -> tf.lookup.StaticHashTable:
    codes = tf.range(RESERVED, vocabulary.size, dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(tf.constant(vocabulary.tokens), codes), RARE)


def _checked(value: Tensor, is_good: Tensor, message: str) -> Tensor:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(is_good), data=[message])]):
        return tf.identity(value)


def _or_zero(numbers: Tensor) -> Tensor:
    return tf.where(tf.math.is_nan(numbers), tf.zeros_like(numbers), numbers)


def _tokens(text: Tensor) -> Tensor:
    text = tf.strings.strip(text)
    for pattern, replacement in TOKEN_REWRITES:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text


def _hashes(tokens: Tensor) -> Tensor:
    characters = tf.strings.bytes_split(tokens)
    values = tf.cast(tf.io.decode_raw(characters.flat_values, tf.uint8, fixed_length=1)[:, 0], tf.int64)
    positions = tf.ragged.range(characters.row_lengths()).flat_values
    terms = (values + 1) * tf.gather(HASH_FACTORS, positions % 256) % HASH_PRIME
    return tf.reduce_sum(characters.with_flat_values(terms), axis=1) % HASH_PRIME


def _bucket(buckets: Buckets, numbers: Tensor) -> Tensor:
    numbers = tf.cast(numbers, tf.float32)
    codes = 1 + tf.reduce_sum(tf.cast(numbers[:, None] > tf.constant(buckets.edges, tf.float32), tf.int64), axis=1)
    return tf.where(tf.math.is_nan(numbers), tf.constant(MISSING, tf.int64), codes)


def _date_codes(column: Date, text: Tensor) -> Tensor:
    is_missing = text == ""
    is_good = is_missing | tf.strings.regex_full_match(text, ISO_DATE)
    text = _checked(text, is_good, f"Column {column.name} takes dates as 2024-01-31 or 2024-01-31T09:30:00.")
    text = tf.where(is_missing, "1970-01-01", text) + "T00"
    year, month, day, hour = (
        tf.strings.to_number(tf.strings.substr(text, start, length), tf.int64)
        for start, length in ((0, 4), (5, 2), (8, 2), (11, 2))
    )
    # Count years from March, so that the leap day comes last.
    years, months = year + (month - 3) // 12, (month - 3) % 12
    days = 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day - 719469
    codes = column.combine(_bucket(column.buckets, days), days, hour, month - 1)
    return tf.where(is_missing, tf.constant(MISSING, tf.int64), codes)


def _probe_values(column: Column) -> list[Any]:
    """Values for one column, a typical one first."""
    edges = buckets.edges if (buckets := getattr(column, "buckets", None)) else []
    known = column.vocabulary.tokens[:5] if isinstance(column, Category) else []
    if isinstance(column, Date):
        return [f"{np.datetime64(int(day), 'D')}T{3 * i % 24:02}:30:00" for i, day in enumerate([*edges, 20000])] + [""]
    if column.takes_numbers:
        whole = [float(token) for token in known if token.lstrip("-").isdigit() and len(token) < 16]
        return [
            *whole,
            *(float(str(np.float32(edge))) for edge in edges[len(edges) // 2 :: 3]),
            1.0,
            0.5,
            -3.0,
            987654.0,
            np.nan,
        ]
    return [*(["|".join(known[:3])] if isinstance(column, Tags) else []), *known, "unseen value", ""]
