"""Synchronous data-parallel training: what several workers wrap around the run of one."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import InputError
from fm_keras.data.dataset import Batch, Dataset
from fm_keras.data.summary import Summary
from fm_keras.distributed.workers import Workers
from fm_keras.layers.base import Tensor
from fm_keras.tensorflow.callbacks import WRITERS
from fm_keras.tensorflow.engine import KerasEngine
from fm_keras.tensorflow.graph_engine import GraphEngine
from fm_keras.tensorflow.row_gradients import RowGradient, merged
from fm_keras.tensorflow.running import Training
from fm_keras.tensorflow.streams import FollowStream
from fm_keras.tensorflow.tracing import trace
from fm_keras.training.checkpoint import Arrays, Checkpoint
from fm_keras.training.loop import Callback, Run
from fm_keras.training.metrics import Logs

BATCHES_BETWEEN_CHECKS = 32  # asking whether any worker has rows left costs a message
NO_ROWS: Batch = Examples(Entries([0], [], []), np.zeros(0), np.zeros(0)), np.arange(0)
ROW_WITHOUT_WEIGHT = Examples(Entries([0, 0], [], []), np.zeros(1), np.zeros(1))


def assemble_run(training: Training) -> Run:
    """The training's run. With several workers, it is that of one, with its data, engine and callbacks wrapped."""
    model, workers = training.model, training.model.workers
    if workers.size == 1:
        return training.assemble(training.data.summary, training.data.summary.rows)

    if not workers.is_chief:  # only the chief writes files and shows progress
        silent = [callback for callback in training.callbacks if not isinstance(callback, WRITERS)]
        training = replace(training, callbacks=silent, verbose=None if training.verbose is None else 0)
    data = SharedData(training.data, workers, model.encoder.fingerprint())
    run = replace(training, checkpoint=None).assemble(data.summary, data.rows_per_worker)
    for callback in run.callbacks:
        if isinstance(callback, FollowStream):  # the workers would count different rows, and so drift apart
            callback.training_state = None

    engine = DistributedEngine(run.engine, model, workers) if isinstance(run.engine, GraphEngine) else run.engine
    callbacks = [AverageLogs(model, workers), *run.callbacks, SyncWithChief(model, workers)]
    if training.checkpoint:
        callbacks.append(SharedCheckpoint(training.checkpoint, model.identity(), workers))
    return replace(run, data=data, engine=engine, callbacks=callbacks)


class SharedData(Dataset):
    """This worker's shard of the rows, with the summary of all. Workers that hold the same rows split every batch.

    Attributes:
        rows_per_worker: The rows in an epoch of the worker that has the most.
    """

    def __init__(self, data: Dataset, workers: Workers, encoder_fingerprint: str) -> None:
        super().__init__(data.n_features)
        self._data, self._workers = data, workers
        if len(set(workers.share(encoder_fingerprint))) > 1:
            raise InputError("The workers' encoders differ. Fit the encoder on the same rows in every worker.")
        own = data.summary
        if own.labels:
            raise InputError("A model that shares its vectors between several labels trains on one worker only.")
        numbers = workers.share({name: value for name, value in vars(own).items() if name not in ("counts", "labels")})
        if len({one["order_checksum"] for one in numbers}) == 1:
            self._sharers, self.summary = workers.size, own
        else:
            counts = workers.exchange([own.counts])
            summaries = [Summary(one_counts, **one) for (one_counts,), one in zip(counts, numbers, strict=True)]
            self._sharers, self.summary = 1, sum(summaries, Summary.empty(data.n_features))
        self.rows_per_worker = -(-max(one["rows"] for one in numbers) // self._sharers)

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        return self._data.blocks(rng)

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[Batch]:
        """This worker's batches. All workers yield equally many, so a shorter shard goes on with empty ones."""
        own_rows = slice(self._workers.index % self._sharers, None, self._sharers)
        batches = ((block, rows[own_rows]) for block, rows in self._data.batches(size * self._sharers, rng))
        while True:
            ahead = list(itertools.islice(batches, BATCHES_BETWEEN_CHECKS))
            longest = max(self._workers.share(len(ahead)))
            if not longest:
                return
            yield from ahead
            yield from itertools.repeat(NO_ROWS, longest - len(ahead))


class DistributedEngine(KerasEngine):
    """Synchronous SGD: each worker finds the gradients of its own batch, and all take one step with their sum."""

    rows_per_call = 1  # so one batch

    def __init__(self, engine: GraphEngine, model: keras.Model, workers: Workers) -> None:
        super().__init__(model)
        self._engine, self._workers = engine, workers
        self._gradients = trace(engine.gradients, *engine.specs, eagerly=model.run_eagerly)
        self._apply = tf.function(self._apply_sum, reduce_retracing=True, autograph=False)
        self.scores, self.set_counts, self.is_finite = engine.scores, engine.set_counts, engine.is_finite
        self.weights, self.set_weights = engine.weights, engine.set_weights
        self.state, self.set_state = engine.state, engine.set_state

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        own_rows = len(rows)
        if not own_rows:  # it still has to send a gradient, of zeros
            block, rows = ROW_WITHOUT_WEIGHT, np.arange(1)
        (batch,) = self._engine.batches(block, rows, len(rows))
        scores, gradients = self._gradients(*batch)

        parts = tf.nest.flatten(gradients)
        sent = [np.array([own_rows]), *(np.asarray(part) for part in parts if part is not None)]
        all_rows, *received = (
            np.concatenate(np.atleast_1d(*one)) for one in zip(*self._workers.exchange(sent), strict=True)
        )
        stacked = [None if part is None else tf.constant(received.pop(0)) for part in parts]
        self._apply(tf.nest.pack_sequence_as(gradients, stacked), tf.constant(all_rows.sum(), tf.float32))
        return self._network.to_scores(scores.numpy()[:own_rows])

    def _apply_sum(self, stacked: list[Any], rows: Tensor) -> None:
        """Step with the sum of `stacked`, which has every worker's gradient of each variable, one after another."""
        summed = []
        for gradient, variable in zip(stacked, self._engine.variables, strict=True):
            if isinstance(gradient, RowGradient):
                gradient = merged(gradient)
            elif gradient is not None:
                gradient = tf.reduce_sum(tf.reshape(gradient, (-1, *variable.shape)), 0)
            summed.append(gradient)
        self._engine.apply(summed, rows)


class AverageLogs(Callback):
    """Lets all workers validate the same weights, and averages their logs. It must be the first callback."""

    def __init__(self, model: keras.Model, workers: Workers) -> None:
        self._model, self._workers = model, workers

    def after_training_pass(self, run: Run) -> None:
        self._workers.copy_from_chief(self._model.non_trainable_weights)  # such as batch normalisation's means

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        all_logs = self._workers.share(logs)
        logs.update({name: np.mean([one[name] for one in all_logs if name in one], axis=0).tolist() for name in logs})


class SyncWithChief(Callback):
    """Lets all workers start and end with the chief's weights, and stop together. It follows the user's callbacks."""

    def __init__(self, model: keras.Model, workers: Workers) -> None:
        self._model, self._workers, self._wants_to_stop = model, workers, False

    def on_train_begin(self, run: Run) -> None:
        seed, run.position.epoch = self._workers.share([run.schedule.seed, run.position.epoch])[0]
        run.schedule = replace(run.schedule, seed=seed)
        self._workers.copy_from_chief(self._model.weights + self._model.optimizer.variables)

    def on_batch_end(self, run: Run) -> None:
        self._wants_to_stop, run.should_stop = self._wants_to_stop or run.should_stop, False

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        run.should_stop = any(self._workers.share(self._wants_to_stop or run.should_stop))

    def on_train_end(self, run: Run) -> None:
        self._workers.copy_from_chief(self._model.weights)


class SharedCheckpoint(Checkpoint):
    """A checkpoint that the chief writes between epochs, and hands to all workers on resuming."""

    def __init__(self, folder: Path, identity: Any, workers: Workers) -> None:
        super().__init__(folder, identity)
        self._workers = workers

    def is_due(self, ends_epoch: bool) -> bool:
        return ends_epoch and self._workers.is_chief and super().is_due(ends_epoch)

    def _read(self) -> Arrays:
        arrays = super()._read() if self._workers.is_chief else {}
        names = self._workers.share(list(arrays))[0]
        return {name: self._workers.exchange([arrays[name]] if arrays else [])[0][0] for name in names}
