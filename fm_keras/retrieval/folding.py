"""Trains a two-tower model for `fit_positives` by sampled softmax, and folds its cosines into an ordinary FM."""

import numpy as np

from fm_keras.core.entries import Entries
from fm_keras.data.row_hashes import row_hashes
from fm_keras.features.encoders.coding import RARE
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.retrieval.interactions import Interactions
from fm_keras.retrieval.softmax_engine import SoftmaxEngine, most_epochs, new_weights
from fm_keras.retrieval.towers import at_length_one
from fm_keras.solvers import plain
from fm_keras.solvers.lists import Lists
from fm_keras.solvers.softmax.examples import TokenOffsets, TwoTowerHyperparameters, UnorderedExamples
from fm_keras.solvers.weights import Weights, spare_rows
from fm_keras.training.callbacks import Progress

USER_ALONE = TwoTowerHyperparameters(length=0, evenness=0.4, targets=8, has_users=True)  # a query has no history
ITEM_LENGTH = 0.5  # and a user's is its inverse; the pairs among a new item's own features then hardly count


def softmax_fm(
    encoder: TableEncoder,
    user_side: Entries,
    item_side: Entries,
    *,
    items: np.ndarray,
    amounts: np.ndarray,
    item_id: str,
    factors: int,
    epochs: int | None,
    seed: int,
) -> Weights:
    """The weights of a trained FM. `item_side` has a row for each item, and the other arrays for each positive."""
    contexts = row_hashes(user_side)
    user_side = user_side.take(np.unique(contexts, return_index=True)[1])
    events = Interactions(contexts, items, np.zeros(len(items)), amounts).tidied()[0]
    tokens = Entries.stack([item_side, user_side])
    is_known = np.bincount(items, minlength=len(item_side)) > 0
    is_used = np.zeros(encoder.n_features, bool)
    is_used[user_side.ids] = is_used[item_side.take(np.flatnonzero(is_known)).ids] = True

    log, places = events.as_log(len(user_side), is_ordered=False), TokenOffsets(0, 0, users=len(item_side))
    examples = UnorderedExamples(log, places, USER_ALONE, None)
    engine = SoftmaxEngine(Lists.of_entries(tokens), new_weights(factors, is_used, [seed]), examples, seed)
    engine.fit(epochs or most_epochs(len(events), is_ordered=False), [Progress()])
    table = np.stack(engine.weights()[::2], axis=1)  # (features, members, k)

    def sums(entries: Entries) -> np.ndarray:
        return (entries.to_matrix(len(table)) @ table.reshape(len(table), -1)).reshape(len(entries), *table.shape[1:])

    def usual_length(vectors: np.ndarray) -> np.ndarray:
        return np.median(np.linalg.norm(vectors, axis=2, keepdims=True), axis=0)

    # Each side is scaled as a whole. Then an item's id makes up the difference to the length that it should have.
    item_sums, item_length = sums(item_side), ITEM_LENGTH / table.shape[1] ** 0.5
    is_of_item = np.isin(encoder.fields_of(np.arange(len(table))), item_side.fields)
    table[~is_of_item] /= usual_length(sums(user_side)) * item_length * table.shape[1]
    table[is_of_item] *= item_length / usual_length(item_sums[is_known])
    id_field = encoder.field_names.index(item_id)
    own_ids = item_side.ids[item_side.fields == id_field]
    table[own_ids] += item_length * at_length_one(item_sums, is_known) - sums(item_side)

    shape = (len(table), factors)
    weights = Weights(shape, spare_rows(shape))
    weights.vectors[:] = table.reshape(shape)
    # Its linear weight takes away the pairs among its own features. That of a new item takes away their usual size.
    sides_alone = plain.scores(weights, item_side.where(item_side.fields != id_field))
    weights.linear[own_ids] = -plain.scores(weights, item_side) - ~is_known  # one that nobody chose ranks last
    weights.linear[encoder.offsets_[id_field] + RARE] = -sides_alone.mean()
    weights.vector_accumulator[:] += np.bincount(tokens.ids, minlength=len(table))
    return weights
