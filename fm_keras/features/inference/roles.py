"""Role inference: a list of small steps, of which the first that recognises a column gives its role."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.inference import names
from fm_keras.features.inference.list_detection import SURE_SEPARATORS, share_with
from fm_keras.features.inference.profiler import ColumnProfiler
from fm_keras.features.parsing import dates, lists
from fm_keras.features.parsing.values import (
    ID_LIKE,
    MAX_EXACT,
    NO_NUMBER,
    matches,
    read_numbers,
    read_numbers_among_words,
)

HEAD = 200  # a step tries this many distinct values first, which rules most roles out cheaply


def infer_role(column: ColumnProfiler) -> str:
    """The role of a column that has none yet, from what its profiler has seen."""
    steps = (_no_values, _lists_of_ids, _numbers, _dates, _marked_lists, _lists_of_words)
    head = column.seen.text[:HEAD]
    head = head.filter(~matches(head, NO_NUMBER))
    role = column.role or next(filter(None, (step(column, head) for step in steps)), "category")
    return "date" if _are_timestamps(column, role) else role


def _no_values(column: ColumnProfiler, head: pa.Array) -> str | None:
    return None if len(head) else "category"


LEAST_ID_LISTS = 0.9  # of the distinct values; the rest may be words for a missing list
LEAST_WITH_SEVERAL = 0.2  # of the values or the rows; with fewer, the column is mainly one of single ids
VALUES_TO_RULE_OUT_THOUSANDS = 20  # fewer numbers could all start with three digits by chance
ROWS_OF_A_COMMON_MIX = 50  # with more, a mix of ids can be learnt as a category of its own


def _lists_of_ids(column: ColumnProfiler, head: pa.Array) -> str | None:
    """Tags for cells such as `1,5,7` or `101 105`, unless they are numbers with marks in them."""
    one_id = r"(0|[1-9]\d*)"
    for separator in (", ?", "; ?", r"\^", " "):
        if not matches(head, rf"^{one_id}({separator}{one_id})+$").any():
            continue
        is_list = matches(column.seen.text, rf"^{one_id}({separator}{one_id})*$")
        text = column.seen.text.filter(is_list)
        parts = pc.split_pattern_regex(text, separator)
        lengths = pc.list_value_length(parts).to_numpy()
        if is_list.mean() < LEAST_ID_LISTS or (lengths > 1).mean() < LEAST_WITH_SEVERAL:
            continue
        ids_recur = len(parts.flatten().unique()) < len(text)
        if not read_numbers(text)[1].any():  # they also read as numbers, with marks between the thousands
            lengths_vary = len(text) >= VALUES_TO_RULE_OUT_THOUSANDS and np.ptp(lengths) > 0
            return "tags" if ids_recur and lengths_vary and matches(text, r"^\d{3}(\D+\d{3})*$").all() else None
        if separator == " " and not ids_recur:  # the groups of phone numbers
            return None
        mixes = column.seen.counts[is_list][lengths > 1]
        are_few = mixes.sum() < LEAST_WITH_SEVERAL * column.given_rows
        return "category" if are_few and mixes.mean() > ROWS_OF_A_COMMON_MIX else "tags"
    return None


MOST_WITH_LETTERS = 0.7  # of the head; with more they are words or hexadecimal ids, and need no parsing
SURELY_FRACTIONS = 0.8  # of the head; neither ids nor counts have so many, whatever else the column holds


def _numbers(column: ColumnProfiler, head: pa.Array) -> str | None:
    """Numbers if any has a fraction, and otherwise integers. Those that a float would round are categories."""
    if matches(head, r"(?i)[a-df-z]").mean() > MOST_WITH_LETTERS:
        return None
    values, unreadable, _, _ = read_numbers_among_words(head)
    if (np.nan_to_num(values, posinf=0, neginf=0) % 1 > 0).mean() > SURELY_FRACTIONS:
        return _role_of_fractions(column)
    if (~np.isnan(values) | unreadable).mean() < 0.5:
        return None
    text = column.seen.text
    values, unreadable, _, is_odd = read_numbers_among_words(text)
    if unreadable.any() or not _are_strays(column, is_odd) or matches(text, rf"{ID_LIKE}|^\d{{20,}}$").any():
        return None
    finite = values[np.isfinite(values)]
    if (finite != np.floor(finite)).any() or matches(head, "%$").any():
        return _role_of_fractions(column)
    return "integer" if (np.abs(finite) < MAX_EXACT).all() else "category"


MOST_IMPOSSIBLE_DAYS = 0.02  # of the head; versions and bank codes such as 20-45-77 have more


def _dates(column: ColumnProfiler, head: pa.Array) -> str | None:
    """Dates for text such as `2024-01-31` or `31 Jan 2024`."""
    times = dates.read_times(head)
    if times.is_odd.mean() > 0.5:
        return None
    is_short = matches(head, r"^\d\d[-.]\d\d[-.]\d\d$")
    are_days = times.is_wrong[is_short].sum() <= MOST_IMPOSSIBLE_DAYS * len(head)
    return "date" if are_days and _are_strays(column, dates.odd_values(column.seen.text)) else None


VALUES_FOR_LISTS = 2_000  # more than the head, so that the tags have room to recur
LEAST_MARKED = 0.2  # of the distinct values, since a list of one tag needs no mark
LIST_MARKS = r"""\||^\[(['"\[].*|[\d,\s]*)\]$|^\(['"].*\)$|^\{[^:]*,[^:]*\}$"""


def _marked_lists(column: ColumnProfiler, head: pa.Array) -> str | None:
    """Tags for cells such as `a|b`, and for lists, tuples and sets as Python or SQL prints them."""
    return "tags" if matches(column.seen.text[:VALUES_FOR_LISTS], LIST_MARKS).mean() > LEAST_MARKED else None


MOST_WORDS_PER_VALUE = 0.7  # a few tags make many mixes, whereas each address or sentence brings new words


def _lists_of_words(column: ColumnProfiler, head: pa.Array) -> str | None:
    """Tags if most cells are mixes of a few words that recur, unlike `Paris, France` or sentences."""
    text = column.seen.text[:VALUES_FOR_LISTS]
    for separator in (",", ";", "，", *SURE_SEPARATORS):
        if share_with(text, separator) > 0.5:
            items, owners = lists.tags(text, [separator])
            lengths_vary = np.ptp(np.bincount(owners, minlength=len(text))) > 0
            words_recur = len(items.unique()) < MOST_WORDS_PER_VALUE * len(text)
            if separator in SURE_SEPARATORS or (lengths_vary and words_recur):
                return "tags"
    return None


def _are_timestamps(column: ColumnProfiler, role: str) -> bool:
    """Whether numbers of this role are times after all. Nanoseconds are so large that they first pass for ids."""
    are_numbers = role in ("integer", "number") or (role == "category" and _mostly_match(column, r"^\d{18,19}$"))
    return are_numbers and column.time_unit is not None


def _role_of_fractions(column: ColumnProfiler) -> str:
    """Numbers, or categories for ids with a dot, such as Google Analytics' `512345678.1695000000`."""
    pattern = r"^\d{8,}\.\d" if names.suggests_id(column.name) else r"^\d{8,}\.\d{10}$"  # more than a float holds
    look_like_ids = len(column.seen.text) <= column.given_rows / 2 and _mostly_match(column, pattern)
    return "category" if names.surely_names_id(column.name) or look_like_ids else "number"


def _mostly_match(column: ColumnProfiler, pattern: str) -> bool:
    return len(column.seen.text) > 0 and matches(column.seen.text[:HEAD], pattern).mean() > 0.5


MOST_SLIPS = 0.002  # of the rows; so few may hold anything
MOST_ODD_CODES = 0.01  # of the rows, for values with digits such as `4+`, which may well be categories
MOST_ODD_WORDS, MANY_WORDS = 0.05, 10  # the share of the rows, and how many such words as `unknown` they may use
FEW_WORDS, FEW_VALUES = 3, 16  # beside more regular values than a scale has, a few words can only mean missing


def _are_strays(column: ColumnProfiler, is_odd: np.ndarray) -> bool:
    """Whether the odd values are slips or words for "no value", and not categories in their own right."""
    odd_rows, odd_values, rows = column.seen.counts[is_odd].sum(), is_odd.sum(), column.given_rows
    if not odd_values:
        return True
    regular_values = len(is_odd) - odd_values
    if regular_values < 2:
        return False
    if odd_rows <= max(MOST_SLIPS * rows, 1):
        return True
    are_few_among_many = odd_values <= FEW_WORDS and regular_values > FEW_VALUES
    if matches(column.seen.text.filter(is_odd), r"\d").any():
        return odd_rows <= MOST_ODD_CODES * rows and are_few_among_many
    return (odd_rows <= MOST_ODD_WORDS * rows and odd_values <= MANY_WORDS) or are_few_among_many
