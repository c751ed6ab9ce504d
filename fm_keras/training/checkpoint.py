"""Saves a run's state, so that a run that was killed goes on where it was."""

import hashlib
import json
import math
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fm_keras.io.atomic import atomic
from fm_keras.training.loop import Callback, Position, Run

SECONDS_BETWEEN = 60.0  # at least, within an epoch; that much work is cheap to do again
MOST_TIME_SPENT = 0.1  # of a run, on writing checkpoints
BYTES_PER_SECOND = 3e8  # a guess, until the first checkpoint has been timed

Arrays = dict[str, np.ndarray]


class Checkpoint(Callback):
    """Keeps a run's state in one file in `folder`. It must be the last callback, to see what the others did.

    It serves only a run on the same rows, with the same schedule and callbacks, and the same `identity`:
    plain data that tells the model and its earlier training from any other.
    """

    def __init__(self, folder: Path, identity: Any) -> None:
        self._path, self._identity = folder / "checkpoint.npz", identity

    def on_train_begin(self, run: Run) -> None:
        self._key = self._key_of(run)
        self._last_end = time.monotonic()
        self._last_duration = sum(array.nbytes for array in run.engine.weights()) / BYTES_PER_SECOND
        if saved := self._read():
            _restore(run, saved)

    def on_batch_end(self, run: Run) -> None:
        is_mid_epoch = run.position.rows < run.data.summary.rows and not run.schedule.steps_per_epoch
        if is_mid_epoch and not run.should_stop and self.is_due(ends_epoch=False):
            self._save(run)

    def between_epochs(self, run: Run) -> None:
        if self.is_due(ends_epoch=True):
            self._save(run)

    def is_due(self, ends_epoch: bool) -> bool:
        """Whether enough time has passed since the last checkpoint to write another."""
        least = max(self._last_duration / MOST_TIME_SPENT, 0 if ends_epoch else SECONDS_BETWEEN)
        return time.monotonic() - self._last_end >= least

    def _read(self) -> Arrays:
        """The arrays of this run's checkpoint, or none if there is nothing to resume."""
        if not self._path.exists():
            return {}
        with np.load(self._path) as saved:
            return dict(saved) if saved["key"] == self._key else {}

    def _save(self, run: Run) -> None:
        if not run.engine.is_finite():
            return
        started = time.monotonic()
        arrays: dict[str, Any] = _arrays_of(run)
        with atomic(self._path) as draft:
            np.savez(draft, key=self._key, **arrays)
        self._last_end = time.monotonic()
        self._last_duration = self._last_end - started

    def _key_of(self, run: Run) -> str:
        rows = [(data.summary.rows, data.summary.order_checksum) for data in (run.data, run.valid) if data is not None]
        callbacks = [(type(callback).__name__, callback.settings()) for callback, _ in _with_state(run)]
        schedule = replace(run.schedule, seed=0)  # the identity has the seed, if the user gave one
        parts = [self._identity, rows, schedule, callbacks, run.engine.steps, run.engine.learning_rate]
        return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()


def _arrays_of(run: Run) -> Arrays:
    """The run's state for `np.savez`. Lists of arrays are stored array by array, and all else as one JSON text."""
    arrays: Arrays = {}

    def stored(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        names = [f"array {len(arrays) + number}" for number in range(len(value))]
        arrays.update(zip(names, value, strict=True))
        return names

    contents = {
        "seed": run.schedule.seed,
        "position": asdict(run.position),
        "engine": stored(run.engine.state()),
        "callbacks": [{name: stored(value) for name, value in state.items()} for _, state in _with_state(run)],
    }
    return arrays | {"contents": np.array(json.dumps(contents, default=lambda numpy_value: numpy_value.tolist()))}


def _restore(run: Run, arrays: Arrays) -> None:
    def restored(value: Any) -> Any:
        return [arrays[name] for name in value] if isinstance(value, list) else value

    contents = json.loads(arrays["contents"].item())
    run.schedule = replace(run.schedule, seed=contents["seed"])
    run.position = Position(**contents["position"])
    run.position.seconds = [math.nan] * len(run.position.history)  # they were not spent in this run
    run.engine.set_state(restored(contents["engine"]))
    for (callback, _), state in zip(_with_state(run), contents["callbacks"], strict=True):
        callback.set_state({name: restored(value) for name, value in state.items()})


def _with_state(run: Run) -> list[tuple[Callback, dict[str, Any]]]:
    return [(callback, state) for callback in run.callbacks if (state := callback.state())]
