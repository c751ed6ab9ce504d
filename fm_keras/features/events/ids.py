"""The users and the items of a log, which are compared as the encoder compares a category's values."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.compat.format_2_cells import with_printed_decimals
from fm_keras.core.warnings import warn
from fm_keras.features.encoders.coding import RESERVED, UNCLEAR_ID, Vocabulary
from fm_keras.features.parsing.values import NO_NUMBER, matches, tokens
from fm_keras.io.cells import Cells

NO_USER = rf"{NO_NUMBER}|^(<na>|\(not set\)|anonymous|guest|undefined|unknown)$"
MANY_USERS = 10  # among more, one with most of the rows is hardly a person


def empty_vocabulary(columns: Iterable[Cells]) -> Vocabulary:
    """A vocabulary without tokens yet, which compares the ids of these columns as the encoder would."""
    return Vocabulary.empty_for(tokens(cells.distinct) for cells in columns)


def id_tokens(vocabulary: Vocabulary, cells: Cells) -> pa.Array:
    """The tokens of a column's distinct ids, spelled as this vocabulary holds them."""
    return tokens((cells if vocabulary.matches_bare_forms else with_printed_decimals(cells)).distinct)


def id_numbers(vocabulary: Vocabulary, columns: Sequence[Cells]) -> list[np.ndarray]:
    """For each row of each column, its id's position in the vocabulary, or -1 if it is missing.

    Unknown ids get the numbers that follow, alike in all the columns. It warns if a value fits several known ids.
    """
    texts = [id_tokens(vocabulary, cells) for cells in columns]
    known = [_positions(vocabulary, text) for text in texts]
    unknown = replace(vocabulary, tokens=[])
    for cells, text, positions in zip(columns, texts, known, strict=True):
        if (is_unclear := vocabulary.is_unclear(cells.distinct))[cells.index].any():
            warn(f"{cells.first(is_unclear)} {UNCLEAR_ID}")
        unknown = with_tokens(unknown, text.filter(positions < 0))
    for text, positions in zip(texts, known, strict=True):
        among_unknown = _positions(unknown, text.filter(positions < 0))
        positions[positions < 0] = np.where(among_unknown < 0, -1, len(vocabulary.tokens) + among_unknown)
    return [positions[cells.index] for cells, positions in zip(columns, known, strict=True)]


def with_tokens(vocabulary: Vocabulary, text: pa.Array) -> Vocabulary:
    """The vocabulary with the ids that it lacks, in their order, and each in its first spelling."""
    keys = vocabulary.keys(text)
    first_spellings = text.take(pc.index_in(keys.drop_null().unique(), keys))
    return vocabulary.extended(first_spellings, len(vocabulary.tokens) + len(text))


def anonymous_rows(users: Cells) -> np.ndarray:
    """A mask of the rows that have a word such as `NA` in place of a user. It warns if there are any."""
    text, counts = tokens(users.distinct), users.counts()
    is_word = matches(text, NO_USER)
    if rows := counts[is_word].sum():
        warn(f"{users.first(is_word)} is taken for no user. Such rows, {rows:,} of {len(users):,}, enter no history.")
    has_most = (counts > len(users) / 2) & ~is_word & text.is_valid().to_numpy(zero_copy_only=False)
    if has_most.any() and np.count_nonzero(counts) > MANY_USERS:
        warn(f"{users.first(has_most)} has most of the rows. If it stands for unknown users, drop those rows.")
    return is_word[users.index]


def _positions(vocabulary: Vocabulary, text: pa.Array) -> np.ndarray:
    """Each token's position in the vocabulary, or -1."""
    return np.maximum(vocabulary.codes(text).astype(np.int64) - RESERVED, -1)
