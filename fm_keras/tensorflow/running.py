"""Puts together the run of a Keras model: its engine, its meters, its callbacks, and what several workers need."""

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
from fm_keras.tensorflow import distributed, frozen, keras_internals
from fm_keras.tensorflow.arrays import MirroredEngine, read_weights
from fm_keras.tensorflow.callbacks import WRITERS, KerasCallbacks
from fm_keras.tensorflow.graph_engine import GraphEngine
from fm_keras.tensorflow.metrics import ONE_EMPTY_ROW, KerasMetrics
from fm_keras.tensorflow.optimizers import RowAdagrad
from fm_keras.tensorflow.streams import FollowStream, Stream
from fm_keras.training.checkpoint import Checkpoint
from fm_keras.training.compiled_engine import CompiledEngine
from fm_keras.training.engine import Engine
from fm_keras.training.loop import Callback, Position, Run, Schedule
from fm_keras.training.metrics import LabelMetrics, LossMetric, Metric, ScoreMetric

OPTIMIZER_EXTRAS = (
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "use_ema",
    "gradient_accumulation_steps",
)

USUAL_LOSSES = {"mse": keras.losses.MeanSquaredError, "poisson": keras.losses.Poisson}
KerasModel = Any  # a `FactorizationModel`, which imports this file


@dataclass
class Training:
    """One call of `fit` or `learn`.

    Attributes:
        callbacks: Keras's and the loop's own, in any mix.
        engine: A compiled engine to train in the model's place.
        verbose: As in Keras's `fit`, whose compiled loss and metrics are then logged. None logs the task's own.
        counts_rows: Add the rows to the model's counts.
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

    def run(self) -> Position:
        model, data = self.model, self.data
        if self.checkpoint and isinstance(data, Stream) and not data.is_summarised:
            raise InputError(
                "A checkpoint needs data of known length: a table, files, or a dataset that has a cardinality."
            )
        _check_loss_of_missing_labels(model, data.summary)
        check_memory(model.count_params())
        if model.workers.size > 1:
            data = distributed.SharedData(data, model.workers, model.encoder.fingerprint())
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        rows_before = model.state.rows
        objective = model.begin_training(data.summary, self.counts_rows)
        engine = self._engine(objective if self.schedule.trains_linear else objective.with_fixed_linear_part())
        adapter = self._adapter(data)
        schedule = self.schedule
        if adapter.acts_on_test_batches and not schedule.validation_batch_size:
            schedule = replace(schedule, validation_batch_size=schedule.batch_size)
        callbacks = self._all_callbacks(adapter, counts_stream=model.state.rows > rows_before)
        metric, valid_metric = self._metrics()
        try:
            crosses = model.cross_scorer(), model.scaling.unit
            position = Run(engine, data, schedule, metric, self.valid, valid_metric, callbacks, *crosses).fit()
        except DivergenceError:
            model.has_diverged = True
            raise
        finally:  # also after Ctrl-C, which leaves the model with what it has learnt
            if isinstance(engine, MirroredEngine):
                engine.update_model()
        model.has_diverged = False
        model.state.epochs += len(position.history)
        return position

    def _engine(self, objective: Objective) -> Engine:
        model, network = self.model, self.model.network
        if self.engine is not None:
            return MirroredEngine(self.engine, network, model.optimizer, is_ahead=True)
        engine: Engine
        if model.engine == "compiled":
            threads = model.threads or 1
            weights = read_weights(network, model.optimizer, threads)
            compiled = CompiledEngine(weights, objective, model.learning_rate, model.config.groups, threads)
            engine = MirroredEngine(compiled, network, model.optimizer)
        else:
            engine = graph_engine = GraphEngine.of(model, network, objective)
            if model.workers.size > 1:
                engine = distributed.DistributedEngine(graph_engine, model, model.workers)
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

    def _adapter(self, data: Dataset) -> KerasCallbacks:
        schedule, is_chief = self.schedule, self.model.workers.is_chief
        of_keras = [callback for callback in self.callbacks if not isinstance(callback, Callback)]
        if of_keras:  # they ask the compiled metrics, which this builds, whether a figure should rise or fall
            keras_metrics(self.model)
        rows = data.rows_per_worker if isinstance(data, distributed.SharedData) else data.summary.rows
        length_is_known = not isinstance(self.data, Stream) or self.data.is_summarised
        return KerasCallbacks(
            self.model,
            [callback for callback in of_keras if is_chief or not isinstance(callback, WRITERS)],
            schedule.batch_size,
            verbose=self.verbose if is_chief and self.verbose else 0,
            trains=True,
            epochs=schedule.epochs,
            steps=schedule.steps_per_epoch or (math.ceil(rows / schedule.batch_size) if length_is_known else None),
        )

    def _all_callbacks(self, adapter: KerasCallbacks, counts_stream: bool) -> list[Callback]:
        model, workers = self.model, self.model.workers
        callbacks = [*(callback for callback in self.callbacks if isinstance(callback, Callback)), adapter]
        if isinstance(self.data, Stream):  # workers would count different rows, and so drift apart
            callbacks.append(FollowStream(self.data, model.state if counts_stream and workers.size == 1 else None))
        if workers.size > 1:
            callbacks = [distributed.AverageLogs(model, workers), *callbacks, distributed.SyncWithChief(model, workers)]
        if self.checkpoint and workers.size > 1:
            callbacks.append(distributed.SharedCheckpoint(self.checkpoint, model.identity(), workers))
        elif self.checkpoint:
            callbacks.append(Checkpoint(self.checkpoint, model.identity()))
        return callbacks


def solver_can_train(model: KerasModel) -> bool:
    """Whether the compiled solver would do exactly what the model was compiled to do."""
    if model.spec.kernel is None or not model.compiled or model.run_eagerly or model.workers.has_strategy:
        return False
    optimizer = model.optimizer
    has_plain_optimizer = type(optimizer) is RowAdagrad and not any(getattr(optimizer, one) for one in OPTIMIZER_EXTRAS)
    has_weighted_loss = keras_internals.compile_arguments(model)["loss_weights"] is not None
    return has_plain_optimizer and _has_usual_loss(model) and not has_weighted_loss and _has_plain_layers(model)


def keras_metrics(model: KerasModel) -> KerasMetrics:
    """The model's meter, traced once for each `compile`."""
    network = model.network

    def make() -> KerasMetrics:
        if model.spec.kernel and _has_plain_layers(model):
            return KerasMetrics(model, network, has_layer_losses=False)
        network.scorer(network.feed(ONE_EMPTY_ROW))
        return KerasMetrics(model, network, has_layer_losses=bool(model.losses))

    return network.cached((KerasMetrics, model.run_eagerly, _has_plain_layers(model)), make)


def _check_loss_of_missing_labels(model: KerasModel, summary: Summary) -> None:
    is_of_keras = isinstance(model.loss, str) or str(getattr(model.loss, "__module__", "")).startswith("keras")
    if is_of_keras and any(label.counted_rows < summary.counted_rows for label in summary.labels):
        raise InputError("Some labels are missing, which Keras's losses cannot pass over. Use fk.LabelLosses.")


def _has_usual_loss(model: KerasModel) -> bool:
    usual = USUAL_LOSSES.get(model.task.loss_name, keras.losses.BinaryCrossentropy)()
    loss = model.loss if isinstance(model.loss, list | tuple | dict) else keras.losses.get(model.loss)
    if isinstance(loss, keras.losses.Loss):
        return type(loss) is type(usual) and loss.get_config() == usual.get_config()
    return loss is usual.fn


def _has_plain_layers(model: KerasModel) -> bool:
    """Whether nothing was frozen, regularised or constrained since the model was built."""
    has_extras = any(layer.activity_regularizer for layer in model.layers)
    has_extras |= any(weight.regularizer or weight.constraint for weight in model.weights)
    return not has_extras and not frozen.frozen_weights(model)
