"""Finds the unit in which a column's numbers are timestamps, such as milliseconds or YYYYMMDD."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.parsing import dates, time_numbers
from fm_keras.features.parsing.time_numbers import DIGIT_FORMS, PER_SECOND, YEAR
from fm_keras.features.parsing.values import matches, read_numbers_among_words

ROWS_TRIED_FIRST = 200  # if none of these has six digits, as even YYMMDD does, nothing is parsed
FIRST_UNIX_YEAR = 1980  # any small number is an instant soon after 1970
FIRST_YEAR, END_YEAR = 1900, 2070  # from dates of birth to the last year that two digits can mean
MOST_INVALID = 0.01  # of the rows, since a log has a few placeholders
FARTHEST_DECLARED = 300 * YEAR  # from 1970; numbers that land further off are in a finer unit


def find_time_unit(sample: pa.Array, is_declared: bool) -> str | None:
    """The first unit in which nearly all of these rows are plausible times, or None.

    A column that `is_declared` a date may also lie around 1970, as dates of birth in Unix time do.
    """
    if not matches(sample[:: max(len(sample) // ROWS_TRIED_FIRST, 1)], r"^-?\d{6}|e\+").any():
        return None
    counted = pc.value_counts(sample.drop_null())
    values = read_numbers_among_words(counted.field("values"))[0]
    is_given = ~time_numbers.means_no_time(dates.whole(values))
    values, counts = values[is_given], counted.field("counts").to_numpy()[is_given]
    for unit in (*DIGIT_FORMS, *PER_SECOND):
        seconds, is_valid = time_numbers.seconds_in(unit, dates.whole(values))
        years = 1970 + seconds / YEAR
        is_valid &= years < END_YEAR
        is_valid &= years >= FIRST_UNIX_YEAR if unit in PER_SECOND else (years >= FIRST_YEAR) & (values % 1 == 0)
        if is_valid.any() and counts[~is_valid].sum() <= MOST_INVALID * counts.sum():
            return unit
    if is_declared and len(values):
        usual = np.median(abs(values))
        return next((unit for unit, count in PER_SECOND.items() if usual < FARTHEST_DECLARED * count), None)
    return None
