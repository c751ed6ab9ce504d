"""Assembles the run of a Keras model on one worker: its engine, its metrics and its callbacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from fm_keras.core.errors import DivergenceError, InputError
from fm_keras.data.dataset import Dataset
from fm_keras.data.summary import Summary
from fm_keras.model.config import check_memory
from fm_keras.solvers.objective import Objective
from fm_keras.tensorflow import frozen, keras_internals
from fm_keras.tensorflow.arrays import MirroredEngine, read_weights
from fm_keras.tensorflow.callbacks import KerasCallbacks
from fm_keras.tensorflow.graph_engine import GraphEngine
from fm_keras.tensorflow.metrics import ONE_EMPTY_ROW, KerasMetrics
from fm_keras.tensorflow.optimizers import RowAdagrad
from fm_keras.tensorflow.streams import FollowStream, Stream
from fm_keras.training.checkpoint import Checkpoint
from fm_keras.training.compiled_engine import CompiledEngine
from fm_keras.training.engine import Engine
from fm_keras.training.loop import Callback, Position, Run, Schedule
from fm_keras.training.metrics import LabelMetrics, LossMetric, Metric, ScoreMetric

# The options of Keras's optimizers that the compiled solver does not have.
OPTIMIZER_EXTRAS = (
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "use_ema",
    "gradient_accumulation_steps",
)

KerasModel = Any  # a `FactorizationModel`, which imports this file


@dataclass
class Training:
    """What one call of `fit` or `learn` was given.

    Attributes:
        callbacks: Keras's and the loop's own, in any mix.
        engine: A compiled engine to train in the model's place.
        verbose: As in Keras's `fit`, whose compiled loss and metrics are then logged. None logs the task's own.
        counts_rows: Whether the rows are added to the model's counts of its features.
    """

    model: KerasModel
    data: Dataset
    schedule: Schedule
    valid: Dataset | None = None
    callbacks: Sequence[Any] = ()
    checkpoint: Path | None = None
    engine: CompiledEngine | None = None
    verbose: Any = None
    counts_rows: bool = True

    def check(self) -> None:
        """Refuse what cannot be trained, before the model changes or any worker waits for another."""
        model, summary = self.model, self.data.summary
        if self.checkpoint and not self._has_known_length():
            raise InputError(
                "A checkpoint needs data of known length: a table, files, or a dataset that has a cardinality."
            )
        is_of_keras = isinstance(model.loss, str) or str(getattr(model.loss, "__module__", "")).startswith("keras")
        if is_of_keras and any(label.counted_rows < summary.counted_rows for label in summary.labels):
            raise InputError("Some labels are missing, which Keras's losses cannot pass over. Use fk.LabelLosses.")
        check_memory(model.count_params())

    def assemble(self, summary: Summary, rows_in_epoch: int) -> Run:
        """The run as one worker does it, for a model that is to learn from all the rows that `summary` describes."""
        model, schedule, rows_before = self.model, self.schedule, self.model.state.rows
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        objective = model.begin_training(summary, self.counts_rows)
        engine = self._engine(objective if schedule.trains_linear else objective.with_fixed_linear_part())

        adapter = self._keras_callbacks(rows_in_epoch)
        if adapter.acts_on_test_batches and not schedule.validation_batch_size:
            schedule = replace(schedule, validation_batch_size=schedule.batch_size)
        callbacks = [*(callback for callback in self.callbacks if isinstance(callback, Callback)), adapter]
        if isinstance(self.data, Stream):
            callbacks.append(FollowStream(self.data, model.state if model.state.rows > rows_before else None))
        if self.checkpoint:
            callbacks.append(Checkpoint(self.checkpoint, model.identity()))

        metric, valid_metric = self._metrics()
        crosses = model.cross_scorer(), model.scaling.unit
        return Run(engine, self.data, schedule, metric, self.valid, valid_metric, callbacks, *crosses)

    def fit(self, run: Run) -> Position:
        """Take the run to its end, leave the result in the model, and return how far it came."""
        try:
            position = run.fit()
        except DivergenceError:
            self.model.has_diverged = True
            raise
        finally:  # also after Ctrl-C, which leaves the model with what it has learnt
            if isinstance(run.engine, MirroredEngine):
                run.engine.update_model()
        self.model.has_diverged = False
        self.model.state.epochs += len(position.history)
        return position

    def _engine(self, objective: Objective) -> Engine:
        model = self.model
        if self.engine is not None:
            return MirroredEngine(self.engine, model, is_ahead=True)
        engine: Engine
        if model.engine == "compiled":
            threads = model.threads or 1
            weights = read_weights(model.network, model.optimizer, threads)
            compiled = CompiledEngine(weights, objective, model.learning_rate, model.config.groups, threads)
            engine = MirroredEngine(compiled, model)
        else:
            engine = GraphEngine.of(model, objective)
        engine.set_counts(model.state.counts)
        return engine

    def _metrics(self) -> tuple[Metric, Metric]:
        model = self.model
        if self.verbose is not None:
            return keras_metrics(model), keras_metrics(model)
        if not model.target.is_multi_label:
            return LossMetric(model.task), ScoreMetric(model.task)
        names, tasks, units = model.target.names, model.settings.tasks, model.scaling.unit
        losses, scores = [LossMetric(task) for task in tasks], [ScoreMetric(task) for task in tasks]
        return LabelMetrics(names, losses, units), LabelMetrics(names, scores, units)

    def _keras_callbacks(self, rows_in_epoch: int) -> KerasCallbacks:
        size, epochs = self.schedule.batch_size, self.schedule.epochs
        of_keras = [callback for callback in self.callbacks if not isinstance(callback, Callback)]
        if of_keras:  # they ask the compiled metrics, which this builds, whether a figure should rise or fall
            keras_metrics(self.model)
        steps = self.schedule.steps_per_epoch or (math.ceil(rows_in_epoch / size) if self._has_known_length() else None)
        return KerasCallbacks(self.model, of_keras, size, self.verbose or 0, trains=True, epochs=epochs, steps=steps)

    def _has_known_length(self) -> bool:
        return not isinstance(self.data, Stream) or self.data.is_summarised


def solver_can_train(model: KerasModel) -> bool:
    """Whether the compiled solver would do exactly what the model was compiled to do."""
    if model.spec.kernel is None or not model.compiled or model.run_eagerly or model.workers.has_strategy:
        return False
    optimizer = model.optimizer
    has_plain_optimizer = type(optimizer) is RowAdagrad and not any(getattr(optimizer, one) for one in OPTIMIZER_EXTRAS)
    has_weighted_loss = keras_internals.compile_arguments(model)["loss_weights"] is not None
    return has_plain_optimizer and _has_usual_loss(model) and not has_weighted_loss and _has_plain_layers(model)


def keras_metrics(model: KerasModel) -> KerasMetrics:
    """What measures the model's compiled loss and metrics. It is traced once for each `compile`."""
    network = model.network

    def make() -> KerasMetrics:
        if model.spec.kernel and _has_plain_layers(model):
            return KerasMetrics(model, has_layer_losses=False)
        network.scorer(network.feed(ONE_EMPTY_ROW))
        return KerasMetrics(model, has_layer_losses=bool(model.losses))

    return network.cached((KerasMetrics, model.run_eagerly, _has_plain_layers(model)), make)


def _has_usual_loss(model: KerasModel) -> bool:
    """Whether it was compiled with its task's loss, by name, as a function, or as Keras's class with its defaults."""
    usual = keras.losses.get(model.task.loss_name)
    loss = model.loss if isinstance(model.loss, list | tuple | dict) else keras.losses.get(model.loss)
    if not isinstance(loss, keras.losses.Loss):
        return loss is usual
    is_of_keras = type(loss) is getattr(keras.losses, type(loss).__name__, None)
    return is_of_keras and getattr(loss, "fn", None) is usual and loss.get_config() == type(loss)().get_config()


def _has_plain_layers(model: KerasModel) -> bool:
    """Whether nothing was frozen, regularised or constrained since the model was built."""
    has_extras = any(layer.activity_regularizer for layer in model.layers)
    has_extras |= any(weight.regularizer or weight.constraint for weight in model.weights)
    return not has_extras and not frozen.frozen_weights(model)
