"""Trains a two-tower model. A validation set chooses its hyperparameters and epochs, and is then learnt too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.errors import InputError
from fm_keras.core.progress import logger
from fm_keras.features.events.timestamps import TimeColumn, has_order
from fm_keras.model.config import check_memory
from fm_keras.retrieval.entities import Entities
from fm_keras.retrieval.evaluation import recall_and_ndcg
from fm_keras.retrieval.interactions import Interactions
from fm_keras.retrieval.ranking import Matrix, ScoreMatrix, best_items
from fm_keras.retrieval.softmax_engine import SoftmaxEngine, most_epochs, new_weights
from fm_keras.retrieval.towers import Layout
from fm_keras.retrieval.two_tower import TwoTowerModel
from fm_keras.solvers.softmax.examples import NextItemExamples, TwoTowerHyperparameters, UnorderedExamples
from fm_keras.training.callbacks import EarlyStopping, Progress
from fm_keras.training.loop import Callback, Run
from fm_keras.training.metrics import Logs

FEWEST_VALIDATION_EVENTS = 100  # fewer would choose by chance


def train(
    items: Entities,
    users: Entities,
    events: Interactions,
    time: TimeColumn | None,
    factors: int,
    epochs: int | None,
    seed: int,
) -> TwoTowerModel:
    """A newly trained model. Times that do not tell most of a user's events apart are dropped."""
    tidy = events.tidied()[0]
    layout = Layout(items, users, has_order(tidy.users, tidy.timestamps))
    check_memory(int(layout.first_features[-1]), factors)
    if time and not layout.is_ordered:
        tidy, time = replace(events, timestamps=np.zeros(len(events))).tidied()[0], None
    grid = _grid(layout, tidy)
    if np.bincount(tidy.users).max() < 2 and not grid[0].has_users:
        raise InputError("No user has two events, so nothing says which items go together. Give `users` features.")

    weights = new_weights(factors, layout.used_features(tidy.items, tidy.users), [seed])
    model = TwoTowerModel(layout, tidy, time, weights, grid[0], epochs or most_epochs(len(tidy), layout.is_ordered))
    is_held = _validation_mask(layout, tidy, np.random.default_rng(seed))
    if is_held.sum() < FEWEST_VALIDATION_EVENTS:
        return _fitted(model, model.epochs, seed, [Progress()])

    logger.info("Choosing the hyperparameters on a validation set...")
    trial_epochs = max(most_epochs(len(tidy), layout.is_ordered) // 8, 1)  # The better ones lead from early on.
    model, held = replace(model, events=tidy.take(~is_held)), tidy.take(is_held)
    model = replace(model, hyperparameters=_grid_search(model, grid, held, trial_epochs, seed))
    validator, stopper = _Validator(model, held), EarlyStopping(lambda logs: 1 - logs["val_ndcg"], patience=2)
    model = _fitted(model, model.epochs, seed, [validator, *([] if epochs else [stopper]), Progress()])
    bonus, held_out = validator.best_bonus(model.weights)
    chosen = replace(model.hyperparameters, bonus=bonus)
    model = replace(model, events=tidy, hyperparameters=chosen, epochs=epochs or stopper.best_epoch, held_out=held_out)
    return _fine_tuned(model, np.flatnonzero(is_held), seed)


def train_more(
    model: TwoTowerModel, layout: Layout, moved_sides: Sequence[np.ndarray], new: Interactions, seed: int
) -> TwoTowerModel:
    """The model grown to `layout`, and fine-tuned on the `new` events.

    `moved_sides` has the new id of every old side feature, for the items and then for the users.
    """
    events, places = (model.events + new).tidied()
    moved = [*map(np.arange, np.diff(model.layout.first_features)[:3]), *moved_sides]
    new_ids = np.concatenate([first + ids for first, ids in zip(layout.first_features, moved, strict=False)])
    was_used, is_used = model.weights[0].any(axis=1), layout.used_features(events.items, events.users)
    weights = new_weights(sum(table.shape[1] for table in model.weights[::2]), is_used, [seed, len(events)])
    for grown, old in zip(weights, model.weights, strict=True):
        grown[new_ids[was_used]] = old[was_used]
    grown_model = replace(model, layout=layout, events=events, weights=weights)
    return _fine_tuned(grown_model, np.unique(places[len(model.events) :]), seed) if len(new) else grown_model


def _fitted(
    model: TwoTowerModel, epochs: int, seed: int, callbacks: Sequence[Callback] = (), events: np.ndarray | None = None
) -> TwoTowerModel:
    """The model after some epochs over these of its events, or over all. Its former weights are overwritten."""
    layout = model.layout
    kind = NextItemExamples if layout.is_ordered else UnorderedExamples
    log = model.events.as_log(len(layout.users), layout.is_ordered)
    engine = SoftmaxEngine(layout.lists(), model.weights, kind(log, layout.tokens, model.hyperparameters, events), seed)
    if engine.n_examples:
        engine.fit(epochs, callbacks)
    return replace(model, weights=engine.weights())


def _fine_tuned(model: TwoTowerModel, new: np.ndarray, seed: int) -> TwoTowerModel:
    """The model after three passes over its `new` events, with nine old ones replayed for each, against forgetting."""
    count = len(model.events)
    rng = np.random.default_rng([seed, count])
    mix = np.append(np.tile(new, 3), rng.integers(count, size=min(9 * len(new), count)))
    return _fitted(model, 1, int(rng.integers(2**31)), events=mix)


def _grid(layout: Layout, events: Interactions) -> list[TwoTowerHyperparameters]:
    """The hyperparameters to try, the usual ones first."""
    usual = TwoTowerHyperparameters(length=50, has_users=bool(len(layout.users.sides.ids)))
    if not layout.is_ordered:
        # The first suit a few thousand items that many users know, and the second a long tail.
        usual = replace(usual, dropout=0.1, targets=8)
        return [replace(usual, length=100, evenness=0.4), replace(usual, temperature=0.07)]
    # Where over 5% of the events are repeats, what a user has had is a real candidate.
    pairs = len(np.unique(events.users.astype(np.int64) * len(layout.items) + events.items))
    usual = replace(usual, dropout=0.2, spares_seen=pairs > 0.95 * len(events))
    return [replace(usual, length=20, decay=0.8), replace(usual, decay=0.95)]


def _grid_search(
    model: TwoTowerModel, grid: list[TwoTowerHyperparameters], held: Interactions, epochs: int, seed: int
) -> TwoTowerHyperparameters:
    """The hyperparameters with the best validation NDCG, after a short run of one member of the ensemble."""

    def validation_ndcg(hyperparameters: TwoTowerHyperparameters) -> float:
        trial = replace(model, hyperparameters=hyperparameters, weights=[array.copy() for array in model.weights[:2]])
        return _Validator(trial, held).best_bonus(_fitted(trial, epochs, seed).weights)[1]["model"]

    return grid[int(np.argmax(in_parallel(validation_ndcg, grid)))]


def _validation_mask(layout: Layout, events: Interactions, rng: np.random.Generator) -> np.ndarray:
    """Which events to hold out. Some users give up their last event, or without order a tenth of their events."""
    starts = events.starts(len(layout.users))
    counts = np.diff(starts)
    most_users = int(np.clip(100_000_000 / len(layout.items), 300, 5000))  # Each is scored for every item.
    users = rng.permutation(np.flatnonzero(counts >= 3))[:most_users]
    given = np.zeros(len(counts), int)
    given[users] = 1 if layout.is_ordered else np.ceil(counts[users] / 10)
    given[users[np.cumsum(given[users]) > 0.05 * len(events)]] = 0  # so that training keeps nearly all events

    order = np.arange(len(events)) if layout.is_ordered else np.argsort(events.users + rng.random(len(events)))
    is_held = np.zeros(len(events), bool)
    is_held[order] = np.arange(len(events)) >= (starts[1:] - given)[events.users]
    return is_held


class _Validator(Callback):
    """Measures NDCG@20 on the `held` events, over the whole catalogue, for a model that was not trained on them."""

    def __init__(self, model: TwoTowerModel, held: Interactions) -> None:
        self._model, self._items = model, held.items
        self._users, self._queries = np.unique(held.users, return_inverse=True)

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        logs["val_ndcg"] = self._ndcg(*replace(self._model, weights=run.engine.weights()).scores(self._users))

    def best_bonus(self, weights: list[np.ndarray]) -> tuple[float, dict[str, float]]:
        """The best bonus for popularity, and the NDCG of the `model` with it and of `popularity` alone."""
        model = replace(self._model, weights=weights)
        scores, seen = model.scores(self._users)
        bonuses, ndcgs = (0.0, 0.015, 0.03, 0.045), []  # A cosine alone is too fond of rare items.
        for bonus in bonuses:
            scores.queries[:, -1] = bonus
            ndcgs.append(self._ndcg(scores, seen))
        best = int(np.argmax(ndcgs * 0.99 ** np.arange(len(ndcgs))))  # A bonus narrows the lists, so a step costs 1%.
        baseline = self._ndcg(model.popularity_scores(len(self._users)), seen)
        return bonuses[best], {"model": ndcgs[best], "popularity": baseline}

    def _ndcg(self, scores: ScoreMatrix, seen: Matrix, k: int = 20) -> float:
        ranking = best_items(scores, k, seen if self._model.hyperparameters.spares_seen else None)
        return recall_and_ndcg(ranking, self._queries, self._items, k)[1]
