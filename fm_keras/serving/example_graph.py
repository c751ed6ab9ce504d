"""Raw values from tf.Examples, whichever kind of list each one comes in.

TF Serving makes an int64 of the JSON number 3, and a float of 3.5. `tf.io.parse_example` takes one kind for each
name, so the messages are taken apart with `decode_proto`, by the field numbers of example.proto and feature.proto.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2

from fm_keras.features.columns import Category, Column, Date, Integer, Tags, Vector
from fm_keras.features.lists import tag_rewrites
from fm_keras.layers.base import Tensor
from fm_keras.serving.checks import checked

EXACT_IN_FLOAT32 = 2**24


class Values(NamedTuple):
    """One kind of list of one feature, for each example: padded to one width, and how many are real."""

    padded: Tensor
    counts: Tensor


def parse_examples(serialized: Tensor, columns: Sequence[Column]) -> dict[str, Tensor]:
    features = _features(serialized, [column.name for column in columns])
    text_lists, float_lists, integer_lists = (part.padded for part in _parts(features, 3))
    raw = {}
    for position, column in enumerate(columns):
        text = _values(text_lists[:, position, 0], "Parts", tf.string)
        floats = _values(float_lists[:, position, 0], "Floats", tf.float32)
        integers = _values(integer_lists[:, position, 0], "Integers", tf.int64)
        read = _numbers if column.takes_numbers else _text
        raw[column.name] = read(column, text, floats, integers)
    return raw


def _features(serialized: Tensor, names: list[str]) -> Tensor:
    """The serialized Feature of each example and name, or "" where there is none."""
    maps = tf.strings.reduce_join(_parts(serialized, 1)[0].padded, axis=-1)  # joined messages count as merged
    keys, values = _parts(_parts(maps, 1)[0].padded, 2)
    keys, values = keys.padded[:, :, 0], values.padded[:, :, 0]
    is_named = keys[:, None, :] == tf.constant(names)[None, :, None]
    last = tf.reduce_max(tf.cast(is_named, tf.int32) * tf.range(1, tf.shape(keys)[1] + 1), axis=2)
    return tf.gather(tf.pad(values, [[0, 0], [1, 0]], constant_values=""), last, batch_dims=1)


def _numbers(column: Column, text: Values, floats: Values, integers: Values) -> Tensor:
    width = column.width if isinstance(column, Vector) else 1
    counts = floats.counts + integers.counts
    is_good = (text.counts == 0) & ((counts == 0) | (counts == width))
    numbers = tf.where(
        floats.counts[:, None] > 0, tf.cast(floats.padded, tf.float64), tf.cast(integers.padded, tf.float64)
    )
    numbers = checked(numbers, is_good, f"Column {column.name} takes {width} number(s), or none if it is missing.")
    if isinstance(column, Integer | Date):
        is_exact = tf.abs(floats.padded) < EXACT_IN_FLOAT32
        problem = f"Column {column.name} takes large numbers as int64, since a float has lost their last digits."
        numbers = checked(numbers, is_exact | tf.math.is_nan(floats.padded), problem)
    numbers = tf.where(counts[:, None] > 0, numbers, tf.fill([1, width], tf.constant(np.nan, tf.float64)))
    return tf.ensure_shape(numbers, [None, width]) if isinstance(column, Vector) else numbers[:, 0]


def _text(column: Column, text: Values, floats: Values, integers: Values) -> Tensor:
    is_good = floats.counts == 0
    if not isinstance(column, Tags):
        is_good &= text.counts + integers.counts <= 1
    if _may_hold_booleans(column):  # JSON's true arrives as 1
        is_flag = ((integers.padded == 0) | (integers.padded == 1)) & _is_real(integers)
        is_good &= ~tf.reduce_any(is_flag, axis=1)
    digits = tf.where(_is_real(integers), tf.strings.as_string(integers.padded), "")
    items = tf.concat([text.padded, digits], axis=1)
    separator = tag_rewrites(column.separators)[1] if isinstance(column, Tags) else ""
    is_real = tf.concat([_is_real(text), _is_real(integers)], axis=1)
    joined = tf.strings.reduce_join(tf.ragged.boolean_mask(items, is_real), axis=1, separator=separator)
    return checked(joined, is_good, f"Column {column.name} takes {'strings' if separator else 'one string'}.")


def _may_hold_booleans(column: Column) -> bool:
    if not isinstance(column, Category):
        return False
    return bool(column.vocabulary.hash_buckets or {"true", "false"} & set(column.vocabulary.tokens))


def _is_real(values: Values) -> Tensor:
    return tf.sequence_mask(values.counts, tf.shape(values.padded)[1])


def _parts(messages: Tensor, count: int) -> list[Values]:
    """The first `count` fields of messages whose fields are all bytes or other messages."""
    return _decode(messages, "Parts", [tf.string] * count)


def _values(lists: Tensor, message: str, dtype: tf.DType) -> Values:
    return _decode(lists, message, [dtype])[0]


def _decode(messages: Tensor, message: str, dtypes: list[tf.DType]) -> list[Values]:
    names = [f"field_{number}" for number in range(1, len(dtypes) + 1)]
    counts, fields = tf.io.decode_proto(messages, message, names, dtypes, descriptor_source=_schema())
    return [Values(values, counts[..., position]) for position, values in enumerate(fields)]


@cache
def _schema() -> bytes:
    field = descriptor_pb2.FieldDescriptorProto
    messages = {"Parts": [field.TYPE_BYTES] * 3, "Floats": [field.TYPE_FLOAT], "Integers": [field.TYPE_INT64]}
    files = descriptor_pb2.FileDescriptorSet()
    file = files.file.add(name="example_parts.proto")
    for name, types in messages.items():
        message = file.message_type.add(name=name)
        for number, kind in enumerate(types, 1):
            message.field.add(name=f"field_{number}", number=number, type=kind, label=field.LABEL_REPEATED)
    return b"bytes://" + files.SerializeToString()
