"""The roles that a column can have. Each fitted column is one field.

`encode` gives one code a row, which is what an encoded frame shows. `expand` turns codes into
entries with plain arithmetic, so that it runs on NumPy arrays and in the exported graph alike.

A keyword-only field is a way of reading that came after format 1. Its default is what format 1 did, and is not saved.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from fm_keras.compat import format_1_dates
from fm_keras.core.entries import offsets
from fm_keras.features.encoders.coding import MISSING, RARE, Buckets, Vocabulary
from fm_keras.features.encoders.groups import VALUES
from fm_keras.features.parsing import dates, lists
from fm_keras.features.parsing.time_numbers import DAY, HOUR, month_of
from fm_keras.features.parsing.values import (
    numbers,
    numbers_among_words,
    read_numbers_among_words,
    tokens,
    whole_tokens,
)
from fm_keras.io.cells import Cells

Expanded = list[tuple[Any, Any]]  # for each entry of a row: ids within the column, and values or None for 1
SLOPE_LIMIT = 5.0
THURSDAY = 3  # the weekday of 1970-01-01
NOT_A_DATE = "is not a date such as 2024-01-31, or a time such as 2024-01-31T09:30:00-08:00."


class Encoded(NamedTuple):
    """The code of each row of a column, and a mask of the distinct values that could not be read."""

    codes: Any
    is_odd: np.ndarray | None = None  # the distinct values that made no sense in this role, and count as missing


@dataclass(frozen=True)
class Column:
    """The fitted encoder of one column. Each role is a subclass."""

    name: str

    role: ClassVar[str]

    @property
    def takes_numbers(self) -> bool:
        """Whether the export takes numbers for this column, and not text."""
        return False

    @property
    def size(self) -> int:
        """The number of features."""
        raise NotImplementedError

    @property
    def n_codes(self) -> int | None:
        """The number of codes, or None if the encoded column holds real numbers."""
        return self.size

    def encode(self, cells: Cells) -> Encoded:
        """The code of each row. A cell that the role cannot take is an error that names its row."""
        raise NotImplementedError

    def expand(self, codes: Any) -> Expanded:
        """The entries that these codes stand for. By default a code is the id of a one-hot feature."""
        return [(codes, None)]

    def labels(self) -> list[str]:
        """A name for each feature."""
        raise NotImplementedError

    def groups(self) -> dict[str, int]:
        """The size of each feature group by its kind, in their order. The kind of an ordered one ends in `buckets`."""
        return {VALUES: self.size}

    def prior_groups(self) -> dict[str, int]:
        """The size of each set of features that share a prior. By default those are the feature groups."""
        return self.groups()

    def reserved(self) -> list[int]:
        """The ids within the column of the features that training may never see."""
        return [MISSING]

    def magnitudes(self, text: pa.Array) -> np.ndarray | None:
        """A number for each token, or NaN, if the role puts values in an order. It refuses nothing."""
        return None


@dataclass(frozen=True)
class Numeric(Column):
    """The base of the roles that read one number a cell. With `skips_words`, a word counts as missing."""

    _: KW_ONLY
    skips_words: bool = False

    @property
    def takes_numbers(self) -> bool:
        return True

    def read(self, cells: Cells) -> tuple[np.ndarray, np.ndarray | None]:
        """The number of each distinct value, and with `skips_words` a mask of the words among them."""
        return numbers_among_words(cells) if self.skips_words else (numbers(cells), None)

    def magnitudes(self, text: pa.Array) -> np.ndarray:
        return read_numbers_among_words(text)[0]


@dataclass(frozen=True)
class Log(Numeric):
    """One feature, whose value is log(1 + x), or -1 for x <= -1. Missing is 0."""

    role = "log"
    size = 1
    n_codes = None

    def encode(self, cells: Cells) -> Encoded:
        values, is_odd = self.read(cells)
        x = np.where(np.isnan(values), 0, values)
        return Encoded(np.where(x > -1, np.log1p(np.where(x > -1, x, 0)), -1)[cells.index], is_odd)

    def expand(self, codes: Any) -> Expanded:
        return [(0, codes)]

    def labels(self) -> list[str]:
        return ["<log value>"]

    def reserved(self) -> list[int]:
        return []


@dataclass(frozen=True)
class Quantile(Numeric):
    """A number as its quantile bucket."""

    buckets: Buckets

    role = "quantile"

    @property
    def size(self) -> int:
        return self.buckets.size

    def encode(self, cells: Cells) -> Encoded:
        values, is_odd = self.read(cells)
        return Encoded(self.buckets.codes(values)[cells.index], is_odd)

    def labels(self) -> list[str]:
        return self.buckets.labels()

    def groups(self) -> dict[str, int]:
        return {"buckets": self.size}

    def prior_groups(self) -> dict[str, int]:
        return {VALUES: self.size}


@dataclass(frozen=True)
class Number(Numeric):
    """A real number: its quantile bucket, for any shape, and its standard score, for a smooth trend."""

    buckets: Buckets
    center: float
    spread: float

    role = "number"
    n_codes = None

    @property
    def size(self) -> int:
        return self.buckets.size + 1

    def encode(self, cells: Cells) -> Encoded:
        values, is_odd = self.read(cells)
        return Encoded(values.astype(np.float32)[cells.index], is_odd)

    def expand(self, codes: np.ndarray) -> Expanded:
        scores = _standard_scores(codes, self.center, self.spread)
        return [(self.buckets.codes(codes), None), (self.buckets.size, scores)]

    def labels(self) -> list[str]:
        return [*self.buckets.labels(), "<standard score>"]

    def groups(self) -> dict[str, int]:
        return {"buckets": self.buckets.size, "slope": 1}


@dataclass(frozen=True)
class Category(Column):
    """A one-hot column, with a feature for each frequent value or for each hash bucket."""

    vocabulary: Vocabulary

    role = "category"

    @property
    def size(self) -> int:
        return self.vocabulary.size

    def items(self, text: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """The tokens to look up for these cells' text, and the position of the cell that each came from."""
        return text, np.arange(len(text))

    def encode(self, cells: Cells) -> Encoded:
        return Encoded(self.value_codes(cells.distinct).take(cells.index))

    def value_codes(self, values: pa.Array) -> np.ndarray:
        """The vocabulary's code for the token of each raw value."""
        codes = self.vocabulary.number_codes(values)
        return self.vocabulary.codes(tokens(values)) if codes is None else codes

    def own_codes(self, codes: Any) -> Any:
        """The vocabulary's codes within those that `encode` gave."""
        return codes

    def labels(self) -> list[str]:
        return self.vocabulary.labels()

    def reserved(self) -> list[int]:
        return [MISSING, RARE]


@dataclass(frozen=True)
class Integer(Category, Numeric):
    """Whole numbers, with no guess as to whether they are ids or counts.

    A frequent value has its own feature, and every value also has a quantile bucket and that bucket's rank.
    A column of low cardinality needs only the first.
    """

    buckets: Buckets | None

    role = "integer"

    @property
    def n_buckets(self) -> int:
        return self.buckets.size if self.buckets else 0

    @property
    def first_own(self) -> int:
        """The id within the column at which the vocabulary's features start."""
        return self.n_buckets + 1 if self.buckets else 0

    @property
    def size(self) -> int:
        return self.first_own + self.vocabulary.size

    @property
    def n_codes(self) -> int:
        return max(self.n_buckets, 1) * self.vocabulary.size

    def items(self, text: pa.Array) -> tuple[pa.Array, np.ndarray]:
        return whole_tokens(text, self.magnitudes(text), keeps_words=not self.skips_words), np.arange(len(text))

    def encode(self, cells: Cells) -> Encoded:
        values, is_odd = self.read(cells) if self.skips_words else (numbers(cells, allow_text=True), None)
        codes = self.vocabulary.number_codes(cells.distinct)
        if codes is None:
            codes = self.vocabulary.codes(whole_tokens(cells.distinct, values, keeps_words=not self.skips_words))
        codes = codes.astype(np.int64)
        if self.buckets:
            codes = codes * self.n_buckets + self.buckets.codes(values)
        return Encoded(codes.take(cells.index), is_odd)

    def own_codes(self, codes: Any) -> Any:
        return codes // max(self.n_buckets, 1)

    def expand(self, codes: Any) -> Expanded:
        if not self.buckets:
            return [(codes, None)]
        count = self.n_buckets
        own = codes // count
        bucket = codes - own * count
        return [(bucket, None), (count, self._ranks[bucket]), (self.first_own + own, None)]

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Each bucket's place, from -2 to 2. That of a missing number is 0."""
        buckets, count = np.arange(self.n_buckets), self.n_buckets
        return (buckets > 0) * (4 * buckets - 2 * count) / count

    def labels(self) -> list[str]:
        return ([*self.buckets.labels(), "<rank>"] if self.buckets else []) + self.vocabulary.labels()

    def groups(self) -> dict[str, int]:
        return ({"buckets": self.n_buckets, "slope": 1} if self.buckets else {}) | {VALUES: self.vocabulary.size}

    def reserved(self) -> list[int]:
        return [MISSING, self.first_own + MISSING, self.first_own + RARE]


@dataclass(frozen=True)
class Tags(Category):
    """A multi-hot column, with any number of categories a row. Each of a row's n tags has the value 1 / sqrt(n)."""

    _: KW_ONLY
    separators: list[str] | None = None
    keeps_marks: bool = False  # brackets and quotes, as in `Amelie [2001]`

    role = "tags"

    def items(self, text: pa.Array) -> tuple[pa.Array, np.ndarray]:
        found, owners = lists.tags(text, self.separators, self.keeps_marks)
        is_visible = self.vocabulary.keys(found).is_valid()
        return found.filter(is_visible), owners[is_visible.to_numpy(zero_copy_only=False)]

    def encode(self, cells: Cells) -> Encoded:
        """A list of codes for each row, sorted so that the order cannot matter. No tags is one missing tag."""
        if self.separators is not None:
            cells = cells.flattened()
        text, owners = self.items(cells.distinct)
        without_tags = np.flatnonzero(np.bincount(owners, minlength=len(cells.distinct)) == 0)
        codes = np.append(self.vocabulary.codes(text), np.full(len(without_tags), MISSING, np.int32))
        owners = np.append(owners, without_tags)
        by_value = pa.LargeListArray.from_arrays(offsets(np.bincount(owners)), codes[np.lexsort((codes, owners))])
        return Encoded(by_value.take(cells.index))


@dataclass(frozen=True)
class Vector(Column):
    """A fixed number of real numbers, such as an embedding: a flag if it is missing, and each one's standard score.

    In a short vector each number also has a quantile bucket, just as a column of its own would.
    """

    centers: list[float]
    spreads: list[float]
    edges: list[list[float]]  # of each number's buckets; empty for a long vector
    scale: float  # of the scores, so that a long vector does not drown the other columns

    role = "vector"
    n_codes = None

    @property
    def takes_numbers(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return len(self.centers)

    @cached_property
    def buckets(self) -> list[Buckets]:
        return [Buckets(edges) for edges in self.edges]

    @cached_property
    def first_buckets(self) -> np.ndarray:
        """The id at which each number's buckets start, and last the number of features."""
        return 1 + self.width + offsets(np.array([buckets.size for buckets in self.buckets], np.int64))

    @property
    def size(self) -> int:
        return int(self.first_buckets[-1])

    def encode(self, cells: Cells) -> Encoded:
        return Encoded(lists.vectors(cells, self.width))

    def expand(self, codes: np.ndarray) -> Expanded:
        scores = self.scale * _standard_scores(codes, np.array(self.centers), np.array(self.spreads))
        expanded: Expanded = [(MISSING, np.isnan(codes).all(axis=1))]
        expanded += [(1 + i, scores[:, i]) for i in range(self.width)]
        expanded += [
            (self.first_buckets[i] + buckets.codes(codes[:, i]), None) for i, buckets in enumerate(self.buckets)
        ]
        return expanded

    def labels(self) -> list[str]:
        scores = [f"[{i}] <standard score>" for i in range(self.width)]
        ranges = [f"[{i}] {label}" for i, buckets in enumerate(self.buckets) for label in buckets.labels()]
        return ["<missing>", *scores, *ranges]

    def prior_groups(self) -> dict[str, int]:
        return {"slope": 1 + self.width, "buckets": self.size - 1 - self.width}

    def groups(self) -> dict[str, int]:
        return {"slope": 1 + self.width} | {f"{i}:buckets": buckets.size for i, buckets in enumerate(self.buckets)}

    def reserved(self) -> list[int]:
        return [MISSING, *self.first_buckets[:-1].tolist()]

    def magnitudes(self, text: pa.Array) -> np.ndarray:
        lengths, values, _ = lists.read_vectors(text)
        return np.fmax.reduce(lists.as_matrix(lengths, values, self.width), axis=1).astype(np.float64)


@dataclass(frozen=True)
class Date(Column):
    """A quantile bucket of time and the weekday, and the hour and the month where the data has them."""

    buckets: Buckets  # of days since 1970
    has_hour: bool
    has_month: bool
    day_first: bool | None
    _: KW_ONLY
    calendar: dates.Calendar | None = None

    role = "date"

    @property
    def takes_numbers(self) -> bool:
        return self.calendar is not None and self.calendar.unit is not None

    @property
    def _cycles(self) -> dict[str, int]:
        parts = {"weekday": 7}
        if self.has_hour:
            parts["hour"] = 24
        if self.has_month:
            parts["month"] = 12
        return parts

    @property
    def size(self) -> int:
        return self.buckets.size + sum(count + 1 for count in self._cycles.values())

    @property
    def n_codes(self) -> int:
        return self.buckets.size * int(np.prod([count + 1 for count in self._cycles.values()]))

    def encode(self, cells: Cells) -> Encoded:
        if self.calendar is None:
            seconds, is_odd = format_1_dates.seconds(cells, self.day_first), None
        else:
            times = dates.read_times(cells.distinct, self.day_first, self.calendar)
            advice = "Save dates as 2024-01-31."
            cells.refuse(times.is_ambiguous, f"could have the year, the day or the month first. {advice}")
            cells.refuse(times.is_wrong, NOT_A_DATE)
            seconds, is_odd = times.seconds, times.is_odd
        is_missing = np.isnan(seconds)
        whole = np.where(is_missing, 0, seconds).astype(np.int64)
        codes = self.combine(self.buckets.codes(whole // DAY), whole)
        return Encoded(np.where(is_missing, MISSING, codes)[cells.index], is_odd)

    def magnitudes(self, text: pa.Array) -> np.ndarray:
        return dates.read_times(text, self.day_first, self.calendar).seconds

    def combine(self, bucket: Any, seconds: Any) -> Any:
        """The code of each time, which has a digit for the bucket and for each cycle. The digit 0 means missing."""
        day, code = seconds // DAY, 0
        for name, count in reversed(self._cycles.items()):
            steps = month_of(day) if name == "month" else seconds // HOUR if name == "hour" else day + THURSDAY
            code = code * (count + 1) + steps % count + 1
        return code * self.buckets.size + bucket

    def expand(self, codes: Any) -> Expanded:
        expanded: Expanded = []
        first = 0
        for base in (self.buckets.size, *(count + 1 for count in self._cycles.values())):
            expanded.append((first + codes % base, None))
            first, codes = first + base, codes // base
        return expanded

    def labels(self) -> list[str]:
        days = [f"until {np.datetime64(int(edge), 'D')}" for edge in self.buckets.edges]
        parts = []
        for name, count in self._cycles.items():
            first = 0 if name == "hour" else 1
            parts += [f"{name} <missing>", *(f"{name} {first + i}" for i in range(count))]
        return ["<missing>", *days, "later", *parts]

    def prior_groups(self) -> dict[str, int]:
        return {"trend": self.buckets.size, VALUES: self.size - self.buckets.size}

    def groups(self) -> dict[str, int]:
        return {"buckets": self.buckets.size} | {name: count + 1 for name, count in self._cycles.items()}

    def reserved(self) -> list[int]:
        return list(range(self.size))  # any weekday or hour may be absent from the training rows


ROLES: dict[str, type[Column]] = {
    kind.role: kind for kind in (Category, Integer, Number, Log, Quantile, Tags, Vector, Date)
}


def _standard_scores(values: np.ndarray, center: Any, spread: Any) -> np.ndarray:
    scores = ((values.astype(np.float64) - center) / spread).clip(-SLOPE_LIMIT, SLOPE_LIMIT)
    return np.where(np.isnan(scores), 0, scores)
