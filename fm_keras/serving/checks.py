"""Errors that an export raises for a request that it cannot score as Python would."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from fm_keras.features.encoders.columns import Column
from fm_keras.layers.base import Tensor


def checked(value: Tensor, is_good: Tensor, message: str | Tensor) -> Tensor:
    """`value`, behind an assertion that raises `message` unless every flag of `is_good` is set."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(is_good), data=[message])]):
        return tf.identity(value)


def checked_each(value: Tensor, is_good: Tensor, messages: list[str]) -> Tensor:
    """`value`, behind an assertion that raises the first message whose flag in `is_good` is not set."""
    return checked(value, is_good, tf.constant(messages)[tf.argmin(tf.cast(is_good, tf.int32))])


def checked_columns(value: Tensor, is_good: Tensor, columns: Sequence[Column], problem: str) -> Tensor:
    """`value`, or an error that names the first column with a fault. `is_good` is by row and column."""
    return checked_each(value, tf.reduce_all(is_good, axis=0), [f"Column {one.name} {problem}" for one in columns])


def with_checked_shapes(raw: dict[str, Tensor], specs: dict[str, tf.TensorSpec]) -> dict[str, Tensor]:
    """The inputs, if each has the shape of its spec. Where that leaves an axis open, all must agree on its size.

    TF Serving takes shapes from the request, and never compares them with the signature. Broadcasting would hide it.
    """
    # All shapes are compared in one list, each followed by -1. The first difference is in the first wrong input.
    places = [(name, axis, size) for name, spec in specs.items() for axis, size in enumerate([*spec.shape, -1])]
    first_open: dict[int, int] = {}
    peers = [first_open.setdefault(axis, at) if size is None else at for at, (_, axis, size) in enumerate(places)]
    inputs, end = [raw[name] for name in specs], tf.constant([-1])
    found = [part for one in inputs for part in (tf.raw_ops.Shape(input=one), end)]
    sizes = tf.concat([*found, [-1] * len(places)], 0)[: len(places)]
    fixed = np.array([size or 0 for _, _, size in places], np.int32)
    is_good = sizes == tf.where(fixed == 0, tf.maximum(tf.gather(sizes, peers), 0), fixed)
    messages = [f"Column {name} takes {_one_row(specs[name])} for each row of the request." for name, _, _ in places]
    with tf.control_dependencies([checked_each(is_good, is_good, messages)]):
        return dict(zip(specs, tf.identity_n(inputs), strict=True))


def _one_row(spec: tf.TensorSpec) -> str:
    if spec.shape.rank == 1:
        return "one string" if spec.dtype == tf.string else "one number"
    if spec.shape[1]:
        return f"a list of {spec.shape[1]} numbers"
    return "a list that is as long as the others" + "".join(f", of lists of {n} numbers," for n in spec.shape[2:])
