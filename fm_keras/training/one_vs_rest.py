"""Several classes, as one binary model for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.tasks import BINARY
from fm_keras.features.batches import entries_of
from fm_keras.training.model import Model, Scorer


class OneVsRest:
    """The members' probabilities, divided by their sum. It predicts; the members train."""

    def __init__(self, members: Sequence[Model], class_names: Sequence[str]) -> None:
        self.members, self.class_names = list(members), tuple(class_names)

    @property
    def encoder(self) -> Any:
        return self.members[0].encoder

    def predict_chunks(self, x: Any) -> Iterator[np.ndarray]:
        scorers = [member.scorer() for member in self.members]
        for entries in entries_of(x, self.encoder):
            with using_threads(self.members[0].threads):
                probabilities = class_probabilities(scorers, entries)
            yield probabilities


def class_probabilities(scorers: Sequence[Scorer], entries: Entries) -> np.ndarray:
    """`(rows, classes)`. It works in logarithms, since every member's probability may round to 0."""
    scores = np.column_stack([score(entries) for score in scorers])
    logarithms = -BINARY.row_losses(np.ones(scores.shape), scores)
    shares = np.exp(logarithms - logarithms.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)
