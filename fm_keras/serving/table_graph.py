"""What `TableEncoder` does, in TensorFlow ops. Both read the same fitted columns.

For any request it gives the entries that Python gives, or an error that names the column. Columns that are read alike
go through the same ops as one `(rows, columns)` tensor, since each op costs time in the export and in every request.
"""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from fm_keras.core.entries import offsets
from fm_keras.features.encoders import history
from fm_keras.features.encoders.coding import MISSING, RARE, Buckets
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
from fm_keras.serving.checks import checked_columns
from fm_keras.serving.probe import made_up_rows
from fm_keras.serving.vocabulary_graph import VocabularyGraph, reading

FLOAT32 = np.finfo(np.float32)
Block = tuple[Any, Any]  # Ids within their columns, as `(rows, entries)`, and their values or None for 1.
Group = list[Any]  # Columns of one role that are read alike.


class TableGraph:
    """Encodes raw values as entries. Numbers arrive as float64, and all else as text."""

    def __init__(self, encoder: TableEncoder) -> None:
        self._encoder, self._fields = encoder, encoder.fields
        self._numbers = {name: field for field, name in enumerate(encoder.field_names)}
        self._vocabularies = VocabularyGraph(one.vocabulary for one in self._fields if isinstance(one, Category))
        self.resources = self._vocabularies.resources

    @property
    def inputs(self) -> dict[str, tf.TensorSpec]:
        """The spec of each raw column."""
        return {column.name: _input_spec(column) for column in self._columns}

    def part(self, fields: Sequence[int]) -> Self:
        """The graph of some fields alone. It shares this one's tables."""
        part = copy.copy(self)
        part._fields = [self._encoder.fields[field] for field in fields]
        return part

    def entries(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        """The model's padded entries for a request's columns."""
        return self.encode(raw, {})[0]

    def encode(
        self, raw: dict[str, Tensor], given: Mapping[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The entries, and the codes of the columns that are in combinations. Those of other parts must be `given`."""
        groups: dict[Hashable, Group] = {}
        for column in self._fields:
            groups.setdefault(_kind(column), []).append(column)
        combined = {name for names in self._encoder.combinations_.values() for name in names}
        own_codes, parts = dict(given), []
        for group in groups.values():  # The combinations come last.
            inputs = None if isinstance(group[0], Combination) else _checked_input(group, raw)
            codes = self._codes(group, inputs, own_codes)
            own_codes |= {one.name: codes[:, at] for at, one in enumerate(group) if one.name in combined}
            fields = np.array([self._numbers[column.name] for column in group], np.int32)
            for ids, values in self._expand(group, inputs, codes):
                shape = tf.shape(ids if tf.is_tensor(ids) else values)
                ids, values = tf.cast(ids + self._encoder.offsets_[fields], tf.int32), 1 if values is None else values
                parts.append([tf.broadcast_to(one, shape) for one in (fields, ids, tf.cast(values, tf.float32))])
        entries = (tf.concat(tensors, axis=1) for tensors in zip(*parts, strict=True))
        return dict(zip(("fields", "ids", "values"), entries, strict=True)), own_codes

    def parse_examples(self, serialized: Tensor) -> dict[str, Tensor]:
        return example_graph.parse_examples(serialized, self._columns)

    def probe(self, rows: int = 24) -> tuple[dict[str, list[Any]], Any]:
        """Made-up rows that mix known, unseen and missing values: as inputs, and as the encoder takes them."""
        inputs = made_up_rows(self._columns, [one for one in self._fields if isinstance(one, Combination)], rows)
        return inputs, as_rows(inputs)

    @property
    def _columns(self) -> list[Column]:
        return [one for one in self._fields if not isinstance(one, Combination)]

    def _codes(self, group: Group, raw: Tensor, own_codes: Mapping[str, Tensor]) -> Tensor:
        """The vocabularies' codes for columns of single values, and otherwise None."""
        first = group[0]
        if isinstance(first, Tags) or not isinstance(first, Category):
            return None
        vocabularies = [column.vocabulary for column in group]
        if isinstance(first, Combination):
            digits = tf.strings.as_string(tf.stack([own_codes[name] for name in first.of], axis=1))
            return self._vocabularies.of_keys(vocabularies, tf.strings.reduce_join(digits, 1, True, SEPARATOR))
        if isinstance(first, Integer):
            return self._vocabularies.of_keys(vocabularies, _whole_tokens(group, raw))
        return self._vocabularies.of_text(vocabularies, raw)

    def _expand(self, group: Group, raw: Tensor, codes: Tensor) -> list[Block]:
        """The columns' ids and values, from their `raw` input and from their vocabularies' `codes`."""

        def each(attribute: str) -> Any:
            return np.array([getattr(column, attribute) for column in group])

        match first := group[0]:
            case Log():
                x = _or_zero(raw)
                return first.expand(tf.where(x > -1, tf.math.log1p(x), -1))
            case Quantile():
                return first.expand(_buckets(each("buckets"), raw))
            case Number():
                scores = _standard_scores(raw, each("center"), each("spread"))
                return [(_buckets(each("buckets"), raw), None), (each("size") - 1, scores)]
            case Vector():
                return _vector_blocks(first, raw)
            case Integer() if first.buckets:
                buckets, counts = _buckets(each("buckets"), raw), each("n_buckets")
                # The first codes are those of the buckets, and the second entry of each has its rank.
                ranks = np.concatenate([column.expand(np.arange(column.n_buckets))[1][1] for column in group])
                values = tf.gather(np.float32(ranks), buckets + offsets(counts)[:-1])
                return [(buckets, None), (counts, values), (codes + each("first_own"), None)]
            case history.History():
                return self._history_blocks(first, *self._lists(first, raw, history.LONGEST))
            case Tags():
                codes, lengths = self._lists(first, raw, tf.int32.max)
                counts = tf.maximum(lengths, 1)  # No tags is one missing tag.
                is_tag = tf.range(tf.shape(codes)[1]) < counts
                return [(codes, tf.where(is_tag, tf.math.rsqrt(tf.cast(counts, tf.float32)), 0.0))]
            case Category():
                return first.expand(codes)
            case Date():
                return first.expand(self._date_codes(first, raw))
        raise TypeError(f"No graph for the role {first.role!r}.")

    def _lists(self, column: Tags, raw: Tensor, longest: int) -> tuple[Tensor, Tensor]:
        """The codes of each row's last `longest` items, last first and padded, and a column of their counts."""
        items = split_lists(raw, column.separators, column.keeps_marks)
        text = items.flat_values[:, None]
        codes = self._vocabularies.of_text([column.vocabulary], text)
        is_given = codes != MISSING
        if isinstance(column, history.History) and column.padding:
            is_given &= tf.reduce_all(text_graph.tokens(text) != tf.constant(column.padding), axis=1, keepdims=True)
        counts = tf.math.unsorted_segment_sum(tf.cast(is_given, tf.int32), items.value_rowids(), tf.size(raw))
        lengths = tf.minimum(counts, longest)
        ages = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
        given = tf.pad(tf.gather_nd(codes, tf.where(is_given)), [[1, 0]], constant_values=MISSING)
        return tf.gather(given, tf.where(ages < lengths, tf.cumsum(counts) - ages, 0)), lengths

    def _history_blocks(self, column: history.History, codes: Tensor, lengths: Tensor) -> list[Block]:
        own, shared = (self._encoder.offsets_[self._numbers[name]] for name in (column.name, column.of))
        weights, sizes = map(tf.constant, history.recency_weights())
        values = tf.where(codes != MISSING, weights[: tf.shape(codes)[1]] / tf.gather(sizes, lengths), 0.0)
        buckets = tf.gather(np.searchsorted(history.LENGTH_EDGES, np.arange(history.LONGEST + 1)), lengths)
        return [(tf.where(codes > RARE, codes + (shared - own), history.UNKNOWN), values), (buckets, None)]

    def _date_codes(self, column: Date, raw: Tensor) -> Tensor:
        if column.calendar and column.takes_numbers:
            seconds, is_missing = date_graph.seconds_of_numbers(column.name, column.calendar, raw)
        else:
            seconds, is_missing = date_graph.seconds_of_text(column, raw, self._encoder.odd_words(column.name))
        seconds = seconds[:, None]
        codes = column.combine(_buckets([column.buckets], tf.cast(seconds // DAY, tf.float64)), seconds)
        return tf.where(is_missing[:, None], tf.constant(MISSING, tf.int64), codes)


def as_rows(columns: dict[str, list[Any]]) -> Table:
    """Made-up values by column, as the encoder takes them."""
    return Table(columns, len(next(iter(columns.values()))), "The made-up rows", "Row {}".format)


def split_lists(raw: Tensor, separators: Sequence[str] | None, keeps_marks: bool = False) -> tf.RaggedTensor:
    """The items of lists that come as text, with a row for each list."""
    rewrites, mark = tag_rewrites(separators, keeps_marks)
    text = text_graph.tokens(raw)
    for pattern, replacement in rewrites:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return tf.strings.split(text, mark)


def _stands_alone(column: Column) -> bool:
    return isinstance(column, Tags | Vector | Date | Combination)


def _kind(column: Column) -> Hashable:
    """What the columns of a group have in common."""
    if _stands_alone(column):
        return column.name
    has_buckets = bool(getattr(column, "buckets", None))
    return column.role, has_buckets, isinstance(column, Category) and reading(column.vocabulary)


def _input_spec(column: Column) -> tf.TensorSpec:
    shape = [None, column.width] if isinstance(column, Vector) else [None]
    return tf.TensorSpec(shape, tf.float64 if column.takes_numbers else tf.string)


def _checked_input(group: Group, raw: dict[str, Tensor]) -> Tensor:
    """The input of a column that stands alone, or those of a group side by side."""
    first = group[0]
    values = raw[first.name] if _stands_alone(first) else tf.stack([raw[column.name] for column in group], axis=1)
    if not first.takes_numbers:
        return values
    is_finite = tf.reshape(tf.abs(_or_zero(values)) <= float(FLOAT32.max), [-1, len(group)])
    return checked_columns(values, is_finite, group, "holds a number that is not finite.")


def _whole_tokens(group: Group, numbers: Tensor) -> Tensor:
    # Grappler turns `~(x >= y)` into `x < y`, which differs for NaN. So no comparison here sees one.
    given = _or_zero(numbers)
    # A number too large to be exact is no known value, unless some are that large.
    longest = [max(map(len, column.vocabulary.tokens), default=0) for column in group]
    limits = np.where(group[0].vocabulary.hash_buckets or np.array(longest) >= len(str(MAX_EXACT)), MAX_EXACT, np.inf)
    if np.isfinite(limits).any():
        given = checked_columns(given, tf.abs(given) < limits, group, "holds a number too large to be exact.")
    digits = tf.strings.as_string(tf.cast(tf.clip_by_value(given, -MAX_EXACT, MAX_EXACT), tf.int64))
    is_whole = tf.bitcast(numbers, tf.int64) == tf.bitcast(tf.floor(numbers), tf.int64)  # `==` takes 1e-320 for 0.
    return tf.where(tf.math.is_nan(numbers), "", tf.where(is_whole, digits, NOT_WHOLE))


def _vector_blocks(column: Vector, numbers: Tensor) -> list[Block]:
    is_missing = tf.reduce_all(tf.math.is_nan(numbers), axis=1, keepdims=True)
    scores = column.scale * _standard_scores(numbers, np.array(column.centers), np.array(column.spreads))
    blocks: list[Block] = [(MISSING, is_missing), (np.arange(1, 1 + column.width), scores)]
    if column.buckets:
        blocks.append((_buckets(column.buckets, numbers) + column.first_buckets[:-1], None))
    return blocks


def _standard_scores(numbers: Tensor, center: Any, spread: Any) -> Tensor:
    scores = _or_zero((tf.cast(tf.cast(numbers, tf.float32), tf.float64) - center) / spread)
    return tf.clip_by_value(scores, -SLOPE_LIMIT, SLOPE_LIMIT)


def _or_zero(numbers: Tensor) -> Tensor:
    return tf.where(tf.math.is_nan(numbers), tf.constant(0, numbers.dtype), numbers)


def _buckets(buckets: Sequence[Buckets], numbers: Tensor) -> Tensor:
    """The bucket of each number, in a tensor with a column for each of `buckets`."""
    edges = np.full((len(buckets), max(one.size for one in buckets)), np.inf)
    for row, one in zip(edges, buckets, strict=True):
        row[: len(one.edges)] = np.array(one.edges, np.float32)
    # TensorFlow's float32 makes 0 of the tiniest numbers, where NumPy's rounds them to its finest step.
    step, is_tiny = float(FLOAT32.smallest_subnormal), tf.abs(numbers) < float(FLOAT32.tiny)
    rounded = tf.where(is_tiny, tf.round(numbers / step) * step, tf.cast(tf.cast(numbers, tf.float32), tf.float64))
    codes = 1 + tf.transpose(
        tf.raw_ops.LowerBound(sorted_inputs=edges, values=tf.transpose(rounded), out_type=tf.int64)
    )
    return tf.where(tf.math.is_nan(numbers), tf.constant(MISSING, tf.int64), codes)
