"""Trains a Keras model on implicit feedback: what users liked, with what they did not touch as negatives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries, Examples, offsets
from fm_keras.core.errors import InputError, check_number
from fm_keras.core.progress import reporting
from fm_keras.data.dataset import Dataset
from fm_keras.features.events.ids import empty_vocabulary, id_numbers
from fm_keras.io.inputs import as_frame
from fm_keras.io.table import Table, folded
from fm_keras.model.layout import Saved
from fm_keras.model.state import TrainingState
from fm_keras.preprocessing.feature_encoder import FeatureEncoder
from fm_keras.retrieval.folding import softmax_fm
from fm_keras.retrieval.ids import IdMap, first_unknown, refuse_repeats, required_ids
from fm_keras.retrieval.interactions import as_weights, read_amounts
from fm_keras.solvers.objective import Penalty, Scaling
from fm_keras.training.callbacks import WeightAverage

POSITIVES_PER_BLOCK = 50_000  # with their negatives, about a million rows in memory
USUAL_NEGATIVES, USUAL_EPOCHS = 16, 20
FEWEST_FOR_COSINES = 16  # factors; with fewer, directions alone say too little

Sides = tuple[Entries, Entries]  # the user's entries of each positive, and those of each item


class NegativeSampler:
    """Uniform negative sampling, from the items that a row's user has no positive for, with no retries."""

    def __init__(self, positives: pd.DataFrame, items: pd.DataFrame, user_id: str, item_id: str) -> None:
        table, listed = Table.from_frame(positives), Table.from_frame(items)
        if not len(table):
            raise InputError("There are no positives.")
        liked = required_ids(table.cells(item_id))
        catalogue, numbers = IdMap.empty_for([listed.cells(item_id), liked]).extended(listed, item_id)
        refuse_repeats(listed.cells(item_id), numbers)
        users = required_ids(table.cells(user_id))
        self.users, self.items = (
            pd.factorize(id_numbers(empty_vocabulary([users]), [users])[0])[0],
            catalogue.numbers(liked),
        )
        if (self.items < 0).any():
            item = first_unknown(liked, self.items)
            raise InputError(f"{table.locate(int(self.items.argmin()))}: the item {item!r} is not among the items.")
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
    """Turn implicit feedback into labelled rows for an estimator, by uniform negative sampling.

    Args:
        positives: One row for each interaction, with the user's and the context's columns and `item_id`.
        items: One row for each item in the catalogue, with its side features.
        user_id: The column that names a user.
        item_id: The column that names an item.
        negatives: How many items to draw for each positive, among those that its user has no positive for.
        seed: A seed, for the same rows in every run.

    Returns:
        A frame with the columns of both tables, and an array of its labels, 1 for a positive and 0 for a negative.
    """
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
    negatives: int | None = None,
    epochs: int | None = None,
    verbose: Any = 0,
    weight: str | None = None,
    **options: Any,
) -> Any:
    """Train a model for retrieval on implicit feedback, which has positives alone.

    An FM learns by sampled softmax, as a `Recommender` does. Any other model, and an FM with under 16 factors or with
    `negatives`, learns to tell positives from fresh negatives.

    Args:
        positives: One row for each interaction, with the user's and the context's columns and `item_id`.
        items: One row for each item in the catalogue, with its side features, which alone place
            a cold-start item, one without interactions.
        user_id: The column that names a user.
        item_id: The column that names an item.
        model: A model's name, such as `fm` or `ffm`.
        negatives: How many to sample for each positive; by default 16, where they are needed.
        epochs: Passes over the positives; by default up to 20.
        verbose: Show the progress, as Keras's `fit` does.
        weight: A column of `positives` that says how much each counts, such as plays. Rows of 0 are left out.
        **options: For the model's builder, such as `l2`. The softmax takes only `factors`, `seed` and `threads`.

    Returns:
        A Keras model, to give to a `Retriever`. Its scores rank items; they are not click rates.
    """
    for name, number in (("negatives", negatives), ("epochs", epochs)):
        if number is not None:
            check_number(name, number, 1, whole=True)
    positives, amounts = _weighed(as_frame(positives), weight)
    spec, items = backend.find_spec(model), as_frame(items)
    sampler = NegativeSampler(positives, items, user_id, item_id)
    if len(items.columns) > 1:
        # An item without interactions could only ever be a negative, and its id would outweigh its side features.
        items = items.iloc[np.unique(sampler.items)]
        sampler = NegativeSampler(positives, items, user_id, item_id)
    every_row = np.append(np.arange(len(positives)), np.arange(len(items)) % len(positives))
    table = _side_by_side(positives, items, every_row, np.append(sampler.items, np.arange(len(items))))
    encoder = FeatureEncoder(sparse=[user_id, item_id], min_count=1, verbose=bool(verbose)).fit(table)
    usual: dict[str, Any] = {}
    options = {name: value for name, value in options.items() if value is not None}
    if "factors" in spec.arguments:
        usual["factors"] = 128 if spec.name == "fm" else 16
    if spec.kernel:
        usual |= {
            "l2": Penalty(l2=0.005, prior=0.5, linear_l2=0.03, linear_prior=1),
            "learning_rate": 0.2 / encoder.n_fields,
        }
    from fm_keras.in_keras import build

    trained = build(spec, encoder, **usual | options)
    sides = _sides(encoder, Table.from_frame(positives), Table.from_frame(items))
    if spec.name == "fm" and negatives is None and trained.arguments["factors"] >= FEWEST_FOR_COSINES:
        for name in options.keys() - {"factors", "seed", "threads"}:
            raise InputError(
                f"This FM learns by sampled softmax, which has no use for {name}. Leave it out, "
                f"or give negatives={USUAL_NEGATIVES} to learn from sampled negatives."
            )
        return _by_softmax(trained, sides, sampler.items, amounts, item_id, epochs, bool(verbose))
    data = _Resampled(sampler, encoder.n_features, sides, negatives or USUAL_NEGATIVES, as_weights(amounts))
    trained.fit(data, epochs=epochs or USUAL_EPOCHS, batch_size=1024, verbose=verbose, callbacks=[WeightAverage()])
    return trained


def _by_softmax(
    model: Any, sides: Sides, items: np.ndarray, amounts: np.ndarray, item_id: str, epochs: int | None, verbose: bool
) -> Any:
    """A copy of an untrained FM, with the weights that sampled softmax finds."""
    own_name = next(name for name in model.encoder.field_names if folded(name) == folded(item_id))
    with reporting(verbose), using_threads(model.threads):
        weights = softmax_fm(
            model.encoder,
            *sides,
            items=items,
            amounts=amounts,
            item_id=own_name,
            factors=model.arguments["factors"],
            epochs=epochs,
            seed=model.settings.seed,
        )
    counts = np.bincount(np.append(sides[0].ids, sides[1].take(items).ids), minlength=model.encoder.n_features)
    state = TrainingState(counts, rows=len(items))
    return model.from_saved(Saved(model.config, weights, Scaling(), state, model.learning_rate, 1), model.threads)


def _weighed(positives: pd.DataFrame, column: str | None) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows whose weight is above zero, without the weight column, and those weights."""
    if column is None or positives.empty:
        return positives, np.ones(len(positives))
    table = Table.from_frame(positives)
    amounts = read_amounts(table.cells(column))
    if not amounts.any():
        raise InputError(f"Every weight in column {column!r} is zero.")
    is_feature = [name != table.spelling(column) for name in table.names]
    return positives.loc[amounts > 0, is_feature], amounts[amounts > 0]


def _sides(encoder: FeatureEncoder, positives: Table, items: Table) -> Sides:
    is_item = np.array([items.find(name) is not None for name in encoder.field_names])
    return (
        encoder.some_entries(positives, np.flatnonzero(~is_item).tolist()),
        encoder.some_entries(items, np.flatnonzero(is_item).tolist()),
    )


class _Resampled(Dataset):
    def __init__(
        self, sampler: NegativeSampler, n_features: int, sides: Sides, negatives: int, weights: np.ndarray
    ) -> None:
        super().__init__(n_features)
        self._sampler, self._negatives, self._weights = sampler, negatives, weights
        self._users, self._items = sides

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
