"""Errors that an export raises for a request that it cannot score as Python would."""

import numpy as np
import tensorflow as tf

from fm_keras.layers.base import Tensor


def checked(value: Tensor, is_good: Tensor, message: str | Tensor) -> Tensor:
    """`value`, behind an assertion that raises `message` unless every flag of `is_good` is set."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(is_good), data=[message])]):
        return tf.identity(value)


def checked_each(value: Tensor, is_good: Tensor, messages: list[str]) -> Tensor:
    """`value`, behind an assertion that raises the first message whose flag in `is_good` is not set."""
    return checked(value, is_good, tf.constant(messages)[tf.argmin(tf.cast(is_good, tf.int32))])


def with_checked_shapes(raw: dict[str, Tensor], specs: dict[str, tf.TensorSpec]) -> dict[str, Tensor]:
    """The inputs, if each has the shape of its spec, and the first one's size wherever the spec leaves that open.

    TF Serving takes shapes from the request, and never compares them with the signature. Broadcasting would hide it.
    """
    # A size of -1 stands for an axis that is not there, and -2 for an open one.
    shapes = tf.stack([tf.concat([tf.raw_ops.Shape(input=raw[name]), [-1, -1, -1]], 0)[:3] for name in specs])
    sizes = np.array([[*(size or -2 for size in spec.shape), -1, -1][:3] for spec in specs.values()], np.int32)
    is_good = tf.reduce_all(shapes == tf.where(sizes == -2, tf.maximum(shapes[0], 0), sizes), axis=1)
    messages = [f"Column {name} takes {_one_row(spec)} for each row of the request." for name, spec in specs.items()]
    with tf.control_dependencies([checked_each(is_good, is_good, messages)]):
        return {name: tf.identity(raw[name]) for name in specs}


def _one_row(spec: tf.TensorSpec) -> str:
    if spec.shape.rank == 1:
        return "one string" if spec.dtype == tf.string else "one number"
    return f"a list of {spec.shape[1]} numbers" if spec.shape[1] else "a list that is as long as the others"
