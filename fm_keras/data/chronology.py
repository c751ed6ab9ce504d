"""Puts training rows in the order of time, so that the newest can be the validation set."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.core.progress import logger
from fm_keras.data.cache import encode_rows
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.inference.timeline import Newest, Timeline
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.table import Table
from fm_keras.targets.target import Target


def encode_in_time(
    rows: LabelledRows,
    encoder: Encoder,
    target: Target,
    time: str | bool | None,
    class_weight: Mapping[int, float] | None = None,
    folder: Path | None = None,
) -> tuple[Dataset, str | None, Newest | None]:
    """The encoded rows, and then their time column and the end at which the newest are, or twice None.

    `time` is a column, or False for none. By default it is a date column in whose order the rows are.
    """
    name = _time_column(rows, encoder, time)
    if name is None or not isinstance(encoder, TableEncoder):
        return encode_rows(rows, encoder, target, class_weight, folder), None, None
    logger.info(f"Time: {name}. The newest rows are the validation set.")
    newest, times = None, np.zeros(0)
    if name in encoder.timelines_:
        newest = encoder.timelines_[name].newest
    if newest is None:
        times = rows.times(name, encoder)
    data = encode_rows(rows, encoder, target, class_weight, folder)
    if newest is None and isinstance(data, InMemory):
        order = np.argsort(np.nan_to_num(times, nan=-np.inf), kind="stable")
        return InMemory(data.examples.take(order), data.n_features), name, "last"
    newest = newest or Timeline.of(times).newest
    if newest is None:
        raise InputError(
            f"The rows are not in the order of {name!r}, and too many to be sorted in memory. "
            "Sort them, or give the newest as --valid or validation_data in place of the time."
        )
    return data, name, newest


def _time_column(rows: LabelledRows, encoder: Encoder, time: str | bool | None) -> str | None:
    if time is None and isinstance(encoder, TableEncoder):
        return next((name for name, timeline in encoder.timelines_.items() if timeline.newest), None)
    if time is None or time is False:
        return None
    if not isinstance(time, str) or not isinstance(rows.first_chunk, Table):
        raise InputError(f"time must be the name of a table's column, or False, not {time!r}.")
    return rows.first_chunk.spelling(time)
