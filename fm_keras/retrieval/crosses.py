"""A model's crosses, as they fall between a query and an item.

A cross of one side's columns belongs to that side's own score. One that *spans* both sides is no dot product, but its
key is a query's part plus an item's part, so it costs one look-up for each distinct part among the items.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fm_keras.core.entries import Entries
from fm_keras.core.warnings import warn
from fm_keras.linear.crosses import ROWS_PER_BATCH, Cross
from fm_keras.linear.part import cell_weights
from fm_keras.model.base import Model

MOST_NAMED = 3


class SplitCrosses:
    """The crosses of a model that has some, by the sides that their columns are on.

    Attributes:
        spanning: The numbers of the crosses with columns on both sides.
        query_levels: The numbers of the query's levels in those crosses.
        item_levels: The numbers of the item's levels in those crosses.
    """

    def __init__(self, model: Model, item_fields: Collection[int]) -> None:
        assert model.state.cells is not None
        self.keys, self._cells, self._unit = model.config.cross_keys, model.state.cells, model.scaling.unit
        is_of_item, is_used = np.isin(self.keys.level_fields, list(item_fields)), self.keys.multipliers != 0
        self._has_item, self._has_query = is_used[is_of_item].any(axis=0), is_used[~is_of_item].any(axis=0)
        self.spanning = np.flatnonzero(self._has_item & self._has_query)
        is_spanned = is_used[:, self.spanning].any(axis=1)
        self.query_levels = np.flatnonzero(is_spanned & ~is_of_item)
        self.item_levels = np.flatnonzero(is_spanned & is_of_item)

    def own_scores(self, entries: Entries, is_item: bool) -> np.ndarray:
        """What the crosses that lie wholly on one side add to each of that side's rows."""
        is_own = ~self._has_query if is_item else ~self._has_item
        batches = entries.batches(ROWS_PER_BATCH)
        return np.concatenate([self.weights(self.keys.keys(batch)[is_own]).sum(axis=0) for batch in batches])

    def codes(self, entries: Entries, is_item: bool) -> np.ndarray:
        """Each row's code at its side's levels of the spanning crosses, of shape `(levels, rows)`."""
        levels = self.item_levels if is_item else self.query_levels
        return np.hstack([self.keys.codes(batch)[levels] for batch in entries.batches(ROWS_PER_BATCH)])

    def weights(self, keys: np.ndarray) -> np.ndarray:
        """What the cell of each key adds to a score."""
        return cell_weights(self._cells, keys) * np.float32(self._unit)


class _ItemKinds(NamedTuple):
    """The items as some crosses see them, all of which have the same item levels. Items with equal codes are one kind.

    Attributes:
        crosses: Their positions among the spanning crosses.
        key_parts: Of shape `(crosses, kinds)`.
    """

    crosses: list[int]
    key_parts: np.ndarray
    kind_of_item: np.ndarray


class SpanningCrosses:
    """What the spanning crosses add to the scores of a catalogue's items.

    Attributes:
        item_codes: As `SplitCrosses.codes` gives them. They are all that a saved index needs to keep.
    """

    def __init__(self, crosses: SplitCrosses, item_codes: np.ndarray) -> None:
        self._crosses, self.item_codes = crosses, item_codes

    def with_items(self, entries: Entries) -> SpanningCrosses:
        """For the catalogue with these items at its end."""
        return SpanningCrosses(self._crosses, np.hstack([self.item_codes, self._crosses.codes(entries, is_item=True)]))

    def query_parts(self, entries: Entries) -> np.ndarray:
        """Each query's part of its key in each spanning cross, of shape `(crosses, queries)`."""
        crosses = self._crosses
        return crosses.keys.key_parts(crosses.codes(entries, is_item=False), crosses.query_levels, crosses.spanning)

    def add_to_all(self, scores: np.ndarray, query_parts: np.ndarray) -> None:
        """Add to `scores`, which has a row for each of these queries and a column for every item."""
        for kinds in self._kinds:
            by_kind = np.zeros((len(scores), kinds.key_parts.shape[1]), np.float32)
            for of_queries, of_kinds in zip(query_parts[kinds.crosses], kinds.key_parts, strict=True):
                distinct, of_query = np.unique(of_queries, return_inverse=True)
                by_kind += self._crosses.weights(distinct[:, None] + of_kinds)[of_query]
            scores += by_kind.take(kinds.kind_of_item, axis=1)

    def add_to_found(self, scores: np.ndarray, query_parts: np.ndarray, positions: np.ndarray) -> None:
        """Add to `scores`, which has a row for each of these queries, with the items at its row of `positions`."""
        for kinds in self._kinds:
            found = kinds.kind_of_item[positions]
            for of_queries, of_kinds in zip(query_parts[kinds.crosses], kinds.key_parts, strict=True):
                scores += self._crosses.weights(of_queries[:, None] + of_kinds[found])

    @cached_property
    def _kinds(self) -> list[_ItemKinds]:
        keys, levels, spanning = self._crosses.keys, self._crosses.item_levels, self._crosses.spanning
        with_same_levels: dict[bytes, list[int]] = {}
        for position, cross in enumerate(spanning):
            with_same_levels.setdefault((keys.multipliers[levels, cross] != 0).tobytes(), []).append(position)
        all_kinds = []
        for positions in with_same_levels.values():
            (in_first_cross,) = keys.key_parts(self.item_codes, levels, spanning[positions[:1]])
            _, examples, kind_of_item = np.unique(in_first_cross, return_index=True, return_inverse=True)
            key_parts = keys.key_parts(self.item_codes[:, examples], levels, spanning[positions])
            all_kinds.append(_ItemKinds(positions, key_parts, kind_of_item))
        return all_kinds


def warn_of_crosses(crosses: Sequence[Cross], consequence: str) -> None:
    """Say that vectors leave these crosses out, if there are any, and what follows from that."""
    names = list(dict.fromkeys(" × ".join(level.name for level in cross.levels) for cross in crosses))
    if names:
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        warn(
            f"The vectors leave out the model's crosses {', '.join(names[:MOST_NAMED])}{more}, so {consequence}. "
            "For a model that is all in its vectors, train with crosses=False or --no-crosses."
        )
