"""Crosses: terms of the score with a weight for each combination of several columns' values.

A combination is a *cell*. Its key is a sum of its codes times fixed random numbers, so it can be added up from parts.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from fm_keras.core.entries import Entries
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.groups import ABSENT, GroupCoder

ROWS_PER_BATCH = 1 << 14  # which bounds the memory for a key of every row in every cross


class Level(NamedTuple):
    """One column at one resolution.

    Attributes:
        name: The column's, or one such as `age:4` for four buckets or `time:weekday`.
        group: The name of the feature group whose codes it takes.
        edges: For a number, the codes at which a coarser bucket begins. None keeps every code.
    """

    name: str
    group: str
    edges: tuple[int, ...] | None = None

    def codes(self, group_codes: np.ndarray) -> np.ndarray:
        """The codes at this resolution, from those of the feature group."""
        if self.edges is None:
            return group_codes
        return _coarse_codes(self.edges).take(group_codes + 1, mode="clip")


class Cross(NamedTuple):
    """A feature cross, which is a combination of levels.

    Attributes:
        evidence: The log marginal likelihood that it added when it was found, in nats.
        precision: The prior precision of a cell's weight. It is 0 for an outcome table, which updates leave alone.
    """

    levels: tuple[Level, ...]
    evidence: float | None
    precision: float

    @staticmethod
    def from_data(data: Sequence[Any]) -> Cross:
        """The cross in the nested lists that JSON makes of one."""
        levels, evidence, precision = data
        named = tuple(Level(name, group, None if edges is None else tuple(edges)) for name, group, edges in levels)
        return Cross(named, evidence, precision)


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of all crosses that training has seen, in the order of their keys. Any other cell adds 0.

    Attributes:
        precisions: The posterior precision of each weight.
    """

    keys: np.ndarray
    weights: np.ndarray
    precisions: np.ndarray

    @staticmethod
    def sorted(keys: np.ndarray, weights: np.ndarray, precisions: np.ndarray) -> Cells:
        """The cells with these keys, which may be in any order."""
        order = np.argsort(keys)
        return Cells(keys[order], weights[order].astype(np.float32), _roughly(precisions[order]))

    def merged(self, other: Cells) -> Cells:
        """These cells together with the other's, none of which are here yet."""
        places = np.searchsorted(self.keys, other.keys)
        pairs = zip(self.to_arrays().values(), other.to_arrays().values(), strict=True)
        return Cells(*(np.insert(own, places, added) for own, added in pairs))

    def changed_at(self, positions: np.ndarray, changes: np.ndarray, precisions: np.ndarray) -> Cells:
        """A copy with these changes added to some weights, and with their new precisions."""
        changed = Cells(self.keys, self.weights.copy(), self.precisions.copy())
        changed.weights[positions] += changes
        changed.precisions[positions] = _roughly(precisions)
        return changed

    def positions(self, keys: np.ndarray) -> np.ndarray:
        """Where each key stands, or -1."""
        found = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[found] == keys, found, -1)

    def plain_weights(self, keys: np.ndarray) -> np.ndarray:
        """The weight of each key, in NumPy alone."""
        found = self.positions(keys)
        return np.where(found >= 0, self.weights[found], np.float32(0))

    @cached_property
    def directory(self) -> np.ndarray:
        """Where the keys of each prefix of leading bits start. Keys are spread evenly, so that tells where to look."""
        bits = max(len(self.keys).bit_length() - 1, 1)
        counts = np.bincount((self.keys >> (64 - bits)) + 2 ** (bits - 1), minlength=2**bits)
        return np.append(0, np.cumsum(counts)).astype(np.uint32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"cell_{name}": getattr(self, name) for name in ("keys", "weights", "precisions")}

    @staticmethod
    def from_arrays(saved: Mapping[str, Any]) -> Cells | None:
        """The cells in a file's arrays, or None if it has none."""
        if "cell_keys" not in list(saved.keys()):
            return None
        keys, weights = np.array(saved["cell_keys"], np.int64), np.array(saved["cell_weights"], np.float32)
        precisions = np.array(saved["cell_precisions"], np.float16)
        if not (keys.size and keys.shape == weights.shape == precisions.shape == (keys.size,)):
            raise ValueError("The tables of its crosses differ in length.")
        return Cells(keys, weights, precisions)


class CrossKeys:
    """Turns an encoder's entries into the keys of some crosses' cells.

    Attributes:
        levels: The levels that occur in any of the crosses.
        groups: The feature groups of those levels.
        multipliers: An array of shape `(levels, crosses)`. A key is the sum of these times each level's code plus 1.
    """

    def __init__(self, crosses: Sequence[Cross], encoder: Encoder) -> None:
        self.levels = list(dict.fromkeys(level for cross in crosses for level in cross.levels))
        self.groups = [group for group in encoder.groups() if group.name in {level.group for level in self.levels}]
        self.group_of_level = [[group.name for group in self.groups].index(level.group) for level in self.levels]
        self.multipliers = np.zeros((len(self.levels), len(crosses)), np.int64)
        for number, cross in enumerate(crosses):
            for place, level in enumerate(cross.levels):
                self.multipliers[self.levels.index(level), number] = multiplier(number, place)
        self._coder = GroupCoder(self.groups, encoder.n_features)

    @property
    def level_fields(self) -> np.ndarray:
        """The field of each level."""
        return np.array([self.groups[group].field for group in self.group_of_level])

    @property
    def fields(self) -> list[set[int]]:
        """The fields of each cross."""
        fields = self.level_fields
        return [set(fields[column != 0].tolist()) for column in self.multipliers.T]

    def codes(self, entries: Entries) -> np.ndarray:
        """Each row's code at each level, of shape `(levels, rows)`."""
        by_group = self._coder.codes(entries)
        return np.array([level.codes(by_group[at]) for level, at in zip(self.levels, self.group_of_level, strict=True)])

    def keys(self, entries: Entries) -> np.ndarray:
        """Each row's key in each cross, of shape `(crosses, rows)`. A column that the entries lack adds nothing."""
        return self.keys_of(self.codes(entries))

    def keys_of(self, codes: np.ndarray) -> np.ndarray:
        """Each row's key in each cross, from the rows' codes at each level."""
        codes, keys = codes + np.int64(1), np.zeros((self.multipliers.shape[1], codes.shape[1]), np.int64)
        for levels, multipliers in self.by_place:
            keys += codes[levels] * multipliers[:, None]
        return keys

    def plain_scores(self, cells: Cells, entries: Entries) -> np.ndarray:
        """What the crosses add to each row's score, in NumPy alone."""
        batches = entries.batches(ROWS_PER_BATCH)
        return np.concatenate([cells.plain_weights(self.keys(batch)).sum(axis=0) for batch in batches])

    @cached_property
    def by_place(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The first level of every cross with its multiplier, then the second, and so on. A short cross has zeros."""
        is_used = self.multipliers != 0
        in_order = np.argsort(~is_used, axis=0, kind="stable")[: is_used.sum(axis=0).max()]
        return list(zip(in_order, np.take_along_axis(self.multipliers, in_order, axis=0), strict=True))


@lru_cache(4096)
def _coarse_codes(edges: tuple[int, ...]) -> np.ndarray:
    """The coarse code of an absent feature, and then of each code up to the last edge."""
    return np.append(ABSENT, np.searchsorted(edges, np.arange(edges[-1] + 1), side="right")).astype(np.int32)


def _roughly(precisions: np.ndarray) -> np.ndarray:
    """The precisions as float16, whose three digits are plenty."""
    return precisions.clip(np.finfo(np.float16).tiny, np.finfo(np.float16).max).astype(np.float16)


def multiplier(cross: int, place: int) -> int:
    """An odd 64-bit number for a level of a cross. Saved models depend on it, so it must never change."""
    return int.from_bytes(hashlib.sha256(f"{cross} {place}".encode()).digest()[:8], "little", signed=True) | 1
