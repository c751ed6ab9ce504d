"""The rows as the sampler wants them: split into *sides*, such as the user's columns and the item's.

Rows that agree in all of a side's columns have the same *id* there, and the work on those columns is done once for
each id. Which columns form a side changes only the speed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fm_keras.core.entries import Entries, offsets
from fm_keras.data.row_hashes import field_hashes
from fm_keras.solvers.lists import Lists

MOST_SIDES = 6  # each row adds up all its sides for each of them
FEWEST_ROWS_PER_ID = 4  # with fewer, working by id saves nothing over working by row
MOST_IDS = 60_000  # each has a matrix of up to 4 kB
MOST_GROWTH = 1.25  # of the number of ids, when a column joins a side: rare users share a code, but not their age


@dataclass(frozen=True)
class Side:
    """Some fields that depend on one id, which is a block in the block structure of libFM.

    Attributes:
        entries: The entries of each id.
        features: The features that occur on this side.
        ids_of: For each of those features, the ids that have it.
        rows_of: For each id, its rows. None if every row is an id of its own.
    """

    id_of_row: np.ndarray
    entries: Lists
    features: np.ndarray
    ids_of: Lists
    rows_of: Lists | None

    @property
    def n_ids(self) -> int:
        return len(self.entries.starts) - 1


class Design:
    """The sampler's design matrix, split into sides.

    Args:
        companions: For each feature, the entries of further features that come with it wherever it occurs, as the rated
            items do with a user in SVD++.
        leaders: Fields that must be on a side, since their features have many companions.

    Attributes:
        n_features: The number of features, with the companions.
        first_ids: Where each side's ids start among those of all, and last their number.
        places: Each row's ids among those of all, of shape `(rows, sides)`.
        squared_row_length: The mean of a row's sum of x^2.
        with_companions: For each of the encoder's features, itself and its companions.
    """

    def __init__(
        self, entries: Entries, n_features: int, companions: Entries | None = None, leaders: Sequence[int] = ()
    ) -> None:
        each_alone = Entries(np.arange(n_features + 1), np.zeros(n_features, np.int16), np.arange(n_features))
        families = Entries.join([each_alone, companions]) if companions else each_alone
        self.n_features, self.with_companions = families.id_bound, Lists.of_entries(families)

        def side(fields: np.ndarray, id_of_row: np.ndarray | None) -> Side:
            own = entries if id_of_row is None else entries.take(np.unique(id_of_row, return_index=True)[1])
            own = own.where(np.isin(own.fields, fields))
            return _side(_expanded(own, families) if companions else own, self.n_features, id_of_row)

        # A feature is drawn from one side's evidence, so it must not be in two.
        groups = []
        if _features_keep_their_fields(entries):
            most_values = min(len(entries) / FEWEST_ROWS_PER_ID, MOST_IDS)
            groups = _find_sides(entries, most_sides=MOST_SIDES, most_values=most_values, leaders=leaders)
        self.sides = [side(np.array(fields), id_of_row) for fields, id_of_row in groups]
        others = np.setdiff1d(np.arange(entries.field_bound), [field for fields, _ in groups for field in fields])
        if len(others) or not groups:
            self.sides.append(side(others, None))
        self.first_ids = offsets(np.array([side.n_ids for side in self.sides]))
        places = [first + side.id_of_row for first, side in zip(self.first_ids, self.sides, strict=False)]
        self.places = np.column_stack(places).astype(np.int32)
        self.squared_row_length = max(float(np.square(entries.all_values()).sum()) / len(entries), 1.0)
        self.is_seen = np.zeros(self.n_features, bool)
        for one in self.sides:
            self.is_seen[one.features] = True

    @property
    def most_ids(self) -> int:
        """The largest number of ids on any side whose rows share ids."""
        return max((side.n_ids for side in self.sides if side.rows_of), default=0)

    def work(self) -> int:
        """How many outer products a sweep takes, or things as costly."""
        rows = len(self.places)
        return sum(len(side.ids_of.members) + (rows if side.rows_of else 0) for side in self.sides)


def is_table_of_ids(entries: Entries, most_ids: int) -> bool:
    """Whether at most `most_ids` fields, whose values recur, decide all the others, as a user and an item do."""
    sides = _find_sides(entries, most_sides=most_ids, most_values=len(entries) / 2)
    return sum(len(fields) for fields, _ in sides) == len(np.unique(entries.fields))


def _find_sides(
    entries: Entries, *, most_sides: int, most_values: float, leaders: Sequence[int] = ()
) -> list[tuple[list[int], np.ndarray]]:
    """The fields of each side, and each row's id there. Fields with many values lead, and those they decide follow."""
    codes = field_hashes(entries)
    values = {field: int(codes[field].max()) + 1 for field in codes}
    sides = [([field], codes[field]) for field in leaders]
    for field in sorted(codes.keys() - set(leaders), key=lambda field: (-values[field], field)):
        for position, (fields, ids) in enumerate(sides):
            joint, pairs = pd.factorize(ids.astype(np.int64) * values[field] + codes[field])
            if len(pairs) <= values[fields[0]] * MOST_GROWTH:
                sides[position] = [*fields, field], joint
                break
        else:
            if values[field] <= most_values and len(sides) < most_sides:
                sides.append(([field], codes[field]))
    return sides


def _features_keep_their_fields(entries: Entries) -> bool:
    field_of = np.zeros(entries.id_bound, np.int16)
    field_of[entries.ids] = entries.fields
    return np.array_equal(field_of[entries.ids], entries.fields)


def _expanded(entries: Entries, families: Entries) -> Entries:
    """The entries, with each one's companions after it."""
    members = families.take(entries.ids)
    values = members.all_values() * np.repeat(entries.all_values(), members.lengths)
    return Entries(members.indptr[entries.indptr], members.fields, members.ids, values)


def _side(entries: Entries, n_features: int, id_of_row: np.ndarray | None) -> Side:
    by_feature = entries.to_matrix(n_features).tocsc()
    by_feature.eliminate_zeros()
    features = np.flatnonzero(np.diff(by_feature.indptr))
    starts = np.append(by_feature.indptr[features], by_feature.nnz)
    ids_of = Lists.of(starts, by_feature.indices, by_feature.data)
    if id_of_row is None:
        return Side(np.arange(len(entries)), Lists.of_entries(entries), features, ids_of, None)
    rows_of = Lists.of(offsets(np.bincount(id_of_row)), np.argsort(id_of_row, kind="stable"), np.zeros(0))
    return Side(id_of_row, Lists.of_entries(entries), features, ids_of, rows_of)
