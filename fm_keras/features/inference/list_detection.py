"""Tells vectors from other cells, and finds the separator between a column's tags."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.inference.sketches import lowest, sample_priorities
from fm_keras.features.parsing import lists
from fm_keras.features.parsing.values import is_null, is_numeric, matches, read_numbers_among_words, tokens
from fm_keras.io.cells import ITEM_BREAK, Cells

ROWS_TRIED = 200  # the role is needed before the column is profiled, so a small sample must do
ROWS_TRIED_FIRST = 20  # if none of these has two numbers side by side, nothing is parsed
LEAST_OF_ONE_LENGTH = 0.9  # of the rows; the rest are faults, which the encoder names

SURE_SEPARATORS = ["^", "\t", "\x01", "\x02", "\x03"]  # text has no other use for these
POSSIBLE_SEPARATORS = ["/", "、", "#", "~", "+", "&", ":", " ", "-", "_"]
CELLS_FOR_SEPARATOR = 10_000  # this bounds the time, since each candidate splits them all
LEAST_WITH_SURE, LEAST_WITH_POSSIBLE = 0.05, 0.2  # of the cells; a mark that words have too must be commoner
SPLIT_ALREADY = 0.1  # if the usual separators split this share of the cells, other marks belong to the tags


def role_of_lists(cells: Cells) -> str | None:
    """The role `vector` for equally long lists of measurements, `tags` for other real lists, and otherwise None."""
    if not cells.holds_lists and (is_numeric(cells.distinct) or pa.types.is_temporal(cells.distinct.type)):
        return None
    rows = lowest(sample_priorities(0, len(cells)), ROWS_TRIED)
    rows = rows[_is_given(cells.take(rows))]
    if not len(rows):  # only a column that is nearly empty is searched whole
        rows = np.flatnonzero(_is_given(cells))[:ROWS_TRIED]
    if _are_vectors(cells.take(rows)):
        return "vector"
    return "tags" if cells.holds_lists and len(rows) else None


def usual_length(lengths: np.ndarray) -> int:
    """The commonest length above 0, or 0 if all lists are empty."""
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())


def share_with(text: pa.Array, mark: str) -> float:
    """The share of the cells that hold this mark."""
    return pc.match_substring(text, mark).to_numpy(zero_copy_only=False).mean()


def find_separators(text: pa.Array) -> list[str]:
    """The usual separators of tags, and one more if these cells use it."""
    text = text[:CELLS_FOR_SEPARATOR]
    if not len(text):
        return lists.USUAL_SEPARATORS

    def cardinality(separator: str) -> int:
        return len(lists.tags(text, [*lists.USUAL_SEPARATORS, separator])[0].unique())

    found = [mark for mark in SURE_SEPARATORS if share_with(text, mark) >= LEAST_WITH_SURE]
    lengths = np.bincount(lists.tags(text, lists.USUAL_SEPARATORS)[1], minlength=len(text))
    if not found and (lengths > 1).mean() <= SPLIT_ALREADY and not matches(text, r"""^\[['"]""").any():
        found = [mark for mark in POSSIBLE_SEPARATORS if share_with(text, mark) >= LEAST_WITH_POSSIBLE]
        # The true separator leaves few tags, which recur. One inside words, as in `Sci-Fi` or `a_1`, adds to them.
        mostly_spaced = share_with(text, " ") > 0.5
        found = [mark for mark in found if cardinality(mark) < len(text) or (mark == " " and mostly_spaced)]
    return [*lists.USUAL_SEPARATORS, min(found, key=cardinality)] if found else lists.USUAL_SEPARATORS


def _is_given(cells: Cells) -> np.ndarray:
    cells = cells.flattened()
    return ~is_null(tokens(cells.distinct))[cells.index]


def _are_vectors(cells: Cells) -> bool:
    """Whether the cells hold equally many numbers, which are measurements and not ids."""
    text = tokens(cells.flattened().distinct).drop_null()
    if not matches(text[:ROWS_TRIED_FIRST], rf"\d\.?[\s,;|^{ITEM_BREAK}]+[-+.\d]").any():
        return False
    if matches(text, r"^\(.*\]$|^\[.*\)$").any():  # intervals, as `pd.cut` makes them
        return False
    lengths, values, has_words = lists.read_vectors(text)
    width = usual_length(lengths[~has_words])
    if width < 2 or (~has_words & (lengths == width)).sum() < LEAST_OF_ONE_LENGTH * (lengths > 0).sum():
        return False
    if not cells.holds_lists and (~np.isnan(read_numbers_among_words(text)[0])).mean() > 0.5:
        return False  # most are single numbers, such as 1,234.5
    values = values[np.isfinite(values)]
    are_flags = width > 2 and set(np.unique(values)) == {0, 1}
    return bool((values % 1 > 0).any() or (values < -1).any() or are_flags)  # -1 may be the padding of ids
