"""Finds duplicate rows. They are no further evidence, and must not be split between training and validation."""

import numpy as np

from fm_keras.core.entries import Examples, by_label
from fm_keras.data.row_hashes import row_hashes

MOST_DISAGREEMENT = 0.1  # rows that are alike by chance differ in their labels nearly as often as any two rows do
LEAST_DISTINCT_SHARE = 0.25  # with fewer distinct rows, repeating is what the table's few combinations must do


def originals(rows: Examples) -> np.ndarray | None:
    """For each row, a number that it shares with its copies alone. None if the table has no copies.

    Rows with the same features count as copies if, over the whole table, they nearly always have the same label too.
    """
    codes = row_hashes(rows.entries)
    counts, targets = np.bincount(codes), np.nan_to_num(by_label(rows.targets)[0])
    if not LEAST_DISTINCT_SHARE * len(rows) <= len(counts) < len(rows):
        return None
    within = np.square(targets - (np.bincount(codes, targets) / counts)[codes]).sum() / (len(rows) - len(counts))
    return codes if within <= MOST_DISAGREEMENT * targets.var() else None
