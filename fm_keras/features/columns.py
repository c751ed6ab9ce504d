"""The roles that a column can have. Each fitted column is one field.

`encode` gives one code a row, which is what an encoded frame shows. `expand` turns codes into
entries with plain arithmetic, so that it runs on NumPy arrays and in the exported graph alike.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.entries import offsets
from fm_keras.features import dates
from fm_keras.features.cells import (
    ID_LIKE,
    MAX_EXACT,
    NO_NUMBER,
    is_null,
    is_numeric,
    matches,
    number_tokens,
    numbers,
    tags,
    tokens,
)
from fm_keras.features.coding import MISSING, RARE, Buckets, Vocabulary
from fm_keras.io.cells import Cells

Expanded = list[tuple[Any, Any]]  # for each entry of a row: ids within the column, and values or None for 1
NOT_WHOLE = "<not whole>"
SLOPE_LIMIT = 5.0


@dataclass(frozen=True)
class Column:
    name: str

    role: ClassVar[str]
    takes_numbers: ClassVar[bool] = False  # in the export; the others take text

    @property
    def size(self) -> int:
        """The number of features."""
        raise NotImplementedError

    @property
    def n_codes(self) -> int | None:
        """The number of codes, or None if the encoded column holds real numbers."""
        return self.size

    def encode(self, cells: Cells) -> Any:
        raise NotImplementedError

    def expand(self, codes: Any) -> Expanded:
        return [(codes, None)]

    def labels(self) -> list[str]:
        """A name for each feature."""
        raise NotImplementedError

    def reserved(self) -> list[int]:
        """The features that training may never see."""
        return [MISSING]


@dataclass(frozen=True)
class Log(Column):
    """One feature, whose value is log(1 + x), or -1 for x <= -1. Missing is 0."""

    role = "log"
    takes_numbers = True
    size = 1
    n_codes = None

    def encode(self, cells: Cells) -> np.ndarray:
        x = np.nan_to_num(numbers(cells))
        return np.where(x > -1, np.log1p(np.where(x > -1, x, 0)), -1)[cells.index]

    def expand(self, codes: Any) -> Expanded:
        return [(0, codes)]

    def labels(self) -> list[str]:
        return ["<log value>"]

    def reserved(self) -> list[int]:
        return []


@dataclass(frozen=True)
class Quantile(Column):
    """A number as its quantile bucket."""

    buckets: Buckets

    role = "quantile"
    takes_numbers = True

    @property
    def size(self) -> int:
        return self.buckets.size

    def encode(self, cells: Cells) -> np.ndarray:
        return self.buckets.codes(numbers(cells))[cells.index]

    def labels(self) -> list[str]:
        return self.buckets.labels()


@dataclass(frozen=True)
class Number(Column):
    """A real number: its quantile bucket, for any shape, and its standard score, for a smooth trend."""

    buckets: Buckets
    center: float
    spread: float

    role = "number"
    takes_numbers = True
    n_codes = None

    @property
    def size(self) -> int:
        return self.buckets.size + 1

    def encode(self, cells: Cells) -> np.ndarray:
        return numbers(cells).astype(np.float32)[cells.index]

    def expand(self, codes: np.ndarray) -> Expanded:
        scores = np.nan_to_num((codes.astype(np.float64) - self.center) / self.spread).clip(-SLOPE_LIMIT, SLOPE_LIMIT)
        return [(self.buckets.codes(codes), None), (self.buckets.size, scores)]

    def labels(self) -> list[str]:
        return [*self.buckets.labels(), "<standard score>"]


@dataclass(frozen=True)
class Category(Column):
    """One feature for each frequent value."""

    vocabulary: Vocabulary

    role = "category"

    @property
    def size(self) -> int:
        return self.vocabulary.size

    @staticmethod
    def tokens(cells: Cells) -> pa.Array:
        return tokens(cells.distinct)

    def encode(self, cells: Cells) -> Any:
        return self.vocabulary.codes(self.tokens(cells))[cells.index]

    def labels(self) -> list[str]:
        return self.vocabulary.labels()

    def reserved(self) -> list[int]:
        return [MISSING, RARE]


@dataclass(frozen=True)
class Integer(Category):
    """An id or a count, with no guess as to which. A frequent value has its own feature, and every
    value also has a quantile bucket and that bucket's rank. A column of few values needs only the first.
    """

    buckets: Buckets | None

    role = "integer"
    takes_numbers = True

    @property
    def n_buckets(self) -> int:
        return self.buckets.size if self.buckets else 0

    @property
    def first_own(self) -> int:
        return self.n_buckets + 1 if self.buckets else 0

    @property
    def size(self) -> int:
        return self.first_own + self.vocabulary.size

    @property
    def n_codes(self) -> int:
        return max(self.n_buckets, 1) * self.vocabulary.size

    @staticmethod
    def tokens(cells: Cells) -> pa.Array:
        return _whole_numbers(cells)[1]

    def encode(self, cells: Cells) -> np.ndarray:
        values, text = _whole_numbers(cells)
        codes = self.vocabulary.codes(text).astype(np.int64)
        return (codes * self.n_buckets + self.buckets.codes(values) if self.buckets else codes)[cells.index]

    def expand(self, codes: Any) -> Expanded:
        if not self.buckets:
            return [(codes, None)]
        own, bucket = codes // self.n_buckets, codes % self.n_buckets
        is_present = (bucket + self.n_buckets - 1) // self.n_buckets
        rank = is_present * (4 * bucket - 2 * self.n_buckets) / self.n_buckets  # from -2 to 2
        return [(bucket, None), (self.n_buckets, rank), (self.first_own + own, None)]

    def labels(self) -> list[str]:
        return ([*self.buckets.labels(), "<rank>"] if self.buckets else []) + self.vocabulary.labels()

    def reserved(self) -> list[int]:
        return [MISSING, self.first_own + MISSING, self.first_own + RARE]


@dataclass(frozen=True)
class Tags(Category):
    """Any number of categories. Each of a row's n tags has the value 1 / sqrt(n)."""

    role = "tags"

    def encode(self, cells: Cells) -> pa.LargeListArray:
        """Sorted lists of codes, so that the order of the tags cannot matter. No tags is one missing tag."""
        text, owners = tags(cells.distinct)
        without_tags = np.flatnonzero(np.bincount(owners, minlength=len(cells.distinct)) == 0)
        codes = np.append(self.vocabulary.codes(text), np.full(len(without_tags), MISSING, np.int32))
        owners = np.append(owners, without_tags)
        lists = pa.LargeListArray.from_arrays(offsets(np.bincount(owners)), codes[np.lexsort((codes, owners))])
        return lists.take(cells.index)


@dataclass(frozen=True)
class Date(Column):
    """A quantile bucket of time and the weekday, and the hour and the month where the data has them."""

    buckets: Buckets  # of days since 1970
    has_hour: bool
    has_month: bool
    day_first: bool | None

    role = "date"

    @property
    def _parts(self) -> dict[str, int]:
        return {"weekday": 7} | ({"hour": 24} if self.has_hour else {}) | ({"month": 12} if self.has_month else {})

    @property
    def size(self) -> int:
        return self.buckets.size + sum(count + 1 for count in self._parts.values())

    @property
    def n_codes(self) -> int:
        return self.buckets.size * int(np.prod([count + 1 for count in self._parts.values()]))

    def encode(self, cells: Cells) -> np.ndarray:
        seconds = dates.seconds(cells, self.day_first)
        whole = np.nan_to_num(seconds).astype(np.int64)
        month = whole.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12
        codes = self.combine(self.buckets.codes(whole // 86400), whole // 86400, whole // 3600 % 24, month)
        return np.where(np.isnan(seconds), MISSING, codes)[cells.index]

    def combine(self, bucket: Any, day: Any, hour: Any, month: Any) -> Any:
        """One code with a digit for each part, where the digit 0 means missing."""
        parts, code = {"weekday": (day + 3) % 7, "hour": hour, "month": month}, 0  # day 0 was a Thursday
        for name, count in reversed(self._parts.items()):
            code = code * (count + 1) + parts[name] + 1
        return code * self.buckets.size + bucket

    def expand(self, codes: Any) -> Expanded:
        expanded: Expanded = []
        first = 0
        for base in (self.buckets.size, *(count + 1 for count in self._parts.values())):
            expanded.append((first + codes % base, None))
            first, codes = first + base, codes // base
        return expanded

    def labels(self) -> list[str]:
        days = [f"until {np.datetime64(int(edge), 'D')}" for edge in self.buckets.edges]
        parts = [
            f"{name} {i - (name == 'hour') if i else '<missing>'}"
            for name, n in self._parts.items()
            for i in range(n + 1)
        ]
        return ["<missing>", *days, "later", *parts]

    def reserved(self) -> list[int]:
        return list(range(self.size))  # any weekday or hour may be absent from the training rows


ROLES: dict[str, type[Column]] = {kind.role: kind for kind in (Category, Integer, Number, Log, Quantile, Tags, Date)}


def _whole_numbers(cells: Cells) -> tuple[np.ndarray, pa.Array]:
    """Numbers and tokens. Text such as `007` or `u12`, and ids too large for a float, keep their spelling."""
    values, spelled = numbers(cells, allow_text=True), tokens(cells.distinct)
    is_text = np.abs(values) >= MAX_EXACT
    if not is_numeric(cells.distinct):
        is_text |= matches(spelled, ID_LIKE) | (np.isnan(values) & ~is_null(spelled) & ~matches(spelled, NO_NUMBER))
    return values, pc.if_else(is_text, spelled, number_tokens(values, otherwise=NOT_WHOLE))
