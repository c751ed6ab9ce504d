"""Made-up values for each column, on which an export is compared with its model."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fm_keras.features.encoders.coding import RESERVED, Vocabulary
from fm_keras.features.encoders.columns import Category, Column, Date, Tags, Vector
from fm_keras.features.encoders.history import History
from fm_keras.features.inference.combinations import SEPARATOR, Combination
from fm_keras.features.parsing import time_numbers
from fm_keras.features.parsing.time_numbers import DAY, HOUR
from fm_keras.features.parsing.values import MAX_EXACT, matches

# The ids that two readers are likeliest to take differently: padded, long, dotted, negative, marked, or not in ASCII.
AWKWARD_IDS = (r"^[0+]\d", r"\d{16}", r"\d\.\d", r"^-", r"""[][(){}'"]""", r"[|,;^\s]", r"[^\x00-\x7f]")
MOST_EDGES = 6  # so that a column has no more values than there are rows


def made_up_rows(columns: Sequence[Column], combinations: Sequence[Combination], rows: int) -> dict[str, list[Any]]:
    """By column, values as a request holds them. The first row is typical, and the second has every value missing."""
    values = {}
    for position, column in enumerate(columns):
        choices, missing = _choices(column), np.nan if column.takes_numbers else ""
        choices.insert(1, [missing] * column.width if isinstance(column, Vector) else missing)
        values[column.name] = [choices[(row + row // len(choices) * position) % len(choices)] for row in range(rows)]
    by_name = {column.name: column for column in columns if isinstance(column, Category)}
    for row, combination in enumerate(combinations, 1):  # whose tokens values that are chosen one by one never meet
        for token in combination.vocabulary.tokens[:1]:
            for name, code in zip(combination.of, map(int, token.split(SEPARATOR)), strict=True):
                text = by_name[name].vocabulary.tokens[code - RESERVED] if code >= RESERVED else ""
                values[name][-row] = _exact_number(text) if by_name[name].takes_numbers else text
    return values


def _choices(column: Column) -> list[Any]:
    """Known and unseen values, a typical one first."""
    if isinstance(column, Date):
        return _times(column)
    if isinstance(column, Vector):
        centers, spreads = np.array(column.centers), np.array(column.spreads)
        return [_short(centers + step * spreads) for step in (0.1, -1, 9)]
    known = known_ids(column.vocabulary) if isinstance(column, Category) else []
    if column.takes_numbers:
        buckets = getattr(column, "buckets", None)
        edges = _some(buckets.edges[len(buckets.edges) // 2 :] if buckets else [])
        whole = [number for number in map(_exact_number, known) if not np.isnan(number)]
        usual = [number for number in _short(edges) if not isinstance(column, Category) or abs(number) < 1e15]
        return [*whole, *usual, 1.0, 0.5, -3.0, 987654.0]
    others = ["unseen value", *(token.upper() for token in known[:1]), "Ｃafé\u00a0", "007"]
    if isinstance(column, Tags):
        padding = column.padding or [] if isinstance(column, History) else []
        separator = (column.separators or ["|"])[0]
        return [separator.join(known[:3]), *known, separator.join([*others, *padding])]
    return [*known, *others]


def known_ids(vocabulary: Vocabulary) -> list[str]:
    """The commonest tokens, one of each awkward kind, and one that a reader has stripped to its bare form."""
    tokens = pa.array(vocabulary.tokens, pa.string())
    awkward = [token for pattern in AWKWARD_IDS for token in tokens.filter(matches(tokens, pattern))[:1].to_pylist()]
    bare = vocabulary.lookup_table[0][len(tokens) :][:1].to_pylist()
    return list(dict.fromkeys([*vocabulary.tokens[:3], *awkward, *bare]))


def _exact_number(token: str) -> float:
    """The whole number that a token spells, or NaN if a request cannot carry it."""
    return float(token) if re.fullmatch(r"-?[0-9]+", token) and abs(float(token)) < MAX_EXACT else np.nan


def _some(edges: list[float]) -> list[float]:
    return edges[:: len(edges) // MOST_EDGES + 1]


def _short(numbers: Any) -> list[float]:
    """The numbers, with no more digits than float32 has."""
    return [float(str(np.float32(number))) for number in numbers]


def _times(column: Date) -> list[Any]:
    days = [int(day) for day in _some(column.buckets.edges)]
    days.append(column.calendar.span[1] // DAY if column.calendar else 20000)
    times = [np.datetime64(day * DAY + 3 * i % 24 * HOUR + 1800, "s") for i, day in enumerate(days)]
    if column.calendar is None or column.calendar.unit is None:
        return [*map(str, times), f"{times[-1]}-08:00"]
    return [_as_number(time, column.calendar.unit) for time in times]


def _as_number(time: np.datetime64, unit: str) -> float:
    if unit in time_numbers.PER_SECOND:
        return float(time.astype(np.int64)) * time_numbers.PER_SECOND[unit]
    digits = "".join(filter(str.isdigit, str(time)))
    first = 0 if unit.startswith("YYYY") else 2
    return float(digits[first : first + len(unit)])
