"""What a column's values show about it: its role, its list separator, its unit of time."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.inference import names
from fm_keras.features.inference.sketches import lowest, sample_priorities
from fm_keras.features.parsing import dates, lists, time_numbers
from fm_keras.features.parsing.time_numbers import DIGIT_FORMS, PER_SECOND, YEAR
from fm_keras.features.parsing.values import (
    ID_LIKE,
    MAX_EXACT,
    NO_NUMBER,
    is_null,
    matches,
    read_numbers,
    read_numbers_among_words,
    tokens,
)
from fm_keras.io.cells import ITEM_BREAK, Cells

HEAD = 200  # this many values rule most roles out cheaply
_ONLY_SEPARATORS = ["^", "\t", "\x01", "\x02", "\x03"]  # which text has no other use for
_POSSIBLE_SEPARATORS = ["/", "、", "#", "~", "+", "&", ":", " ", "-", "_"]
_LIST_MARKS = r"""\||^\[(['"\[].*|[\d,\s]*)\]$|^\(['"].*\)$|^\{[^:]*,[^:]*\}$"""


class TokenCounts(NamedTuple):
    """A column's distinct tokens, how often each occurred, and how many rows had any."""

    text: pa.Array
    counts: np.ndarray
    rows: int


def infer_role(seen: TokenCounts) -> str:
    """The role of a column, unless its numbers turn out to be times."""
    is_given = ~matches(seen.text[:HEAD], NO_NUMBER)
    head = seen.text[:HEAD].filter(is_given)
    if not len(head):
        return "category"
    if role := _role_of_id_lists(head, seen) or _numeric_role(head, seen):
        return role
    if _are_dates(head, seen):
        return "date"
    some = seen.text[: 10 * HEAD]
    return "tags" if matches(some, _LIST_MARKS).mean() > 0.2 or _are_lists_of_words(some) else "category"


def _numeric_role(head: pa.Array, seen: TokenCounts) -> str | None:
    if matches(head, r"(?i)[a-df-z]").mean() > 0.7:  # words, and ids in hex
        return None
    values, unreadable, _, _ = read_numbers_among_words(head)
    if (np.nan_to_num(values, posinf=0, neginf=0) % 1 > 0).mean() > 0.8:
        return "number"
    if (~np.isnan(values) | unreadable).mean() < 0.5:
        return None
    values, unreadable, _, is_odd = read_numbers_among_words(seen.text)
    if unreadable.any() or not _are_strays(is_odd, seen) or matches(seen.text, rf"{ID_LIKE}|^\d{{20,}}$").any():
        return None
    finite = values[np.isfinite(values)]
    if (finite != np.floor(finite)).any() or matches(head, "%$").any():
        return "number"
    return "integer" if (np.abs(finite) < MAX_EXACT).all() else "category"


def _are_dates(head: pa.Array, seen: TokenCounts) -> bool:
    times = dates.read_times(head)
    if times.is_odd.mean() > 0.5:
        return False
    is_short = matches(head, r"^\d\d[-.]\d\d[-.]\d\d$")  # as versions and bank codes are too
    return times.is_wrong[is_short].sum() <= 0.02 * len(head) and _are_strays(dates.odd_values(seen.text), seen)


def _are_strays(is_odd: np.ndarray, seen: TokenCounts) -> bool:
    """Whether the odd values are slips or a word for "no value", and not categories in their own right."""
    odd_rows, odd_values = seen.counts[is_odd].sum(), is_odd.sum()
    if not odd_values:
        return True
    regular_values = len(is_odd) - odd_values
    if regular_values < 2:
        return False
    if odd_rows <= max(0.002 * seen.rows, 1):
        return True
    if matches(seen.text.filter(is_odd), r"\d").any():  # such as 4+ or A123
        return odd_rows <= 0.01 * seen.rows and odd_values <= 3 and regular_values > 16
    return (odd_rows <= 0.05 * seen.rows and odd_values <= 10) or (odd_values <= 3 and regular_values > 16)


def _role_of_id_lists(head: pa.Array, seen: TokenCounts) -> str | None:
    """A role if the cells are such as `1,5,7` or `101 105`, and not numbers with marks in them."""
    one_id = r"(0|[1-9]\d*)"
    for separator in (", ?", "; ?", r"\^", " "):
        if not matches(head, rf"^{one_id}({separator}{one_id})+$").any():
            continue
        is_list = matches(seen.text, rf"^{one_id}({separator}{one_id})*$")
        text = seen.text.filter(is_list)
        parts = pc.split_pattern_regex(text, separator)
        lengths = pc.list_value_length(parts).to_numpy()
        if is_list.mean() < 0.9 or (lengths > 1).mean() < 0.2:
            continue
        ids_recur = len(parts.flatten().unique()) < len(text)
        if not read_numbers(text)[1].any():  # real thousands would not all start with three digits
            lengths_vary = len(text) >= 20 and np.ptp(lengths) > 0
            return "tags" if ids_recur and lengths_vary and matches(text, r"^\d{3}(\D+\d{3})*$").all() else None
        if separator == " " and not ids_recur:  # the groups of phone numbers
            return None
        rows_with_several = seen.counts[is_list][lengths > 1]
        are_a_few_common_mixes = rows_with_several.sum() < 0.2 * seen.rows and rows_with_several.mean() > 50
        return "category" if are_a_few_common_mixes else "tags"
    return None


def _are_lists_of_words(text: pa.Array) -> bool:
    """Whether the cells are mixes of a few words that recur, unlike `Paris, France` or sentences."""
    for separator in (",", ";", "，", *_ONLY_SEPARATORS):
        if pc.match_substring(text, separator).to_numpy(zero_copy_only=False).mean() > 0.5:
            items, owners = lists.tags(text, [separator])
            lengths_vary = np.ptp(np.bincount(owners, minlength=len(text))) > 0
            if separator in _ONLY_SEPARATORS or (lengths_vary and len(items.unique()) < 0.7 * len(text)):
                return True
    return False


def find_separators(text: pa.Array) -> list[str]:
    """The usual separators, and one more if these cells of tags use it."""
    text = text[: 50 * HEAD]
    if not len(text):
        return lists.USUAL_SEPARATORS

    def share(separator: str) -> float:
        return pc.match_substring(text, separator).to_numpy(zero_copy_only=False).mean()

    def distinct_tags(separator: str) -> int:
        return len(lists.tags(text, [*lists.USUAL_SEPARATORS, separator])[0].unique())

    found = [separator for separator in _ONLY_SEPARATORS if share(separator) >= 0.05]
    is_split_already = (np.bincount(lists.tags(text, lists.USUAL_SEPARATORS)[1], minlength=len(text)) > 1).mean() > 0.1
    if not found and not is_split_already and not matches(text, r"""^\[['"]""").any():
        found = [separator for separator in _POSSIBLE_SEPARATORS if share(separator) >= 0.2]
        # The true separator leaves few tags, which recur. One inside words, as in `Sci-Fi` or `a_1`, adds to them.
        found = [mark for mark in found if distinct_tags(mark) < len(text) or (mark == " " and share(mark) > 0.5)]
    return [*lists.USUAL_SEPARATORS, min(found, key=distinct_tags)] if found else lists.USUAL_SEPARATORS


def holds_vectors(cells: Cells, rows: np.ndarray) -> bool:
    """Whether the given rows hold equally many numbers, which are measurements and not ids."""
    text = tokens(cells.take(rows).flattened().distinct).drop_null()
    if not matches(text[:20], rf"\d\.?[\s,;|^{ITEM_BREAK}]+[-+.\d]").any():
        return False
    if matches(text, r"^\(.*\]$|^\[.*\)$").any():  # intervals, as `pd.cut` makes them
        return False
    lengths, values, has_words = lists.read_vectors(text)
    width = usual_length(lengths[~has_words])
    if width < 2 or (~has_words & (lengths == width)).sum() < 0.9 * (lengths > 0).sum():
        return False
    if not cells.holds_lists and (~np.isnan(read_numbers_among_words(text)[0])).mean() > 0.5:
        return False  # such as 1,234.5
    values = values[np.isfinite(values)]
    are_flags = width > 2 and set(np.unique(values)) == {0, 1}
    return bool((values % 1 > 0).any() or (values < -1).any() or are_flags)


def usual_length(lengths: np.ndarray) -> int:
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())


def are_huge_numbers(seen: TokenCounts) -> bool:
    """As nanoseconds are, which would otherwise pass for ids."""
    return bool(len(seen.text)) and matches(seen.text[:HEAD], r"^\d{18,19}$").mean() > 0.5


def are_dotted_ids(name: str, seen: TokenCounts) -> bool:
    """Whether numbers with a fraction are ids, as Google Analytics' `512345678.1695000000` is."""
    if names.surely_names_id(name):
        return True
    pattern = r"^\d{8,}\.\d" if names.suggests_id(name) else r"^\d{8,}\.\d{10}$"  # more digits than a float has
    return 0 < len(seen.text) <= seen.rows / 2 and matches(seen.text[:HEAD], pattern).mean() > 0.5


def time_unit(name: str, sample: pa.Array, is_declared: bool) -> str | None:
    """The unit in which a sample of a column's rows are times, if they are times written as numbers.

    Ids and amounts can look the same, and lose much if taken for times. So only a name or a declaration makes them so.
    """
    if not (is_declared or names.suggests_time(name)):
        return None
    if not matches(sample[:: max(len(sample) // HEAD, 1)], r"^-?\d{6}|e\+").any():
        return None
    counted = pc.value_counts(sample.drop_null())
    values = read_numbers_among_words(counted.field("values"))[0]
    is_given = ~time_numbers.means_no_time(dates.whole(values))
    values, counts = values[is_given], counted.field("counts").to_numpy()[is_given]
    for unit in (*DIGIT_FORMS, *PER_SECOND):
        seconds, is_valid = time_numbers.seconds_in(unit, dates.whole(values))
        years = 1970 + seconds / YEAR
        is_valid &= (years < 2070) & (years >= 1980 if unit in PER_SECOND else (years >= 1900) & (values % 1 == 0))
        if is_valid.any() and counts[~is_valid].sum() <= 0.01 * counts.sum():
            return unit
    if is_declared and len(values):  # such as dates of birth around 1970: the coarsest unit that stays within reason
        return next((unit for unit, count in PER_SECOND.items() if np.median(abs(values)) < 300 * YEAR * count), None)
    return None


def some_given_rows(cells: Cells) -> np.ndarray:
    """A few rows from all over the column that are not empty. Only if those tried all are, every row is looked at."""
    rows = lowest(sample_priorities(0, len(cells)), HEAD)
    rows = rows[_is_given(cells.take(rows))]
    return rows if len(rows) else np.flatnonzero(_is_given(cells))[:HEAD]


def _is_given(cells: Cells) -> np.ndarray:
    cells = cells.flattened()
    return ~is_null(tokens(cells.distinct))[cells.index]
