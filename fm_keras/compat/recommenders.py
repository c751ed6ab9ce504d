"""What the recommenders of 0.2.0 need in order to open."""

import sys
from types import ModuleType, SimpleNamespace

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.features.timestamps import TimeColumn
from fm_keras.io.cells import Cells

# Their pickles name these classes, whose attributes are all that is needed of them.
_GONE = {"events": "Events", "knowledge": "Knowledge", "roster": "Roster"}


def admit_pickles() -> None:
    """Let pickle find the classes that are gone. Each opens as a plain namespace."""
    for module, name in _GONE.items():
        stand_in = ModuleType(f"fm_keras.recall.{module}")
        setattr(stand_in, name, SimpleNamespace)
        sys.modules[stand_in.__name__] = stand_in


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
