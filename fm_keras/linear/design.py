"""Rows as the linear part sees them: a code for each column, and for a number one at each of several resolutions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.groups import FeatureGroup, GroupCoder
from fm_keras.io.table import folded
from fm_keras.linear.crosses import Level

RESOLUTIONS = (2, 4, 8, 16, 32, 64)  # nested, and each with a prior of its own, so an effect is as smooth as it must be
CROSSED_RESOLUTIONS = (2, 4, 16)  # finer buckets leave too few rows in a cell


class Design:
    """Training rows, followed by any later rows that are only scored.

    Attributes:
        one_hot: The feature groups of which every row has one feature. They can be crossed.
        tables: The one-hot groups that share their weights with no other group.
        others: The groups that are not in `tables`, such as tags and slopes.
    """

    def __init__(self, encoder: Encoder, training: Entries, later: Entries | None = None) -> None:
        self.encoder, self.n_training = encoder, len(training)
        self.entries = training if later is None else Entries.stack([training, later])
        groups = encoder.groups()
        codes = GroupCoder(groups, encoder.n_features).checked_codes(self.entries)
        self.one_hot = [group for group, is_one_hot in zip(groups, codes.is_one_hot, strict=True) if is_one_hot]
        is_table = dict(zip(groups, codes.is_one_hot & ~codes.is_shared, strict=True))
        self.tables, self.others = ([one for one in groups if is_table[one] == wanted] for wanted in (True, False))
        self.groups = groups
        self._groups = {group.name: group for group in groups}
        self._codes = {group.name: its.view(np.uint32) for group, its in zip(groups, codes.by_group, strict=True)}
        self._counts = {group.name: self.counts(self._codes[group.name], len(group.features)) for group in self.one_hot}

    def counts(self, codes: np.ndarray, n_cells: int) -> np.ndarray:
        """The number of training rows in each cell."""
        return np.bincount(codes[: self.n_training], minlength=n_cells)

    def group_of(self, level: Level) -> FeatureGroup:
        return self._groups[level.group]

    def level(self, group: FeatureGroup, resolution: int | None = None) -> Level:
        """The level with all of a group's codes, or that of a number in `resolution` quantile buckets."""
        if resolution is None:
            return Level(group.name, group.name)
        counts = self._counts[group.name][1:]
        rows_below = (np.cumsum(counts) - counts)[counts > 0]
        is_first = np.diff(rows_below * resolution // max(counts.sum(), 1)) > 0
        edges = (1, *(np.flatnonzero(counts)[1:][is_first] + 1).tolist())
        return Level(f"{group.name.rpartition(':')[0]}:{resolution}", group.name, edges)

    def levels(self, group: FeatureGroup, resolutions: Sequence[int] = RESOLUTIONS) -> list[Level]:
        """The one level of a category, or the distinct ones of a number, from coarse to fine."""
        if not group.is_ordered:
            return [self.level(group)]
        by_edges = {level.edges: level for level in (self.level(group, one) for one in reversed(resolutions))}
        return list(reversed(by_edges.values()))

    def partners(self) -> list[Level]:
        """The levels that crosses are made of: all that vary, and that say something else than the others."""
        partners: dict[tuple[int, str | int], Level] = {}
        for group in self.one_hot:
            for level in self.levels(group, CROSSED_RESOLUTIONS):
                cells = int(np.count_nonzero(self.counts(*self.codes(level))))
                has_twin = group.is_ordered or (group.field, cells) in partners  # as an integer's buckets may be
                if cells > 1:
                    partners.setdefault((group.field, cells if has_twin else group.name), level)
        return list(partners.values())

    def shared_vectors(self) -> np.ndarray:
        """For each feature, the one whose vector it shares, or -1 if it needs none.

        A number's buckets share theirs at the finest crossed resolution. An integer with no more values than that
        needs only those values' vectors.
        """
        vector_of, sizes = np.arange(self.encoder.n_features, dtype=np.int32), {}
        for group in self.one_hot:
            if group.is_ordered:
                codes = self.level(group, CROSSED_RESOLUTIONS[-1]).codes(np.arange(len(group.features)))
                vector_of[group.features] = group.features[np.searchsorted(codes, codes)]
            elif group.name == self.encoder.field_names[group.field]:
                sizes[group.field] = np.count_nonzero(self._counts[group.name])
        for group in self._groups.values():
            is_ordinal = group.is_ordered or group in self.others
            if (
                is_ordinal
                and group.field in sizes
                and (sizes[group.field] <= CROSSED_RESOLUTIONS[-1] or not group.is_ordered)
            ):
                vector_of[group.features] = -1
        return vector_of

    def named(self, name: str) -> Level:
        """The level of that name. A number's name alone stands for its finest crossed resolution."""
        known = self._levels_by_name
        if level := known.get(name) or {folded(key): level for key, level in known.items()}.get(folded(name)):
            return level
        choices = ", ".join(dict.fromkeys(self.encoder.field_names[group.field] for group in self.one_hot))
        raise InputError(f"crosses names {name!r}, which is not one of the columns that can be crossed: {choices}")

    @cached_property
    def _levels_by_name(self) -> dict[str, Level]:
        stems = {group.name.rpartition(":")[0]: group for group in self.one_hot if group.is_ordered}
        known = {stem: self.level(group, CROSSED_RESOLUTIONS[-1]) for stem, group in stems.items()}
        known |= {group.name: self.level(group) for group in self.one_hot if not group.is_ordered}
        return known | {f"{stem}:{n}": self.level(group, n) for stem, group in stems.items() for n in RESOLUTIONS}

    def codes(self, level: Level) -> tuple[np.ndarray, int]:
        """Each row's cell, and the number of cells."""
        codes = self._codes[level.group]
        if level.edges is None:
            return codes, len(self._groups[level.group].features)
        return level.codes(codes.view(np.int32)).view(np.uint32), len(level.edges) + 1

    def cells(self, levels: Sequence[Level]) -> tuple[np.ndarray, int]:
        """Each row's cell in a cross of these levels, and the number of cells."""
        codes, count = self.codes(levels[0])
        for level in levels[1:]:
            codes, count = crossed(codes, *self.codes(level))
        return codes, count


def crossed(codes: np.ndarray, other_codes: np.ndarray, n_others: int) -> tuple[np.ndarray, int]:
    """The pairs of two codes, numbered in the order in which they appear, and how many there are."""
    numbers, distinct = pd.factorize(codes * np.int64(n_others) + other_codes)
    return numbers.astype(np.uint32), len(distinct)
