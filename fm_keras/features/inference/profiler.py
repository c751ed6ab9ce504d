"""Looks at a column chunk by chunk, in bounded memory, then decides its role and fits it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError
from fm_keras.features.encoders.coding import RESERVED, Buckets, Vocabulary
from fm_keras.features.encoders.columns import (
    Category,
    Column,
    Date,
    Integer,
    Log,
    Number,
    Numeric,
    Quantile,
    Tags,
    Vector,
)
from fm_keras.features.encoders.history import History
from fm_keras.features.inference import names, roles
from fm_keras.features.inference.padding import possible_padding
from fm_keras.features.inference.profile import ColumnProfile
from fm_keras.features.inference.sketches import SystematicSample, Tally
from fm_keras.features.inference.timeline import Timeline
from fm_keras.features.parsing import dates, lists, time_numbers
from fm_keras.features.parsing.bare_forms import bare_forms
from fm_keras.features.parsing.time_numbers import DAY
from fm_keras.features.parsing.values import (
    LARGEST,
    is_in,
    is_null,
    is_numeric,
    read_numbers,
    read_numbers_among_words,
    tokens,
)
from fm_keras.io.cells import Cells

SAMPLE_ROWS = 50_000
VECTOR_SAMPLE_ROWS = 2_000
FEW_TOKENS = 10_000  # the tally of a column that keeps no vocabulary
FEWEST_BUCKETS, MOST_BUCKETS = 16, 64  # between these, a sixteenth of the root of the number of rows
FEW_NUMBERS = 3  # so few say nothing by their order that their own weights do not
SMALL_TABLE = 500  # below this, a value seen once is a real share of the data
LARGE_TABLE = 300_000  # from here, values seen once cost much memory for what they tell
MOST_GROWTH_BY_RARE = 1.25
TINY_TABLE = 100  # below this, the rows cannot show that a column carries nothing
FEW_ITEMS = 10  # among so few, a real one may fill most of the histories
SHORT_VECTOR = 16  # up to this length, a vector's numbers count as much as columns do

AnyCategory = TypeVar("AnyCategory", bound=Category)


@dataclass(frozen=True)
class Limits:
    buckets: int | None
    min_count: int | None
    max_categories: int
    hash_buckets: int | None
    fine_grained: bool = False


@dataclass(frozen=True)
class FittedColumn:
    """A fitted column, and what there is to say about it."""

    column: Column
    profile: ColumnProfile
    why_uninformative: str | None  # why, if so
    warning: str | None
    timeline: Timeline | None  # of a date


class ColumnProfiler:
    """What has been seen of one column: counts of its tokens, and an even sample of its rows.

    Args:
        name: The column's name.
        role: Its declared role, if any.
        limits: The encoder's settings.
        separator: The declared separator of its tags, if any.
        keeps_nesting: Spell lists as format 1 did.
    """

    def __init__(
        self, name: str, role: str | None, limits: Limits, separator: str | None = None, keeps_nesting: bool = False
    ) -> None:
        self.name, self._role, self._limits = name, role, limits
        self._is_declared, self._separator, self._keeps_nesting = role is not None, separator, keeps_nesting
        needs_all_tokens = not limits.hash_buckets and role in (None, "category", "integer", "tags")
        self._tally = Tally(limits.max_categories if needs_all_tokens else FEW_TOKENS)
        self._sample = SystematicSample(SAMPLE_ROWS)
        self._rows, self._given_rows, self._holds_lists = 0, 0, False

    def add(self, cells: Cells) -> None:
        self._holds_lists |= cells.holds_lists
        if self._role is None and not self._given_rows:
            self._look_for_lists(cells)
        self._rows += len(cells)
        if self._role == "vector":
            self._sample.size = VECTOR_SAMPLE_ROWS
            some = cells.take(self._sample.wanted(len(cells))).flattened()
            self._sample.add(tokens(some.distinct).take(some.index))
            return
        if self._role == "tags" and not self._keeps_nesting:
            cells = cells.flattened()
        text, counts = self._tokens(cells.distinct), cells.counts()
        self._tally.add(text, counts)
        self._given_rows += int(counts[~is_null(text)].sum())
        wanted = self._sample.wanted(len(cells))
        self._sample.add(text.take(cells.index[wanted]))
        if self._role is None and is_numeric(cells.distinct) and not names.suggests_id(self.name):
            values = read_numbers(cells.distinct)[0]
            if (values - np.floor(np.nan_to_num(values)) > 0).any():
                self._role, self._tally = "number", Tally(FEW_TOKENS)

    def finish(self) -> None:
        """Called once, after every survey has had all its rows."""

    @cached_property
    def own_values(self) -> pa.Array:
        """The distinct tokens of all rows. It is first asked for before `count_too` adds any."""
        return self._tally.arrays()[0]

    def count_too(self, text: pa.Array, counts: np.ndarray) -> None:
        """Count tokens that belong in the vocabulary, although they are in no row of this column."""
        self._tally.add(text, counts)

    def fitted(self) -> FittedColumn:
        column, odd, warning = self._column(), self._seen.text[:0], None
        is_odd = self._odd_values(column)
        if is_odd.any():
            odd, odd_rows = self._seen.text.filter(is_odd), int(self._seen.counts[is_odd].sum())
            if self._is_declared and odd_rows > self._given_rows / 2:
                column, odd = self._strict(column), odd[:0]
            else:
                kind = "date" if isinstance(column, Date) else "number"
                warning = (
                    f"Column {self.name!r} holds {kind}s, but {odd_rows:,} of {self._rows:,} cells hold something "
                    f"else, such as {odd[0].as_py()[:60]!r}. They count as missing."
                )
        profile = ColumnProfile.of(column, self._sample.text, self._unseen_share(column), odd)
        timeline = None
        if isinstance(column, Date):
            sample = pc.dictionary_encode(self._sample.text, null_encoding="encode")
            timeline = Timeline.of(column.magnitudes(sample.dictionary)[sample.indices])
        return FittedColumn(
            column, profile, None if self._is_declared else self.why_uninformative(column), warning, timeline
        )

    def with_new_values(self, column: AnyCategory) -> AnyCategory:
        """The column, whose vocabulary is followed by the frequent tokens that it lacks."""
        if column.vocabulary.hash_buckets:
            return column
        tally, known, limit = self._item_tally(column), column.vocabulary, self._limits.max_categories
        if known.tokens and self._limits.min_count is None:
            # A user who comes once a day would never be frequent in any day. So while they are few, once is enough.
            with_all = known.extended(tally.frequent(1), limit)
            if with_all.size <= min(known.size * MOST_GROWTH_BY_RARE, limit / 2):
                return replace(column, vocabulary=with_all)
        return replace(column, vocabulary=known.extended(tally.frequent(self._min_count), limit))

    def profile(self, column: Column) -> ColumnProfile:
        return ColumnProfile.of(column, self._sample.text, self._unseen_share(column), self._sample.text[:0])

    def sampled_codes(self, column: Category) -> np.ndarray:
        """The vocabulary's codes for the sample, which has the same rows in every such column."""
        sample = pc.dictionary_encode(self._sample.text, null_encoding="encode")
        return column.vocabulary.codes(column.items(sample.dictionary)[0])[sample.indices]

    def why_uninformative(self, column: Column) -> str | None:
        """Why a model could learn nothing from this column, if that is so."""
        if self._rows < TINY_TABLE or isinstance(column, Vector):
            return None
        if not self._given_rows:
            return "is empty"
        if len(self._seen.text) == 1 and self._given_rows == self._rows and not isinstance(column, Tags):
            return "has the same value in every row"
        # Whether a value is there at all may tell much. And min_count=1 asks for a feature for every value.
        if not isinstance(column, Category) or self._given_rows < 0.99 * self._rows or self._limits.min_count == 1:
            return None
        counts = (self._item_tally(column) if isinstance(column, Tags) else self._tally).arrays()[1]
        repeated = counts[counts > 1]
        was_pruned = counts.sum() < self._given_rows
        if repeated.sum() > (0 if was_pruned else 0.02 * self._rows) or (repeated > 3).any():
            return None
        if isinstance(column, Integer) and not names.suggests_id(self.name) and not self._numbers_the_rows():
            return None  # amounts, whose buckets carry something
        return f"has a different value in {'nearly ' if len(repeated) else ''}every row"

    def _numbers_the_rows(self) -> bool:
        """Whether unique whole numbers lie closer together than any amounts could."""
        values = self._sampled_numbers()
        return not names.suggests_time(self.name) and np.nanmax(values) - np.nanmin(values) < 2 * self._rows

    def _look_for_lists(self, cells: Cells) -> None:
        if not cells.holds_lists and (is_numeric(cells.distinct) or pa.types.is_temporal(cells.distinct.type)):
            return
        rows = roles.some_given_rows(cells)
        if roles.holds_vectors(cells, rows):
            self._role = "vector"
        elif cells.holds_lists and len(rows):
            self._role = "tags"

    def _tokens(self, values: pa.Array) -> pa.Array:
        if self._role in ("category", "tags"):
            return tokens(values)
        if pa.types.is_boolean(values.type) and self._role is not None:
            return tokens(values.cast(pa.int8()))
        return dates.as_text(values)

    @property
    def _buckets(self) -> int:
        return self._limits.buckets or int(np.clip(self._rows**0.5 / 16, self._fewest_buckets, MOST_BUCKETS))

    @property
    def _fewest_buckets(self) -> int:
        return MOST_BUCKETS if self._limits.fine_grained else FEWEST_BUCKETS

    @property
    def _min_count(self) -> int:
        most_rows = LARGE_TABLE if self._limits.fine_grained else SMALL_TABLE
        return self._limits.min_count or (1 if self._rows < most_rows else 2)

    @cached_property
    def _seen(self) -> roles.TokenCounts:
        text, counts = self._tally.arrays()
        if counts.sum() < self._given_rows:  # the tally has let the rarest go, but the sample has some of them
            sampled = self._sample.text.drop_null().unique()
            rare = sampled.filter(pc.invert(pc.is_in(sampled, text)))
            text, counts = pa.concat_arrays([text, rare]), np.append(counts, np.ones(len(rare), np.int64))
        return roles.TokenCounts(text, counts, self._given_rows)

    def _column(self) -> Column:
        role = self._role or roles.infer_role(self._seen)
        if role == "number" and self._role is None and roles.are_dotted_ids(self.name, self._seen):
            role = "category"
        may_be_times = role in ("integer", "number") or (role == "category" and roles.are_huge_numbers(self._seen))
        if role == "date" or (may_be_times and not self._is_declared):
            unit = roles.time_unit(self.name, self._sample.text, self._is_declared)
            if role == "date" or unit:
                return self._date(unit)
        if role == "vector":
            return self._vector()
        if role == "log":
            return Log(self.name, skips_words=True)
        empty = Vocabulary([], self._limits.hash_buckets or 0, ignores="form", matches_bare_forms=True)
        if role == "category":
            return self._with_vocabulary(Category(self.name, empty))
        if role == "tags":
            return self._with_vocabulary(Tags(self.name, empty, separators=self._separators()))

        values = self._sampled_numbers()
        buckets = Buckets.of_quantiles(values, self._buckets)
        if role == "quantile":
            return Quantile(self.name, buckets, skips_words=True)
        if role == "number":
            return Number(self.name, buckets, *_center_and_spread(values), skips_words=True)
        has_many = len(np.unique(values[~np.isnan(values)])) > (
            FEW_NUMBERS if self._limits.fine_grained else self._buckets
        )
        digits = replace(empty, ignores="nothing")
        return self.with_new_values(Integer(self.name, digits, buckets if has_many else None, skips_words=True))

    def _sampled_numbers(self) -> np.ndarray:
        sample = pc.dictionary_encode(self._sample.text.drop_null())
        return read_numbers_among_words(sample.dictionary)[0][sample.indices]

    def _odd_numbers(self) -> np.ndarray:
        return read_numbers_among_words(self._seen.text)[3]

    def _odd_values(self, column: Column) -> np.ndarray:
        if isinstance(column, Date):
            return dates.odd_values(self._seen.text, column.calendar)
        return self._odd_numbers() if isinstance(column, Numeric) else np.zeros(0, bool)

    def _strict(self, column: Column) -> Column:
        """For a declared column that holds mostly words. As ids they keep their spelling; else they are refused."""
        if isinstance(column, Integer):
            return self.with_new_values(
                replace(column, vocabulary=replace(column.vocabulary, tokens=[]), skips_words=False)
            )
        return column

    def _separators(self) -> list[str]:
        if self._separator is not None:
            return [self._separator]
        return lists.USUAL_SEPARATORS if self._holds_lists else roles.find_separators(self._seen.text)

    def _with_vocabulary(self, column: AnyCategory) -> AnyCategory:
        """Letter case counts only if some values differ by nothing else. In a hash, so do leading zeros."""
        items, vocabulary = column.items(self._seen.text)[0], column.vocabulary
        with_case, without_case = (Vocabulary(ignores=ignores).keys(items) for ignores in ("form", "case"))
        if _are_as_many(with_case, without_case):
            vocabulary = replace(vocabulary, ignores="case")
        if vocabulary.hash_buckets and not _are_as_many(with_case, bare_forms(with_case)):
            vocabulary = replace(vocabulary, matches_bare_forms=False, hashes_twins=True)
        return self.with_new_values(replace(column, vocabulary=vocabulary))

    def _item_tally(self, column: Category) -> Tally:
        """Counts of what the column looks up. Spellings that share a key count as the commonest of them."""
        tally = self._tally
        text, counts = tally.arrays()
        items, owners = column.items(text)
        if not items.equals(text) or len(owners) != len(text) or isinstance(column, Tags):
            tally = Tally(self._limits.max_categories)
            tally.add(items, counts[owners])
            items, counts = tally.arrays()
        keys = column.vocabulary.keys(items)
        if keys is items:
            return tally
        order = pc.sort_indices(
            pa.table({"count": -counts, "token": items}), [("count", "ascending"), ("token", "ascending")]
        )
        items, keys = items.take(order), keys.take(order)
        commonest = pc.if_else(keys.is_valid(), items.take(pc.index_in(keys, keys)), None)
        tally = Tally(self._limits.max_categories)
        tally.add(commonest, counts[order])
        return tally

    def _unseen_share(self, column: Column) -> float:
        """The share of rows whose value the other rows would not have put in the vocabulary (Good and Turing)."""
        if not isinstance(column, Category):
            return 0.0
        counts = (self._item_tally(column) if isinstance(column, Tags) else self._tally).arrays()[1]
        total = counts.sum() if isinstance(column, Tags) else self._given_rows
        known = np.sort(counts[counts > self._min_count])[-self._limits.max_categories :]
        return float(max(1 - known.sum() / total, 0)) if total else 1.0

    def _date(self, unit: str | None) -> Date:
        sample = pc.dictionary_encode(self._sample.text.drop_null())
        if unit:
            values = dates.whole(read_numbers_among_words(sample.dictionary)[0])
            seconds, is_time = time_numbers.seconds_in(unit, values)
            seconds = np.where(is_time & ~time_numbers.means_no_time(values), seconds, np.nan)
            calendar, day_first = dates.Calendar([0, 0], unit), None
        else:
            unusual = self._seen.text.filter(dates.is_unusual(self._seen.text))
            times = dates.read_times(pa.concat_arrays([sample.dictionary, unusual]))
            seconds, day_first = times.seconds, times.day_first
            calendar = dates.Calendar([0, 0], None, times.short_order, times.has_offsets)
        seconds = seconds[sample.indices]
        seconds = seconds[~np.isnan(seconds)]
        days = seconds // DAY
        if len(seconds):  # without the strays, such as 9999-12-31
            calendar = replace(
                calendar, span=[int(end) for end in np.quantile(seconds, [0.01, 0.99], method="nearest")]
            )
        return Date(
            self.name,
            Buckets.of_quantiles(days, self._limits.buckets or self._fewest_buckets),
            has_hour=bool((seconds % DAY).any()),
            has_month=bool(len(days) and np.ptp(days) > 400),
            day_first=day_first,
            calendar=calendar,
        )

    def _vector(self) -> Vector:
        lengths, values, has_words = lists.read_vectors(self._sample.text)
        width = roles.usual_length(lengths[~has_words])
        if not width:
            raise InputError(f"Column {self.name!r} cannot have the role 'vector': it holds no lists of numbers.")
        by_position = lists.as_matrix(lengths, values, width).T.astype(np.float64)
        centers, spreads = zip(*map(_center_and_spread, by_position), strict=True)
        if width > SHORT_VECTOR:
            return Vector(self.name, list(centers), list(spreads), edges=[], scale=(SHORT_VECTOR / width) ** 0.5)
        edges = [Buckets.of_quantiles(numbers, self._buckets).edges for numbers in by_position]
        return Vector(self.name, list(centers), list(spreads), edges, scale=1.0)


class HistoryProfiler(ColumnProfiler):
    """Counts a history's items. They belong in the vocabulary of the column whose values they are.

    `source` is that column's survey. If the history `is_new`, its padding is yet to be found.
    """

    def __init__(self, column: History, source: ColumnProfiler, limits: Limits, is_new: bool) -> None:
        super().__init__(column.name, History.role, limits)
        self._history, self._source, self._is_new = column, source, is_new
        self._tally, self._sample.size = Tally(limits.max_categories), VECTOR_SAMPLE_ROWS

    def add(self, cells: Cells) -> None:
        items = self._history.in_order(cells)[0]
        self._tally.add(tokens(items.distinct), items.counts())
        some = cells.take(self._sample.wanted(len(cells))).flattened()
        self._sample.add(tokens(some.distinct).take(some.index))

    def finish(self) -> None:
        """Find the padding, and hand the items to the other column's survey, spelled as its own values are."""
        own_values, (text, counts) = self._source.own_values, self._tally.arrays()
        if self._is_new:
            values = pa.array(possible_padding(*self._history.items(self._sample.text)), pa.string())
            self._history = replace(self._history, padding=values.filter(~is_in(values, own_values)).to_pylist())
        is_item = ~self._history.is_padding(text)
        text, counts = text.filter(is_item), counts[is_item]
        if self._history.padding is not None and not is_in(text, own_values).all():  # format 2 took them as written
            codes = Vocabulary(own_values.to_pylist(), matches_bare_forms=True).codes(text)
            text = pc.coalesce(own_values.take(pa.array(codes - RESERVED, mask=codes < RESERVED)), text)
        self._source.count_too(text, counts)

    def fitted(self) -> FittedColumn:
        """Without its vocabulary, which comes once the other column is fitted."""
        text, counts = self._tally.arrays()
        warning = None
        if (fills := (counts > counts.sum() / 2) & ~self._history.is_padding(text)).any() and len(text) > FEW_ITEMS:
            warning = (
                f"{text.filter(fills)[0].as_py()!r} fills most of the history {self.name!r}, and counts as an item. "
                "If it is padding, leave it out: the lists may have any length."
            )
        return FittedColumn(self._history, self.profile(self._history), None, warning, None)

    def profile(self, column: Column) -> ColumnProfile:
        return ColumnProfile.of(column, self._sample.text, 0.0, self._sample.text[:0])


def _are_as_many(keys: pa.Array, coarser_keys: pa.Array) -> bool:
    return coarser_keys.equals(keys) or len(coarser_keys.unique()) == len(keys.unique())


def _center_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation, with the outermost values pulled in."""
    finite = values[np.abs(values) <= LARGEST]
    inner = finite.clip(*np.quantile(finite, [0.01, 0.99])) if len(finite) else np.zeros(1)
    return float(inner.mean()), float(inner.std()) or 1.0
