"""For each role, the function that fits its `Column` from a profiler's statistics."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError
from fm_keras.features.encoders.coding import Buckets, Vocabulary
from fm_keras.features.encoders.columns import Category, Column, Date, Integer, Log, Number, Quantile, Tags, Vector
from fm_keras.features.inference.list_detection import find_separators, usual_length
from fm_keras.features.inference.profiler import ColumnProfiler
from fm_keras.features.parsing import dates, lists, time_numbers
from fm_keras.features.parsing.time_numbers import DAY
from fm_keras.features.parsing.values import LARGEST, read_numbers_among_words

MOST_GROWTH_BY_RARE = 1.25  # of a vocabulary in one update; more values seen once would only fill it with noise
FEW_NUMBERS = 3  # so few say nothing by their order that their own weights do not
SHORT_VECTOR = 16  # up to this length, a vector's numbers count as much as columns do
DAYS_FOR_MONTHS = 400  # in a shorter span no month comes back, and the buckets of time say the same
INNER_QUANTILES = [0.01, 0.99]  # what lies beyond may be a placeholder, such as 9999-12-31

AnyCategory = TypeVar("AnyCategory", bound=Category)


def with_new_values(column: AnyCategory, profiler: ColumnProfiler) -> AnyCategory:
    """The column, whose vocabulary is followed by the profiler's frequent tokens that it lacks."""
    if column.vocabulary.hash_buckets:
        return column
    tally, known, limits = profiler.item_tally(column), column.vocabulary, profiler.limits
    if known.tokens and limits.min_count is None:
        # A user who comes once a day would never be frequent in any day. So while they are few, once is enough.
        with_all = known.extended(tally.frequent(1), limits.max_categories)
        if with_all.size <= min(known.size * MOST_GROWTH_BY_RARE, limits.max_categories / 2):
            return replace(column, vocabulary=with_all)
    frequent = tally.frequent(limits.min_count_for(profiler.rows))
    return replace(column, vocabulary=known.extended(frequent, limits.max_categories))


def _category(profiler: ColumnProfiler) -> Category:
    return _with_vocabulary(Category(profiler.name, Vocabulary()), profiler)


def _tags(profiler: ColumnProfiler) -> Tags:
    if profiler.separator is not None:
        separators = [profiler.separator]
    else:
        separators = lists.USUAL_SEPARATORS if profiler.holds_lists else find_separators(profiler.seen.text)
    return _with_vocabulary(Tags(profiler.name, Vocabulary(ignores="form"), separators=separators), profiler)


def _integer(profiler: ColumnProfiler) -> Integer:
    values, limits = profiler.sampled_numbers(), profiler.limits
    few = FEW_NUMBERS if limits.fine_grained else limits.buckets_for(profiler.rows)
    buckets = _buckets(values, profiler) if len(np.unique(values[~np.isnan(values)])) > few else None
    digits = Vocabulary([], limits.hash_buckets or 0, matches_bare_forms=True)
    return with_new_values(Integer(profiler.name, digits, buckets, skips_words=True), profiler)


def _number(profiler: ColumnProfiler) -> Number:
    values = profiler.sampled_numbers()
    return Number(profiler.name, _buckets(values, profiler), *_center_and_spread(values), skips_words=True)


def _log(profiler: ColumnProfiler) -> Log:
    return Log(profiler.name, skips_words=True)


def _quantile(profiler: ColumnProfiler) -> Quantile:
    return Quantile(profiler.name, _buckets(profiler.sampled_numbers(), profiler), skips_words=True)


def _vector(profiler: ColumnProfiler) -> Vector:
    lengths, values, has_words = lists.read_vectors(profiler.sample.text)
    width = usual_length(lengths[~has_words])
    if not width:
        raise InputError(f"Column {profiler.name!r} cannot have the role 'vector': it holds no lists of numbers.")
    by_position = lists.as_matrix(lengths, values, width).T.astype(np.float64)
    centers, spreads = zip(*map(_center_and_spread, by_position), strict=True)
    if width > SHORT_VECTOR:
        return Vector(profiler.name, list(centers), list(spreads), edges=[], scale=(SHORT_VECTOR / width) ** 0.5)
    edges = [_buckets(numbers, profiler).edges for numbers in by_position]
    return Vector(profiler.name, list(centers), list(spreads), edges, scale=1.0)


def _date(profiler: ColumnProfiler) -> Date:
    sample = pc.dictionary_encode(profiler.sample.text.drop_null())
    if unit := profiler.time_unit:
        values = dates.whole(read_numbers_among_words(sample.dictionary)[0])
        seconds, is_time = time_numbers.seconds_in(unit, values)
        seconds = np.where(is_time & ~time_numbers.means_no_time(values), seconds, np.nan)
        calendar, day_first = dates.Calendar([0, 0], unit), None
    else:
        unusual = profiler.seen.text.filter(dates.is_unusual(profiler.seen.text))  # any of them may show the order
        times = dates.read_times(pa.concat_arrays([sample.dictionary, unusual]))
        seconds, day_first = times.seconds, times.day_first
        calendar = dates.Calendar([0, 0], None, times.short_order, times.has_offsets)
    seconds = seconds[sample.indices]
    seconds = seconds[~np.isnan(seconds)]
    days = seconds // DAY
    if len(seconds):
        calendar = replace(calendar, span=[int(end) for end in np.quantile(seconds, INNER_QUANTILES, method="nearest")])
    return Date(
        profiler.name,
        Buckets.of_quantiles(days, profiler.limits.fewest_buckets),
        has_hour=bool((seconds % DAY).any()),
        has_month=bool(len(days) and np.ptp(days) > DAYS_FOR_MONTHS),
        day_first=day_first,
        calendar=calendar,
    )


FITTERS: dict[str, Callable[[ColumnProfiler], Column]] = {
    Category.role: _category,
    Tags.role: _tags,
    Integer.role: _integer,
    Number.role: _number,
    Log.role: _log,
    Quantile.role: _quantile,
    Vector.role: _vector,
    Date.role: _date,
}


def _with_vocabulary(column: AnyCategory, profiler: ColumnProfiler) -> AnyCategory:
    items = column.items(profiler.seen.text)[0]
    empty = Vocabulary.empty_for([items], profiler.limits.hash_buckets or 0)
    return with_new_values(replace(column, vocabulary=empty), profiler)


def _buckets(values: np.ndarray, profiler: ColumnProfiler) -> Buckets:
    return Buckets.of_quantiles(values, profiler.limits.buckets_for(profiler.rows))


def _center_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The winsorised mean and standard deviation."""
    finite = values[np.abs(values) <= LARGEST]
    inner = finite.clip(*np.quantile(finite, INNER_QUANTILES)) if len(finite) else np.zeros(1)
    return float(inner.mean()), float(inner.std()) or 1.0
