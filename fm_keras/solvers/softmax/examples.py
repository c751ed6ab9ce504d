"""The softmax's training examples: queries made of a user's events, and the items that each should find."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fm_keras.solvers.softmax.batch import Batch

PRIME_STRIDES = np.array([1_000_003, 1_000_033, 1_000_037, 1_000_039, 1_000_081, 1_000_099, 1_000_117, 1_000_121])
NEGATIVES, MANY_ITEMS = 512, 20_000  # a batch shares this many negatives, and twice as many in a large catalogue
MOST_SPARED = 1000  # of a user's events, so that an example costs no more however many there are


@dataclass(frozen=True)
class TokenOffsets:
    """Where each kind of token starts. Candidates come first, so that an item's number is its token as one."""

    in_history: int
    as_last: int
    users: int


@dataclass(frozen=True)
class EventLog:
    """Events sorted by user. User u has those from `starts[u]` up to `starts[u + 1]`.

    Attributes:
        ends: Where each event's past ends, or None if the events have no order.
    """

    starts: np.ndarray
    users: np.ndarray
    items: np.ndarray
    weights: np.ndarray
    ends: np.ndarray | None = None


@dataclass(frozen=True)
class TwoTowerHyperparameters:
    """How a query is built and scored. Its history is scaled to length 1, and the other parts have the weight 1.

    Attributes:
        length: The most events in a history.
        decay: In order, what an event's weight is multiplied by for each later one.
        evenness: Without order: 0 lets every event count alike, and 1 every user.
        dropout: The share of a query's parts that training leaves out at random.
        targets: Without order, how many target items share one query.
        temperature: What a cosine is divided by in the softmax.
        bonus: Outside training, what the logarithm of an item's popularity adds to its score.
        has_users: Whether users have tokens.
        spares_seen: Whether what a user has seen is no negative for them, as where nothing is chosen twice.
    """

    length: int
    decay: float = 1.0
    evenness: float = 0.0
    dropout: float = 0.0
    targets: int = 1
    temperature: float = 0.1
    bonus: float = 0.0
    has_users: bool = False
    spares_seen: bool = True


class TrainingExamples(ABC):
    """Makes batches of examples from the given `events` of a log, or from all. `len` is their number in an epoch."""

    def __init__(
        self, log: EventLog, tokens: TokenOffsets, hyperparameters: TwoTowerHyperparameters, events: np.ndarray | None
    ) -> None:
        self._log, self._tokens, self.hyperparameters = log, tokens, hyperparameters
        self._events = np.arange(len(log.items)) if events is None else events
        self._chances = np.sqrt(np.bincount(log.items))
        self._chances /= self._chances.sum()
        self._cumulative = np.cumsum(self._chances)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, numbers: np.ndarray, rng: np.random.Generator) -> Batch: ...

    def _batch(
        self,
        users: np.ndarray,
        parts: list[tuple[np.ndarray, np.ndarray]],
        targets: tuple[np.ndarray, np.ndarray],
        spared_ends: np.ndarray,
        rng: np.random.Generator,
    ) -> Batch:
        """A batch whose queries have these `parts`, tokens with weights, and whose `targets` are events with shares."""
        events, shares = targets
        event_weights = self._log.weights[events] * (shares > 0)
        if self.hyperparameters.has_users:
            is_alone = ~np.any([weights.any(axis=1) for _, weights in parts], axis=0)
            parts = [
                *parts,
                (self._tokens.users + users[:, None], is_alone[:, None] | self._kept((len(users), 1), rng)),
            ]
        query_weights = np.hstack([weights for _, weights in parts], dtype=np.float32)
        spared_starts = np.maximum(
            self._log.starts[users], spared_ends - MOST_SPARED * self.hyperparameters.spares_seen
        )
        negatives, stands_for = self._draw_negatives(rng)
        return Batch(
            queries=np.hstack([tokens for tokens, _ in parts], dtype=np.int32),
            query_weights=query_weights,
            targets=self._log.items[events],
            target_weights=(shares * event_weights * query_weights.any(axis=1, keepdims=True)).astype(np.float32),
            negatives=negatives.astype(np.int32),
            stands_for=stands_for.astype(np.float32),
            spared=self._log.items,
            spared_spans=np.column_stack([spared_starts, spared_ends]),
            spared_weights=self._log.weights,
            least_spared=event_weights.max(axis=1) / 2,  # so that a heavy item learns to outrank its user's light ones
        )

    def _kept(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.random(shape, np.float32) >= self.hyperparameters.dropout

    def _draw_negatives(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A stratified sample of items by the root of their popularity, and how many items each stands for."""
        count = NEGATIVES if len(self._chances) < MANY_ITEMS else 2 * NEGATIVES
        if len(self._chances) <= count:
            items = np.flatnonzero(self._chances)
            return items, np.ones(len(items))
        points = (np.arange(count) + rng.random(count)) / count * self._cumulative[-1]
        items, repeats = np.unique(np.searchsorted(self._cumulative, points), return_counts=True)
        return items, repeats / (count * self._chances[items])


class NextItemExamples(TrainingExamples):
    """Next-item prediction: each event is to be found from those before it."""

    def __init__(
        self, log: EventLog, tokens: TokenOffsets, hyperparameters: TwoTowerHyperparameters, events: np.ndarray | None
    ) -> None:
        super().__init__(log, tokens, hyperparameters, events)
        assert log.ends is not None
        self._ends = log.ends
        if not hyperparameters.has_users:
            self._events = self._events[(log.ends > log.starts[log.users])[self._events]]

    def __len__(self) -> int:
        return len(self._events)

    def batch(self, numbers: np.ndarray, rng: np.random.Generator) -> Batch:
        log, events, ages = self._log, self._events[numbers], np.arange(self.hyperparameters.length)
        users, ends = log.users[events], self._ends[events]
        places = ends[:, None] - 1 - ages
        is_own, items = places >= log.starts[users][:, None], log.items[np.maximum(places, 0)]
        weights = is_own * self._kept(places.shape, rng) * (self.hyperparameters.decay**ages).astype(np.float32)
        history = self._tokens.in_history + items, _of_length_one(weights)
        last = self._tokens.as_last + items[:, :1], is_own[:, :1] & self._kept((len(events), 1), rng)
        return self._batch(users, [history, last], (events[:, None], np.ones((len(events), 1))), ends, rng)


class UnorderedExamples(TrainingExamples):
    """For a log without order: a few of a user's events are to be found from one query, made of the others."""

    def __len__(self) -> int:
        return max(len(self._events) // 2, 1)

    def batch(self, numbers: np.ndarray, rng: np.random.Generator) -> Batch:
        log, settings = self._log, self.hyperparameters
        events = self._events[rng.integers(len(self._events), size=len(numbers))]
        users = log.users[events]
        starts, counts = log.starts[users, None], (log.starts[users + 1] - log.starts[users])[:, None]

        # Steps of a prime length, round and round, visit each of a user's events once, in a mixed order.
        steps = np.arange(min(settings.targets + settings.length, counts.max()))
        strides = rng.choice(PRIME_STRIDES, counts.shape)
        places = starts + (events[:, None] - starts + steps * strides) % counts
        items, n_targets = log.items[places], np.clip(counts // 4, 1, settings.targets)

        is_history = (steps >= n_targets) & (steps < counts) & self._kept(places.shape, rng) & (settings.length > 0)
        history = self._tokens.in_history + items, _of_length_one(is_history.astype(np.float32))
        first = slice(settings.targets)
        usual_count = len(log.items) / (len(log.starts) - 1)
        shares = (steps[first] < n_targets) / n_targets * (usual_count / counts) ** settings.evenness
        return self._batch(users, [history], (places[:, first], shares), log.starts[users + 1], rng)


def _of_length_one(weights: np.ndarray) -> np.ndarray:
    return weights / np.sqrt(np.einsum("ij,ij->i", weights, weights) + np.float32(1e-12))[:, None]
