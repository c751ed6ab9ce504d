"""Several workers under `MultiWorkerMirroredStrategy`.

Keras's own `fit` fails under that strategy, so it only carries messages here. Every worker keeps
ordinary variables, starts from the chief's, and applies the same summed gradients.
"""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.errors import InputError
from fm_keras.distributed.rendezvous import rendezvous

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Workers:
    """The workers that train one model. Without a strategy there is one, at no cost."""

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self._strategy = strategy
        self.size, self.index = 1, 0
        if strategy is None:
            return
        if (
            not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
            or len(strategy.extended.worker_devices) > 1
        ):
            raise InputError("fm_keras trains under MultiWorkerMirroredStrategy, with one device for each worker.")
        self.size = strategy.num_replicas_in_sync
        resolver = strategy.cluster_resolver
        if self.size > 1:
            has_chief = "chief" in resolver.cluster_spec().jobs
            self.index = resolver.task_id + (has_chief and resolver.task_type != "chief")
        self._gather = tf.function(self._all_gather, input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False)

    @staticmethod
    def current() -> Workers:
        """The workers of the strategy whose scope is open, or a single one."""
        return _workers_of(tf.distribute.get_strategy() if tf.distribute.has_strategy() else None)

    @staticmethod
    def from_environment() -> Workers:
        """The workers that `TF_CONFIG` describes, once all have started, or a single one if it is not set."""
        if not os.environ.get("TF_CONFIG"):
            return Workers()
        try:
            return _workers_of(_strategy_from_environment())
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"TF_CONFIG does not describe a cluster and this task's place in it: {error}") from None

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    @property
    def has_strategy(self) -> bool:
        return self._strategy is not None

    def exchange(self, arrays: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
        """All-gather: every worker's arrays, the chief's first. All workers must call this together."""
        if self.size == 1:
            return [list(arrays)]
        message = io.BytesIO()
        for array in (np.array(len(arrays)), *arrays):
            np.save(message, array, allow_pickle=False)
            message.write(bytes(-message.tell() % 4))
        try:
            received = io.BytesIO(self._gather(np.frombuffer(message.getbuffer(), np.int32)).numpy().data)
        except tf.errors.OpError as error:
            raise ConnectionError(
                "A worker was lost. Start all workers again to resume from the checkpoint."
            ) from error

        def read() -> np.ndarray:
            received.seek(-received.tell() % 4, io.SEEK_CUR)
            return np.load(received)

        return [[read() for _ in range(int(read()))] for _ in range(self.size)]

    def share(self, value: Any) -> list[Any]:
        """Every worker's value, which must be plain data, the chief's first. All workers must call this together."""
        messages = self.exchange([np.frombuffer(json.dumps(value).encode(), np.uint8)])
        return [json.loads(text.tobytes()) for (text,) in messages]

    def copy_from_chief(self, variables: Sequence[keras.Variable]) -> None:
        """Broadcast: give every worker's variables the chief's values."""
        for variable in variables:
            variable.assign(self.exchange([variable.numpy()] if self.is_chief else [])[0][0])

    def _all_gather(self, words: tf.Tensor) -> tf.Tensor:
        assert self._strategy is not None
        return self._strategy.run(lambda: tf.distribute.get_replica_context().all_gather(tf.identity(words), axis=0))


def outside_scope(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function, made to run outside any strategy's scope. A scope belongs to its thread, so it takes another."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not tf.distribute.has_strategy():
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *args, **kwargs).result()

    return run


def _strategy_from_environment() -> tf.distribute.Strategy:
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    cluster = resolver.cluster_spec()
    addresses = [address for job in ("chief", "worker") if job in cluster.jobs for address in cluster.job_tasks(job)]
    if len(addresses) < 2:
        return tf.distribute.MultiWorkerMirroredStrategy()
    own = cluster.task_address(resolver.task_type, resolver.task_id)
    if len(set(addresses)) < len(addresses):
        raise InputError("TF_CONFIG lists an address twice. Give each worker a port of its own.")
    with rendezvous(own, [address for address in addresses if address != own]):
        return tf.distribute.MultiWorkerMirroredStrategy()


@cache
def _workers_of(strategy: tf.distribute.Strategy | None) -> Workers:
    return Workers(strategy)
