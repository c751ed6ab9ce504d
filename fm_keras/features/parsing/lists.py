"""Cells that hold several things: tags, or the numbers of a vector. The export splits text by the same patterns."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.compat import format_1_encoders
from fm_keras.core.entries import offsets
from fm_keras.features.parsing.values import NO_NUMBER, PLAIN_NUMBER, is_null, matches, tokens
from fm_keras.io.cells import ITEM_BREAK, TAG_SEPARATOR, Cells, ListCells

USUAL_SEPARATORS = ["|", ",", ";", "｜", "，", "；"]
_PADDING = r"""['"\s]"""
_BETWEEN_NUMBERS = rf"[\s,;|^\[\](){{}}{ITEM_BREAK}]+"


def safe_separators(ids: Iterable[str]) -> list[str]:
    """Those of the likely separators that none of these ids holds, so that splitting a list of them breaks none."""
    characters = set("".join(ids))
    return [mark for mark in (*USUAL_SEPARATORS, "^", " ", "\t", ITEM_BREAK) if mark not in characters]


def broken_by_splitting(ids: pa.Array, separators: Sequence[str] | None, keeps_marks: bool = False) -> pa.Array:
    """The tokens that would not come whole out of a list that is written as text."""
    suspects = ids.filter(matches(ids, r"[^0-9A-Za-z]"))
    found, owners = tags(suspects, separators, keeps_marks)
    is_whole = pc.equal(found, suspects.take(owners)).to_numpy(zero_copy_only=False)
    return suspects.filter(np.bincount(owners[is_whole], minlength=len(suspects)) == 0)


def in_order(cells: Cells, separators: Sequence[str], keeps_marks: bool = False) -> tuple[Cells, np.ndarray]:
    """The items of all rows, one after the other, and how many each row has. Real lists are taken as they are."""
    if isinstance(cells, ListCells):
        return cells.items()
    found, owners = tags(cells.distinct, separators, keeps_marks)
    counts = np.bincount(owners, minlength=len(cells.distinct))
    items, lengths = Cells.of(cells.name, found), counts[cells.index]
    places = np.repeat(offsets(counts)[cells.index] - offsets(lengths)[:-1], lengths) + np.arange(lengths.sum())
    return Cells(cells.name, items.distinct, items.index[places], cells.locate), lengths


def tag_rewrites(separators: Sequence[str] | None, keeps_marks: bool = False) -> tuple[list[tuple[str, str]], str]:
    """The regex replacements that leave one mark between a cell's tags, and that mark.

    With `keeps_marks`, brackets and quotes belong to the tags, unless the cell is a printed list of quoted ones.
    """
    if separators is None:
        return [(format_1_encoders.TAG_BREAK, TAG_SEPARATOR)], TAG_SEPARATOR
    if keeps_marks:
        return [
            (r"""^\[(?:['"](.*)['"])?\]$""", r"\1"),
            ("|".join([r"""['"](,\s*|\s+)['"]""", *map(_literal, separators)]), ITEM_BREAK),
        ], ITEM_BREAK
    breaks = "|".join(_literal(separator) for separator in [*separators, ITEM_BREAK, "[", "]"])
    return [
        (r"""^(?:\((['"\d].*['"\d],?)\)|\{(.*)\})$""", r"[\1\2]"),  # a tuple or a set, as Python or SQL prints it
        (r"""['"\]](\s*,\s*|\s+)['"\[]""", ITEM_BREAK),  # between quoted items, or between inner lists
        (rf"{_PADDING}*({breaks}){_PADDING}*|^{_PADDING}+|{_PADDING}+$", ITEM_BREAK),
    ], ITEM_BREAK


def tags(values: pa.Array, separators: Sequence[str] | None, keeps_marks: bool = False) -> tuple[pa.Array, np.ndarray]:
    """All tags of all values as tokens, and the position of the value that each came from."""
    rewrites, mark = tag_rewrites(separators, keeps_marks)
    text = tokens(values).fill_null("")
    for pattern, replacement in rewrites:
        text = pc.replace_substring_regex(text, pattern, replacement)
    lists = pc.split_pattern(text, mark)
    flat = tokens(lists.flatten())
    return flat.drop_null(), pc.list_parent_indices(lists).to_numpy()[~is_null(flat)]


def read_vectors(text: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The length of each vector such as `[0.1, 0.2]`, all their numbers, and a mask of those that hold words."""
    text = pc.if_else(matches(text, NO_NUMBER), "", text).fill_null("")
    # A list's missing item is spelled as nothing, and must keep its place.
    for _ in range(2):
        text = pc.replace_substring_regex(text, f"(^|{ITEM_BREAK}){ITEM_BREAK}", rf"\1nan{ITEM_BREAK}")
    text = pc.replace_substring_regex(text, f"{ITEM_BREAK}$", f"{ITEM_BREAK}nan")
    lists = pc.split_pattern_regex(text, _BETWEEN_NUMBERS)
    is_item = pc.not_equal(lists.flatten(), "")
    items, owners = lists.flatten().filter(is_item), pc.list_parent_indices(lists).filter(is_item).to_numpy()
    is_number = matches(items, PLAIN_NUMBER)
    values = pc.if_else(is_number, pc.ascii_ltrim(items, "+"), None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_word = ~is_number
    is_word[is_word] = ~matches(items.filter(is_word), NO_NUMBER)
    has_words = np.bincount(owners[is_word], minlength=len(text)) > 0
    return np.bincount(owners, minlength=len(text)), values, has_words


def as_matrix(lengths: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    """A float32 matrix with a row for each list, which is NaN unless the list has that width."""
    matrix = np.full((len(lengths), width), np.nan, np.float32)
    with np.errstate(over="ignore"):
        matrix[lengths == width] = values[np.repeat(lengths == width, lengths)].reshape(-1, width)
    return matrix


def vectors(cells: Cells, width: int) -> np.ndarray:
    """A column's rows as a float32 matrix, NaN where missing. Anything else is an error that names its row."""
    numbers = cells.numbers() if isinstance(cells, ListCells) else None
    if numbers is not None:
        lengths, values = numbers
        matrix = as_matrix(lengths, values, width)
        if np.isin(lengths, (0, width)).all() and not np.isinf(matrix).any():
            return matrix
    cells = cells.flattened()  # as text, which is slower but can name a fault
    lengths, values, has_words = read_vectors(tokens(cells.distinct))
    advice = "If the column holds tags, declare it as multi."
    cells.refuse(has_words | ~np.isin(lengths, (0, width)), f"is not a vector of {width} numbers. {advice}")
    matrix = as_matrix(lengths, values, width)
    cells.refuse(np.isinf(matrix).any(axis=1), "holds a number that is not finite.")
    return matrix[cells.index]


def _literal(text: str) -> str:
    """An RE2 pattern that matches exactly this text."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)
