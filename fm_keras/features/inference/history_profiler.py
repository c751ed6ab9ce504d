"""Gathers the statistics of a history: the counts of its items, and the values that only pad it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.encoders.coding import RESERVED, Vocabulary
from fm_keras.features.encoders.columns import Column
from fm_keras.features.encoders.history import History
from fm_keras.features.inference.limits import Limits
from fm_keras.features.inference.profiler import ColumnProfiler
from fm_keras.features.inference.sketches import Tally
from fm_keras.features.parsing.values import is_in, tokens
from fm_keras.io.cells import Cells

USUAL_PADDING = ("0", "-1")
FEW_ITEMS = 10  # among so few, a real one may fill most of the histories


class HistoryProfiler(ColumnProfiler):
    """Counts a history's items, which belong in the vocabulary of the column whose values they are.

    Args:
        history: The column, whose vocabulary comes once the other column is fitted.
        source: The profiler of that other column.
        limits: The encoder's settings.
        is_new: Whether this is the first fit, which finds the padding.
    """

    def __init__(self, history: History, source: ColumnProfiler, limits: Limits, is_new: bool) -> None:
        super().__init__(history.name, History.role, limits)
        self.history, self._source, self._is_new = history, source, is_new
        self.tally = Tally(limits.max_categories)

    def add(self, cells: Cells) -> None:
        items = self.history.in_order(cells)[0]
        self.tally.add(tokens(items.distinct), items.counts())
        self._sample_lists(cells)

    def finish(self) -> None:
        """Find the padding, and add the items to the other column's tally, spelled as its own values are."""
        own_values, (text, counts) = self._source.own_values, self.tally.arrays()
        if self._is_new:
            values = pa.array(possible_padding(*self.history.items(self.sample.text)), pa.string())
            self.history = replace(self.history, padding=values.filter(~is_in(values, own_values)).to_pylist())
        is_item = ~self.history.is_padding(text)
        text, counts = text.filter(is_item), counts[is_item]
        if self.history.padding is not None and not is_in(text, own_values).all():  # format 2 took them as written
            codes = Vocabulary(own_values.to_pylist(), matches_bare_forms=True).codes(text)
            text = pc.coalesce(own_values.take(pa.array(codes - RESERVED, mask=codes < RESERVED)), text)
        self._source.tally.add(text, counts)

    def unseen_share(self, column: Column) -> float:
        return 0.0

    def padding_warning(self) -> str | None:
        """A warning if one item fills most of the histories, and so may be padding that was not found."""
        text, counts = self.tally.arrays()
        fills = (counts > counts.sum() / 2) & ~self.history.is_padding(text)
        if not fills.any() or len(text) <= FEW_ITEMS:
            return None
        return (
            f"{text.filter(fills)[0].as_py()!r} fills most of the history {self.name!r}, and counts as an item. "
            "If it is padding, leave it out: the lists may have any length."
        )


def possible_padding(items: pa.Array, owners: np.ndarray) -> list[str]:
    """The values that may be padding, since they stand only at the ends of the lists.

    The candidates are 0, -1 and the value that is most often doubled at an end. `items` are those of all lists in
    their order, and `owners` says which list each is in.

    >>> possible_padding(pa.array("5 0 7 <pad> <pad> 7 <pad>".split()), np.array([0, 0, 0, 0, 0, 1, 1]))
    ['<pad>', '-1']
    """
    coded = items.dictionary_encode()
    codes = coded.indices.to_numpy()
    is_run_start = (np.diff(codes, prepend=-1) != 0) | (np.diff(owners, prepend=-1) != 0)
    run_codes, run_owners = codes[is_run_start], owners[is_run_start]
    run_lengths = np.diff(np.flatnonzero(is_run_start), append=len(codes))
    is_inner = (np.diff(run_owners, prepend=-1) == 0) & (np.diff(run_owners, append=-1) == 0)

    doubled = run_codes[~is_inner & (run_lengths > 1)]
    commonest = [coded.dictionary[np.bincount(doubled).argmax()].as_py()] if len(doubled) else []
    inner = set(coded.dictionary.take(np.unique(run_codes[is_inner])).to_pylist())
    return [value for value in dict.fromkeys([*commonest, *USUAL_PADDING]) if value not in inner]
