"""Looks at a column chunk by chunk, in bounded memory, then decides its role and fits it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features import dates
from fm_keras.features.cells import ID_LIKE, MAX_EXACT, NO_NUMBER, is_numeric, matches, read_numbers, tags, tokens
from fm_keras.features.coding import Buckets, Vocabulary
from fm_keras.features.columns import Category, Column, Date, Integer, Log, Number, Quantile, Tags
from fm_keras.io.cells import Cells

SAMPLE_ROWS = 50_000
SMALL_TABLE = 500  # below this, a value seen once is a real share of the data


@dataclass(frozen=True)
class Limits:
    buckets: int
    min_count: int | None
    max_categories: int
    hash_buckets: int | None


class Tally:
    """Counts of tokens. They are exact up to twice `capacity` distinct tokens; beyond, the rarest are dropped."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._parts = [pa.table({"token": pa.array([], pa.string()), "count": pa.array([], pa.int64())})]

    def add(self, tokens: pa.Array, counts: np.ndarray) -> None:
        self._parts.append(pa.table({"token": tokens, "count": counts}).filter(counts > 0).drop_null())
        if sum(map(len, self._parts[1:])) > max(len(self._parts[0]), min(self._capacity, 100_000)):
            self.merged()

    def merged(self) -> pa.Table:
        if len(self._parts) > 1:
            groups = pa.concat_tables(self._parts).group_by("token", use_threads=False).aggregate([("count", "sum")])
            table = groups.rename_columns({"count_sum": "count"})
            self._parts = [_by_count(table)[: self._capacity] if len(table) > 2 * self._capacity else table]
        return self._parts[0]

    def frequent(self, min_count: int) -> pa.Array:
        """The tokens seen at least that often, commonest first."""
        return _by_count(self.merged().filter(pc.field("count") >= min_count))["token"].combine_chunks()


class Survey:
    """What has been seen of one column: counts of its tokens, and an even sample of its rows."""

    def __init__(self, name: str, role: str | None, limits: Limits) -> None:
        self._name, self._role, self._limits = name, role, limits
        needs_all_tokens = not limits.hash_buckets and role in (None, "category", "integer", "tags")
        self._tally = Tally(limits.max_categories if needs_all_tokens else 10_000)
        self._sample = pa.array([], pa.string())
        self._rows, self._step = 0, 1

    def add(self, cells: Cells) -> None:
        if self._role is None and cells.holds_lists:
            self._role = "tags"
        text = Integer.tokens(cells) if self._role == "integer" else tokens(cells.distinct)
        self._tally.add(text, cells.counts())
        if self._role is None and is_numeric(cells.distinct):
            values = read_numbers(cells.distinct)[0]
            if (values - np.floor(np.nan_to_num(values)) > 0).any():
                self._role, self._tally = "number", Tally(10_000)
        # Keep every `step`-th row, and double the step whenever that is too many.
        while (self._rows + len(cells.index)) // self._step > 2 * SAMPLE_ROWS:
            self._sample, self._step = self._sample[::2], self._step * 2
        self._sample = pa.concat_arrays([self._sample, text.take(cells.index[-self._rows % self._step :: self._step])])
        self._rows += len(cells.index)

    def column(self) -> Column:
        name, limits = self._name, self._limits
        seen = pa.concat_arrays([self._tally.merged()["token"].combine_chunks(), self._sample.drop_null().unique()])
        role = self._role or _infer_role(seen)
        if role == "log":
            return Log(name)
        if role in ("category", "tags"):
            kind = Tags if role == "tags" else Category
            return kind(name, self.vocabulary(Vocabulary([], limits.hash_buckets or 0), role))

        sample = pc.dictionary_encode(self._sample.drop_null())
        if role == "date":
            day_first = dates.written_day_first(seen)
            seconds = dates.read_seconds(sample.dictionary, day_first)[sample.indices]
            days = (seconds := seconds[~np.isnan(seconds)]) // 86400
            has_month = bool(len(days) and np.ptp(days) > 400)
            return Date(
                name, Buckets.of_quantiles(days, limits.buckets), bool((seconds % 86400).any()), has_month, day_first
            )

        values = read_numbers(sample.dictionary)[0][sample.indices]
        buckets = Buckets.of_quantiles(values, limits.buckets)
        if role == "quantile":
            return Quantile(name, buckets)
        if role == "integer":
            vocabulary = self.vocabulary(Vocabulary([], limits.hash_buckets or 0), role)
            return Integer(name, vocabulary, buckets if len(sample.dictionary) > limits.buckets else None)
        finite = values[np.abs(values) <= np.finfo(np.float32).max]
        inner = finite.clip(*np.quantile(finite, [0.01, 0.99])) if len(finite) else np.zeros(1)
        return Number(name, buckets, float(inner.mean()), float(inner.std()) or 1.0)

    def vocabulary(self, known: Vocabulary, role: str) -> Vocabulary:
        """`known`, followed by the frequent tokens that it lacks."""
        seen, tally = self._tally.merged(), self._tally
        text, counts = seen["token"].combine_chunks(), seen["count"].to_numpy()
        if role == "tags":
            text, owners = tags(text)
            (tally := Tally(self._limits.max_categories)).add(text, counts[owners])
        elif role == "integer" and self._role is None:
            cells = Cells(self._name, text, np.arange(0), str)  # with no rows: `encode` will name the faulty ones
            (tally := Tally(self._limits.max_categories)).add(Integer.tokens(cells), counts)
        min_count = self._limits.min_count or (1 if self._rows < SMALL_TABLE else 2)
        return known.extended(tally.frequent(min_count), self._limits.max_categories)


def _infer_role(seen: pa.Array) -> str:
    """The role of a column with these tokens. The first few rule most roles out cheaply."""
    head = seen[:200].filter(~matches(seen[:200], NO_NUMBER))
    if not len(head):
        return "category"
    values = read_numbers(head)[0]
    if (
        np.nan_to_num(values, posinf=0, neginf=0) % 1 > 0
    ).mean() > 0.8:  # so that a stray word is an error, not a category
        return "number"
    if not np.isnan(values).any():
        values, unreadable, _ = read_numbers(seen)
        if not unreadable.any() and not matches(seen, rf"{ID_LIKE}|^\d{{20,}}$").any():
            finite = values[np.isfinite(values)]
            if (finite != np.floor(finite)).any():
                return "number"
            return "integer" if (np.abs(finite) < MAX_EXACT).all() else "category"
    if matches(head, dates.DATE).all() and matches(seen, f"({dates.DATE})|({NO_NUMBER})").all():
        return "date"
    return "tags" if matches(seen, r"\||^\[(['\"].*|[\d, ]*)\]$").mean() > 0.2 else "category"


def _by_count(table: pa.Table) -> pa.Table:
    return table.sort_by([("count", "descending"), ("token", "ascending")])
