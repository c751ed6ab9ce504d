"""Dates and times in their usual spellings, as seconds since 1970 in UTC. A time without a zone is taken as UTC."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.parsing import time_numbers
from fm_keras.features.parsing.spelling import plain_forms
from fm_keras.features.parsing.time_numbers import DAY, HOUR, YEAR
from fm_keras.features.parsing.values import NO_NUMBER, is_null, is_numeric, matches, read_numbers, tokens

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|\d\d-\d\d-\d\d"
    rf"|\d\d?[-/ ]{_MONTH},?[-/ ](?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}}"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<half>[ap]\.?m\.?)? ?(?P<zone>.*)"
DATE = rf"(?i)^{_WEEKDAY}(?P<day>{_DAY})(?:(?:t|:|,? +){_CLOCK})?$"
NO_DATE = rf"{NO_NUMBER}|^(nat|0000-00-00.*)$"
# Python reads this many times in ISO 8601 before Arrow has compiled `DATE`.
PYTHON_TIMES = 1000
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:[0-5]\d)?)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_OFFSET = re.compile(r"(?:utc|gmt)?([-+])(\d\d?):?([0-5]\d)?(?: ?[a-z]+| ?\[.*\]| \(.*\))?")


@dataclass(frozen=True)
class Calendar:
    """What the training data showed about a column's times."""

    span: list[int]  # the first and the last, in seconds
    unit: str | None = None  # if they were numbers
    short_order: str | None = None  # of dates with a two-digit year, such as `dmy`
    had_offsets: bool = False


class Times(NamedTuple):
    """Values as seconds since 1970. The masks say why seconds are NaN, where the cell is not simply empty."""

    seconds: np.ndarray
    is_odd: np.ndarray  # nothing like a time
    is_wrong: np.ndarray  # like a time, but of an impossible day or an unknown zone
    is_ambiguous: np.ndarray
    day_first: bool | None = None
    short_order: str | None = None
    has_offsets: bool = False


def as_text(values: pa.Array) -> pa.Array:
    """The token of each value, in which a timestamp that has a zone keeps its offset."""
    if pa.types.is_timestamp(values.type) and values.type.tz:
        ahead = pc.subtract(pc.local_timestamp(values).cast(pa.int64()), values.cast(pa.int64()))
        minutes = pc.dictionary_encode(pc.divide(ahead, 60 * _TICKS_PER_SECOND[values.type.unit]))
        offsets = pa.array([_spell_offset(count) for count in minutes.dictionary.to_pylist()], pa.string())
        return pc.binary_join_element_wise(tokens(values), offsets.take(minutes.indices), "")
    return tokens(values)


def _spell_offset(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def is_unusual(text: pa.Array) -> np.ndarray:
    """A mask of the tokens that do not start as ISO 8601 does. Only those can be odd, or show an order."""
    return ~matches(text, r"^\d{4}-\d\d-\d\d($|[T ]\d\d:\d\d)")


def odd_values(text: pa.Array, calendar: Calendar | None = None) -> np.ndarray:
    """A mask of the tokens that are nothing like a time."""
    is_odd = is_unusual(text)
    is_odd[is_odd] = read_times(text.filter(is_odd), calendar=calendar).is_odd
    return is_odd


def read_times(values: pa.Array, day_first: bool | None = None, calendar: Calendar | None = None) -> Times:
    """Each value as seconds since 1970. Without a calendar they are training data, and must show their own order."""
    nothing = np.zeros(len(values), bool)
    if pa.types.is_timestamp(values.type):
        ticks = values.cast(pa.int64()).fill_null(0).to_numpy()
        seconds = ticks // _TICKS_PER_SECOND[values.type.unit]
        return Times(np.where(is_null(values), np.nan, seconds), nothing, nothing, nothing)
    if is_numeric(values):
        return Times(*_read_numbers(read_numbers(values)[0], calendar), nothing, nothing)

    text = tokens(values)
    if calendar and len(text) <= PYTHON_TIMES:
        with suppress(ValueError):
            return Times(np.array([*map(_iso_seconds, text.to_pylist())], float), nothing, nothing, nothing)
    text = tokens(plain_forms(text, lower=True))
    parts = pc.extract_regex(text, DATE)
    is_given = ~is_null(text) & ~matches(text, NO_DATE)
    is_date = is_given & ~is_null(parts)
    seconds, is_odd, is_ambiguous = np.full(len(text), np.nan), is_given & ~is_date, nothing.copy()
    if is_odd.any():
        is_number = is_odd & matches(text, r"^-?\d+(\.\d+)?(e\+?\d+)?$")
        numbers = text.filter(is_number).cast(pa.float64()).to_numpy()
        seconds[is_number], is_odd[is_number] = _read_numbers(numbers, calendar)
    if not is_date.any():
        return Times(seconds, is_odd, nothing, nothing)

    parts = parts.filter(is_date)
    written_days, zones = pc.dictionary_encode(parts.field("day")), pc.dictionary_encode(parts.field("zone"))
    days = _Days(written_days.dictionary.to_pylist(), day_first, calendar)
    offsets = np.array([_offset(zone) for zone in zones.dictionary.to_pylist()])
    seconds[is_date] = days.since_1970[written_days.indices] * DAY + _time_of_day(parts) - offsets[zones.indices]
    is_ambiguous[is_date] = days.is_ambiguous[written_days.indices]
    is_wrong = is_date & np.isnan(seconds)
    return Times(seconds, is_odd, is_wrong, is_ambiguous, days.day_first, days.short_order, bool(offsets.any()))


def _iso_seconds(token: str | None) -> float:
    """Seconds since 1970, or NaN for no token. Anything but a real time in ISO 8601 is a `ValueError`."""
    if token is None:
        return np.nan
    if not _ISO.fullmatch(token):
        raise ValueError(token)
    time = datetime.fromisoformat(token)
    since = (time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH
    return since.days * DAY + since.seconds


def _read_numbers(numbers: np.ndarray, calendar: Calendar | None) -> tuple[np.ndarray, np.ndarray]:
    """Seconds, and a mask of the numbers that are no time."""
    is_given = ~time_numbers.means_no_time(whole(numbers))
    if calendar is None:
        return np.full(len(numbers), np.nan), is_given
    seconds, is_time = time_numbers.nearest_seconds(whole(numbers), calendar.unit, calendar.span, np.where)
    return np.where(is_given & is_time, seconds, np.nan), is_given & ~is_time


def whole(numbers: np.ndarray) -> np.ndarray:
    """The numbers rounded down to int64, with 0 for NaN."""
    limit = time_numbers.LARGEST_NUMBER
    return np.floor(np.nan_to_num(numbers).clip(-limit, limit)).astype(np.int64)


def _time_of_day(parts: pa.StructArray) -> np.ndarray:
    hour, minute, second = (
        pc.ascii_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy() for name in ("hour", "minute", "second")
    )
    is_am, is_pm = (pc.starts_with(parts.field("half"), letter).to_numpy(zero_copy_only=False) for letter in "ap")
    is_valid = (hour < np.where(is_am, 13, 24)) & (minute < 60) & (second <= 60)
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    return np.where(is_valid, hour * HOUR + minute * 60 + np.minimum(second, 59), np.nan)


def _offset(zone: str) -> float:
    """Seconds ahead of UTC. Names such as CST stand for several zones, so they give NaN."""
    if zone in ("", "z", "utc", "gmt"):
        return 0
    found = _OFFSET.fullmatch(zone)
    if not found or int(found[2]) > 23:
        return np.nan
    sign, hours, minutes = found.groups("0")
    return int(f"{sign}1") * (int(hours) * HOUR + int(minutes) * 60)


class _Days:
    """The distinct days of a column. Together they show in which order day, month and year are written."""

    def __init__(self, written: list[str], day_first: bool | None, calendar: Calendar | None) -> None:
        self._numbers = np.array([_three_numbers(day) for day in written])
        self._has_dots = any(re.match(r"\d\d?\.", day) for day in written)
        is_long = np.array([bool(re.fullmatch(r"\d\d?\D\d\d?\D\d{4}", day)) for day in written])
        is_short = np.array([bool(re.fullmatch(r"\d\d?\D\d\d?\D\d\d", day)) for day in written])
        self.day_first, self.short_order = day_first, None
        self.since_1970 = _days_in_order(self._numbers, "ymd", is_short=False)
        self.is_ambiguous = np.zeros(len(written), bool)
        if is_long.any():
            orders = self._possible(is_long, ["dmy", "mdy"], is_short=False)
            self._settle(is_long, self._by_habit(orders), is_short=False)
        if is_short.any():
            orders = ["dmy"] if self._has_dots else ["dmy", "mdy"]
            if all(day[1].isdigit() for day in np.array(written)[is_short]):
                orders.append("ymd")
            orders = self._possible(is_short, orders, is_short=True)
            orders = self._by_habit(self._likely(is_short, orders, calendar))
            self.short_order = self._settle(is_short, orders, is_short=True)

    def _possible(self, which: np.ndarray, orders: list[str], is_short: bool) -> list[str]:
        """The orders that make the most of these days real ones."""
        faults = {order: np.isnan(_days_in_order(self._numbers[which], order, is_short)).sum() for order in orders}
        return [order for order in orders if faults[order] == min(faults.values())]

    def _likely(self, which: np.ndarray, orders: list[str], calendar: Calendar | None) -> list[str]:
        """The orders that put these days near the others, which tells whether 24/03/17 is in 2024 or in 2017."""
        seconds = {order: _days_in_order(self._numbers[which], order, is_short=True) * DAY for order in orders}
        if len(orders) == 1 or np.isnan(seconds[orders[0]]).any():
            return orders
        if calendar is None:  # days that are taken for years spread over decades
            spreads = {order: np.ptp(seconds[order]) for order in orders}
            if "ymd" in orders and all(spreads["ymd"] < spreads[order] for order in orders if order != "ymd"):
                return ["ymd"]
            return [order for order in orders if order != "ymd"]
        first, last = calendar.span
        near = [order for order in orders if first - YEAR < seconds[order].min() <= seconds[order].max() < last + YEAR]
        if calendar.short_order in orders:
            return [calendar.short_order] if calendar.short_order in near or not near else orders
        return near or orders

    def _by_habit(self, orders: list[str]) -> list[str]:
        if orders != ["dmy", "mdy"] or (self.day_first is None and not self._has_dots):
            return orders
        return ["dmy" if self._has_dots or self.day_first else "mdy"]

    def _settle(self, which: np.ndarray, orders: list[str], is_short: bool) -> str | None:
        """Read these days, and return their order if it is certain."""
        readings = np.array([_days_in_order(self._numbers[which], order, is_short) for order in orders])
        self.since_1970[which] = readings[0]
        self.is_ambiguous[which] = np.ptp(readings, axis=0) > 0
        if len(orders) > 1:
            return None
        if orders != ["ymd"]:
            self.day_first = orders == ["dmy"]
        return orders[0]


def _three_numbers(day: str) -> list[int]:
    """A day's numbers as they are written, or as year, month and day if the month is a word."""
    digits = re.findall(r"\d+", day)
    if len(digits) == 3:
        return [int(number) for number in digits]
    month = next(number for number, name in enumerate(_MONTHS, 1) if name in day)
    of_month, year = digits
    return [int(year) if len(year) == 4 else time_numbers.full_year(int(year)), month, int(of_month)]


def _days_in_order(numbers: np.ndarray, order: str, is_short: bool) -> np.ndarray:
    year, month, day = (numbers[:, order.index(part)] for part in "ymd")
    if is_short:
        year = time_numbers.full_year(year)
    return np.where(time_numbers.is_a_day(year, month, day), time_numbers.days_since_1970(year, month, day), np.nan)
