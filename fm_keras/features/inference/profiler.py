"""Gathers the statistics of one column, chunk by chunk and in bounded memory."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.encoders.columns import ROLES, Category, Column, Tags
from fm_keras.features.inference import names
from fm_keras.features.inference.limits import Limits
from fm_keras.features.inference.list_detection import role_of_lists
from fm_keras.features.inference.sketches import SystematicSample, Tally
from fm_keras.features.inference.time_units import find_time_unit
from fm_keras.features.parsing import dates
from fm_keras.features.parsing.values import is_null, is_numeric, read_numbers, read_numbers_among_words, tokens
from fm_keras.io.cells import Cells

SAMPLE_ROWS = 50_000  # enough for the edges of 64 buckets
LIST_SAMPLE_ROWS = 2_000  # of vectors and histories, whose rows are long
FEW_TOKENS = 10_000  # the tally of a column that keeps no vocabulary


class TokenCounts(NamedTuple):
    """A column's distinct tokens, and how often each occurred."""

    text: pa.Array
    counts: np.ndarray


class ColumnProfiler:
    """The counts of one column's tokens, and a systematic sample of its rows.

    Args:
        name: The column's name.
        role: Its declared role, if any.
        limits: The encoder's settings.
        separator: The declared separator of its tags, if any.
        keeps_nesting: Spell lists as format 1 did.

    Attributes:
        role: The declared role, or one that was plain as the rows came in, or None if it is yet to be inferred.
        rows: How many rows it has seen.
        given_rows: How many of them had a value.
    """

    def __init__(
        self, name: str, role: str | None, limits: Limits, separator: str | None = None, keeps_nesting: bool = False
    ) -> None:
        self.name, self.role, self.limits, self.separator = name, role, limits, separator
        self.is_declared, self._keeps_nesting = role is not None, keeps_nesting
        may_need_vocabulary = role is None or issubclass(ROLES.get(role, Column), Category)
        self.tally = Tally(limits.max_categories if may_need_vocabulary and not limits.hash_buckets else FEW_TOKENS)
        self.sample = SystematicSample(SAMPLE_ROWS)
        self.rows, self.given_rows, self.holds_lists = 0, 0, False

    def add(self, cells: Cells) -> None:
        """Take in one chunk. Lists and floats settle the role at once, since they need other statistics."""
        self.holds_lists |= cells.holds_lists
        if self.role is None and not self.given_rows:
            self.role = role_of_lists(cells)
        self.rows += len(cells)
        if self.role == "vector":
            self._sample_lists(cells)
            return
        if self.role == "tags" and not self._keeps_nesting:
            cells = cells.flattened()
        text, counts = self._tokens(cells.distinct), cells.counts()
        self.tally.add(text, counts)
        self.given_rows += int(counts[~is_null(text)].sum())
        wanted = self.sample.wanted(len(cells))
        self.sample.add(text.take(cells.index[wanted]))
        if self.role is None and is_numeric(cells.distinct) and not names.suggests_id(self.name):
            values = read_numbers(cells.distinct)[0]
            if (values - np.floor(np.nan_to_num(values)) > 0).any():
                self.role, self.tally = "number", Tally(FEW_TOKENS)

    def finish(self) -> None:
        """Do any work that must wait until the profilers of all columns have had all their rows."""

    @cached_property
    def own_values(self) -> pa.Array:
        """The distinct tokens of the column's rows. A history asks for them before it adds its items to the tally."""
        return self.tally.arrays()[0]

    @cached_property
    def seen(self) -> TokenCounts:
        """The tally's tokens and counts. Where it has dropped the rarest, those in the sample count once."""
        text, counts = self.tally.arrays()
        if counts.sum() < self.given_rows:
            sampled = self.sample.text.drop_null().unique()
            rare = sampled.filter(pc.invert(pc.is_in(sampled, text)))
            text, counts = pa.concat_arrays([text, rare]), np.append(counts, np.ones(len(rare), np.int64))
        return TokenCounts(text, counts)

    @cached_property
    def time_unit(self) -> str | None:
        """The unit in which the column's numbers would be timestamps, or None.

        Ids and amounts can look the same, and lose much if taken for times. So it takes a name or a declaration.
        """
        may_be_times = self.is_declared or names.suggests_time(self.name)
        return find_time_unit(self.sample.text, self.is_declared) if may_be_times else None

    def sampled_numbers(self) -> np.ndarray:
        """The number in each sampled row that has a value, or NaN for a word."""
        sample = pc.dictionary_encode(self.sample.text.drop_null())
        return read_numbers_among_words(sample.dictionary)[0][sample.indices]

    def sampled_codes(self, column: Category) -> np.ndarray:
        """The vocabulary's code for each sampled row. All columns of single values sample the same rows."""
        sample = pc.dictionary_encode(self.sample.text, null_encoding="encode")
        return column.vocabulary.codes(column.items(sample.dictionary)[0])[sample.indices]

    def item_tally(self, column: Category) -> Tally:
        """The counts of what the column looks up. Spellings that share a key count as the commonest of them."""
        tally = self.tally
        text, counts = tally.arrays()
        items, owners = column.items(text)
        if not items.equals(text) or len(owners) != len(text) or isinstance(column, Tags):
            tally = Tally(self.limits.max_categories)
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
        tally = Tally(self.limits.max_categories)
        tally.add(commonest, counts[order])
        return tally

    def value_counts(self, column: Category) -> np.ndarray:
        """How often each distinct value occurred, or in a column of tags each tag."""
        return (self.item_tally(column) if isinstance(column, Tags) else self.tally).arrays()[1]

    def unseen_share(self, column: Column) -> float:
        """The Good-Turing estimate of the share of new rows whose value the vocabulary will lack."""
        if not isinstance(column, Category):
            return 0.0
        counts = self.value_counts(column)
        total = counts.sum() if isinstance(column, Tags) else self.given_rows
        known = np.sort(counts[counts > self.limits.min_count_for(self.rows)])[-self.limits.max_categories :]
        return float(max(1 - known.sum() / total, 0)) if total else 1.0

    def _tokens(self, values: pa.Array) -> pa.Array:
        if self.role in ("category", "tags"):
            return tokens(values)
        if pa.types.is_boolean(values.type) and self.role is not None:
            return tokens(values.cast(pa.int8()))
        return dates.as_text(values)

    def _sample_lists(self, cells: Cells) -> None:
        self.sample.size = LIST_SAMPLE_ROWS
        some = cells.take(self.sample.wanted(len(cells))).flattened()
        self.sample.add(tokens(some.distinct).take(some.index))
