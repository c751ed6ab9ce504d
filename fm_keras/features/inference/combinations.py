"""Finds columns that together stand for an id which the table lacks, such as the answers of one person.

Pairs of columns cannot tell such people apart. One more field, with a feature for each of them, can. The search
never sees a label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.encoders.coding import RARE, Vocabulary
from fm_keras.features.encoders.columns import Category
from fm_keras.features.inference.sketches import Tally

OwnCodes = Mapping[str, np.ndarray]  # by column, the code that its vocabulary gives each row

SEPARATOR = ","
FEWEST_ROWS, MOST_ROWS = 1000, 20_000  # of the search; fewer cannot show that combinations come back
MOST_COLUMNS, MOST_STARTS = 64, 8  # which bound its time on wide tables
FEWEST_REPEATS = 0.5  # of the rows; combinations that seldom come back could not be learnt
FEWEST_PAIRS = 200  # fewer agree by chance
# Thresholds for how far some columns tell another: 0 is not at all, and 1 always.
RELATED, FIXED, CERTAIN = 0.01, 0.9, 0.99
FEWEST_FIXED = 3  # one or two columns that follow from others may be a mere formula


@dataclass(frozen=True)
class Combination(Category):
    """A field that is no column of the table. Its tokens are the codes of the columns `of`, joined."""

    _: KW_ONLY
    of: Sequence[str] = ()

    role = "combination"

    @staticmethod
    def empty(names: Sequence[str]) -> "Combination":
        """The combination of these columns, as yet without a vocabulary."""
        name = "+".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"])
        return Combination(name, Vocabulary(), of=list(names))

    def codes(self, own_codes: OwnCodes) -> np.ndarray:
        """The code of each row's combination of values."""
        return self.vocabulary.codes(self._tokens(own_codes))

    def with_new_values(self, own_codes: OwnCodes, min_count: int, limit: int) -> Self:
        """This field, whose vocabulary is followed by the frequent combinations that it lacks."""
        tokens, tally = self._tokens(own_codes), Tally(limit)
        tally.add(tokens, np.ones(len(tokens), np.int64))
        return replace(self, vocabulary=self.vocabulary.extended(tally.frequent(min_count), limit))

    def _tokens(self, own_codes: OwnCodes) -> pa.Array:
        digits = [pa.array(own_codes[name]).cast(pa.string()) for name in self.of]
        return pc.binary_join_element_wise(*digits, SEPARATOR)


def find_combinations(own_codes: OwnCodes) -> list[Combination]:
    """The groups of columns that identify something, as yet without a vocabulary."""
    names = sorted(own_codes, key=lambda name: -own_codes[name].max())[:MOST_COLUMNS]
    if len(names) <= FEWEST_FIXED or len(own_codes[names[0]]) < FEWEST_ROWS:
        return []
    rows = np.random.default_rng(0).permutation(len(own_codes[names[0]]))[:MOST_ROWS]  # neighbours are too alike
    table = _Table([own_codes[name][rows] for name in names])
    free, found = table.columns_without_id(), []
    for start in free[:MOST_STARTS]:
        if start in free and (grown := _grow(table, start, free)):
            group, fixed = grown
            members = {names[column] for column in group}
            found.append(Combination.empty([name for name in own_codes if name in members]))
            free = [column for column in free if column not in (*group, *fixed)]
    return found


def _grow(table: "_Table", start: int, free: list[int]) -> tuple[list[int], list[int]] | None:
    """Greedy forward selection of a group of columns, until it has fixed several others and fixes no more.

    Returns the group and the columns that it fixes, or None if there is no such group.
    """
    group: list[int] = [start]
    fixed: list[int] = []
    while others := [column for column in free if column not in (*group, *fixed)]:
        kappas, repeats = table.kappas(group)
        best = others[int(kappas[others].argmax())]
        if repeats < FEWEST_REPEATS:
            return None
        if kappas[best] < FIXED and len(fixed) >= FEWEST_FIXED:
            return group, fixed
        if kappas[best] < RELATED:
            return None
        if kappas[best] >= FIXED:
            fixed.append(best)
        if kappas[best] < CERTAIN:
            group.append(best)
    return None  # the group fixes every column, so whole rows are repeated


class _Table:
    """Columns of codes, which are known by their positions."""

    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        unlike_all = -np.arange(len(columns[0])) - 1  # two rare values are not the same one
        self._values = np.column_stack(
            [pd.factorize(np.where(codes == RARE, unlike_all, codes))[0].astype(np.int32) for codes in columns]
        )
        self._by_chance = np.array([np.square(np.bincount(column) / len(column)).sum() for column in self._values.T])

    def columns_without_id(self) -> list[int]:
        """The columns that vary and that no single other column fixes, the most varied first."""
        is_free = self._by_chance < CERTAIN
        for column in range(len(is_free)):
            is_fixed = self.kappas([column])[0] >= FIXED
            is_fixed[column] = False
            is_free &= ~is_fixed
        return [int(column) for column in np.argsort(self._by_chance, kind="stable") if is_free[column]]

    def kappas(self, group: list[int]) -> tuple[np.ndarray, float]:
        """Cohen's kappa for each column, and the share of the rows that repeat an earlier row in the group.

        A kappa says how far beyond chance two rows agree in the column, given that they agree in the group.
        """
        keys = np.zeros(len(self._values), np.int64)
        for column in group:
            keys = pd.factorize(keys * len(keys) + self._values[:, column])[0]
        order = np.argsort(keys, kind="stable")
        pairs = np.flatnonzero(np.diff(keys[order]) == 0)
        if len(pairs) < FEWEST_PAIRS:
            return np.zeros(len(self._by_chance)), 0.0
        agreement = (self._values[order[pairs]] == self._values[order[pairs + 1]]).mean(axis=0)
        return (agreement - self._by_chance) / np.maximum(1 - self._by_chance, 1e-9), len(pairs) / len(keys)
