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

from fm_keras.features.encoders.columns import Category, Column, Date, Integer, Tags, Vector
from fm_keras.features.parsing.lists import tag_rewrites
from fm_keras.layers.base import Tensor
from fm_keras.serving.checks import checked_columns

EXACT_IN_FLOAT32 = 2**24  # from here on, float32 rounds some whole numbers to others


class Values(NamedTuple):
    """The text, floats or integers of each example and column, padded to one width, and how many are real."""

    padded: Tensor
    counts: Tensor


def parse_examples(serialized: Tensor, columns: Sequence[Column]) -> dict[str, Tensor]:
    """The raw values of serialized tf.Examples, by column.

    Columns of single values are read in two groups, which keeps the graph small. Each list is a group of its own.
    """
    singles = [column for column in columns if not isinstance(column, Tags | Vector)]
    groups: list[list[Column]] = [[column] for column in columns if isinstance(column, Tags | Vector)]
    groups.append([column for column in singles if column.takes_numbers])
    groups.append([column for column in singles if not column.takes_numbers])
    features = named_features(serialized)
    raw: dict[str, Tensor] = {}
    for group in filter(None, groups):
        names = [column.name for column in group]
        read = _numbers if group[0].takes_numbers else _text
        values = read(group, *lists_of(names, *features))
        raw.update(zip(names, tf.unstack(values, len(group), axis=1), strict=True))
    return raw


def named_features(serialized: Tensor) -> tuple[Tensor, Tensor]:
    """Each example's names, and its serialized Features.

    TF Serving puts a request's `context` before each example, and joined messages count as merged.
    """
    maps = tf.strings.reduce_join(_parts(serialized, 1)[0].padded, axis=-1)
    keys, features = _parts(_parts(maps, 1)[0].padded, 2)
    return keys.padded[:, :, 0], features.padded[:, :, 0]


def lists_of(names: list[str], keys: Tensor, features: Tensor) -> tuple[Values, Values, Values]:
    """The text, the floats and the integers of each example and name. Of two features of one name, the last counts."""
    text, floats, integers = (part.padded[:, :, 0] for part in _parts(_named(names, keys, features), 3))
    return (
        _values(text, "Parts", tf.string),
        _values(floats, "Floats", tf.float32),
        _values(integers, "Integers", tf.int64),
    )


def _named(names: list[str], keys: Tensor, features: Tensor) -> Tensor:
    """The serialized Feature of each example and name, or "" where there is none."""
    is_named = keys[:, None, :] == tf.constant(names)[None, :, None]
    last = tf.reduce_max(tf.cast(is_named, tf.int32) * tf.range(1, tf.shape(keys)[1] + 1), axis=2)
    return tf.gather(tf.pad(features, [[0, 0], [1, 0]], constant_values=""), last, batch_dims=1)


def _numbers(group: list[Column], text: Values, floats: Values, integers: Values) -> Tensor:
    first = group[0]
    width = first.width if isinstance(first, Vector) else 1
    counts = floats.counts + integers.counts
    is_good = (text.counts == 0) & ((counts == 0) | (counts == width))
    problem = "takes one number, or none." if width == 1 else f"takes {width} numbers, or none."
    has_floats = checked_columns(floats.counts > 0, is_good, group, problem)

    needs_every_digit = tf.constant([isinstance(column, Integer | Date) for column in group])
    is_rounded = needs_every_digit & (tf.abs(floats.padded[:, :, 0]) >= EXACT_IN_FLOAT32)
    has_floats = checked_columns(
        has_floats, ~is_rounded, group, "takes large numbers as int64: a float loses their digits."
    )

    as_floats, as_integers = (tf.cast(values.padded, tf.float64) for values in (floats, integers))
    numbers = tf.where(has_floats[:, :, None], as_floats, as_integers)
    numbers = tf.where(counts[:, :, None] > 0, numbers, np.full(width, np.nan))
    return tf.ensure_shape(numbers, [None, 1, width]) if isinstance(first, Vector) else numbers[:, :, 0]


def _text(group: list[Column], text: Values, floats: Values, integers: Values) -> Tensor:
    """The text of each example and column of the group. Whole numbers count as their digits."""
    first = group[0]
    is_flag = ((integers.padded == 0) | (integers.padded == 1)) & _is_real(integers)  # JSON's true arrives as 1
    is_unclear = tf.reduce_any(is_flag, axis=2) & tf.constant([_may_hold_booleans(column) for column in group])
    is_good = (floats.counts == 0) & ~is_unclear
    digits = tf.where(_is_real(integers), tf.strings.as_string(integers.padded), "")
    items = tf.concat([text.padded, digits], axis=2)
    if not isinstance(first, Tags):
        is_good &= text.counts + integers.counts <= 1
        return checked_columns(tf.strings.reduce_join(items, axis=2), is_good, group, "takes one string.")
    is_real = tf.concat([_is_real(text), _is_real(integers)], axis=2)
    tags, mark = tf.ragged.boolean_mask(items[:, 0], is_real[:, 0]), tag_rewrites(first.separators)[1]
    return checked_columns(
        tf.strings.reduce_join(tags, axis=1, separator=mark)[:, None], is_good, group, "takes strings."
    )


def _may_hold_booleans(column: Column) -> bool:
    if not isinstance(column, Category):
        return False
    return bool(column.vocabulary.hash_buckets or {"true", "false"} & set(column.vocabulary.tokens))


def _is_real(values: Values) -> Tensor:
    return tf.sequence_mask(values.counts, tf.shape(values.padded)[2])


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
