"""Saves a run's state, so that a run that was killed goes on where it was."""

import json
import shutil
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fm_keras.io.atomic import atomic

SECONDS_BETWEEN = 60.0
MOST_TIME_SPENT = 0.1  # of a run, on writing checkpoints
BYTES_PER_SECOND = 3e8  # a guess, until the first checkpoint has been timed
CALLBACK_STATE = ("wait", "best", "best_epoch", "cooldown_counter")


@dataclass
class Position:
    """Where a run is: its epoch, what fixes that epoch's shuffle, and the rows of it that are done."""

    seed: int
    epoch: int
    shuffle: int | None = None
    rows: int = 0
    history: dict[str, list[float]] = field(default_factory=dict)
    callbacks: list[dict[str, Any]] = field(default_factory=list)


class Checkpoint:
    """One file in `folder`, replaced whole. It serves only a run with the same `key`."""

    def __init__(self, folder: Path, key: str, model: keras.Model, callbacks: list[keras.callbacks.Callback]) -> None:
        self._path, self._key = folder / "checkpoint.npz", key
        self._variables, self._callbacks = model.variables + model.optimizer.variables, callbacks
        self._last_end, self._last_duration = time.monotonic(), 4 * model.count_params() / BYTES_PER_SECOND

    def is_due(self, ends_epoch: bool) -> bool:
        least = max(self._last_duration / MOST_TIME_SPENT, 0 if ends_epoch else SECONDS_BETWEEN)
        return time.monotonic() - self._last_end >= least

    def save(self, position: Position) -> None:
        started = time.monotonic()
        position.callbacks = [
            {name: np.asarray(getattr(callback, name)).item() for name in CALLBACK_STATE if hasattr(callback, name)}
            for callback in self._callbacks
        ]
        arrays: dict[str, Any] = {
            f"variable/{i}": np.asarray(variable.value.value()) for i, variable in enumerate(self._variables)
        }
        for number, callback in enumerate(self._callbacks):
            arrays |= {
                f"best{number}/{i}": array for i, array in enumerate(getattr(callback, "best_weights", None) or ())
            }
        with atomic(self._path) as draft:
            np.savez(draft, key=self._key, position=json.dumps(asdict(position)), **arrays)
        self._last_end = time.monotonic()
        self._last_duration = self._last_end - started

    def restore(self) -> Position | None:
        """Load the weights, and the best ones that a callback holds. None if there is nothing to resume."""
        for debris in self._path.parent.glob(f".{self._path.name}.*.partial"):
            shutil.rmtree(debris)
        if not self._path.exists():
            return None
        with np.load(self._path) as saved:
            if saved["key"] != self._key:
                return None
            for i, variable in enumerate(self._variables):
                variable.assign(saved[f"variable/{i}"])
            for number, callback in enumerate(self._callbacks):
                if names := [name for name in saved.files if name.startswith(f"best{number}/")]:
                    callback.best_weights = [saved[name] for name in names]
            return Position(**json.loads(saved["position"].item()))
