"""Fits a profiled column in its role, and finds what the user should be told about it."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from fm_keras.features.encoders.columns import Category, Column, Date, Integer, Numeric, Tags, Vector
from fm_keras.features.inference import names
from fm_keras.features.inference.fitters import FITTERS, with_new_values
from fm_keras.features.inference.history_profiler import HistoryProfiler
from fm_keras.features.inference.profile import ColumnProfile
from fm_keras.features.inference.profiler import ColumnProfiler
from fm_keras.features.inference.roles import infer_role
from fm_keras.features.inference.timeline import Timeline
from fm_keras.features.parsing import dates
from fm_keras.features.parsing.values import read_numbers_among_words

MOST_ODD_WORDS = 100  # a profile is saved with the model, and must stay small
TINY_TABLE = 100  # below this, the rows cannot show that a column carries nothing
NEARLY_FULL = 0.99  # of the rows; in a column with more gaps, whether a value is there at all may tell much
MOST_REPEATED_ROWS, MOST_REPEATS = 0.02, 3  # a column of unique ids still has a few rows that were logged again


@dataclass(frozen=True)
class FittedColumn:
    """A fitted column with its profile, and what there is to say about it."""

    column: Column
    profile: ColumnProfile
    warning: str | None = None
    why_uninformative: str | None = None  # such as "is empty"
    timeline: Timeline | None = None  # of a date


def fit_column(profiler: ColumnProfiler) -> FittedColumn:
    """The column in its declared or inferred role, fitted on all that the profiler has seen."""
    if isinstance(profiler, HistoryProfiler):
        return FittedColumn(profiler.history, profile_of(profiler.history, profiler), profiler.padding_warning())
    column = FITTERS[str(profiler.role) if profiler.is_declared else infer_role(profiler)](profiler)

    odd_words, warning = [], None
    if (is_odd := _odd_values(column, profiler)).any():
        odd_rows = int(profiler.seen.counts[is_odd].sum())
        if not profiler.is_declared or odd_rows <= profiler.given_rows / 2:
            odd_words = profiler.seen.text.filter(is_odd)[:MOST_ODD_WORDS].to_pylist()
            warning = (
                f"Column {column.name!r} holds {'date' if isinstance(column, Date) else 'number'}s, but {odd_rows:,} "
                f"of {profiler.rows:,} cells hold something else, such as {odd_words[0][:60]!r}. They count as missing."
            )
        elif isinstance(column, Integer):  # mostly words, which are ids here, and which other roles refuse later
            empty = replace(column.vocabulary, tokens=[])
            column = with_new_values(replace(column, vocabulary=empty, skips_words=False), profiler)

    profile = replace(profile_of(column, profiler), odd=sorted(odd_words))
    return FittedColumn(column, profile, warning, _why_uninformative(column, profiler), _timeline(column, profiler))


def profile_of(column: Column, profiler: ColumnProfiler) -> ColumnProfile:
    """The column profile of the profiler's rows, as this fitted column reads them."""
    return ColumnProfile.of(column, profiler.sample.text, profiler.unseen_share(column))


def _odd_values(column: Column, profiler: ColumnProfiler) -> np.ndarray:
    if isinstance(column, Date):
        return dates.odd_values(profiler.seen.text, column.calendar)
    return read_numbers_among_words(profiler.seen.text)[3] if isinstance(column, Numeric) else np.zeros(0, bool)


def _timeline(column: Column, profiler: ColumnProfiler) -> Timeline | None:
    if not isinstance(column, Date):
        return None
    sample = pc.dictionary_encode(profiler.sample.text, null_encoding="encode")
    return Timeline.of(column.magnitudes(sample.dictionary)[sample.indices])


def _why_uninformative(column: Column, profiler: ColumnProfiler) -> str | None:
    """Why a model could learn nothing from an undeclared column, or None if it could."""
    rows, given_rows = profiler.rows, profiler.given_rows
    if profiler.is_declared or rows < TINY_TABLE or isinstance(column, Vector):
        return None
    if not given_rows:
        return "is empty"
    if len(profiler.seen.text) == 1 and given_rows == rows and not isinstance(column, Tags):
        return "has the same value in every row"
    wants_every_value = profiler.limits.min_count == 1
    if not isinstance(column, Category) or given_rows < NEARLY_FULL * rows or wants_every_value:
        return None
    counts = profiler.value_counts(column)
    repeated, was_pruned = counts[counts > 1], counts.sum() < given_rows
    if repeated.sum() > (0 if was_pruned else MOST_REPEATED_ROWS * rows) or (repeated > MOST_REPEATS).any():
        return None
    if isinstance(column, Integer) and not names.suggests_id(column.name) and not _are_row_numbers(profiler):
        return None  # amounts, whose buckets carry something
    return f"has a different value in {'nearly ' if len(repeated) else ''}every row"


def _are_row_numbers(profiler: ColumnProfiler) -> bool:
    """Whether unique whole numbers fill over half of their range, as no amounts would."""
    values = profiler.sampled_numbers()
    return not names.suggests_time(profiler.name) and np.nanmax(values) - np.nanmin(values) < 2 * profiler.rows
