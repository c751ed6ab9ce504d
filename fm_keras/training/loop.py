"""The one training loop. Search trials, ensembles, large logs, resumed runs and Keras's `fit` all run it."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import DivergenceError, InputError
from fm_keras.core.warnings import warn
from fm_keras.data.dataset import Batch, Dataset
from fm_keras.training.engine import Engine
from fm_keras.training.metrics import Logs, Metric

BATCH_SIZE = 256  # Keras's 32 would spend most of its time outside the step
FEWEST_STEPS_IN_EPOCH = 50  # sets the batch size of small data, which Adam would otherwise cross in a few steps


@dataclass(frozen=True)
class Schedule:
    """How much to train, and in which order. Most names are those of Keras's `fit`."""

    epochs: int
    batch_size: int
    seed: int
    shuffle: bool = True
    initial_epoch: int = 0
    steps_per_epoch: int | None = None
    validation_freq: int | Sequence[int] = 1
    validation_batch_size: int | None = None
    trains_linear: bool = True

    def validates(self, epoch: int) -> bool:
        frequency = self.validation_freq
        return (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency


@dataclass
class Position:
    """How far a run has come. With the engine's and the callbacks' state, it is all that a checkpoint needs.

    Attributes:
        epoch: The epoch that runs or comes next, counted from 0.
        rows: The rows of that epoch that are done.
        shuffle_key: With the schedule's seed, this fixes the order of the rows.
        history: The logs of each finished epoch.
        seconds: The time that each finished epoch took to read, shuffle and learn its rows.
    """

    epoch: int
    rows: int = 0
    shuffle_key: int = 0
    history: list[Logs] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


class Callback:
    """Watches a run, or steers it. Callbacks are called in their order, and may add to the logs.

    Attributes:
        most_rows: It wants a call of `on_batch_end` at least every that many rows.
        stops_testing: It sets this to end a validation or an evaluation after the present batch.
    """

    most_rows: int | None = None
    stops_testing = False

    def on_train_begin(self, run: Run) -> None: ...

    def on_epoch_begin(self, run: Run) -> None: ...

    def on_batch_begin(self, run: Run) -> None: ...

    def on_batch_end(self, run: Run) -> None: ...

    def after_training_pass(self, run: Run) -> None:
        """Called when the epoch's rows are learnt, before validation."""

    def on_test_begin(self) -> None: ...

    def on_test_batch_begin(self, step: int) -> None: ...

    def on_test_batch_end(self, step: int, metric: Metric) -> None: ...

    def on_test_end(self, logs: Logs) -> None: ...

    def on_epoch_end(self, run: Run, logs: Logs) -> None: ...

    def between_epochs(self, run: Run) -> None:
        """Called when an epoch is in the history, and another will follow."""

    def on_train_end(self, run: Run) -> None: ...

    def settings(self) -> Any:
        """Plain data that must be the same for a checkpoint's `state` to apply."""

    def state(self) -> dict[str, Any]:
        """What a checkpoint must keep: numbers, and lists of arrays."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None: ...


@dataclass
class Run:
    """One training of one engine.

    Attributes:
        metric: Measures the training rows, as they are learnt. None saves that time.
        valid_metric: Measures the validation set, `valid`, after each epoch.
        cross_scores: What a model's crosses add to its scores, in its own `unit`. No engine trains them, so they are
            the offsets of rows that have none.
        should_stop: A callback sets this to end the run.
    """

    engine: Engine
    data: Dataset
    schedule: Schedule
    metric: Metric | None = None
    valid: Dataset | None = None
    valid_metric: Metric | None = None
    callbacks: Sequence[Callback] = ()
    cross_scores: Callable[[Entries], np.ndarray] | None = None
    unit: float = 1.0
    should_stop: bool = False

    def __post_init__(self) -> None:
        self.position = Position(self.schedule.initial_epoch)
        self._endless_batches: Iterator[Batch] | None = None
        self._last_block: tuple[Examples, Examples] | None = None  # as it came, and with its offsets

    def fit(self) -> Position:
        """Train until the schedule ends or a callback stops the run, and return how far it came."""
        if not self.data.summary.counted_rows:
            raise InputError("There is nothing to train on: no rows, or all of weight zero.")
        for callback in self.callbacks:
            callback.on_train_begin(self)
        while self._goes_on():
            self._run_epoch()
        for callback in self.callbacks:
            callback.on_train_end(self)
        return self.position

    def _goes_on(self) -> bool:
        return self.position.epoch < self.schedule.epochs and not self.should_stop

    def _run_epoch(self) -> None:
        position = self.position
        for callback in self.callbacks:
            callback.on_epoch_begin(self)
        seconds = self._training_pass()
        if seconds is None:
            warn(f"The data ran out before epoch {position.epoch + 1}, so training ends here.")
            self.should_stop = True
            return
        logs = self.metric.logs() if self.metric else {}
        if not (math.isfinite(logs.get("loss", 0)) and self.engine.is_finite()):
            raise DivergenceError(
                f"Training diverged in epoch {position.epoch + 1}: the loss or the weights are not finite. "
                "Lower the learning rate, or scale very large values down."
            )
        position.seconds.append(seconds)
        for callback in self.callbacks:
            callback.after_training_pass(self)
        logs |= self._validate()
        for callback in self.callbacks:
            callback.on_epoch_end(self, logs)

        position.history.append(logs)
        position.epoch, position.rows = position.epoch + 1, 0
        if self._goes_on():
            for callback in self.callbacks:
                callback.between_epochs(self)

    def _training_pass(self) -> float | None:
        """Learn one epoch's rows. Returns the seconds spent on reading, shuffling and learning, or None if no rows."""
        position = self.position
        if not position.rows and not (self.schedule.steps_per_epoch and position.history):
            position.shuffle_key = self.engine.steps
        if self.metric and not position.rows:
            self.metric.reset()
        rows_done_before, position.rows = position.rows, 0  # not 0 only where a checkpoint was restored
        seconds, started = None, time.perf_counter()
        for block, rows in self._batches():
            if position.rows < rows_done_before:
                position.rows, seconds = position.rows + len(rows), 0.0
                continue
            for callback in self.callbacks:
                callback.on_batch_begin(self)
            scores = self.engine.train(self._with_offsets(block), rows, self.schedule.batch_size)
            seconds = (seconds or 0.0) + time.perf_counter() - started
            position.rows += len(rows)
            if self.metric:
                self.metric.add(block, rows, scores)
            for callback in self.callbacks:
                callback.on_batch_end(self)
            if self.should_stop:
                break
            started = time.perf_counter()
        return seconds

    def _with_offsets(self, block: Examples) -> Examples:
        if self.cross_scores is None or block.offsets is not None:
            return block
        if self._last_block is None or self._last_block[0] is not block:
            self._last_block = block, replace(block, offsets=self.cross_scores(block.entries))
        return self._last_block[1]

    def _scores(self, entries: Entries) -> np.ndarray:
        scores = self.engine.scores(entries)
        return scores if self.cross_scores is None else scores + self.unit * self.cross_scores(entries)

    def _batches(self) -> Iterator[Batch]:
        """One epoch's rows, in calls of as many batches as the engine and the callbacks allow."""
        schedule = self.schedule
        seed = [schedule.seed, self.position.shuffle_key]

        def one_pass(size: int, number: int = 0) -> Iterator[Batch]:
            return self.data.batches(size, np.random.default_rng([*seed, number]) if schedule.shuffle else None)

        def pass_after_pass() -> Iterator[Batch]:
            for number in itertools.count():
                is_empty = True
                for batch in one_pass(schedule.batch_size, number):
                    is_empty = False
                    yield batch
                if is_empty:
                    return

        if schedule.steps_per_epoch:  # an epoch goes on where the last one ended
            steps_done = len(self.position.history) * schedule.steps_per_epoch
            self._endless_batches = self._endless_batches or itertools.islice(pass_after_pass(), steps_done, None)
            return itertools.islice(self._endless_batches, schedule.steps_per_epoch)
        limits = [self.engine.rows_per_call, *(callback.most_rows for callback in self.callbacks)]
        most_rows = min(limit for limit in limits if limit is not None)
        return one_pass(math.ceil(most_rows / schedule.batch_size) * schedule.batch_size)

    def _validate(self) -> Logs:
        if self.valid is None or self.valid_metric is None or not self.schedule.validates(self.position.epoch):
            return {}
        batch_size = self.schedule.validation_batch_size
        logs = measure(self._scores, self.valid, self.valid_metric, self.callbacks, batch_size)
        return {f"val_{name}": value for name, value in logs.items()}


def measure(
    score: Callable[[Entries], np.ndarray],
    data: Dataset,
    metric: Metric,
    callbacks: Sequence[Callback] = (),
    batch_size: int | None = None,
) -> Logs:
    """The metric's figures for all rows of `data`. Without a batch size, each block is one batch."""
    metric.reset()
    for callback in callbacks:
        callback.on_test_begin()

    def scored_batches() -> Iterator[tuple[Examples, slice, np.ndarray]]:
        for block in data.blocks():
            scores, size = score(block.entries), batch_size or max(len(block), 1)
            for start in range(0, len(block), size):
                yield block, slice(start, start + size), scores[start : start + size]

    for step, batch in enumerate(scored_batches()):
        for callback in callbacks:
            callback.on_test_batch_begin(step)
        metric.add(*batch)
        for callback in callbacks:
            callback.on_test_batch_end(step, metric)
        if any(callback.stops_testing for callback in callbacks):
            break
    logs = metric.logs()
    for callback in callbacks:
        callback.on_test_end(logs)
    return logs
