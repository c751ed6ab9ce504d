"""Turns the gradient of a table, which has a row for each entry of a batch, into one with a row for each feature."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from fm_keras.core.compiling import compiled
from fm_keras.layers.base import Tensor


class RowGradient(NamedTuple):
    """The gradient of a table: some of its rows, and for each the sums over the batch."""

    ids: Tensor
    gradients: Tensor
    penalties: Tensor  # the strength of L2


class BatchFeatures(NamedTuple):
    """The distinct features of a batch. Padding and rows of weight 0 pay no penalty."""

    ids: Tensor
    places: Tensor  # for each entry, its feature's position in `ids` and its own number
    weights: Tensor  # of the rows that hold each
    prior_shares: Tensor  # of its whole prior, that these rows pay


BATCH_FEATURES = BatchFeatures(
    tf.TensorSpec((None,), tf.int32),
    tf.TensorSpec((None, 2), tf.int32),
    tf.TensorSpec((None,), tf.float32),
    tf.TensorSpec((None,), tf.float32),
)


class FeatureFinder:
    """Finds a batch's features by direct look-up, in a tenth of the time that `tf.unique` takes.

    Attributes:
        rarity: For every feature of the model, the share of its prior that one row pays.
    """

    def __init__(self, n_features: int) -> None:
        self.rarity = np.ones(n_features, np.float32)
        self._positions = np.full(n_features, -1, np.int32)

    def features_of(self, batch: dict[str, np.ndarray], weights: np.ndarray) -> BatchFeatures:
        """The ids must be the model's: compiled code does not check them."""
        ids, values = np.array(batch["ids"]), np.array(batch["values"])  # writable, so always of one type to Numba
        return BatchFeatures(*_find(ids, values, weights, self.rarity, self._positions))


def feature_gradient(
    gradient: tf.IndexedSlices, entry_ids: Tensor, features: BatchFeatures, l2: float, prior: float
) -> RowGradient:
    """Each time a row is used it pays `weight * l2 + prior / n`, as in the compiled solver."""
    ids, payments = tf.cast(gradient.indices, tf.int32), features.weights * l2 + features.prior_shares * prior

    def as_in_the_batch() -> tuple[Tensor, Tensor, Tensor]:
        return features.ids, features.places, payments

    def in_another_order() -> tuple[Tensor, Tensor, Tensor]:
        count = tf.size(features.ids)
        distinct, positions = tf.unique(tf.concat([features.ids, ids], 0))  # which keeps the batch's in front
        return distinct, _places(positions[count:]), tf.pad(payments, [[0, tf.size(distinct) - count]])

    batch_ids = tf.reshape(entry_ids, [-1])
    both = tf.minimum(tf.size(ids), tf.size(batch_ids))
    is_as_in_the_batch = tf.equal(tf.size(ids), tf.size(batch_ids)) & tf.reduce_all(ids[:both] == batch_ids[:both])
    distinct, places, penalties = tf.cond(is_as_in_the_batch, as_in_the_batch, in_another_order)
    return RowGradient(distinct, _sums(gradient.values, places, tf.size(distinct)), penalties)


def other_gradient(gradient: tf.IndexedSlices, weights: Tensor, l2: float) -> RowGradient:
    """For a table whose rows are not features, such as Poly2's pairs. Each row of the batch uses equally many."""
    count = tf.size(gradient.indices)
    is_used = tf.reduce_any(tf.reshape(gradient.values, (count, -1)) != 0, axis=1)
    row_weights = tf.gather(weights, tf.range(count) // ((count - 1) // tf.size(weights) + 1))
    payments = tf.cast(is_used, tf.float32) * row_weights * l2
    return merged(RowGradient(tf.cast(gradient.indices, tf.int32), gradient.values, payments))


def merged(gradient: RowGradient) -> RowGradient:
    """With each id once."""
    ids, positions = tf.unique(gradient.ids)
    places, count = _places(positions), tf.size(ids)
    return RowGradient(ids, _sums(gradient.gradients, places, count), _sums(gradient.penalties, places, count))


def _places(positions: Tensor) -> Tensor:
    return tf.stack([positions, tf.range(tf.size(positions))], axis=1)


def _sums(values: Tensor, places: Tensor, count: Tensor) -> Tensor:
    """`tf.math.unsorted_segment_sum`, as a product with a sparse 0/1 matrix, which is several times as fast."""
    n = tf.shape(places)[0]
    sums = tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=places,
        a_values=tf.ones([n], values.dtype),
        a_shape=tf.cast([count, n], tf.int64),
        b=tf.reshape(values, (n, -1)),
    )
    return tf.ensure_shape(tf.reshape(sums, tf.concat([[count], tf.shape(values)[1:]], 0)), [None, *values.shape[1:]])


@compiled()
def _find(
    ids: np.ndarray, values: np.ndarray, row_weights: np.ndarray, rarity: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`positions` is -1 for every feature, before and after."""
    rows, width = ids.shape
    distinct, places = np.empty(ids.size, np.int32), np.empty((ids.size, 2), np.int32)
    weights, shares, count = np.zeros(ids.size, np.float32), np.zeros(ids.size, np.float32), 0
    for column in range(width):  # a field's features lie together in the tables, which makes them faster to fetch
        for row in range(rows):
            feature, entry = ids[row, column], row * width + column
            if positions[feature] < 0:
                positions[feature], distinct[count] = count, feature
                count += 1
            position = positions[feature]
            places[entry, 0], places[entry, 1] = position, entry
            if values[row, column] != 0 and row_weights[row] > 0:
                weights[position] += row_weights[row]
                shares[position] += 1
    for position in range(count):
        positions[distinct[position]] = -1
        shares[position] *= rarity[distinct[position]]
    return distinct[:count], places, weights[:count], shares[:count]
