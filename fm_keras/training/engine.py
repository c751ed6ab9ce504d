"""What the loop needs from whatever takes the steps."""

from typing import Protocol

import numpy as np

from fm_keras.core.entries import Entries, Examples
from fm_keras.solvers.weights import Weights


class Engine(Protocol):
    """Holds a model's weights and its optimizer while it trains.

    Attributes:
        rows_per_call: How many rows take a few tenths of a second, so that progress bars and Ctrl-C respond.
    """

    rows_per_call: int

    @property
    def learning_rate(self) -> float: ...

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None: ...

    @property
    def steps(self) -> int:
        """The batches that the model has learnt from, in all its training."""

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        """Learn from the given rows, and return their scores from before their steps."""

    def scores(self, entries: Entries) -> np.ndarray:
        """The rows' scores as training sees them, so with the objective's offset."""

    def set_counts(self, counts: np.ndarray) -> None:
        """Tell how often each feature occurs, which sets its share of the prior."""

    def weights(self) -> list[np.ndarray]:
        """The weights, in the engine's own layout. They may change as it trains, so copy what is to be kept."""

    def set_weights(self, weights: list[np.ndarray]) -> None:
        """Go on with what `weights` gave. The engine may keep the very arrays, and leaves its former ones alone."""

    def state(self) -> list[np.ndarray]:
        """The weights and all else that a resumed run needs."""

    def set_state(self, state: list[np.ndarray]) -> None: ...

    def is_finite(self) -> bool: ...


class ArrayEngine(Engine, Protocol):
    """An engine of LR, FM or FFM, whose result is plain arrays."""

    def result(self) -> Weights:
        """The model's weights as they are now."""
