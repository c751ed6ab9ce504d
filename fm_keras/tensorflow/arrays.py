"""Copies between the Keras variables of an LR, FM or FFM and the solver's arrays."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.entries import Entries, Examples
from fm_keras.model.base import Scorer
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import Weights, spare_rows
from fm_keras.tensorflow.engine import KerasEngine
from fm_keras.tensorflow.network import Network
from fm_keras.tensorflow.optimizers import RowAdagrad
from fm_keras.tensorflow.tracing import is_forked
from fm_keras.training.compiled_engine import CompiledEngine

FLOATS_WITHOUT_THREADS = 2048  # TensorFlow reads this many in the calling thread

Piece = tuple[np.ndarray, keras.Variable, np.ndarray]  # a view of the arrays, its variable, and which rows it is


def read_weights(network: Network, optimizer: RowAdagrad | None = None, threads: int = 1) -> Weights:
    """A copy of the network's weights as the solver's arrays, with AdaGrad's accumulators if given an optimizer."""
    shape = network.output.config.table_shape
    weights = Weights(shape, spare_rows(shape, threads))
    for view, variable, rows in _pieces(weights, network, optimizer):
        view[...] = _read_rows(variable, rows).reshape(view.shape)
    return weights


def write_weights(weights: Weights, network: Network, optimizer: RowAdagrad | None = None) -> None:
    """Copy the solver's arrays into the network's variables, and the accumulators into the optimizer if given one."""
    for view, variable, rows in _pieces(weights, network, optimizer):
        values = tf.constant(view.reshape(-1, *variable.shape[1:]))
        variable.value.scatter_update(tf.IndexedSlices(values, tf.constant(rows)))


def kernel_scorer(network: Network) -> Scorer:
    """A scorer that runs the kernels. A small batch copies only the rows that it uses; large ones share one copy."""
    config, scaling = network.output.config, network.scaling
    whole = cache(lambda: Solver(read_weights(network)))

    def scores(entries: Entries) -> np.ndarray:
        entries = entries.in_groups(config.groups)
        if len(entries.ids) >= config.encoder.n_features:
            return scaling.scores(whole().scores(entries))
        ids, positions = np.unique(entries.ids, return_inverse=True)
        return scaling.scores(Solver(_some_weights(network, ids)).scores(entries.with_ids(positions)))

    return scores


class MirroredEngine(KerasEngine):
    """A compiled engine whose results reach a Keras model, and whose rate and steps are that model's optimizer's."""

    def __init__(self, engine: CompiledEngine, model: keras.Model, is_ahead: bool = False) -> None:
        super().__init__(model)
        self._engine, self._optimizer = engine, model.optimizer
        self._is_ahead = is_ahead  # of the model's variables
        follows_schedule = not isinstance(self._optimizer.learning_rate, keras.Variable)
        self.rows_per_call = 1 if follows_schedule else engine.rows_per_call
        self.scores, self.set_counts = engine.scores, engine.set_counts
        self.weights, self.is_finite = engine.weights, engine.is_finite

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        self._is_ahead = True
        self._engine.learning_rate, self._engine.steps = self.learning_rate, self.steps
        scores = self._engine.train(block, rows, batch_size)
        self._optimizer.iterations.assign_add(math.ceil(len(rows) / batch_size))
        return scores

    def set_weights(self, weights: list[np.ndarray]) -> None:
        self._is_ahead = True
        self._engine.set_weights(weights)

    def state(self) -> list[np.ndarray]:
        return [np.array(self.learning_rate), np.array(self.steps), *self.weights()]

    def set_state(self, state: list[np.ndarray]) -> None:
        learning_rate, steps, *weights = state
        if isinstance(self._optimizer.learning_rate, keras.Variable):
            self.learning_rate = float(learning_rate)
        self._optimizer.iterations.assign(steps)
        self.set_weights(weights)

    def update_model(self) -> None:
        """Copy the engine's weights into the model, if they have changed."""
        if self._is_ahead:
            write_weights(self._engine.result(), self._network, self._optimizer)
        self._is_ahead = False

    @contextmanager
    def showing_weights(self) -> Iterator[None]:
        """Within this block the model has the engine's weights. What is changed there, the engine takes over."""
        self.update_model()
        yield
        weights, has_changed = self._engine.result(), False
        for view, variable, rows in _pieces(weights, self._network, self._optimizer):
            values = _read_rows(variable, rows).reshape(view.shape)
            if not np.array_equal(view, values):
                view[...], has_changed = values, True
        if has_changed:
            self._engine.set_result(weights)


def _pieces(weights: Weights, network: Network, optimizer: RowAdagrad | None) -> Iterator[Piece]:
    by_feature = [(weights.linear, weights.linear_accumulator, network.linear.kernel)]
    by_feature += [(weights.vectors, weights.vector_accumulator, table.kernel) for table in network.tables]
    for array, accumulator, variable in [(weights.bias, weights.bias_accumulator, network.linear.bias), *by_feature]:
        all_rows = np.arange(len(array))
        for piece in weights.pieces() if array.ndim > 1 else [slice(None)]:
            yield array[piece], variable, all_rows[piece]
        if optimizer is not None and variable.trainable:
            yield accumulator, optimizer.accumulator(variable), all_rows


def _some_weights(network: Network, ids: np.ndarray) -> Weights:
    shape = (len(ids), *network.output.config.table_shape[1:])
    weights = Weights(shape, spare_rows(shape))
    weights.bias[:] = network.linear.bias.numpy()
    weights.linear[:] = _read_rows(network.linear.kernel, ids)[:, 0]
    for table in network.tables:
        weights.vectors[:] = _read_rows(table.kernel, ids)
    return weights


def _read_rows(variable: keras.Variable, rows: np.ndarray) -> np.ndarray:
    if not is_forked():
        return np.asarray(variable.value.sparse_read(rows))
    # TensorFlow would hand a large read to its threads, which the fork has left behind.
    step = max(FLOATS_WITHOUT_THREADS // math.prod(variable.shape[1:]), 1)
    parts = [variable.value.sparse_read(rows[start : start + step]) for start in range(0, max(len(rows), 1), step)]
    return np.concatenate(parts)
