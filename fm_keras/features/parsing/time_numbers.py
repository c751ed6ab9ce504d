"""Times written as numbers: Unix time in any unit, and digits such as 20240131 or 14102100.

All of it is arithmetic on int64, so that it runs on NumPy arrays and in the exported graph alike.
"""

from collections.abc import Callable, Sequence
from typing import Any

HOUR, DAY = 3600, 86400
YEAR = 365 * DAY + 6 * HOUR
PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
DIGIT_FORMS = ("YYYYMMDD", "YYMMDDhh", "YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss", "YYMMDD")
LARGEST_NUMBER = 2.0**62
FAR = 10 * YEAR  # from the training data; a number that lands further off was not meant in that unit
_NEVER = 2**62


def days_since_1970(year: Any, month: Any, day: Any) -> Any:
    """The number of days from 1970-01-01 to this date of the Gregorian calendar.

    >>> days_since_1970(2024, 3, 1) - days_since_1970(2024, 2, 1)
    29
    """
    years, months = year + (month - 3) // 12, (month - 3) % 12  # counted from March, so that the leap day comes last
    return 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day - 719469


def month_of(days: Any) -> Any:
    """The month of each day since 1970, from 0 for January to 11."""
    in_era = (days + 719468) % 146097  # the calendar repeats after 400 years
    years = (in_era - in_era // 1460 + in_era // 36524 - in_era // 146096) // 365
    since_march = in_era - (365 * years + years // 4 - years // 100)
    return ((5 * since_march + 2) // 153 + 2) % 12


def is_a_day(year: Any, month: Any, day: Any) -> Any:
    in_month = days_since_1970(year, month, day) < days_since_1970(year, month + 1, 1)
    return (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & in_month


def full_year(two_digits: Any) -> Any:
    """The year from 1969 to 2068 that two digits stand for, as in POSIX."""
    return (two_digits + 31) % 100 + 1969


def means_no_time(numbers: Any) -> Any:
    """A mask of the numbers 0 and -1, which logs write where they have no timestamp."""
    return (numbers >= -1) & (numbers <= 0)


def seconds_in(unit: str, numbers: Any) -> tuple[Any, Any]:
    """Numbers in this unit as seconds since 1970, and a mask of those that are a time in it at all."""
    if unit in PER_SECOND:
        seconds = numbers // PER_SECOND[unit]
        return seconds, (seconds > -1969 * YEAR) & (seconds < 8030 * YEAR)
    has_two_digit_year = not unit.startswith("YYYY")
    is_valid = (numbers >= 10 ** (len(unit) - (2 if has_two_digit_year else 1))) & (numbers < 10 ** len(unit))
    of_day = 0
    for part, count, length in (("ss", 60, 1), ("mm", 60, 60), ("hh", 24, HOUR)):
        if part in unit:
            is_valid &= numbers % 100 < count
            of_day, numbers = of_day + numbers % 100 * length, numbers // 100
    year, month, day = numbers // 10000 % 10000, numbers // 100 % 100, numbers % 100
    if has_two_digit_year:
        year = full_year(year)
    return days_since_1970(year, month, day) * DAY + of_day, is_valid & is_a_day(year, month, day)


def nearest_seconds(
    numbers: Any, own_unit: str | None, span: Sequence[int], where: Callable[[Any, Any, Any], Any]
) -> tuple[Any, Any]:
    """Seconds since 1970, by the unit that brings each number nearest to `span`, and a mask of those that have one.

    So a model that was trained on seconds, or on text, reads milliseconds rightly too. `span` is that of the
    training data, and `where` is NumPy's or TensorFlow's.
    """
    first, last = span
    units = [own_unit, *PER_SECOND] if own_unit else [*PER_SECOND, *DIGIT_FORMS[:-1]]
    best, least = numbers * 0, numbers * 0 + _NEVER
    for unit in dict.fromkeys(units):
        seconds, is_valid = seconds_in(unit, numbers)
        distance = (abs(seconds - first) + abs(seconds - last) - (last - first)) // 2
        is_better = is_valid & (distance < least)
        if unit != own_unit:
            is_better &= (distance < FAR) & (abs(seconds) > YEAR)  # any small number is a moment in 1970
        best, least = where(is_better, seconds, best), where(is_better, distance, least)
    return best, least < _NEVER
