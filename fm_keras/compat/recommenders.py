"""What the recommenders of 0.2.0 need in order to open."""

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.features.events.timestamps import TimeColumn
from fm_keras.io.cells import Cells


def read_times(name: str, times: np.ndarray) -> tuple[TimeColumn, np.ndarray]:
    """The column and the timestamps for times of format 2, which kept a number as it was, and a date as seconds."""
    cells = Cells.of(name, times)
    column = TimeColumn.fit(cells)
    try:
        if column.calendar is not None:
            return column, column.timestamps(cells)
    except InputError:  # some are no instants, such as 0
        pass
    return TimeColumn(name, mixes_dates=True), times
