"""Trains any model with any Keras optimizer and loss, by mini-batches and with sparse updates."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.entries import Entries, Examples, by_label
from fm_keras.core.errors import InputError
from fm_keras.layers.base import Tensor
from fm_keras.solvers.objective import Objective
from fm_keras.tensorflow.engine import KerasEngine
from fm_keras.tensorflow.optimizers import RowAdagrad, RowUpdater
from fm_keras.tensorflow.row_gradients import (
    BATCH_FEATURES,
    BatchFeatures,
    FeatureFinder,
    RowGradient,
    feature_gradient,
    other_gradient,
)
from fm_keras.tensorflow.tracing import BATCH, COLUMN, trace

StepInput = tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray, BatchFeatures]  # as `gradients` takes them


class GraphEngine(KerasEngine):
    """The engine that takes one TensorFlow step for each batch, on the model's own variables."""

    rows_per_call = 1 << 13  # a few tenths of a second, so that progress bars and Ctrl-C respond

    def __init__(self, model: keras.Model, objective: Objective) -> None:
        super().__init__(model)
        self._objective = objective
        self.variables = model.trainable_variables
        self._updater = RowUpdater(model.optimizer, self.variables)
        self._finder = FeatureFinder(model.encoder.n_features)
        self.specs = (BATCH, self._network.output_spec, COLUMN, COLUMN, BATCH_FEATURES)  # of a `StepInput`
        self._traced_step: Any = None

    @staticmethod
    def of(model: keras.Model, objective: Objective) -> "GraphEngine":
        """The model's engine, which is traced again only when something in its graph has changed."""
        key = (
            objective.penalty,
            objective.offset,
            objective.use_linear,
            model.run_eagerly,
            *map(id, model.trainable_variables),
        )
        engine = model.network.cached(key, lambda: GraphEngine(model, objective))
        engine._objective = objective
        return engine

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        if self._traced_step is None:
            self._traced_step = trace(self._step, *self.specs, eagerly=self._model.run_eagerly)
        scores = [self._traced_step(*batch) for batch in self.batches(block, rows, batch_size)]
        return self._network.to_scores(np.concatenate(scores))

    def scores(self, entries: Entries) -> np.ndarray:
        return self._network.scores(entries) + np.float32(self._objective.offset)

    def set_counts(self, counts: np.ndarray) -> None:
        self._finder.rarity[:] = self._objective.prior_scales / np.maximum(counts, 1)

    def weights(self) -> list[np.ndarray]:
        return self._model.get_weights()

    def set_weights(self, weights: list[np.ndarray]) -> None:
        self._model.set_weights(weights)

    def state(self) -> list[np.ndarray]:
        return [np.asarray(variable.value.value()) for variable in self._all_variables()]

    def set_state(self, state: list[np.ndarray]) -> None:
        for variable, array in zip(self._all_variables(), state, strict=True):
            variable.assign(array)

    def is_finite(self) -> bool:
        return has_finite_weights(self._model)

    def batches(self, block: Examples, rows: np.ndarray, size: int) -> Iterator[StepInput]:
        """The input of each step. Rows of one length are gathered at once, which is faster; others batch by batch."""
        objective = self._objective
        step = max(len(rows), 1) if block.entries.width else size
        for first in range(0, len(rows), step):
            part = block.take(rows[first : first + step])
            if part.entries.id_bound > len(self._finder.rarity):
                raise InputError(f"Feature id {part.entries.id_bound - 1} is outside the model's table.")
            padded = part.entries.padded()
            targets = by_label(part.targets - objective.scaling.center).T.astype(np.float32)
            weights = part.weights * np.float32(objective.weight_scale)
            offsets = np.zeros(len(part), np.float32) if part.offsets is None else part.offsets * objective.scaling.unit
            for start in range(0, len(part), size):
                cut = slice(start, start + size)
                batch = {name: array[cut] for name, array in padded.items()}
                yield batch, targets[cut], weights[cut], offsets[cut], self._finder.features_of(batch, weights[cut])

    def gradients(
        self, batch: dict[str, Tensor], targets: Tensor, weights: Tensor, offsets: Tensor, features: BatchFeatures
    ) -> tuple[Tensor, list[Any]]:
        """The batch's outputs, and the gradients of its summed loss. An embedding table's is a `RowGradient`."""
        network = self._network
        with tf.GradientTape() as tape:
            scores = network.scorer(network.feed(batch), training=True)
            scores += self._objective.offset + tf.cast(offsets[:, None], scores.dtype)
            y, predictions = network.for_loss(targets), network.for_loss(network.output.link(scores))
            loss = self._model.compute_loss(y=y, y_pred=predictions, sample_weight=weights)
            loss *= tf.cast(tf.size(weights), tf.float32)
            if network.scale and not network.has_several_labels:  # as if the targets had been divided by the unit
                loss /= network.scale.factor**2
        gradients = tape.gradient(loss, self.variables)
        for position, (gradient, variable) in enumerate(zip(gradients, self.variables, strict=True)):
            if self._is_fixed(variable):
                gradients[position] = None
            elif isinstance(gradient, tf.IndexedSlices):
                gradients[position] = self._by_row(gradient, variable, batch["ids"], weights, features)
        return scores, gradients

    def apply(self, gradients: list[Any], rows: Tensor) -> None:
        """Take a step. The penalty joins the gradient here, so the reported loss is the data's alone."""
        # Keras's optimizers expect the mean over the batch; RowAdagrad, like the solver, the sum.
        divisor = 1.0 if isinstance(self._model.optimizer, RowAdagrad) else rows
        scale = self._model.optimizer.scale_loss(1 / tf.convert_to_tensor(divisor))
        finished = []
        for gradient, variable in zip(gradients, self.variables, strict=True):
            if isinstance(gradient, RowGradient):
                table_rows = tf.gather(variable.value, gradient.ids)
                penalties = tf.reshape(gradient.penalties, [-1] + [1] * (len(variable.shape) - 1))
                shape = tf.constant(list(variable.shape), gradient.ids.dtype)
                gradient = tf.IndexedSlices((gradient.gradients + penalties * table_rows) * scale, gradient.ids, shape)
            elif gradient is not None:
                gradient = gradient * scale
            finished.append(gradient)
        self._updater.apply(finished)

    def _is_fixed(self, variable: keras.Variable) -> bool:
        """Whether the variable is in a linear part that must not change. LS-PLM has nothing else, so its does."""
        own = [] if self._objective.use_linear or self._network.linear is None else self._network.linear.weights
        is_linear = [any(one is weight for weight in own) for one in (variable, *self.variables)]
        return self._model.settings.use_linear and is_linear[0] and not all(is_linear)

    def _step(self, batch: dict[str, Tensor], targets: Tensor, weights: Tensor, *others: Any) -> Tensor:
        scores, gradients = self.gradients(batch, targets, weights, *others)
        self.apply(gradients, tf.cast(tf.size(weights), tf.float32))
        return scores

    def _by_row(
        self, gradient: tf.IndexedSlices, table: keras.Variable, ids: Tensor, weights: Tensor, features: BatchFeatures
    ) -> RowGradient:
        penalty, linear = self._objective.penalty, self._network.linear
        if linear is not None and table is linear.kernel:
            return feature_gradient(gradient, ids, features, penalty.linear_l2, penalty.linear_prior)
        if table.shape[0] == len(self._finder.rarity):
            return feature_gradient(gradient, ids, features, penalty.l2, penalty.prior)
        return other_gradient(gradient, weights, penalty.l2)

    def _all_variables(self) -> list[keras.Variable]:
        return self._model.variables + self._model.optimizer.variables


def has_finite_weights(model: keras.Model) -> bool:
    return all(np.isfinite(tf.reduce_sum(tf.cast(weight, tf.float32))) for weight in model.weights)
