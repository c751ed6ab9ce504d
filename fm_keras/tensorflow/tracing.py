"""Turns functions into TensorFlow graphs."""

import os
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

BATCH = {
    "fields": tf.TensorSpec((None, None), tf.int32),
    "ids": tf.TensorSpec((None, None), tf.int32),
    "values": tf.TensorSpec((None, None), tf.float32),
}
COLUMN = tf.TensorSpec((None,), tf.float32)

_process_with_threads: int | None = None


def trace(function: Callable[..., Any], *specs: Any, eagerly: bool = False) -> Callable[..., Any]:
    """The function as one graph for inputs of these specs; or, `eagerly`, as it is. Either takes NumPy arrays."""
    check_not_forked()

    def with_repeatable_names(*arguments: Any) -> Any:
        _number_names_afresh(tf.compat.v1.get_default_graph())
        return function(*arguments)

    run = function if eagerly else tf.function(with_repeatable_names, autograph=False).get_concrete_function(*specs)

    def call(*arguments: Any) -> Any:
        check_not_forked()
        if eagerly:
            arguments = tf.nest.map_structure(lambda array, spec: tf.constant(array, spec.dtype), arguments, specs)
        return run(*arguments)

    return call


def _number_names_afresh(graph: tf.Graph) -> None:
    """Make a new graph drop the number that Keras gave a layer, as in `dense_9`, and count by itself.

    TensorFlow adds the terms of a sum in the order of their names, where `dense_10` comes before `dense_9`. A model's
    rounding would otherwise depend on how many layers the process has built before it.
    """
    unique_name = graph.unique_name
    graph.unique_name = lambda name, mark_as_used=True: unique_name(re.sub(r"_\d+$", "", name), mark_as_used)


def is_forked() -> bool:
    """Whether this process is a fork of one that had used TensorFlow. The first call counts as such use."""
    global _process_with_threads
    _process_with_threads = _process_with_threads or os.getpid()
    return _process_with_threads != os.getpid()


def check_not_forked() -> None:
    """TensorFlow's threads do not survive a fork, and a child that waits for them waits for ever."""
    if is_forked():
        raise RuntimeError(
            "This process was forked from one that had used TensorFlow, which would hang here. Start processes with "
            "multiprocessing.get_context('spawn'), or build and load models only after the fork."
        )
