"""Errors that an export raises for a request that it cannot score as Python would."""

import tensorflow as tf

from fm_keras.layers.base import Tensor


def checked(value: Tensor, is_good: Tensor, message: str | Tensor) -> Tensor:
    """`value`, which can be had only if all is good."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(is_good), data=[message])]):
        return tf.identity(value)
