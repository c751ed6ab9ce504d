"""What a checkpoint keeps of Keras's own callbacks, so that a resumed run ends as an undisturbed one does."""

import csv
import json
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.callbacks import CSVLogger, History

from fm_keras.tensorflow.keras_internals import CALLBACK_COUNTERS

# What Keras's callbacks remember from epoch to epoch, and the settings that give it its meaning.
REMEMBERED = ("wait", "best", "best_epoch", "cooldown_counter", *CALLBACK_COUNTERS)
SETTINGS = ("monitor", "patience", "factor", "restore_best_weights", "save_best_only")


def settings_of(callback: keras.callbacks.Callback) -> list[Any]:
    """The callback's class and settings, as plain data that is the same before and after a run."""
    min_delta = abs(getattr(callback, "min_delta", 0))  # Keras turns its sign in the first epoch
    return [type(callback).__name__, min_delta, *(_plain(getattr(callback, name, 0)) for name in SETTINGS)]


def state_of(callback: keras.callbacks.Callback) -> tuple[str, list[np.ndarray]]:
    """The callback's values as JSON, and its arrays: the best weights, or the bytes of its log."""
    names: tuple[str, ...] = REMEMBERED
    arrays = list(getattr(callback, "best_weights", None) or ())
    if isinstance(callback, History):
        names = ("epoch", "history")
    elif isinstance(callback, CSVLogger) and callback.writer and Path(callback.filename).is_file():
        names, arrays = ("keys",), [np.fromfile(callback.filename, np.uint8)]
    values = {name: getattr(callback, name) for name in names if hasattr(callback, name)}
    return json.dumps(values, default=_plain), arrays


def restore(callback: keras.callbacks.Callback, values: str, arrays: list[np.ndarray]) -> None:
    """Give a callback that has begun training what `state_of` returned."""
    for name, value in json.loads(values).items():
        setattr(callback, name, value)
    if arrays and isinstance(callback, CSVLogger):
        _restore_log(callback, arrays[0].tobytes())
    elif arrays:
        callback.best_weights = arrays


def _restore_log(logger: CSVLogger, saved: bytes) -> None:
    """Drop the rows of the epochs that will run again. What other runs have appended since then stays."""
    path, separator = Path(logger.filename), logger.sep.encode()
    later = path.read_bytes().removeprefix(saved).splitlines(keepends=True)
    epoch = int(saved.splitlines()[-1].partition(separator)[0]) + 1
    while later and later[0].startswith(b"%d%b" % (epoch, separator)):
        later, epoch = later[1:], epoch + 1
    path.write_bytes(b"".join([saved, *later]))
    logger.csv_file.seek(0, os.SEEK_END)
    # A logger that has its writer does not write the header again.
    logger.writer = csv.DictWriter(logger.csv_file, ["epoch", *logger.keys], delimiter=logger.sep)


def _plain(value: Any) -> Any:
    array = np.asarray(value)
    return type(value).__name__ if array.dtype == object else array.tolist()
