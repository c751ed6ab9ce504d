"""When each event of a log happened, for putting events in order. The encoder's role `date` does the reading."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.features.encoders.columns import NOT_A_DATE, Date
from fm_keras.features.inference.fitted_column import FittedColumn, fit_column
from fm_keras.features.inference.limits import Limits
from fm_keras.features.inference.profiler import FEW_TOKENS, ColumnProfiler
from fm_keras.features.inference.timeline import Timeline
from fm_keras.features.parsing import dates
from fm_keras.features.parsing.time_numbers import PER_SECOND, YEAR
from fm_keras.features.parsing.values import read_numbers, tokens
from fm_keras.io.cells import Cells
from fm_keras.io.some_rows import take_rows
from fm_keras.io.table import Table

NANOSECONDS = PER_SECOND["nanoseconds"]
FARTHEST = 292 * YEAR  # from 1970; more nanoseconds do not fit in an int64
ROWS_FOR_ROLE, ROWS_FOR_CALENDAR = 2_000, 20_000
MOST_MISSING = 0.1  # a date that more rows lack, such as that of a return, is not the events' time
NO_TIME = "is not a time. Fill it in, drop the row, or give time=False or --no-time."
_WHOLE = r"^(?P<digits>-?[1-8]?\d{1,18})(?:\.\d*)?$"
_DECIMALS = r"(?:^\d+\.|:\d\d:\d\d[.,])(?P<digits>\d{1,9})\d*(?:$|[^.\deE])"


@dataclass(frozen=True)
class TimeColumn:
    """A log's column of timestamps, and what the training data showed about how to read it.

    Attributes:
        name: The column's name.
        calendar: How its instants are written. Numbers that only order events, such as steps, have no calendar.
        day_first: Whether 1/2/2024 is in February, where the data shows it.
        mixes_dates: Without a calendar, read a date as seconds since 1970, as recommenders of format 2 did.
    """

    name: str
    calendar: dates.Calendar | None = None
    day_first: bool | None = None
    mixes_dates: bool = False

    @staticmethod
    def fit(cells: Cells) -> TimeColumn:
        """The time column that these cells show: whether they are instants, and in which unit or order."""
        sample = cells.take(_even_rows(len(cells), ROWS_FOR_CALENDAR))
        values, is_text, _ = read_numbers(sample.distinct)
        role = "date" if is_text.any() else None
        if role is None:  # numbers of the usual size show the unit, even if the log has changed to another
            sizes = np.abs(np.nan_to_num(values[sample.index]))
            usual = np.quantile(sizes, 0.5, method="higher") if len(sizes) else 0
            sample = sample.take(np.flatnonzero((sizes >= usual / 10) & (sizes <= usual * 10)))
        column = _fitted_column("time", sample, role).column if len(sample) else None
        if isinstance(column, Date):
            return TimeColumn(cells.name, column.calendar, column.day_first)
        return TimeColumn(cells.name)

    def timestamps(self, cells: Cells) -> np.ndarray:
        """Each row's instant as int64 nanoseconds since 1970, or without a calendar its number as float64."""
        if self.calendar is not None:
            return self._instants(cells)[cells.index]
        numbers, is_text, _ = read_numbers(cells.distinct)
        if self.mixes_dates and is_text.any():
            return TimeColumn.fit(cells).timestamps(cells) / NANOSECONDS
        cells.refuse(is_text, "is not a number. In training the times were plain numbers, so give those.")
        cells.refuse(~np.isfinite(numbers), NO_TIME)
        return numbers[cells.index]

    def _instants(self, cells: Cells) -> np.ndarray:
        times = dates.read_times(cells.distinct, self.day_first, self.calendar)
        cells.refuse(times.is_ambiguous, "could have the year, the day or the month first. Save dates as 2024-01-31.")
        cells.refuse(times.is_wrong | times.is_odd, NOT_A_DATE)
        cells.refuse(np.isnan(times.seconds), NO_TIME)
        cells.refuse(np.abs(times.seconds) > FARTHEST, "is not a time between 1678 and 2261.")
        seconds = np.nan_to_num(times.seconds).clip(-FARTHEST, FARTHEST).astype(np.int64)
        if pa.types.is_timestamp(cells.distinct.type):
            return cells.distinct.cast(pa.timestamp("ns"), safe=False).cast(pa.int64()).fill_null(0).to_numpy()

        # The encoder has no use for parts of a second, but they put events in order.
        whole, decimals = _whole_and_decimals(cells.distinct)
        instants = seconds * NANOSECONDS + np.where(whole == 0, decimals, 0)
        for count in PER_SECOND.values():
            is_in_unit = (whole != 0) & (np.abs(whole // count - seconds) <= 1)  # a float may have rounded up
            cells.refuse(is_in_unit & (np.abs(seconds) < YEAR), "is too small to be a time like the others.")
            instants = np.where(is_in_unit, whole * (NANOSECONDS // count) + decimals // count, instants)
        return instants


def time_column(table: Table, time: str | bool | None, user: str, item: str, others: Sequence[str] = ()) -> str | None:
    """The name of the column that says when each event happened. `time` names it, or is False for none.

    By default it is a date column in whose order the rows are, as in the estimators, or else the only date column.
    A date that belongs to the user or to the item, such as a birthday or a release, is no time, nor are `others`.
    """
    if time is not None:
        return table.spelling(str(time)) if time else None
    is_in_order, taken = {}, [table.find(name) for name in (user, item, *others)]
    for name in table.names:
        timeline = None if name in taken else _timeline(table, name)
        if timeline and not any(_belongs_to(table.cells(name), table.cells(owner)) for owner in (user, item)):
            is_in_order[name] = timeline.newest is not None
    if len(is_in_order) > 1 and not any(is_in_order.values()):
        warn(
            f"Any of {', '.join(map(repr, is_in_order))} could be the time of an event, so none is used. "
            "Name it with time=, or give time=False or --no-time."
        )
        return None
    return max(is_in_order, key=is_in_order.__getitem__, default=None)


def earlier_ends(users: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
    """For each of some events sorted by user and time, where its past ends: at the first event of its time."""
    is_first = np.ones(len(users), bool)
    is_first[1:] = (users[1:] != users[:-1]) | (timestamps[1:] != timestamps[:-1])
    return np.maximum.accumulate(np.where(is_first, np.arange(len(users)), 0))


def has_order(users: np.ndarray, timestamps: np.ndarray) -> bool:
    """Whether the timestamps tell most of a user's events apart, unlike a basket's. Sort by user and time first."""
    firsts = np.searchsorted(users, users)
    return bool((earlier_ends(users, timestamps) > firsts).sum() > (np.arange(len(users)) > firsts).sum() / 2)


def _even_rows(rows: int, wanted: int) -> np.ndarray:
    return np.arange(0, rows, max(rows // wanted, 1))


def _fitted_column(name: str, cells: Cells, role: str | None = None) -> FittedColumn:
    """What the encoder would make of these cells in a column of this name."""
    profiler = ColumnProfiler(name, role, Limits(None, None, FEW_TOKENS, None))
    profiler.add(cells)
    return fit_column(profiler)


def _timeline(table: Table, name: str) -> Timeline | None:
    """The column's timeline, if the encoder takes it for dates and nearly every row has one."""
    sample = take_rows(table, _even_rows(len(table), ROWS_FOR_ROLE))
    assert isinstance(sample, Table)
    try:
        fitted = _fitted_column(name, sample.cells(name))
    except InputError:  # such as a nested column
        return None
    return fitted.timeline if fitted.profile.missing <= MOST_MISSING else None


def _belongs_to(cells: Cells, ids: Cells) -> bool:
    """Whether ids recur, and each always has the same value."""
    value_of = np.zeros(len(ids.distinct), cells.index.dtype)
    value_of[ids.index] = cells.index
    return bool(ids.counts().max() > 1 and (value_of[ids.index] == cells.index).all())


def _whole_and_decimals(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each number's whole part, exactly, and the billionths after it. For a date, 0 and those after its second."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.int64(), safe=False).fill_null(0).to_numpy(), np.zeros(len(values), np.int64)
    if pa.types.is_floating(values.type):
        numbers = np.nan_to_num(values.to_numpy(zero_copy_only=False))
        return dates.whole(numbers), np.round(numbers % 1 * 10**6).astype(np.int64) * 1000  # later digits are noise
    text = tokens(values)
    whole = pc.struct_field(pc.extract_regex(text, _WHOLE), 0).fill_null("0").cast(pa.int64()).to_numpy()
    decimals = pc.ascii_rpad(pc.struct_field(pc.extract_regex(text, _DECIMALS), 0).fill_null(""), 9, "0")
    return whole, decimals.cast(pa.int64()).to_numpy()
