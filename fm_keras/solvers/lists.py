"""Sparse rows as the compiled code takes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fm_keras.core.entries import Entries


class Lists(NamedTuple):
    """Sparse rows in CSR layout. List i holds `members[starts[i] : starts[i + 1]]`, each with a value."""

    starts: np.ndarray
    members: np.ndarray
    values: np.ndarray

    @staticmethod
    def of(starts: np.ndarray, members: np.ndarray, values: np.ndarray) -> Lists:
        """Lists whose arrays always have the same types, so that each kernel is compiled once."""
        return Lists(starts.astype(np.int64), members.astype(np.int32), values.astype(np.float32))

    @staticmethod
    def of_entries(entries: Entries) -> Lists:
        return Lists.of(entries.indptr, entries.ids, entries.all_values())
