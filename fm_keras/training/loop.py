"""The one fit loop: epochs, callbacks, validation and checkpoints, over either engine."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.callbacks import Callback

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import DivergenceError, InputError
from fm_keras.data.dataset import Dataset, Summary
from fm_keras.training import compiled_engine
from fm_keras.training.checkpoint import Checkpoint, Position
from fm_keras.training.graph_engine import GraphEngine
from fm_keras.training.meter import Meter
from fm_keras.training.network import Network

Batch = tuple[Examples, np.ndarray]
WRITERS = (keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)


@dataclass(frozen=True)
class Schedule:
    """The arguments of `fit` that say how much to train."""

    epochs: int
    batch_size: int
    shuffle: bool = True
    initial_epoch: int = 0
    steps_per_epoch: int | None = None
    validation_freq: int | Sequence[int] = 1

    def validates(self, epoch: int) -> bool:
        frequency = self.validation_freq
        return (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency


class Observer(Callback):
    """A callback that only reads logs, so the compiled solver need not stop to show it the weights."""


def evaluate(meter: Meter, score: Callable[[Entries], np.ndarray], data: Dataset, callbacks: Any) -> dict[str, float]:
    meter.reset()
    callbacks.on_test_begin()
    for step, block in enumerate(data.blocks()):
        callbacks.on_test_batch_begin(step)
        meter.add(block.targets, score(block.entries), block.weights)
        callbacks.on_test_batch_end(step, meter.logs())
    callbacks.on_test_end(meter.logs())
    return meter.logs()


class Run:
    """One call of `fit`."""

    def __init__(self, model: keras.Model, data: Dataset, schedule: Schedule) -> None:
        self._model, self._data, self._schedule, self._team = model, data, schedule, model.team
        self._network: Network = model.network
        self._summary = self._share_data()
        if not self._summary.moments[0]:
            raise InputError("There is nothing to train on: no rows, or all of weight zero.")
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        if model.has_own_optimizer and not int(model.optimizer.iterations):
            self._network.start_from(self._summary)
        self._network.count(self._summary)
        self._engine: compiled_engine.CompiledEngine | GraphEngine
        if model.engine == "compiled":
            self._engine = compiled_engine.CompiledEngine(model.optimizer, self._network, self._summary, model.threads)
        else:
            self._engine = GraphEngine.of(model, self._team)
        self._meter = Meter.of(model)
        self._endless: Iterator[Batch] | None = None
        self._checkpoint: Checkpoint | None = None

    def fit(self, valid: Dataset | None, callbacks: list[Callback], verbose: Any, folder: Path | None) -> Any:
        model, schedule, team = self._model, self._schedule, self._team
        callbacks = [callback for callback in callbacks if team.is_chief or not isinstance(callback, WRITERS)]
        self._shows_weights = not all(isinstance(callback, Observer) for callback in callbacks)
        self._shows_batches = any(map(_acts_on_batches, callbacks))
        steps = schedule.steps_per_epoch or -(-self._rows_per_worker // schedule.batch_size)
        verbose = verbose if team.is_chief else 0
        self._callbacks = keras.callbacks.CallbackList(
            callbacks, True, verbose != 0, model, verbose=verbose, epochs=schedule.epochs, steps=steps
        )
        model.stop_training = False
        self._callbacks.on_train_begin()
        position = self._resume(folder, [callback for callback in callbacks if not isinstance(callback, WRITERS)])
        logs: dict[str, float] = {}
        try:
            while position.epoch < schedule.epochs and not model.stop_training:
                logs = self._epoch(position, valid)
                position = Position(position.seed, position.epoch + 1, history=model.history.history)
                if position.epoch < schedule.epochs and not model.stop_training:
                    self._save_if_due(position)
        finally:  # also after Ctrl-C, which leaves the model with what it has learnt
            if self._engine.is_finite():
                self._engine.write_weights()
        del self._engine
        model.optimizer.finalize_variable_values(model.trainable_variables)
        self._callbacks.on_train_end(logs)
        team.copy_from_chief(model.weights)
        return model.history

    def _epoch(self, position: Position, valid: Dataset | None) -> dict[str, float]:
        model, engine, epoch = self._model, self._engine, position.epoch
        self._callbacks.on_epoch_begin(epoch)
        if self._shows_weights:
            engine.read_weights()
        logs, seconds = self._train(position)
        model.epoch_seconds.append(seconds)
        if self._shows_weights and engine.is_finite():
            engine.write_weights()
        self._team.copy_from_chief(model.non_trainable_weights)
        if valid is not None and self._schedule.validates(epoch):
            results = evaluate(
                self._meter, lambda rows: engine.scores(rows) + self._network.offset, valid, self._callbacks
            )
            logs |= {f"val_{name}": value for name, value in results.items()}
        all_logs = self._team.share(logs)
        logs = {name: np.mean([one[name] for one in all_logs if name in one], axis=0).tolist() for name in logs}
        if not (math.isfinite(logs["loss"]) and engine.is_finite()):
            raise DivergenceError(
                f"Training diverged in epoch {epoch + 1}: the loss or the weights are not finite. "
                "Lower the learning rate, or scale very large values down."
            )
        self._callbacks.on_epoch_end(epoch, logs)
        model.stop_training = any(self._team.share(bool(model.stop_training)))
        return logs

    def _train(self, position: Position) -> tuple[dict[str, float], float]:
        """The logs, and the seconds spent on reading, shuffling and learning."""
        engine, batch_size, done = self._engine, self._schedule.batch_size, 0
        if position.shuffle is None:
            position.shuffle = int(self._model.optimizer.iterations)
        self._meter.reset()
        seconds, started = 0.0, time.perf_counter()
        for block, rows in self._batches([position.seed, position.shuffle]):
            first, done = done, done + len(rows)
            if first < position.rows and self._team.size == 1:
                continue
            self._callbacks.on_train_batch_begin(first // batch_size)
            if self._shows_batches:
                engine.read_weights()
            scores = engine.train(block, rows, batch_size)
            seconds += time.perf_counter() - started
            self._meter.add(block.targets[rows], scores, block.weights[rows])
            logs = self._meter.logs()
            if self._team.size == 1 and not math.isfinite(logs["loss"]):
                break
            if self._shows_batches:
                engine.write_weights()
            self._callbacks.on_train_batch_end(max(done - 1, 0) // batch_size, logs)
            if self._team.size == 1:  # a team stops and saves only between epochs, where all workers agree
                if self._model.stop_training:
                    break
                self._save_if_due(replace(position, rows=first + len(rows)) if done < self._summary.rows else None)
            started = time.perf_counter()
        return self._meter.logs(), seconds

    def _batches(self, seed: list[int]) -> Iterator[Batch]:
        """One epoch's rows, in as large portions as nobody would notice."""
        schedule, team = self._schedule, self._team
        follows_schedule = not isinstance(self._model.optimizer.learning_rate, keras.Variable)
        one_by_one = self._shows_batches or follows_schedule or schedule.steps_per_epoch or team.size > 1
        size = schedule.batch_size * (1 if one_by_one else max(self._engine.rows_per_call // schedule.batch_size, 1))

        def one_pass(number: int) -> Iterator[Batch]:
            rng = np.random.default_rng([*seed, number]) if schedule.shuffle else None
            for block, rows in self._data.batches(size * self._sharers, rng):
                yield block, rows[team.index % self._sharers :: self._sharers]

        if schedule.steps_per_epoch:
            self._endless = self._endless or (batch for number in count() for batch in one_pass(number))
            return islice(self._endless, schedule.steps_per_epoch)
        return one_pass(0) if team.size == 1 else self._until_all_are_done(one_pass(0))

    def _until_all_are_done(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """A worker whose shard is shorter goes on with empty batches."""
        nothing = Examples(Entries([0], [], []), np.zeros(0), np.zeros(0)), np.arange(0)
        while steps := max(self._team.share(len(ahead := list(islice(batches, 32))))):
            yield from ahead + [nothing] * (steps - len(ahead))

    def _share_data(self) -> Summary:
        """The summary of all workers' rows. Workers that hold the same sequence of rows split every batch."""
        own, team = self._data.summary, self._team
        self._sharers, self._rows_per_worker = 1, own.rows
        if team.size == 1:
            return own
        encoders, digests, rows = zip(
            *team.share([self._network.encoder.fingerprint(), int(own.checksums[1]), own.rows]), strict=True
        )
        if len(set(encoders)) > 1:
            raise InputError("The workers' encoders differ. Fit the encoder on the same rows in every worker.")
        if len(set(digests)) == 1:
            self._sharers, self._rows_per_worker = team.size, -(-own.rows // team.size)
            return own
        self._rows_per_worker = max(rows)
        counts, moments = (
            np.sum(parts, axis=0) for parts in zip(*team.exchange([own.counts, own.moments]), strict=True)
        )
        return replace(own, rows=sum(rows), counts=counts, moments=moments)

    def _resume(self, folder: Path | None, callbacks: list[Callback]) -> Position:
        model, team = self._model, self._team
        first_epoch = model._initial_epoch or self._schedule.initial_epoch  # BackupAndRestore sets the former
        position = Position(self._network.settings.seed, first_epoch)
        if folder and team.is_chief:
            self._checkpoint = Checkpoint(folder, self._key(), model, callbacks)
            position = self._checkpoint.restore() or position
        position = Position(**team.share(vars(position))[0])
        team.copy_from_chief(model.weights + model.optimizer.variables)
        for callback, state in zip(callbacks, position.callbacks, strict=False):
            callback.__dict__.update(state)
        model.history.history = position.history
        model.history.epoch = list(range(first_epoch, position.epoch))
        model.epoch_seconds = [math.nan] * len(model.history.epoch)
        if position.callbacks or position.epoch > first_epoch or position.rows:
            self._engine.read_weights()
        return position

    def _key(self) -> str:
        """Changes with the rows, the model, its earlier training, and the schedule."""
        model, settings = self._model, self._network.settings
        structure = [model.recipe.name, model.arguments, model.encoder.fingerprint(), model.get_compile_config()]
        past = [int(model.optimizer.iterations), int(self._network.counts.sum())]
        parts = [
            self._summary.digest(),
            structure,
            past,
            replace(settings, seed=settings.seed * settings.seed_was_given),
            self._schedule,
        ]
        return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()

    def _save_if_due(self, position: Position | None) -> None:
        if position and self._checkpoint and self._checkpoint.is_due(ends_epoch=not position.rows):
            self._engine.write_weights()
            self._checkpoint.save(position)


def _acts_on_batches(callback: Callback) -> bool:
    if isinstance(callback, Observer | keras.callbacks.ProgbarLogger):
        return False
    if getattr(callback, "save_freq", None) == "epoch" or getattr(callback, "update_freq", None) == "epoch":
        return False
    hooks = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")
    return any(getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook) for hook in hooks)
