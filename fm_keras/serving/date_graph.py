"""Dates in TensorFlow ops. Of text, the export takes only ISO 8601, and refuses the rest."""

import tensorflow as tf

from fm_keras.features.encoders.columns import Date
from fm_keras.features.parsing import time_numbers
from fm_keras.features.parsing.dates import Calendar
from fm_keras.features.parsing.time_numbers import DAY, HOUR, LARGEST_NUMBER
from fm_keras.features.parsing.values import NO_NUMBER
from fm_keras.layers.base import Tensor
from fm_keras.serving.checks import checked

_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?"
_ZONE = r" ?(Z|UTC|[-+]([01]\d|2[0-3])(:?[0-5]\d)?)"
ISO_DATE = rf"\d{{4}}-\d\d-\d\d([T ]{_CLOCK}({_ZONE})?)?"


def seconds_of_text(column: Date, text: Tensor, odd_words: list[str]) -> tuple[Tensor, Tensor]:
    """Seconds since 1970, and which are missing. The words that training met in place of dates are missing too."""
    text = tf.strings.strip(text)
    is_missing = (text == "") | tf.strings.regex_full_match(text, NO_NUMBER)
    if odd_words:
        is_missing |= tf.reduce_any(text[:, None] == tf.constant(odd_words), axis=1)
    text = tf.where(is_missing, "1970-01-01", text)
    problem = f"Column {column.name} takes real dates, as 2024-01-31, 2024-01-31T21:30:00 or 2024-01-31T21:30:00-08:00."
    text = checked(text, tf.strings.regex_full_match(text, ISO_DATE), problem)

    padded = text + "T00:00"
    year, month, day = _number_at(padded, 0, 4), _number_at(padded, 5), _number_at(padded, 8)
    seconds = time_numbers.days_since_1970(year, month, day) * DAY
    seconds += _number_at(padded, 11) * HOUR + _number_at(padded, 14) * 60
    if column.calendar is not None:  # format 1 ignores the zone
        zone = tf.strings.regex_replace(text, r"^.{10}[^-+]*|:", "")  # such as -0800, +05, or nothing
        padded = tf.strings.substr(zone + "00000", 1, 4)
        offset = _number_at(padded, 0) * HOUR + _number_at(padded, 2) * 60
        seconds += tf.where(tf.strings.substr(zone + "+", 0, 1) == "-", offset, -offset)
    return checked(seconds, time_numbers.is_a_day(year, month, day), problem), is_missing


def seconds_of_numbers(name: str, calendar: Calendar, numbers: Tensor) -> tuple[Tensor, Tensor]:
    """Seconds since 1970 for times that come as numbers in the calendar's unit, and which are missing."""
    numbers = tf.where(tf.math.is_nan(numbers), tf.zeros_like(numbers), numbers)
    whole = tf.cast(tf.floor(tf.clip_by_value(numbers, -LARGEST_NUMBER, LARGEST_NUMBER)), tf.int64)
    is_missing = time_numbers.means_no_time(whole)
    seconds, is_time = time_numbers.nearest_seconds(whole, calendar.unit, calendar.span, tf.where)
    return checked(seconds, is_time | is_missing, f"Column {name} takes times as {calendar.unit}."), is_missing


def _number_at(text: Tensor, start: int, length: int = 2) -> Tensor:
    return tf.strings.to_number(tf.strings.substr(text, start, length), tf.int64)
