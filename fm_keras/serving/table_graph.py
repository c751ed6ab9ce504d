"""What `TableEncoder` does, in TensorFlow ops. Both read the same fitted columns.

For any request it gives the entries that Python gives, or an error that names the column.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fm_keras.features.encoders import history
from fm_keras.features.encoders.coding import MISSING, RARE, RESERVED, Buckets, Vocabulary
from fm_keras.features.encoders.columns import (
    SLOPE_LIMIT,
    Category,
    Column,
    Date,
    Integer,
    Log,
    Number,
    Quantile,
    Tags,
    Vector,
)
from fm_keras.features.inference.combinations import SEPARATOR, Combination
from fm_keras.features.parsing.lists import tag_rewrites
from fm_keras.features.parsing.time_numbers import DAY
from fm_keras.features.parsing.values import MAX_EXACT, NOT_WHOLE
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.table import Table
from fm_keras.layers.base import Tensor
from fm_keras.serving import date_graph, example_graph, text_graph
from fm_keras.serving.checks import checked
from fm_keras.serving.probe import made_up_rows

FLOAT32 = np.finfo(np.float32)
Block = tuple[Any, Any]  # ids within a column, one or several for each row, and their values or None for 1


class TableGraph:
    """Encodes raw values as entries, for all fields or some. Numbers arrive as float64, and all else as text."""

    def __init__(self, encoder: TableEncoder, fields: Sequence[int] | None = None) -> None:
        self._encoder = encoder
        all_fields = dict(enumerate(encoder.fields))
        self._fields = all_fields if fields is None else {field: all_fields[field] for field in fields}
        self._columns = {field: one for field, one in self._fields.items() if not isinstance(one, Combination)}
        self._combinations = [one for one in self._fields.values() if isinstance(one, Combination)]
        vocabularies = {one.name: one.vocabulary for one in self._fields.values() if isinstance(one, Category)}
        self._lookups = {name: _lookup_table(known) for name, known in vocabularies.items() if known.tokens}
        ignored = sorted({known.ignores for known in vocabularies.values()} - {"nothing"})
        self._plain_forms: dict[str, text_graph.PlainForms] = {
            ignores: text_graph.PlainForms(lower=ignores == "case") for ignores in ignored
        }
        self.resources = list(self._lookups.values())
        for plain_forms in self._plain_forms.values():
            self.resources += plain_forms.resources
        self.inputs = {column.name: _input_spec(column) for column in self._columns.values()}

    def entries(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        """The model's padded entries for a request's columns."""
        raw = {column.name: _checked_input(column, raw[column.name]) for column in self._columns.values()}
        tags = {
            column.name: _items(column, raw[column.name])
            for column in self._columns.values()
            if isinstance(column, Tags)
        }
        text = {column.name: raw[column.name] for column in self._columns.values() if type(column) is Category}
        codes = self._text_codes(text | {name: lists.flat_values for name, lists in tags.items()})
        codes |= {name: _without_missing(lists.with_flat_values(codes[name])) for name, lists in tags.items()}
        for column in self._columns.values():
            if isinstance(column, Integer):
                codes[column.name] = self._codes(column, _whole_tokens(column, raw[column.name]))
        for combination in self._combinations:
            digits = [tf.strings.as_string(codes[name]) for name in combination.of]
            codes[combination.name] = self._codes(combination, tf.strings.join(digits, SEPARATOR))

        parts: dict[str, list[Tensor]] = {"fields": [], "ids": [], "values": []}
        for field, column in self._fields.items():
            has_many = isinstance(column, Tags | Vector)
            for ids, values in self._expand(column, raw.get(column.name), codes.get(column.name)):
                shape = tf.shape(ids if has_many else (raw | codes)[column.name])
                row = {
                    "fields": field,
                    "ids": ids + self._encoder.offsets_[field],
                    "values": 1 if values is None else values,
                }
                for name, value in row.items():
                    value = tf.broadcast_to(tf.cast(value, tf.float32 if name == "values" else tf.int32), shape)
                    parts[name].append(value if has_many else value[:, None])
        return {name: tf.concat(tensors, axis=1) for name, tensors in parts.items()}

    def parse_examples(self, serialized: Tensor) -> dict[str, Tensor]:
        return example_graph.parse_examples(serialized, list(self._columns.values()))

    def probe(self, rows: int = 24) -> tuple[dict[str, list[Any]], Any]:
        """Made-up rows that mix known, unseen and missing values: as inputs, and as the encoder takes them."""
        inputs = made_up_rows(list(self._columns.values()), self._combinations, rows)
        return inputs, Table(inputs, rows, "The made-up rows", "Row {}".format)

    def _text_codes(self, text: dict[str, Tensor]) -> dict[str, Tensor]:
        """Each vocabulary's codes for its text. Columns that are read alike go through the string ops together."""
        groups: dict[str, list[Category]] = {}
        for column in self._columns.values():
            if isinstance(column, Category) and column.name in text:
                groups.setdefault(column.vocabulary.ignores, []).append(column)
        codes: dict[str, Tensor] = {}
        for ignores, columns in groups.items():
            joined = text_graph.tokens(tf.concat([text[column.name] for column in columns], axis=0))
            if ignores != "nothing":
                joined = self._plain_forms[ignores](joined)
            sizes = tf.stack([tf.size(text[column.name]) for column in columns])
            keys = tf.split(joined, sizes, num=len(columns))
            bare_forms = tf.split(text_graph.bare_forms(joined), sizes, num=len(columns))
            codes |= {one.name: self._codes(one, keys[i], bare_forms[i]) for i, one in enumerate(columns)}
        return codes

    def _expand(self, column: Column, raw: Tensor, codes: Tensor) -> list[Block]:
        """A column's ids and values, from its `raw` input and from its vocabulary's `codes` if it has one."""
        match column:
            case Log():
                x = _or_zero(raw)
                return column.expand(tf.where(x > -1, tf.math.log1p(x), -1))
            case Quantile():
                return column.expand(_bucket(column.buckets, raw))
            case Number():
                scores = _standard_scores(raw, column.center, column.spread)
                return [(_bucket(column.buckets, raw), None), (column.buckets.size, scores)]
            case Vector():
                return _vector_blocks(column, raw)
            case Integer():
                if column.buckets:
                    codes = codes * column.n_buckets + _bucket(column.buckets, raw)
                return column.expand(codes)
            case history.History():
                return self._history_blocks(column, codes)
            case Tags():
                return [_tags_block(codes)]
            case Category():
                return column.expand(codes)
            case Date():
                return column.expand(self._date_codes(column, raw))
        raise TypeError(f"No graph for the role {column.role!r}.")

    def _codes(self, column: Category, keys: Tensor, bare_forms: Tensor = None) -> Tensor:
        """The keys' codes in the column's vocabulary. A key that it lacks is tried in its bare form, if given."""
        bare_forms = bare_forms if column.vocabulary.matches_bare_forms else None
        if column.vocabulary.hash_buckets:
            hashes = text_graph.hashes(keys if bare_forms is None else bare_forms)
            codes = RESERVED + hashes % column.vocabulary.hash_buckets
        elif column.vocabulary.tokens:
            table = self._lookups[column.name]
            otherwise = None if bare_forms is None else table.lookup(bare_forms)
            codes = tf.ensure_shape(table.lookup(keys, otherwise), [None])
        else:
            codes = tf.constant(RARE, tf.int64)
        return tf.where(keys == "", tf.constant(MISSING, tf.int64), codes)

    def _history_blocks(self, column: history.History, codes: tf.RaggedTensor) -> list[Block]:
        codes = codes[:, ::-1][:, : history.LONGEST]
        lengths, codes = codes.row_lengths(), codes.to_tensor(MISSING)
        own, shared = (
            self._encoder.offsets_[self._encoder.field_names.index(name)] for name in (column.name, column.of)
        )
        weights, sizes = map(tf.constant, history.recency_weights())
        width = tf.shape(codes)[1]
        values = tf.sequence_mask(lengths, width, tf.float32) * weights[:width] / tf.gather(sizes, lengths)[:, None]
        buckets = tf.searchsorted(tf.constant(history.LENGTH_EDGES, tf.int64), lengths)
        return [(tf.where(codes > RARE, codes + (shared - own), history.UNKNOWN), values), (buckets[:, None], None)]

    def _date_codes(self, column: Date, raw: Tensor) -> Tensor:
        if column.calendar and column.takes_numbers:
            seconds, is_missing = date_graph.seconds_of_numbers(column.name, column.calendar, raw)
        else:
            seconds, is_missing = date_graph.seconds_of_text(column, raw, self._encoder.odd_words(column.name))
        codes = column.combine(_bucket(column.buckets, seconds // DAY), seconds)
        return tf.where(is_missing, tf.constant(MISSING, tf.int64), codes)


def _input_spec(column: Column) -> tf.TensorSpec:
    shape = [None, column.width] if isinstance(column, Vector) else [None]
    return tf.TensorSpec(shape, tf.float64 if column.takes_numbers else tf.string)


def _checked_input(column: Column, raw: Tensor) -> Tensor:
    if not column.takes_numbers:
        return raw
    is_finite = tf.math.is_nan(raw) | (tf.abs(raw) <= float(FLOAT32.max))
    return checked(raw, is_finite, f"Column {column.name} holds a number that is not finite.")


def _lookup_table(vocabulary: Vocabulary) -> Any:
    """The vocabulary as a mutable table, which is saved with the weights and not in the graph, which ends at 2 GB."""
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, RARE)
    keys, codes = vocabulary.lookup_table
    table.insert(tf.constant(keys.to_pylist()), tf.constant(codes, tf.int64))
    return table


def split_lists(raw: Tensor, separators: Sequence[str] | None, keeps_marks: bool = False) -> tf.RaggedTensor:
    """The items of lists that come as text, with a row for each list."""
    rewrites, mark = tag_rewrites(separators, keeps_marks)
    text = text_graph.tokens(raw)
    for pattern, replacement in rewrites:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return tf.strings.split(text, mark)


def _items(column: Tags, raw: Tensor) -> tf.RaggedTensor:
    """The text of each item of each list. A history's padding is empty text, which means missing."""
    items = split_lists(raw, column.separators, column.keeps_marks)
    if not (isinstance(column, history.History) and column.padding):
        return items
    is_padding = tf.reduce_any(text_graph.tokens(items.flat_values)[:, None] == tf.constant(column.padding), axis=1)
    return items.with_flat_values(tf.where(is_padding, "", items.flat_values))


def _without_missing(codes: tf.RaggedTensor) -> tf.RaggedTensor:
    return tf.ragged.boolean_mask(codes, codes != MISSING)


def _tags_block(codes: tf.RaggedTensor) -> Block:
    counts = tf.maximum(codes.row_lengths(), 1)  # no tags is one missing tag
    width = tf.reduce_max(tf.concat([counts, [1]], 0))
    values = tf.sequence_mask(counts, width, tf.float32) * tf.math.rsqrt(tf.cast(counts, tf.float32))[:, None]
    return codes.to_tensor(MISSING, shape=tf.stack([tf.size(counts, tf.int64), width])), values


def _whole_tokens(column: Integer, numbers: Tensor) -> Tensor:
    # Grappler turns `~(x >= y)` into `x < y`, which differs for NaN. So no comparison here sees one.
    is_exact = tf.abs(_or_zero(numbers)) < MAX_EXACT  # any other is no known value, unless some are that large
    if column.vocabulary.hash_buckets or any(len(token) >= len(str(MAX_EXACT)) for token in column.vocabulary.tokens):
        numbers = checked(numbers, is_exact, f"Column {column.name} holds a number too large to be exact.")
    digits = tf.strings.as_string(tf.cast(tf.clip_by_value(_or_zero(numbers), -MAX_EXACT, MAX_EXACT), tf.int64))
    is_whole = tf.bitcast(numbers, tf.int64) == tf.bitcast(tf.floor(numbers), tf.int64)  # `==` takes 1e-320 for 0
    return tf.where(tf.math.is_nan(numbers), "", tf.where(is_whole, digits, NOT_WHOLE))


def _vector_blocks(column: Vector, numbers: Tensor) -> list[Block]:
    zeros = tf.zeros_like(numbers, tf.int64)
    is_missing = tf.reduce_all(tf.math.is_nan(numbers), axis=1, keepdims=True)
    scores = column.scale * _standard_scores(numbers, np.array(column.centers), np.array(column.spreads))
    blocks: list[Block] = [(zeros[:, :1], is_missing), (zeros + np.arange(1, 1 + column.width), scores)]
    if column.buckets:
        codes = tf.stack([_bucket(buckets, numbers[:, i]) for i, buckets in enumerate(column.buckets)], axis=1)
        blocks.append((codes + column.first_buckets[:-1], None))
    return blocks


def _standard_scores(numbers: Tensor, center: Any, spread: Any) -> Tensor:
    scores = _or_zero((tf.cast(tf.cast(numbers, tf.float32), tf.float64) - center) / spread)
    return tf.clip_by_value(scores, -SLOPE_LIMIT, SLOPE_LIMIT)


def _or_zero(numbers: Tensor) -> Tensor:
    return tf.where(tf.math.is_nan(numbers), tf.zeros_like(numbers), numbers)


def _bucket(buckets: Buckets, numbers: Tensor) -> Tensor:
    rounded = tf.cast(numbers, tf.float32)
    if numbers.dtype == tf.float64 and any(abs(edge) < FLOAT32.tiny for edge in buckets.edges):
        # TensorFlow's float32 makes 0 of the tiniest numbers, where NumPy's rounds them to its finest step.
        step = float(FLOAT32.smallest_subnormal)
        is_tiny = tf.abs(numbers) < float(FLOAT32.tiny)
        rounded = tf.where(is_tiny, tf.round(numbers / step) * step, tf.cast(rounded, tf.float64))
    is_above = tf.expand_dims(rounded, 1) > tf.constant(buckets.edges, rounded.dtype)
    codes = 1 + tf.reduce_sum(tf.cast(is_above, tf.int64), axis=1)
    return tf.where(tf.math.is_nan(rounded), tf.constant(MISSING, tf.int64), codes)
