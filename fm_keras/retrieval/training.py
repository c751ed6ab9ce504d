"""Trains a recommender: held-out events choose its settings and its stopping point, and then it learns those too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import offsets
from fm_keras.core.errors import InputError
from fm_keras.core.progress import logger
from fm_keras.retrieval.interactions import Interactions, as_weights
from fm_keras.retrieval.ranking import best_items, pair_matrix, ranks_in, recall_and_ndcg
from fm_keras.retrieval.softmax_engine import SoftmaxEngine, new_weights
from fm_keras.retrieval.towers import Layout, Towers, side_matrix
from fm_keras.solvers.softmax.examples import NextItemExamples, TwoTowerHyperparameters, UnorderedExamples
from fm_keras.training.callbacks import EarlyStopping, Progress
from fm_keras.training.loop import Callback, Run
from fm_keras.training.metrics import Logs

IN_ORDER = (
    TwoTowerHyperparameters(length=20, decay=0.8, dropout=0.2),
    TwoTowerHyperparameters(length=50, decay=0.95, dropout=0.2),
)
WITHOUT_ORDER = (
    TwoTowerHyperparameters(
        length=100, dropout=0.1, targets=8, evenness=0.4
    ),  # suits a few thousand items that many users know
    TwoTowerHyperparameters(length=50, dropout=0.1, targets=8, temperature=0.07),  # and this a long tail
)
POPULARITY_BONUSES, BONUS_PRICE = (0.0, 0.015, 0.03, 0.045), 0.01  # a cosine alone is too fond of rare items
FEW_REPEATS = 0.05  # of the events; with more, what a user has had is a real candidate
RECALL_CASES, RECALL_EPOCH_LIMITS = 5_000_000, (4, 20)  # the most that a run learns from
RECALL_PATIENCE = 2
RACES_IN_RUN = 8  # the candidates are compared after this share of the epochs
HELD_OUT_SHARE_OF_EVENTS, FEWEST_HELD_OUT_EVENTS = 0.05, 100
HELD_OUT_USER_LIMITS, HELD_OUT_SCORES, JUDGED_RANKS = (300, 5000), 100_000_000, 20
PASSES_OVER_NEW_EVENTS, OLD_EVENTS_PER_NEW = 3, 9


@dataclass(frozen=True)
class Learnt:
    """
    Attributes:
        weights: A table and its accumulators for each member.
        held_out: NDCG on the held-out events, of the `model` and of `popularity`, if there were enough.
    """

    weights: list[np.ndarray]
    queries: TwoTowerHyperparameters
    epochs: int
    held_out: dict[str, float] | None = None


def learn(layout: Layout, events: Interactions, factors: int, epochs: int | None, seed: int) -> Learnt:
    """`events` are tidy."""
    candidates = _candidates(layout, events)
    is_used = layout.used_features(events.items, events.users)
    weights = new_weights(factors, is_used, [seed])
    if np.diff(events.starts(len(layout.users))).max() < 2 and not candidates[0].has_users:
        raise InputError("No user has two events, so nothing says which items go together. Give `users` features.")

    limit = most_epochs(len(events), layout.is_ordered)
    is_held = _held_out(layout, events, np.random.default_rng(seed))
    if is_held.sum() < FEWEST_HELD_OUT_EVENTS:
        engine = _engine(layout, events, weights, candidates[0], seed)
        engine.fit(epochs or limit, [Progress()])
        return Learnt(engine.weights(), candidates[0], epochs or limit)

    logger.info("Choosing the settings on held-out events...")
    train, held = events.take(~is_held), events.take(is_held)

    def validation_ndcg(queries: TwoTowerHyperparameters) -> float:
        engine = _engine(layout, train, [array.copy() for array in weights[:2]], queries, seed)
        engine.fit(max(limit // RACES_IN_RUN, 1))
        return _Validator(layout, train, held, queries).best_bonus(engine.weights())[1]

    queries = candidates[int(np.argmax(in_parallel(validation_ndcg, candidates)))]

    engine, validator = _engine(layout, train, weights, queries, seed), _Validator(layout, train, held, queries)
    stopper = EarlyStopping(lambda logs: 1 - logs["val_ndcg"], RECALL_PATIENCE)
    engine.fit(epochs or limit, [validator, *([] if epochs else [stopper]), Progress()])
    bonus, ndcg = validator.best_bonus(engine.weights())
    weights = learn_more(layout, events, engine.weights(), queries, is_held, seed)
    held_out = {"model": ndcg, "popularity": validator.ndcg_of_popularity()}
    return Learnt(weights, replace(queries, bonus=bonus), epochs or stopper.best_epoch, held_out)


def learn_more(
    layout: Layout,
    events: Interactions,
    weights: list[np.ndarray],
    queries: TwoTowerHyperparameters,
    is_new: np.ndarray,
    seed: int,
) -> list[np.ndarray]:
    """Learn the new events a few times, each time among other old ones, so that those are not forgotten."""
    rng, new = np.random.default_rng([seed, len(events)]), np.flatnonzero(is_new)
    old = rng.integers(len(events), size=min(OLD_EVENTS_PER_NEW * len(new), len(events)))
    mix = np.append(np.tile(new, PASSES_OVER_NEW_EVENTS), old)
    engine = _engine(layout, events, weights, queries, int(rng.integers(2**31)), mix)
    if engine.n_examples:
        engine.fit(1)
    return engine.weights()


def popularity(events: Interactions, n_items: int) -> np.ndarray:
    return np.bincount(events.items, as_weights(events.amounts), n_items)


def _candidates(layout: Layout, events: Interactions) -> list[TwoTowerHyperparameters]:
    """The usual settings first."""
    has_users = bool(len(layout.users.sides.ids))
    if not layout.is_ordered:
        return [replace(queries, has_users=has_users) for queries in WITHOUT_ORDER]
    pairs = len(np.unique(events.users.astype(np.int64) * len(layout.items) + events.items))
    spares_seen = pairs > (1 - FEW_REPEATS) * len(events)
    return [replace(queries, has_users=has_users, spares_seen=spares_seen) for queries in IN_ORDER]


def _engine(
    layout: Layout,
    events: Interactions,
    weights: list[np.ndarray],
    queries: TwoTowerHyperparameters,
    seed: int,
    some: np.ndarray | None = None,
) -> SoftmaxEngine:
    kind = NextItemExamples if layout.is_ordered else UnorderedExamples
    examples = kind(events.as_log(len(layout.users), layout.is_ordered), layout.tokens, queries, some)
    return SoftmaxEngine(layout.lists(), weights, examples, seed)


def most_epochs(n_events: int, is_ordered: bool) -> int:
    affordable = RECALL_CASES / (n_events if is_ordered else n_events / 2)
    return int(np.clip(affordable, *RECALL_EPOCH_LIMITS))


def _held_out(layout: Layout, events: Interactions, rng: np.random.Generator) -> np.ndarray:
    """A mask. Some users give up their last event, or without order a tenth of their events."""
    starts = events.starts(len(layout.users))
    counts = np.diff(starts)
    users = rng.permutation(np.flatnonzero(counts >= 3))
    users = users[: int(np.clip(HELD_OUT_SCORES / len(layout.items), *HELD_OUT_USER_LIMITS))]
    given = np.zeros(len(counts), int)
    given[users] = 1 if layout.is_ordered else np.ceil(counts[users] / 10)
    given[users[np.cumsum(given[users]) > HELD_OUT_SHARE_OF_EVENTS * len(events)]] = 0

    order = np.arange(len(events)) if layout.is_ordered else np.argsort(events.users + rng.random(len(events)))
    is_held = np.zeros(len(events), bool)
    is_held[order] = np.arange(len(events)) >= (starts[1:] - given)[events.users]
    return is_held


class _Validator(Callback):
    """Ranks the whole catalogue for the users of the held-out events."""

    def __init__(
        self, layout: Layout, train: Interactions, held: Interactions, queries: TwoTowerHyperparameters
    ) -> None:
        self._layout, self._queries, self._popularity = layout, queries, popularity(train, len(layout.items))
        users, self._held_queries = np.unique(held.users, return_inverse=True)
        own = train.take(np.isin(train.users, users))
        own_queries = np.searchsorted(users, own.users)
        self._held_items, self._items = held.items, own.items
        self._starts, self._sides = offsets(np.bincount(own_queries)), side_matrix(layout.users)[users]
        self._seen = (
            pair_matrix(own_queries, own.items, (len(users), len(layout.items))) if queries.spares_seen else None
        )

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        logs["val_ndcg"] = self._ndcg_with(run.engine.weights(), [0.0])[0]

    def best_bonus(self, weights: list[np.ndarray]) -> tuple[float, float]:
        """With its NDCG. A bonus narrows the lists, so it must earn a price."""
        scores = self._ndcg_with(weights, POPULARITY_BONUSES)
        best = int(np.argmax(np.array(scores) * (1 - BONUS_PRICE) ** np.arange(len(scores))))
        return POPULARITY_BONUSES[best], scores[best]

    def ndcg_of_popularity(self) -> float:
        return self._ndcg(np.ones((len(self._starts) - 1, 1), np.float32), self._popularity[:, None].astype(np.float32))

    def _ndcg_with(self, weights: list[np.ndarray], bonuses: Sequence[float]) -> list[float]:
        towers, scores = Towers.of(self._layout, weights[::2], self._popularity, self._queries), []
        for bonus in bonuses:
            towers = replace(towers, queries=replace(self._queries, bonus=bonus))
            scores.append(self._ndcg(towers.query_vectors(self._starts, self._items, self._sides), towers.items))
        return scores

    def _ndcg(self, queries: np.ndarray, items: np.ndarray) -> float:
        ranking = best_items(queries, items, JUDGED_RANKS, self._seen)
        ranks = ranks_in(ranking, self._held_queries, self._held_items)
        return recall_and_ndcg(self._held_queries, ranks, JUDGED_RANKS)[1]
