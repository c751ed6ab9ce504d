"""User and item ids, compared as the encoder compares them: 7, 7.0 and "7" are one id."""

import numpy as np
import pandas as pd

from fm_keras.core.errors import InputError
from fm_keras.features.cells import is_null, matches, tokens
from fm_keras.io.cells import Cells


def id_tokens(cells: Cells) -> pd.Index:
    text = tokens(cells.distinct)
    cells.refuse(is_null(text), "is not an id.")
    return pd.Index(text.take(cells.index).to_pandas())


def optional_tokens(cells: Cells) -> pd.Index:
    """As `id_tokens`, with NaN where the id is missing."""
    return pd.Index(tokens(cells.distinct).take(cells.index).to_pandas())


def whole_numbers(cells: Cells) -> np.ndarray:
    """Positions or ranks, which a file holds as text."""
    text = tokens(cells.distinct)
    cells.refuse(~matches(text, r"^\d{1,18}$"), "is not a whole number.")
    return text.take(cells.index).cast("int64").to_numpy()


def distinct_ids(cells: Cells) -> pd.Index:
    ids = id_tokens(cells)
    if not ids.is_unique:
        row = int(ids.duplicated().argmax())
        raise InputError(f"{cells.locate(row)}: the item {ids[row]!r} is listed twice. Give one row for each item.")
    return ids
