"""Attaches Keras's callbacks to the training loop, and to predicting."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from fm_keras.serving.export import input_names
from fm_keras.tensorflow import callback_state, keras_internals
from fm_keras.tensorflow.arrays import MirroredEngine
from fm_keras.tensorflow.metrics import KerasMetrics
from fm_keras.training.loop import Callback, Run
from fm_keras.training.metrics import Logs, Metric

# Of several workers, only the chief runs the callbacks that write files.
WRITERS = (keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)
# These never look at the weights, which then need not be copied for them.
ONLY_READ_LOGS = (keras.callbacks.ProgbarLogger, keras.callbacks.History, keras.callbacks.CSVLogger)


class KerasCallbacks(Callback):
    """Calls Keras's callbacks as Keras's `fit` and `evaluate` do, with the progress bar and the `History`.

    The compiled solver keeps the weights to itself, and shows them only to callbacks that might look.
    """

    def __init__(
        self, model: keras.Model, callbacks: Sequence[Any], batch_size: int, verbose: Any, trains: bool, **params: Any
    ) -> None:
        self._model, self._batch_size = model, batch_size
        self._metric: KerasMetrics | None = None
        self._all = keras.callbacks.CallbackList(
            list(callbacks), add_history=trains, add_progbar=verbose != 0, model=model, verbose=verbose, **params
        )
        # Only the chief has writers and a progress bar. The other callbacks get the same numbers on every worker.
        with_state = [one for one in self._all.callbacks if not isinstance(one, keras.callbacks.ProgbarLogger)]
        self._callbacks = sorted(with_state, key=lambda callback: isinstance(callback, WRITERS))
        self._looks_at_weights = not all(type(callback) in ONLY_READ_LOGS for callback in callbacks)
        self._acts_on_batches = any(acts_on_batches(callback, "train") for callback in callbacks)
        self.acts_on_test_batches = any(acts_on_batches(callback, "test") for callback in callbacks)
        if self._acts_on_batches:
            self.most_rows = batch_size * model.steps_per_execution

    def on_train_begin(self, run: Run) -> None:
        self._model.stop_training, self._model.epoch_seconds = False, []
        self._metric = run.metric if isinstance(run.metric, KerasMetrics) else None
        with self._weights_shown(run):
            self._all.on_train_begin()
        run.position.epoch = keras_internals.restored_epoch(self._model) or run.position.epoch

    def on_epoch_begin(self, run: Run) -> None:
        rate = run.engine.learning_rate
        with self._weights_shown(run):
            self._all.on_epoch_begin(run.position.epoch)
        if run.position.rows and run.engine.learning_rate != rate:  # a resumed epoch has had its scheduler's step
            run.engine.learning_rate = rate

    def on_batch_begin(self, run: Run) -> None:
        with self._weights_shown(run) if self._acts_on_batches else nullcontext():
            self._all.on_train_batch_begin(run.position.rows // self._batch_size)

    def on_batch_end(self, run: Run) -> None:
        assert run.metric is not None
        with self._weights_shown(run) if self._acts_on_batches else nullcontext():
            self._all.on_train_batch_end(max(run.position.rows - 1, 0) // self._batch_size, run.metric.logs())
        run.should_stop |= bool(self._model.stop_training)

    def after_training_pass(self, run: Run) -> None:
        self._model.epoch_seconds = list(run.position.seconds)
        if self._looks_at_weights and isinstance(run.engine, MirroredEngine):
            run.engine.update_model()

    def on_test_begin(self) -> None:
        self._model.stop_evaluating = self.stops_testing = False
        self._all.on_test_begin()

    def on_test_batch_begin(self, step: int) -> None:
        self._all.on_test_batch_begin(step)

    def on_test_batch_end(self, step: int, metric: Metric) -> None:
        self._all.on_test_batch_end(step, metric.logs())
        self.stops_testing = bool(self._model.stop_evaluating)

    def on_test_end(self, logs: Logs) -> None:
        self._all.on_test_end(logs)

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        with self._weights_shown(run):
            self._all.on_epoch_end(run.position.epoch, self._with_keras_names(logs))
        run.should_stop |= bool(self._model.stop_training)

    def on_train_end(self, run: Run) -> None:
        if isinstance(run.engine, MirroredEngine):
            run.engine.update_model()
        if run.position.history:
            self._model.optimizer.finalize_variable_values(self._model.trainable_variables)
        self._all.on_train_end(run.position.history[-1] if run.position.history else None)

    def settings(self) -> list[Any]:
        return [callback_state.settings_of(callback) for callback in self._callbacks]

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"metric": self._metric.state() if self._metric else []}
        for number, callback in enumerate(self._callbacks):
            state[f"values {number}"], state[f"arrays {number}"] = callback_state.state_of(callback)
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        if self._metric:
            self._metric.set_state(state["metric"])
        for number, callback in enumerate(self._callbacks):
            callback_state.restore(callback, state[f"values {number}"], state[f"arrays {number}"])

    def _with_keras_names(self, logs: Logs) -> Logs:
        """The logs with a label's figures named as compiled metrics are: `val_auc:buy` becomes `val_buy_auc`."""
        words, renamed = input_names(self._model.target.names), {}
        for key, value in logs.items():
            figure, _, label = key.partition(":")
            prefix, name = ("val_", figure.removeprefix("val_")) if figure.startswith("val_") else ("", figure)
            renamed[f"{prefix}{words[label]}_{name}" if label in words else key] = value
        return renamed

    def _weights_shown(self, run: Run) -> AbstractContextManager[None]:
        if self._looks_at_weights and isinstance(run.engine, MirroredEngine):
            return run.engine.showing_weights()
        return nullcontext()


def as_callback_list(callbacks: Any) -> list[Any]:
    """The callbacks as a flat list, in whichever form Keras allows them to be given."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return callbacks.callbacks
    return keras.tree.flatten(callbacks) if callbacks else []


def with_predict_callbacks(
    model: keras.Model,
    chunks: Iterator[np.ndarray],
    callbacks: list[Any],
    batch_size: int,
    verbose: Any,
    steps: int | None,
) -> Iterator[np.ndarray]:
    """Yield the chunks of predictions, and call the predict hooks of Keras's callbacks around each batch."""
    listeners = keras.callbacks.CallbackList(
        callbacks, add_progbar=verbose in (1, 2), model=model, verbose=verbose, epochs=1, steps=steps
    )
    is_by_batch, step = any(acts_on_batches(callback, "predict") for callback in callbacks), 0
    model.stop_predicting = False
    listeners.on_predict_begin()
    if is_by_batch:
        chunks = (batch for chunk in chunks for batch in np.split(chunk, range(batch_size, len(chunk), batch_size)))
    for batch in chunks:
        listeners.on_predict_batch_begin(step)
        step += math.ceil(len(batch) / batch_size)
        yield batch
        listeners.on_predict_batch_end(step - 1, {"outputs": batch})
        if model.stop_predicting:
            break
    listeners.on_predict_end()


def acts_on_batches(callback: keras.callbacks.Callback, phase: str) -> bool:
    """Whether the callback must be called for every batch of the phase `train`, `test` or `predict`."""
    hooks = [f"on_{phase}_batch_begin", f"on_{phase}_batch_end"]
    if phase == "train":
        hooks += ["on_batch_begin", "on_batch_end"]
    idle = _idle_class(callback)
    return any(getattr(getattr(callback, hook), "__func__", None) is not getattr(idle, hook) for hook in hooks)


def _idle_class(callback: keras.callbacks.Callback) -> type[keras.callbacks.Callback]:
    """The nearest of the callback's classes whose batch hooks, with its settings, need no call for every batch."""
    classes = keras.callbacks
    if isinstance(callback, classes.TensorBoard):
        is_idle = callback.update_freq == "epoch" and not keras_internals.profiles(callback)
        return classes.TensorBoard if is_idle else classes.Callback
    for saver in (classes.ModelCheckpoint, classes.BackupAndRestore):
        if isinstance(callback, saver) and callback.save_freq == "epoch":
            return saver
    return classes.ProgbarLogger if isinstance(callback, classes.ProgbarLogger) else classes.Callback
