"""Trains any model with any Keras optimizer and loss, by mini-batches and with sparse updates."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.entries import Entries, Examples
from fm_keras.layers.base import Tensor
from fm_keras.training.network import BATCH, COLUMN, Network, trace
from fm_keras.training.optimizers import RowAdagrad, RowUpdater
from fm_keras.training.team import Team

# A table's gradient: its distinct rows, their summed gradients, and how often each occurred.
Rows = tuple[Tensor, Tensor, Tensor]


class GraphEngine:
    """One TensorFlow step a batch. In a team, the workers' gradients are summed before it is applied."""

    rows_per_call = 1 << 13

    def __init__(self, model: keras.Model, team: Team) -> None:
        self._model, self._team = model, team
        self._network: Network = model.network
        self._variables = model.trainable_variables
        self._updater = RowUpdater(model.optimizer, self._variables)
        self._rarity = tf.Variable(tf.ones(self._network.encoder.n_features))
        self._step = trace(self._local_step if team.size == 1 else self._gradients, BATCH, COLUMN, COLUMN)
        self._apply_all = tf.function(self._merge_and_apply, reduce_retracing=True, autograph=False)

    @staticmethod
    def of(model: keras.Model, team: Team) -> "GraphEngine":
        """The model's engine, traced once for each set of trainable variables."""
        network, key = model.network, (team.size, *map(id, model.trainable_variables))
        engine = network.traced.get(key) or network.traced.setdefault(key, GraphEngine(model, team))
        engine._rarity.assign(1 / np.maximum(network.counts, 1))
        return engine

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        """Learn from the given rows, and return their scores from before."""
        step = self._team_step if self._team.size > 1 else self._step
        return np.concatenate([step(*batch) for batch in _batches(block, rows, batch_size)])

    def scores(self, entries: Entries) -> np.ndarray:
        return self._network.graph_scores(entries)

    def is_finite(self) -> bool:
        return all(np.isfinite(tf.reduce_sum(tf.cast(weight, tf.float32))) for weight in self._model.weights)

    def read_weights(self) -> None:
        """Nothing to do: this engine works on the model's own variables."""

    write_weights = read_weights

    def _local_step(self, batch: dict[str, Tensor], targets: Tensor, weights: Tensor) -> Tensor:
        scores, gradients = self._gradients(batch, targets, weights)
        self._apply(gradients, tf.cast(tf.size(targets), tf.float32))
        return scores

    def _team_step(self, batch: dict[str, Any], targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        rows = len(targets)
        if not rows:  # this worker's shard has run out: it sends the zero gradient of a row without weight
            batch = {name: np.zeros((1, 1), array.dtype) for name, array in batch.items()}
            targets = weights = np.zeros(1, np.float32)
        scores, gradients = self._step(batch, targets, weights)
        parts = tf.nest.flatten(gradients)
        messages = self._team.exchange([np.array([rows]), *(np.asarray(part) for part in parts if part is not None)])
        columns = iter(zip(*messages, strict=True))
        total_rows = tf.constant(np.sum(next(columns)), tf.float32)
        stacked = [None if part is None else tf.concat(next(columns), axis=0) for part in parts]
        self._apply_all(tf.nest.pack_sequence_as(gradients, stacked), total_rows)
        return scores.numpy()[:rows]

    def _gradients(self, batch: dict[str, Tensor], targets: Tensor, weights: Tensor) -> tuple[Tensor, list[Any]]:
        """Scores, and the gradients of the batch's summed loss."""
        network = self._network
        with tf.GradientTape() as tape:
            scores = network.scorer(network.feed(batch), training=True) + network.offset
            loss = self._model.compute_loss(y=targets[:, None], y_pred=network.link(scores), sample_weight=weights)
            loss *= tf.cast(tf.size(targets), tf.float32) / (network.scale.factor**2 if network.scale else 1)
        gradients = tape.gradient(loss, self._variables)
        return scores[:, 0], [_by_row(g) if isinstance(g, tf.IndexedSlices) else g for g in gradients]

    def _merge_and_apply(self, stacked: list[Any], rows: Tensor) -> None:
        merged = [
            _sum_repeats(*g)
            if isinstance(g, tuple)
            else g
            if g is None
            else tf.reduce_sum(tf.reshape(g, (-1, *v.shape)), 0)
            for g, v in zip(stacked, self._variables, strict=True)
        ]
        self._apply(merged, rows)

    def _apply(self, gradients: list[Any], rows: Tensor) -> None:
        # Keras's optimizers expect the mean over the batch; RowAdagrad, like the solver, the sum.
        divisor = 1.0 if isinstance(self._model.optimizer, RowAdagrad) else rows
        scale = self._model.optimizer.scale_loss(1 / tf.convert_to_tensor(divisor))
        finished = []
        for gradient, variable in zip(gradients, self._variables, strict=True):
            if isinstance(gradient, tuple):
                ids, values, counts = gradient
                values += self._l2(variable, ids, counts) * tf.gather(variable.value, ids)
                finished.append(tf.IndexedSlices(values * scale, ids, tf.constant(list(variable.shape), ids.dtype)))
            else:
                finished.append(None if gradient is None else gradient * scale)
        self._updater.apply(finished)

    def _l2(self, table: keras.Variable, ids: Tensor, counts: Tensor) -> Tensor:
        """The penalty on the given rows. It joins the gradient, so the reported loss is the data's alone."""
        penalty, linear = self._network.settings.penalty, self._network.linear
        is_linear = linear is not None and table is linear.kernel
        l2, prior = (penalty.linear_l2, penalty.linear_prior) if is_linear else (penalty.l2, penalty.prior)
        rarity = tf.gather(self._rarity, ids) if table.shape[0] == self._rarity.shape[0] else 0.0
        return tf.reshape(counts * (l2 + prior * rarity), [-1] + [1] * (len(table.shape) - 1))


def _batches(block: Examples, rows: np.ndarray, size: int) -> Iterator[tuple[dict[str, np.ndarray], Any, Any]]:
    """Padded entries, targets and weights. Rows of one length are gathered all at once, which is faster."""
    step = max(len(rows), 1) if block.entries.width else size
    for part in map(block.take, np.split(rows, range(step, len(rows), step))):
        padded = part.entries.padded()
        for start in range(0, max(len(part), 1), size):
            cut = slice(start, start + size)
            yield {name: array[cut] for name, array in padded.items()}, part.targets[cut], part.weights[cut]


def _by_row(gradient: tf.IndexedSlices) -> Rows:
    """Padding and rows of weight 0 have no gradient, and do not count as occurrences."""
    is_real = tf.reduce_sum(gradient.values, axis=list(range(1, len(gradient.values.shape)))) != 0
    return _sum_repeats(gradient.indices, gradient.values, tf.cast(is_real, tf.float32))


def _sum_repeats(ids: Tensor, values: Tensor, counts: Tensor) -> Rows:
    distinct, positions = tf.unique(ids)
    values, counts = (tf.math.unsorted_segment_sum(part, positions, tf.size(distinct)) for part in (values, counts))
    return distinct, values, counts
