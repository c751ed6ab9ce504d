"""Row hashes, which tell in 64 bits which rows have the same entries."""

import numpy as np
import pandas as pd

from fm_keras.core.entries import Entries, offsets


def row_hashes(entries: Entries) -> np.ndarray:
    """A number for every row that is the same for rows with the same entries."""
    return _codes(len(entries), entries.row_numbers(), _entry_hashes(entries))


def field_hashes(entries: Entries) -> dict[int, np.ndarray]:
    """For each field that has entries, a number for every row that is the same for the same entries in that field."""
    hashes, row_numbers = _entry_hashes(entries), entries.row_numbers()
    order = np.argsort(entries.fields, kind="stable")
    by_field = np.split(order, offsets(np.bincount(entries.fields))[1:-1])
    return {
        field: _codes(len(entries), row_numbers[own], hashes[own]) for field, own in enumerate(by_field) if len(own)
    }


def _entry_hashes(entries: Entries) -> np.ndarray:
    words = entries.all_values().view(np.uint32).astype(np.uint64) << np.uint64(32) | entries.ids.astype(np.uint64)
    return pd.util.hash_array(words + np.uint64(1))


def _codes(rows: int, row_numbers: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    by_row = np.zeros(rows, np.uint64)
    np.add.at(by_row, row_numbers, hashes)
    return pd.factorize(by_row)[0].astype(np.int32)
