"""Dates as models of format 1 read them, and always will: by the clock as it was written, whatever its zone."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.parsing.values import NO_NUMBER, is_null, matches, tokens
from fm_keras.io.cells import Cells

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-.]\d\d?[-.]\d{4}|\d\d?/\d\d?/(\d\d|\d{4})"
    rf"|\d\d?[- ]{_MONTH},?[- ](\d\d|\d{{4}})|{_MONTH} \d\d?,? \d{{4}}"
)
DATE = rf"(?i)^({_DAY})((t|,? )\d\d?:\d\d.*)?$"


def written_day_first(text: pa.Array) -> bool | None:
    """Whether 01/02/2024 is in February, or None if the column does not show it."""
    if matches(text, r"^(1[3-9]|[23]\d)[-/]\d\d?[-/]|^\d\d?\.\d\d?\.").any():
        return True
    return False if matches(text, r"^\d\d?[-/](1[3-9]|[23]\d)[-/]").any() else None


def read_seconds(text: pa.Array, day_first: bool | None) -> np.ndarray:
    """Each token as float64 seconds since 1970, or NaN if it is not a date."""
    text = pc.if_else(matches(text, DATE), text, None)
    text = pc.replace_substring_regex(text, r"^(\d{4})\D(\d\d?)\D(\d\d?)日?", r"\1-\2-\3")
    text = pc.replace_substring_regex(text, r"(:\d\d)(\.\d+)? ?(Z|UTC|[-+]\d\d:?(\d\d)?)?$", r"\1")
    series = text.to_pandas()
    times = pd.to_datetime(series, format="ISO8601", errors="coerce").astype("datetime64[s]")
    if (other := times.isna() & series.notna()).any():
        times[other] = pd.to_datetime(series[other], format="mixed", dayfirst=bool(day_first), errors="coerce")
    return np.where(times.isna(), np.nan, times.to_numpy().astype(np.int64))


def seconds(cells: Cells, day_first: bool | None) -> np.ndarray:
    """A column's distinct values as seconds. `day_first` applies where they do not show it themselves."""
    text = tokens(cells.distinct)
    if (shown := written_day_first(text)) is not None:
        day_first = shown
    if day_first is None:
        ambiguous = matches(text, r"^\d\d?[-/]\d\d?[-/]")
        cells.refuse(ambiguous, "could have the day or the month first. Save dates as 2024-01-31.")
    parsed = read_seconds(text, day_first)
    cells.refuse(np.isnan(parsed) & ~is_null(text) & ~matches(text, NO_NUMBER), "is not a date such as 2024-01-31.")
    return parsed
