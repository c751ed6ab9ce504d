"""The role of a column that lists earlier values of another column."""

from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.entries import Entries, offsets
from fm_keras.features.encoders.coding import MISSING, RARE
from fm_keras.features.encoders.columns import Encoded, Tags
from fm_keras.features.parsing import lists
from fm_keras.features.parsing.values import is_in, tokens
from fm_keras.io.cells import Cells

LONGEST = 100  # older items are left out
RECENCY_POWER = 0.25  # the tenth latest item counts about half, and the hundredth a third
LENGTH_EDGES = (0, 1, 2, 4, 8, 16, 32, 64)
UNKNOWN = len(LENGTH_EDGES) + 1  # the column's last feature, for an item that the vocabulary lacks


@dataclass(frozen=True)
class History(Tags):
    """An ordered list of the values of the column `of`, oldest first, whose vocabulary and features it shares.

    A row's entries are its items, newest first and with falling values whose squares sum to 1, and then its length.
    An unknown item does not share the other column's rare feature, or it would seem to match every unknown candidate.
    The values in `padding` only fill lists up, and count as missing.
    """

    _: KW_ONLY
    of: str = ""
    padding: list[str] | None = None

    role = "history"

    @property
    def size(self) -> int:
        return UNKNOWN + 1

    @property
    def n_codes(self) -> int:
        return self.vocabulary.size

    def is_padding(self, text: pa.Array) -> np.ndarray:
        return is_in(text, pa.array(self.padding or [], text.type))

    def items(self, text: pa.Array) -> tuple[pa.Array, np.ndarray]:
        found, owners = super().items(text)
        is_item = ~self.is_padding(found)
        return found.filter(is_item), owners[is_item]

    def in_order(self, cells: Cells) -> tuple[Cells, np.ndarray]:
        """The items of all rows, one after the other, and how many each row has."""
        return lists.in_order(cells, self.separators or [], self.keeps_marks)

    def encode(self, cells: Cells) -> Encoded:
        """For each row, the list of its items' codes in the other column's vocabulary."""
        items, lengths = self.in_order(cells)
        codes = self.value_codes(items.distinct)
        if self.padding:
            codes[self.is_padding(tokens(items.distinct))] = MISSING
        codes = codes.take(items.index)
        is_given = codes != MISSING
        return Encoded(pa.LargeListArray.from_arrays(offsets(is_given)[offsets(lengths)], codes[is_given]))

    def entries(self, codes: Any, field: int, first_id: int, first_shared: int) -> Entries:
        """The entries of these lists of codes. The other column's features start at `first_shared`."""
        all_lengths = pc.list_value_length(codes).to_numpy()
        lengths = np.minimum(all_lengths, LONGEST)
        starts = offsets(lengths + 1)
        ages = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths + 1)
        items = np.append(codes.flatten().to_numpy(), 0)[np.repeat(offsets(all_lengths)[1:] - 1, lengths + 1) - ages]

        ids = np.where(items > RARE, first_shared + items, first_id + UNKNOWN)
        weights, sizes = recency_weights()
        values = weights[ages] / np.repeat(sizes[lengths], lengths + 1)
        ids[starts[1:] - 1], values[starts[1:] - 1] = first_id + np.searchsorted(LENGTH_EDGES, lengths), 1
        return Entries(starts, np.full(len(ids), field, np.int16), ids, values)

    def labels(self) -> list[str]:
        return [*(f"<up to {edge} items>" for edge in (*LENGTH_EDGES, LONGEST)), "<unknown item>"]

    def reserved(self) -> list[int]:
        return list(range(self.size))


@cache
def recency_weights() -> tuple[np.ndarray, np.ndarray]:
    """An item's weight by its age, and by a history's length the norm that its weights are divided by."""
    weights = np.arange(1, LONGEST + 2, dtype=np.float32) ** -RECENCY_POWER
    return weights, np.sqrt(np.append(np.float32(1), np.cumsum(weights[:-1] ** 2)))
