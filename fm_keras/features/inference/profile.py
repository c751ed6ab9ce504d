"""Column profiles: a few statistics of each training column, with which the drift monitor compares new rows."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fm_keras.features.encoders.coding import RARE
from fm_keras.features.encoders.columns import Category, Column, Tags
from fm_keras.features.inference.sketches import lowest, sample_priorities
from fm_keras.features.parsing.values import is_null

SAMPLE_ROWS = 1000
COMMON_VALUES = 30

_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")

Shares = dict[str, float]


class ColumnSample:
    """A sample of rows, as one column would read them. They may be another column's rows."""

    def __init__(self, column: Column, text: pa.Array) -> None:
        self.column, self.text = column, text
        magnitudes = column.magnitudes(text)
        self.numbers = np.zeros(0) if magnitudes is None else np.sort(magnitudes[np.isfinite(magnitudes)])
        if isinstance(column, Category):
            items, owners = column.items(text)
            keys = column.vocabulary.keys(items)
            self.items, self.keys = items.filter(keys.is_valid()), keys.drop_null().to_pylist()
            given = len(np.unique(owners[~is_null(keys)]))
        else:
            self.items, self.keys, given = text[:0], [], len(self.numbers)
        self.missing = 1 - given / max(len(text), 1)

    @cached_property
    def values(self) -> Shares:
        """The share of each value, by its digest, since a hashed column must keep no values."""
        return self._shares(digest)

    @cached_property
    def starts(self) -> Shares:
        """The share of the values with each first character and length, which tell ids of two kinds apart."""
        return self._shares(lambda key: f"{key[0]}{len(key)}")

    @cached_property
    def patterns(self) -> Shares:
        """The share of the values with each pattern of letters and digits. That of `u-17` is `a-9`."""
        return self._shares(lambda key: _DIGITS.sub("9", _LETTERS.sub("a", key[:20])))

    def _shares(self, kind_of: Callable[[str], str]) -> Shares:
        """The share of each kind of value, commonest first."""
        kinds: Counter[str] = Counter()
        for key, count in Counter(self.keys).items():
            kinds[kind_of(key)] += count
        return {kind: count / len(self.keys) for kind, count in kinds.most_common()}

    def below(self, cuts: list[float]) -> np.ndarray:
        """The share of the numbers up to each cut: their empirical distribution function."""
        return np.searchsorted(self.numbers, cuts, side="right") / max(len(self.numbers), 1)

    def unseen(self, profile: ColumnProfile) -> np.ndarray:
        """A mask of the items that training never saw. A hashed column knows only its commonest values."""
        if not isinstance(self.column, Category):
            return np.zeros(0, bool)
        if self.column.vocabulary.hash_buckets:
            return np.array([digest(key) not in profile.values for key in self.keys], bool)
        return self.column.vocabulary.codes(self.items) == RARE


@dataclass(frozen=True)
class ColumnProfile:
    """The distribution of a column in training, as shares of its rows. It never changes a score."""

    missing: float
    unseen: float  # the share of unknown values that new rows of the same kind would have
    values: Shares  # these three are `ColumnSample`'s, for the commonest values only
    starts: Shares
    patterns: Shares
    cuts: list[float]  # quantiles of the numbers, from the least to the largest
    below: list[float]  # the share of numbers up to each cut
    odd: list[str]  # words among numbers or dates, which fitting has warned of

    @staticmethod
    def of(column: Column, text: pa.Array, unseen: float) -> ColumnProfile:
        """The profile of these sampled rows, as the column reads them, and without any `odd` words."""
        sample = ColumnSample(column, text.take(lowest(sample_priorities(0, len(text)), SAMPLE_ROWS)))
        cuts = (
            np.quantile(sample.numbers, np.linspace(0, 1, 11), method="nearest").tolist() if len(sample.numbers) else []
        )
        values = _commonest(sample.values)
        if isinstance(column, Category) and column.vocabulary.hash_buckets:
            unseen = max(unseen, 1 - sum(values.values()))
        return ColumnProfile(
            missing=round(sample.missing, 4),
            unseen=round(unseen, 4),
            values=values,
            starts=_commonest(sample.starts),
            patterns=_commonest(sample.patterns),
            cuts=cuts,
            below=sample.below(cuts).round(4).tolist(),
            odd=[],
        )

    def widened(self, newer: ColumnProfile) -> ColumnProfile:
        """The profile after training on more rows, which expects whatever those held too."""
        cuts = self.cuts
        if cuts and newer.cuts:
            cuts = [min(cuts[0], newer.cuts[0]), *cuts[1:-1], max(cuts[-1], newer.cuts[-1])]
        return replace(
            self,
            missing=max(self.missing, newer.missing),
            values=dict.fromkeys(newer.values, 0.0) | self.values,
            patterns=newer.patterns | self.patterns,
            cuts=cuts,
        )

    def distance(self, sample: ColumnSample) -> float:
        """The distance of a sample from the training rows, from 0 for rows just like them to 1.

        It is the largest of several gaps, among them the Kolmogorov-Smirnov and the total variation distance.
        """
        gaps = [abs(sample.missing - self.missing)]
        if self.cuts and len(sample.numbers):
            gaps.append(np.abs(sample.below(self.cuts) - self.below).max())
        if sample.keys and self.values:
            gaps += [_variation(self.values, sample.values, len(sample.keys)), sample.unseen(self).mean() - self.unseen]
            if not self.cuts and not isinstance(sample.column, Tags):
                gaps.append(_variation(self.starts, sample.starts, len(sample.keys)))
        return float(max(gaps))


def digest(key: str) -> str:
    return f"{zlib.crc32(key.encode()):x}"


def _commonest(shares: Shares) -> Shares:
    return {key: round(share, 4) for key, share in list(shares.items())[:COMMON_VALUES]}


def _variation(before: Shares, now: Shares, count: int) -> float:
    """The total variation distance, less what chance gives. All that is not common in `before` counts as one."""
    changes = [now.get(key, 0) - share for key, share in before.items()]
    shares = np.array(list(before.values()))
    by_chance = np.sqrt(2 / np.pi * shares * (1 - shares) * (1 / count + 1 / SAMPLE_ROWS)).sum()
    return (sum(map(abs, changes)) + abs(sum(changes)) - by_chance) / 2
