"""Training from what users liked alone, with what they did not touch as negatives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.core.entries import Entries, Examples, offsets
from fm_keras.core.errors import InputError, check_number
from fm_keras.data.dataset import Dataset
from fm_keras.features.cells import numbers
from fm_keras.features.encoder import FeatureEncoder
from fm_keras.io.inputs import as_frame
from fm_keras.io.table import Table
from fm_keras.recall.ids import distinct_ids, id_tokens
from fm_keras.solvers.objective import Penalty
from fm_keras.training.callbacks import WeightAverage

POSITIVES_PER_BLOCK = 50_000
PROPORTIONAL_UP_TO = 10  # times the median weight, roughly


class NegativeSampler:
    """Draws evenly from the items that a row's user has no positive for, with no retries."""

    def __init__(self, positives: pd.DataFrame, items: pd.DataFrame, user_id: str, item_id: str) -> None:
        table, catalogue = Table.from_frame(positives), distinct_ids(Table.from_frame(items).cells(item_id))
        self.users, _ = pd.factorize(id_tokens(table.cells(user_id)))
        self.items = catalogue.get_indexer(liked := id_tokens(table.cells(item_id)))
        if not len(table):
            raise InputError("There are no positives.")
        if (self.items < 0).any():
            raise InputError(
                f"{table.locate(self.items.argmin())}: the item {liked[self.items.argmin()]!r} is not among the items."
            )
        self._count = len(catalogue)
        keys = np.unique(self.users * self._count + self.items)
        self._starts = offsets(np.bincount(keys // self._count))
        # For each of a user's positives, the number of free items below it.
        self._free_below = keys - (np.arange(len(keys)) - self._starts[keys // self._count])

    def draw(
        self, rows: np.ndarray, negatives: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows, item positions and labels: the given positives, and then their negatives."""
        free = self._count - np.diff(self._starts)
        again = np.repeat(rows[free[self.users[rows]] > 0], negatives)
        users = self.users[again]
        nth_free = rng.integers(free[users])
        skipped = np.searchsorted(self._free_below, users * self._count + nth_free, side="right") - self._starts[users]
        labels = np.repeat([1, 0], [len(rows), len(again)])
        return np.append(rows, again), np.append(self.items[rows], nth_free + skipped), labels


def sample_negatives(
    positives: Any,
    items: Any,
    user_id: str,
    item_id: str,
    negatives: int = 4,
    seed: int | None = None,
) -> tuple[pd.DataFrame, np.ndarray]:
    """A table and its labels: every positive, and for each some items that its user has no positive for."""
    check_number("negatives", negatives, 1, whole=True)
    positives, items = as_frame(positives), as_frame(items)
    sampler = NegativeSampler(positives, items, user_id, item_id)
    rows, positions, labels = sampler.draw(np.arange(len(positives)), negatives, np.random.default_rng(seed))
    return _side_by_side(positives, items, rows, positions), labels


def fit_positives(
    positives: Any,
    items: Any,
    user_id: str,
    item_id: str,
    model: str = "fm",
    negatives: int = 16,
    epochs: int = 20,
    verbose: Any = 0,
    weight: str | None = None,
    **options: Any,
) -> Any:
    """Train a model for recall, with fresh negatives in every epoch. Its scores rank; they are not click rates.

    Args:
        positives: One row for each interaction, with the user's and the context's columns and `item_id`.
        items: One row for each item in the catalogue, with its side features, which alone place
            an item that has no interactions yet.
        user_id: The column that names a user.
        item_id: The column that names an item.
        model: A model name.
        negatives: For each positive.
        epochs: Passes over the positives.
        verbose: As in `fit`.
        weight: A column of `positives` that says how much each counts, such as plays. Rows of 0 are left out.
        options: For the builder, such as `factors`, `l2`, `seed` or `threads`.
    """
    check_number("negatives", negatives, 1, whole=True)
    positives, weights = _weighed(as_frame(positives), weight)
    recipe, items = backend.find_recipe(model), as_frame(items)
    sampler = NegativeSampler(positives, items, user_id, item_id)
    if len(items.columns) > 1:
        # An item without interactions could only ever be a negative, and its id would outweigh its side features.
        items = items.iloc[np.unique(sampler.items)]
        sampler = NegativeSampler(positives, items, user_id, item_id)
    every_row = np.append(np.arange(len(positives)), np.arange(len(items)) % len(positives))
    table = _side_by_side(positives, items, every_row, np.append(sampler.items, np.arange(len(items))))
    encoder = FeatureEncoder(sparse=[user_id, item_id], min_count=1, verbose=bool(verbose)).fit(table)
    usual: dict[str, Any] = {}
    if "factors" in recipe.arguments:
        usual["factors"] = 128 if recipe.name == "fm" else 16
    if recipe.kernel:
        usual |= {
            "l2": Penalty(l2=0.005, prior=0.5, linear_l2=0.03, linear_prior=1),
            "learning_rate": 0.2 / encoder.n_fields,
        }
    trained = backend.with_keras("tensorflow.builder").build(recipe, encoder, **usual | options)
    data = _Resampled(
        sampler, encoder, Table.from_frame(positives), Table.from_frame(items), negatives=negatives, weights=weights
    )
    trained.fit(data, epochs=epochs, batch_size=1024, verbose=verbose, callbacks=[WeightAverage()])
    return trained


def _weighed(positives: pd.DataFrame, column: str | None) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows that count, without the column, and their weights, whose mean is 1.

    Counts such as plays have a long tail, so far above the median a weight grows only with their logarithm.
    """
    if column is None or positives.empty:
        return positives, np.ones(len(positives))
    table = Table.from_frame(positives)
    cells = table.cells(column)
    distinct = numbers(cells)
    cells.refuse(~(distinct >= 0), "is not a weight. Give a number of at least 0.")
    amounts = distinct[cells.index]
    kept = amounts > 0
    if not kept.any():
        raise InputError(f"Every weight in column {column!r} is zero.")
    weights = np.log1p(amounts[kept] / np.median(amounts[kept]) / PROPORTIONAL_UP_TO)
    is_feature = [name != table.spelling(column) for name in table.names]
    return positives.loc[kept, is_feature], weights / weights.mean()


class _Resampled(Dataset):
    def __init__(
        self,
        sampler: NegativeSampler,
        encoder: FeatureEncoder,
        positives: Table,
        items: Table,
        *,
        negatives: int,
        weights: np.ndarray,
    ) -> None:
        super().__init__(encoder.n_features)
        self._sampler, self._negatives, self._weights = sampler, negatives, weights
        is_item = np.array([items.find(name) is not None for name in encoder.field_names])
        self._users = encoder.some_entries(positives, np.flatnonzero(~is_item).tolist())
        self._items = encoder.some_entries(items, np.flatnonzero(is_item).tolist())

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        rng = rng or np.random.default_rng(0)
        for some in np.array_split(rng.permutation(len(self._users)), -(-len(self._users) // POSITIVES_PER_BLOCK)):
            by_user = some[np.argsort(self._sampler.users[some], kind="stable")]  # makes the sampler's searches local
            rows, positions, labels = self._sampler.draw(by_user, self._negatives, rng)
            entries = Entries.join([self._users.take(rows), self._items.take(positions)])
            yield Examples(entries, labels, np.where(labels == 1, self._weights[rows], 1))


def _side_by_side(
    positives: pd.DataFrame, items: pd.DataFrame, rows: np.ndarray, positions: np.ndarray
) -> pd.DataFrame:
    catalogue = Table.from_frame(items)
    users = positives[[name for name in positives if not catalogue.find(str(name))]]
    return pd.concat([users.iloc[rows].reset_index(drop=True), items.iloc[positions].reset_index(drop=True)], axis=1)
