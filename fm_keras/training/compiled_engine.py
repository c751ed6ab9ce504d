"""Trains and scores a Keras model's own weights with the compiled solver."""

from collections.abc import Callable, Iterator
from functools import cache

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.entries import Entries, Examples
from fm_keras.data.dataset import Summary
from fm_keras.layers.cross import CrossLayer
from fm_keras.layers.field_aware import FieldAwareCrossLayer
from fm_keras.layers.tables import lookup
from fm_keras.solvers.solver import Solver
from fm_keras.training.network import Network
from fm_keras.training.optimizers import RowAdagrad

WORK_PER_CALL = 1 << 25  # a few tenths of a second, so that the progress bar and Ctrl-C respond
FLOATS_PER_COPY = 1 << 20
OPTIMIZER_EXTRAS = (
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "use_ema",
    "gradient_accumulation_steps",
)


def has_kernel(network: Network) -> bool:
    """Whether the model is an LR, FM or FFM."""
    rest = [term for term in network.terms if term is not network.linear]
    is_cross = [isinstance(term, CrossLayer | FieldAwareCrossLayer) for term in rest]
    sums = all(getattr(term, "reduction", "sum") == "sum" for term in rest)
    return network.linear in network.terms and is_cross in ([], [True]) and sums


def can_train(model: keras.Model, network: Network) -> bool:
    """Whether the solver would do exactly what the model was compiled to do."""
    usual = keras.losses.BinaryCrossentropy() if network.logistic else keras.losses.MeanSquaredError()
    loss = keras.losses.get(model.loss)
    if isinstance(loss, keras.losses.Loss):
        same_loss = type(loss) is type(usual) and loss.get_config() == usual.get_config()
    else:
        same_loss = loss is usual.fn
    plain = type(model.optimizer) is RowAdagrad and not any(getattr(model.optimizer, name) for name in OPTIMIZER_EXTRAS)
    return has_kernel(network) and same_loss and plain and all(term.trainable for term in network.terms)


class CompiledScorer:
    """Holds a copy of the model's weights in the solver's layout. With `ids`, of those features alone."""

    def __init__(self, network: Network, threads: int, ids: np.ndarray | None = None) -> None:
        self.network, self._ids = network, ids
        self._cross = next((term for term in network.terms if term is not network.linear), None)
        rows = network.encoder.n_features if ids is None else len(ids)
        self.solver = Solver((rows, *(self._cross.kernel.shape[1:] if self._cross else (0,))), threads)
        self.read_weights()

    def read_weights(self) -> None:
        self._unit = self.network.unit
        for view, variable in self._weights():
            for part, rows in _slices(view):
                wanted = rows if self._ids is None or variable is self.network.linear.bias else self._ids[rows]
                part[...] = np.asarray(lookup(variable, wanted)).reshape(part.shape)

    def overwrite_weights(self) -> None:
        for view, variable in self._weights():
            for part, rows in _slices(view):
                values = tf.constant(part.reshape(-1, *variable.shape[1:]))
                variable.value.scatter_update(tf.IndexedSlices(values, tf.constant(rows)))

    def scores(self, entries: Entries) -> np.ndarray:
        return self.solver.scores(self.grouped(entries)) * np.float32(self._unit)

    def grouped(self, entries: Entries) -> Entries:
        """With fields merged as the model's `field_groups` say."""
        groups = getattr(self._cross, "fields", ())
        return entries if groups == tuple(range(len(groups))) else entries.with_fields(np.array(groups))

    def _weights(self) -> Iterator[tuple[np.ndarray, keras.Variable]]:
        yield self.solver.bias, self.network.linear.bias
        yield self.solver.linear, self.network.linear.kernel
        if self._cross:
            yield self.solver.vectors, self._cross.kernel


def _slices(view: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces of a table with their row numbers. Copying piece by piece never holds the table twice."""
    step = max(FLOATS_PER_COPY // max(view[:1].size, 1), 1)
    for start in range(0, len(view), step):
        yield view[start : start + step], np.arange(start, min(start + step, len(view)))


def compiled_scorer(network: Network, threads: int) -> Callable[[Entries], np.ndarray]:
    """Scores from the kernels. A small batch copies only the table's rows that it uses; large ones share a copy."""
    whole = cache(lambda: CompiledScorer(network, threads))

    def scores(entries: Entries) -> np.ndarray:
        if len(entries.ids) >= network.encoder.n_features:
            return whole().scores(entries)
        ids, positions = np.unique(entries.ids, return_inverse=True)
        return CompiledScorer(network, 1, ids).scores(entries.with_ids(positions))

    return scores


class CompiledEngine(CompiledScorer):
    """Per-row AdaGrad. The model sees the result when `write_weights` is called."""

    def __init__(self, optimizer: RowAdagrad, network: Network, summary: Summary, threads: int) -> None:
        self._optimizer = optimizer
        super().__init__(network, threads)
        self.solver.set_counts(network.counts)
        self.rows_per_call = WORK_PER_CALL // (32 + self.solver.vectors[0].size)
        self._objective = network.objective(summary)
        self._is_ahead = False
        self._prepared: tuple[Examples, Examples] | None = None

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        """Learn from the given rows, and return their scores from before."""
        if self._prepared is None or self._prepared[0] is not block:
            self._prepared = block, Examples(self.grouped(block.entries), block.targets / self._unit, block.weights)
        self._is_ahead = True
        scores = self.solver.train(self._prepared[1], rows, self._objective, float(self._optimizer.learning_rate))
        self._optimizer.iterations.assign_add(-(-len(rows) // batch_size))
        return scores * np.float32(self._unit)

    def write_weights(self) -> None:
        """Only if something was learnt since the last time, since a callback may have set the model's weights."""
        if self._is_ahead:
            self.overwrite_weights()
        self._is_ahead = False

    def is_finite(self) -> bool:
        return self.solver.is_finite()

    def _weights(self) -> Iterator[tuple[np.ndarray, keras.Variable]]:
        solver = self.solver
        accumulators = (solver.bias_accumulator, solver.linear_accumulator, solver.vector_accumulator)
        for (view, variable), accumulator in zip(super()._weights(), accumulators, strict=False):
            yield view, variable
            if variable.trainable:
                yield accumulator, self._optimizer.accumulator(variable)
