"""The compiled solver's update rule as a Keras optimizer, and row-wise updates for Keras's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from fm_keras.layers.base import Tensor, serializable
from fm_keras.tensorflow import keras_internals


@serializable
class RowAdagrad(keras.optimizers.Optimizer):
    """Row-wise AdaGrad, with one accumulator for each row of a table, `G += mean(g^2); w -= rate * g / sqrt(G)`.

    It is the default of LR, FM and FFM, and selects the compiled solver, whose state it holds.

    Args:
        learning_rate: A number or a Keras schedule.
        name: The optimizer's name in Keras.
        **kwargs: Those of `keras.optimizers.Optimizer`. With one such as `clipnorm`, TensorFlow takes the steps.
    """

    def __init__(self, learning_rate: Any = 0.05, name: str = "row_adagrad", **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, name=name, **kwargs)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._accumulators = [self.add_variable(v.shape[:1], "ones", name="accumulator") for v in variables]

    def accumulator(self, variable: keras.Variable) -> keras.Variable:
        """Find the state that belongs to one of the model's variables.

        Args:
            variable: One that the optimizer was built for.

        Returns:
            The variable that holds `G` for each of its rows.
        """
        return self._accumulators[keras_internals.position_in(self, variable)]

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        gradient, accumulator = tf.convert_to_tensor(gradient), self.accumulator(variable)
        within_row = tuple(range(1, len(gradient.shape)))
        self.assign_add(accumulator, ops.mean(ops.square(gradient), axis=within_row))
        step = learning_rate * ops.rsqrt(accumulator.value)
        for _ in within_row:
            step = step[..., None]
        self.assign_sub(variable, step * gradient)


# These update each row from its own gradient and state alone, so they can run on some rows.
ROW_WISE = tuple(
    getattr(keras.optimizers, name)
    for name in ("SGD", "Adagrad", "Adam", "AdamW", "RMSprop", "Ftrl", "Adadelta", "Adamax", "Nadam", "Lion")
) + (RowAdagrad,)


class RowUpdater:
    """Sparse, or lazy, updates: applies an optimizer to only those rows of a table that a batch touched.

    Keras's optimizers walk the whole table in every step. So the touched rows of the table and
    of its optimizer state are copied to small stand-ins, the optimizer runs unchanged on those,
    and the result is copied back. Optimizers that look across rows or steps get a dense gradient.
    """

    def __init__(self, optimizer: keras.optimizers.Optimizer, variables: list[keras.Variable]) -> None:
        self._optimizer, self._variables = optimizer, variables
        self._is_row_wise = type(optimizer) in ROW_WISE and not (
            optimizer.use_ema or optimizer.gradient_accumulation_steps
        )
        # Made here, since a step that creates variables would be traced twice.
        wholes = [*variables, *optimizer.variables] if self._is_row_wise else []
        self._stand_ins = {id(whole.value): _stand_in(whole.value) for whole in wholes if whole.shape}

    def apply(self, gradients: list[Any]) -> None:
        """Take one step. A table's gradient is an `IndexedSlices` in which no row occurs twice."""
        used = [(g, v) for g, v in zip(gradients, self._variables, strict=True) if g is not None]
        variables = [variable for _, variable in used]
        if not self._is_row_wise:
            self._optimizer.apply([tf.convert_to_tensor(gradient) for gradient, _ in used], variables)
            return
        tables = [
            (state, gradient.indices)
            for gradient, variable in used
            if isinstance(gradient, tf.IndexedSlices)
            for state in (variable, *keras_internals.state_of(self._optimizer, variable))
        ]
        with self._narrowed(tables):
            self._optimizer.apply([g.values if isinstance(g, tf.IndexedSlices) else g for g, _ in used], variables)

    @contextmanager
    def _narrowed(self, tables: list[tuple[keras.Variable, Tensor]]) -> Iterator[None]:
        """While the graph is traced, let each variable stand for some of its rows."""
        wholes = [variable.value for variable, _ in tables]
        for (variable, rows), whole in zip(tables, wholes, strict=True):
            keras_internals.replace_value(variable, self._stand_ins[id(whole)])
            variable.value.assign(tf.gather(whole, rows))
        try:
            yield
            for (variable, rows), whole in zip(tables, wholes, strict=True):
                whole.scatter_update(tf.IndexedSlices(variable.value.read_value(), rows))
        finally:
            for (variable, _), whole in zip(tables, wholes, strict=True):
                keras_internals.replace_value(variable, whole)


def _stand_in(whole: tf.Variable) -> tf.Variable:
    stand_in = tf.Variable(tf.zeros((0, *whole.shape[1:]), whole.dtype), shape=(None, *whole.shape[1:]))
    keras_internals.share_identity(stand_in, whole)
    return stand_in
