"""The crosses that *span* both sides: they have columns of the query and of the item.

Such a cross is no dot product. But the key of its cell is a query's part plus an item's part, so it costs one look-up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fm_keras.core.warnings import warn
from fm_keras.linear.crosses import Cross

MOST_NAMED = 3  # crosses in a warning, since a model may have a hundred


@dataclass(frozen=True)
class SpanningCrosses:
    """What the spanning crosses add to the scores of a catalogue's items.

    Attributes:
        weights: From keys to what their cells add to a score.
        item_keys: Each item's part of its key in each cross, of shape `(items, crosses)`.
    """

    weights: Callable[[np.ndarray], np.ndarray]
    item_keys: np.ndarray

    def of_items(self, items: np.ndarray) -> SpanningCrosses:
        """The crosses for a catalogue of these items alone."""
        return replace(self, item_keys=self.item_keys[items])

    def at(self, query_keys: np.ndarray, items: np.ndarray) -> np.ndarray:
        """What the crosses add for each pair of a row of `query_keys` and an item."""
        return self.weights(query_keys + self.item_keys[items]).sum(axis=1)

    def add_to(self, scores: np.ndarray, query_keys: np.ndarray) -> None:
        """Add the crosses to `scores`, which has a row for each row of `query_keys` and a column for every item."""
        for kind_of_item, keys_by_cross in self._kinds:
            by_kind = np.zeros((len(scores), 1), np.float32)
            for cross, keys in keys_by_cross.items():
                distinct, of_query = np.unique(query_keys[:, cross], return_inverse=True)
                by_kind = by_kind + self.weights(distinct[:, None] + keys)[of_query]
            scores += by_kind.take(kind_of_item, axis=1)

    @cached_property
    def _kinds(self) -> list[tuple[np.ndarray, dict[int, np.ndarray]]]:
        """Items with one key in a cross are of one *kind*, and share a look-up.

        For each way in which crosses divide the items, this has each item's kind, and those crosses' keys by kind.
        """
        divisions: dict[bytes, dict[int, np.ndarray]] = {}
        for cross, keys in enumerate(self.item_keys.T):
            kind_of_item, distinct = pd.factorize(keys)
            divisions.setdefault(kind_of_item.tobytes(), {})[cross] = distinct
        return [(np.frombuffer(kinds, np.intp), keys_by_cross) for kinds, keys_by_cross in divisions.items()]


def warn_of_crosses(crosses: Sequence[Cross], consequence: str) -> None:
    """Warn that vectors leave these crosses out, if there are any, and what follows from that."""
    names = list(dict.fromkeys(" × ".join(level.name for level in cross.levels) for cross in crosses))
    if names:
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        warn(
            f"The vectors leave out the model's crosses {', '.join(names[:MOST_NAMED])}{more}, so {consequence}. "
            "For a model that is all in its vectors, train with crosses=False or --no-crosses."
        )
