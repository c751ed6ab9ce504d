"""Feature groups: the sets of features from which a row takes one, such as a column's values or its weekdays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError

VALUES = "values"  # the kind of group that goes by its column's name alone
ABSENT = -1  # the code of a row that has no feature of a group


@dataclass(frozen=True, eq=False)
class FeatureGroup:
    """Features of one field that are alike, such as its values or its quantile buckets.

    Attributes:
        name: The column's name, or one such as `time:weekday` or `age:buckets`.
        field: The number of their field.
        features: Their ids. A feature's *code* is its position here.
        is_ordered: Whether they are the buckets of a number, in rising order after the code 0 for a missing one.
    """

    name: str
    field: int
    features: np.ndarray
    is_ordered: bool = False


@dataclass(frozen=True)
class PriorGroups:
    """The sets of features that share the strength of their prior. Saved models hold these names.

    Attributes:
        names: Those of the feature groups, or coarser ones where a column's `prior_groups` says so.
        of_feature: For each feature, the position of its group's name.
    """

    names: list[str]
    of_feature: np.ndarray

    def scales(self, by_name: Mapping[str, float] | Sequence[tuple[str, float]]) -> np.ndarray:
        """The scale of each feature's prior: the one that is given for its group, or else 1."""
        given = dict(by_name)
        if unknown := sorted(given.keys() - set(self.names)):
            raise InputError(f"prior_scales names {unknown[0]!r}, which is not one of: {', '.join(self.names)}")
        return np.array([given.get(name, 1.0) for name in self.names])[self.of_feature]


def group_name(column: str, kind: str) -> str:
    """The name of a column's group of this kind, such as `age:buckets`."""
    return column if kind == VALUES else f"{column}:{kind}"


class Codes(NamedTuple):
    """Rows as one code for each group.

    Attributes:
        by_group: Of shape `(groups, rows)`.
        is_one_hot: For each group, whether every row has exactly one of its features, with the value 1.
        is_shared: For each group, whether other fields use its features too, as a history does.
    """

    by_group: np.ndarray
    is_one_hot: np.ndarray
    is_shared: np.ndarray


class GroupCoder:
    """Turns entries into one code for each of some feature groups."""

    def __init__(self, groups: list[FeatureGroup], n_features: int) -> None:
        self._fields = np.array([*(group.field for group in groups), -1], np.int16)
        self._group_of, self._code_of = np.full(n_features, len(groups), np.int32), np.zeros(n_features, np.int32)
        for number, group in enumerate(groups):
            self._group_of[group.features], self._code_of[group.features] = number, np.arange(len(group.features))

    def codes(self, entries: Entries) -> np.ndarray:
        """Each row's code in each group, or `ABSENT`, in the shape `(groups, rows)`."""
        by_group = np.full((len(self._fields), len(entries)), ABSENT, np.int32)
        by_group[self._own_groups(entries), entries.row_numbers()] = self._code_of[entries.ids]
        return by_group[:-1]

    def checked_codes(self, entries: Entries) -> Codes:
        """Each row's code in each group, with masks of the groups that are one-hot and of those that are shared."""
        by_group, groups, count = self.codes(entries), self._own_groups(entries), len(self._fields)
        is_one_hot = np.bincount(groups, minlength=count)[:-1] == len(entries)
        is_one_hot &= (by_group != ABSENT).all(axis=1)
        is_one_hot &= np.bincount(groups[entries.all_values() != 1], minlength=count)[:-1] == 0
        is_shared = np.bincount(self._group_of[entries.ids[groups == count - 1]], minlength=count)[:-1] > 0
        return Codes(by_group, is_one_hot, is_shared)

    def _own_groups(self, entries: Entries) -> np.ndarray:
        """Each entry's group. One in no group, or in another field than its group's, gets a last one for itself."""
        groups = self._group_of[entries.ids]
        return np.where(self._fields[groups] == entries.fields, groups, np.int32(len(self._fields) - 1))
