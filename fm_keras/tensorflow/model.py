"""The Keras model that every builder returns."""

from __future__ import annotations

import importlib
import itertools
import math
import random
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.errors import DivergenceError, InputError, check_number
from fm_keras.core.progress import logger, reporting
from fm_keras.data.dataset import Dataset
from fm_keras.diagnostics.batches import rows_to_score
from fm_keras.distributed.workers import Workers, outside_scope
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.requests import Request, whole_rows
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.atomic import PathLike
from fm_keras.io.inputs import has_names
from fm_keras.layers.base import serializable
from fm_keras.layers.tables import lookup
from fm_keras.linear.crosses import Cells
from fm_keras.model import layout
from fm_keras.model.base import Model, Scorer
from fm_keras.model.config import ModelConfig
from fm_keras.model.pairwise import Pairwise
from fm_keras.model.state import TrainingState
from fm_keras.preprocessing.feature_encoder import FeatureEncoder
from fm_keras.serving.export import export
from fm_keras.serving.precision import float32_policy
from fm_keras.solvers.objective import Scaling
from fm_keras.solvers.weights import Weights
from fm_keras.tensorflow import arrays, distributed, feeds, frozen, linear_part, running, saving
from fm_keras.tensorflow.architecture import ARCHITECTURES, Architecture
from fm_keras.tensorflow.callbacks import KerasCallbacks, as_callback_list, with_predict_callbacks
from fm_keras.tensorflow.compiling import compile_as_built, without_names
from fm_keras.tensorflow.graph import Graph
from fm_keras.tensorflow.growth import copy_into_larger
from fm_keras.tensorflow.network import GraphScorer, Network
from fm_keras.tensorflow.streams import Stream
from fm_keras.tensorflow.tracing import check_not_forked
from fm_keras.training.loop import BATCH_SIZE, Position, Schedule, measure

_BUILDING = threading.Lock()


@serializable
class FactorizationModel(keras.Model, Model):
    """The `keras.Model` that every builder returns, with its encoder inside. Get one from a builder or `fk.load`.

    `fit`, `evaluate` and `predict` take Keras's arguments, and raw rows as well as encoded ones.

    Args:
        *graph: The inputs and the output of a `Graph`. Keras's `clone_model` needs this signature.
        **kwargs: Those of `keras.Model`, such as `name`.

    Attributes:
        threads: The number of threads that the builder was given, or None.
        epoch_seconds: The time of each training pass in the last `fit`, without metrics and validation.
    """

    def __init__(self, *graph: Any, **kwargs: Any) -> None:
        super().__init__(*graph, **kwargs)
        self.network = Network(self)
        if type(self.encoder) is TableEncoder:  # users get it as a scikit-learn transformer
            self.config = replace(self.config, encoder=FeatureEncoder.of(self.encoder))
        self.architecture = ARCHITECTURES[self.spec.name]
        self.state = TrainingState.untrained(self.encoder.n_features)
        self.workers, self.threads = Workers.current(), None
        self.epoch_seconds: list[float] = []
        self.has_diverged = False

    @classmethod
    def assemble(
        cls, config: ModelConfig, architecture: Architecture | None = None, for_training: bool = False
    ) -> FactorizationModel:
        """Build the layers of a model, with new weights.

        Args:
            config: The model config.
            architecture: The layers' builder, if not the one that is registered for the config's spec.
            for_training: Whether to refuse a model that could not be trained in this machine's memory.

        Returns:
            The model, not yet compiled.
        """
        check_not_forked()
        architecture = architecture or ARCHITECTURES[config.spec.name]

        @outside_scope
        def create() -> FactorizationModel:
            graph = Graph(config, for_training)
            output = graph.finish(architecture.terms(graph, **config.arguments))
            return cls(graph.inputs, output, name=config.spec.name.replace("-", "_"))

        with _BUILDING:  # Keras seeds every initializer and dropout from Python's generator
            callers_state = random.getstate()
            random.seed(int(config.settings.seed))
            try:
                model = create()
            finally:
                random.setstate(callers_state)
        model.architecture, model.workers = architecture, Workers.current()
        return model

    @classmethod
    def for_training(cls, config: ModelConfig, learning_rate: Any, threads: int | None) -> FactorizationModel:
        """Build a model with new weights, and compile it as its builder does.

        Args:
            config: The model config.
            learning_rate: A number or a Keras schedule.
            threads: The number of threads, or None for the default.

        Returns:
            The compiled model.
        """
        model = cls.assemble(config, for_training=True)
        model.threads = threads
        compile_as_built(model, learning_rate if callable(learning_rate) else float(learning_rate))
        return model

    @classmethod
    def from_saved(cls, saved: layout.Saved, threads: int | None = None) -> FactorizationModel:
        """Build an LR, FM or FFM from plain arrays.

        Args:
            saved: The model config, the weights and the optimizer's state.
            threads: The number of threads, or None for the default.

        Returns:
            A compiled model with a copy of the arrays.
        """
        with float32_policy():  # as the arrays were trained and scored
            model = cls.assemble(saved.config)
        model.threads = threads
        compile_as_built(model, float(saved.learning_rate))
        model.optimizer.build(model.trainable_variables)
        model.optimizer.iterations.assign(saved.steps)
        model.scaling, model.state = saved.scaling, replace(saved.state)
        model.set_cells(saved.state.cells)
        arrays.write_weights(saved.weights, model.network, model.optimizer)
        return model

    def to_saved(self) -> layout.Saved | None:
        """Copy the model into plain arrays.

        Returns:
            What `from_saved` takes, or None unless it is an LR, FM or FFM that is compiled as its builder left it.
        """
        config = {"config": frozen.to_config(self), "compile_config": self.get_compile_config()}
        if not (self.engine == "compiled" and self.optimizer.built and layout.is_as_built(config)):
            return None
        weights = arrays.read_weights(self.network, self.optimizer)
        state = replace(self.state)
        return layout.Saved(self.config, weights, self.scaling, state, self.learning_rate, self.steps_taken())

    # ---- What it is ----

    @property
    def config(self) -> ModelConfig:
        """The model config, which holds everything but the weights."""
        return self.network.output.config

    @config.setter
    def config(self, config: ModelConfig) -> None:
        self.network.output.config = config

    @property
    def scaling(self) -> Scaling:
        """The unit and the center of a regression's scores."""
        return self.network.scaling

    @scaling.setter
    def scaling(self, scaling: Scaling) -> None:
        self.network.scaling = scaling

    @property
    def learning_rate(self) -> float:
        """The optimizer's present learning rate."""
        return float(self.optimizer.learning_rate)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.optimizer.learning_rate = rate

    @property
    def engine(self) -> str:
        """What `fit` will run on, which is `compiled` or `tensorflow`."""
        return "compiled" if running.solver_can_train(self) else "tensorflow"

    def steps_taken(self) -> int:
        return int(self.optimizer.iterations) if self.compiled else 0

    def identity(self) -> list[Any]:
        return [*super().identity(), without_names(self.get_compile_config()), frozen.to_config(self)]

    def linear_weights(self) -> np.ndarray:
        return linear_part.read(self.network, len(self.settings.tasks))

    def add_to_linear(self, biases: np.ndarray, weights: np.ndarray) -> None:
        linear_part.add(self.network, biases, weights)

    def set_cells(self, cells: Cells | None) -> None:
        super().set_cells(cells)
        if cells is not None:
            self.network.cross_lookup.set_cells(cells)

    def set_arrays(self, weights: Weights) -> None:
        self.optimizer.build(self.trainable_variables)
        arrays.write_weights(weights, self.network, self.optimizer)

    def silence_all_but_linear(self, labels: Sequence[bool]) -> None:
        linear_part.silence_the_rest(self.network, labels)

    def pairwise(self) -> Pairwise | None:
        if self.architecture.pairwise is None:
            return None
        network, scaling = self.network, self.scaling
        return Pairwise(
            n_fields=self.encoder.n_fields,
            bias=float(network.linear.bias.numpy()[0]) * scaling.unit + scaling.center,
            unit=scaling.unit,
            linear=lambda ids: np.asarray(lookup(network.linear.kernel, ids))[..., 0],
            vectors=self.vector_rows if network.tables else None,
            **self.architecture.pairwise(network),
        )

    def vector_rows(self, ids: np.ndarray) -> np.ndarray | None:
        return np.asarray(lookup(self.network.tables[0].kernel, ids)) if self.network.tables else None

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the layers on the graph's own input, or on a frame or an array, which is encoded first."""
        is_table = has_names(x) and not isinstance(x, dict)
        if is_table or (isinstance(x, np.ndarray) and not self.config.input_is_matrix):
            x = self.network.feed(self.encoder.entries(x).padded())
        return super().__call__(x, *args, **kwargs)

    # ---- Training ----

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Set the optimizer, the loss and the metrics. Embedding tables get sparse updates with Keras's optimizers too.

        Args:
            *args: Those of `keras.Model.compile`.
            **kwargs: Those of `keras.Model.compile`, but for `jit_compile=True`, which is refused.
        """
        if kwargs.get("jit_compile") is True:
            raise InputError("jit_compile=True is not supported: XLA cannot update only the rows that a batch uses.")
        if Workers.current().has_strategy:  # objects made in the scope hold mirrored variables: make them again
            configs = keras.saving.serialize_keras_object([list(args), kwargs])
            args, kwargs = outside_scope(keras.saving.deserialize_keras_object)(configs)
        self.network.forget_graphs()
        outside_scope(super().compile)(*args, **kwargs | {"jit_compile": False})

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: feeds.ClassWeight = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        checkpoint: PathLike | None = None,
    ) -> keras.callbacks.History:
        """Train the model, going on from its present weights.

        Args:
            x: A raw or an encoded frame, an array of codes, a matrix, a path or a glob. Or batches with their labels,
                from a `tf.data.Dataset`, a `PyDataset` or a generator.
            y: The labels, or with files the name of their column.
            batch_size: The rows in a step, by default 256. It does not change the compiled solver's result.
            epochs: The epoch at which training ends.
            verbose: 0 for silence, 1 for a progress bar, or 2 for a line in each epoch.
            callbacks: Keras callbacks, such as `EarlyStopping`.
            validation_split: The share of the rows to hold out as a validation set. They are the last rows, or an even
                sample of large files.
            validation_data: The validation set, as `(x, y)`, `(x, y, weights)`, batches or files.
            shuffle: Whether each epoch takes the rows in a new order.
            class_weight: A dict from the classes 0 and 1 to the weights of their rows.
            sample_weight: Each row's weight, which counts as that many repeats. With files, the name of its column.
            initial_epoch: The epoch to start at, counted from 0.
            steps_per_epoch: The batches in an epoch, if not all. Endless data needs it.
            validation_steps: The batches to validate on, if not all.
            validation_batch_size: The rows in a batch of validation.
            validation_freq: Validate after every that many epochs, or after those in a list.
            checkpoint: A folder for the run's state. The same call then resumes a run that was killed.

        Returns:
            Keras's `History`, with the loss and the metrics of each epoch.

        Raises:
            DivergenceError: If the loss or the weights stop being finite.
        """
        self._check_compiled("fit")
        check_number("epochs", epochs, 0, whole=True)
        check_number("validation_split", validation_split, 0, 0.999)
        _check_counts(batch_size=batch_size, steps_per_epoch=steps_per_epoch, validation_steps=validation_steps)
        _check_counts(validation_batch_size=validation_batch_size)
        if Workers.current().has_strategy:
            self.workers = Workers.current()
        folder = None if checkpoint is None else Path(checkpoint)
        feed = feeds.Feed(x, y, sample_weight, class_weight)
        with using_threads(self.threads):
            cache = folder and folder / f"worker-{self.workers.index}"
            data = feed.dataset(self.encoder, self.target, steps_per_epoch, cache, self.engine == "compiled")
            valid_feed = None
            if validation_data is not None:
                valid_feed = feed.for_validation(validation_data)
            elif validation_split:
                data, valid_feed = feed.split(data, validation_split, self.config)
            if not self.state.rows:
                self.config = self.config.with_settings(target=feed.spelling(self.settings.target))
            batch_size = data.batch_size if isinstance(data, Stream) else batch_size or BATCH_SIZE
            valid = None
            if valid_feed is not None:
                valid_size = validation_batch_size or batch_size
                valid = valid_feed.first_batches(self.encoder, self.settings.target, validation_steps, valid_size)
        schedule = Schedule(
            epochs=epochs,
            batch_size=batch_size,
            seed=self.settings.seed,
            shuffle=bool(shuffle),
            initial_epoch=initial_epoch,
            steps_per_epoch=steps_per_epoch,
            validation_freq=validation_freq,
            validation_batch_size=validation_batch_size,
        )
        self._run(
            running.Training(self, data, schedule, valid, as_callback_list(callbacks), folder, verbose=verbose or 0)
        )
        return self.history

    def learn(
        self,
        data: Dataset,
        schedule: Schedule,
        *,
        valid: Dataset | None = None,
        callbacks: Sequence[Any] = (),
        checkpoint: Path | None = None,
        engine: Any = None,
    ) -> Position:
        self._check_compiled("fit")
        return self._run(running.Training(self, data, schedule, valid, callbacks, checkpoint, engine))

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Train on the given rows as one batch.

        Args:
            x: The rows, as a frame, an array or a matrix.
            y: Their labels.
            sample_weight: Each row's weight.
            class_weight: A dict from the classes 0 and 1 to the weights of their rows.
            return_dict: Whether to return the figures by name.

        Returns:
            The loss, or a list of the loss and the metrics, or a dict of them.
        """
        self._check_compiled("train_on_batch")
        data = feeds.Feed(x, y, sample_weight, class_weight).dataset(self.encoder, self.settings.target)
        schedule = Schedule(epochs=1, batch_size=max(data.summary.rows, 1), seed=self.settings.seed, shuffle=False)
        # Nothing says where a pass ends. But rows beyond as many as the encoder saw are taken to come round again.
        is_new = self.state.rows < (self.encoder.fitted_rows or math.inf)
        (logs,) = self._run(running.Training(self, data, schedule, verbose=0, counts_rows=is_new)).history
        return _as_keras_returns(logs, return_dict)

    def grown(self, encoder: Encoder, new_ids: np.ndarray) -> FactorizationModel:
        config = replace(self.config.with_settings(), encoder=encoder)
        grown = self.assemble(config, self.architecture, for_training=True)
        grown.threads, grown.workers, grown.has_diverged = self.threads, self.workers, self.has_diverged
        grown.state = self.state.renumbered(new_ids, encoder.n_features)
        grown.set_cells(self.state.cells)
        copy_into_larger(self, grown, new_ids)
        return grown

    # ---- Measuring and predicting ----

    @outside_scope
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Measure the compiled loss and metrics. The penalty is not part of the loss.

        Args:
            x: Rows in any form that `fit` takes.
            y: The labels, or with files the name of their column.
            batch_size: The rows in a batch.
            verbose: 0 for silence, 1 for a progress bar, or 2 for one line.
            sample_weight: Each row's weight, or with files the name of its column.
            steps: The batches to measure on, if not all.
            callbacks: Keras callbacks.
            return_dict: Whether to return the figures by name.

        Returns:
            The loss, or a list of the loss and the metrics, or a dict of them.
        """
        self._check_compiled("evaluate")
        _check_counts(batch_size=batch_size, steps=steps)
        with using_threads(self.threads):
            size = batch_size or BATCH_SIZE
            data = feeds.Feed(x, y, sample_weight).first_batches(self.encoder, self.settings.target, steps, size)
            size = data.batch_size if isinstance(data, Stream) else size
            adapter = KerasCallbacks(
                self, as_callback_list(callbacks), size, verbose, trains=False, epochs=1, steps=steps
            )
            is_by_batch = batch_size or steps or adapter.acts_on_test_batches
            logs = measure(self.scorer(), data, running.keras_metrics(self), [adapter], size if is_by_batch else None)
        return _as_keras_returns(logs, return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """Measure the compiled loss and metrics on one batch.

        Args:
            x: The rows, as a frame, an array or a matrix.
            y: Their labels.
            sample_weight: Each row's weight.
            return_dict: Whether to return the figures by name.

        Returns:
            The loss, or a list of the loss and the metrics, or a dict of them.
        """
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
        return_std: bool = False,
        context: Any = None,
    ) -> Any:
        """Predict probabilities, or a regression's values.

        Args:
            x: Rows in any form that `fit` takes.
            batch_size: The rows in a batch, for `steps` and the callbacks.
            verbose: With 1 or 2, Keras shows its progress.
            steps: The batches to predict, if not all.
            callbacks: Keras callbacks.
            return_std: Also return the predictive standard deviations, which only a regression by Gibbs sampling has.
            context: A dict, or a table of one row, with the columns that all rows of `x` share and so leave out. It is
                encoded once, and scored once where the model allows.

        Returns:
            An array of shape `(rows, labels)`, or with `return_std` two of them.
        """
        _check_counts(batch_size=batch_size, steps=steps)
        batch_size = batch_size or BATCH_SIZE
        rows = self._rows_to_score(x, steps, batch_size, context)
        if return_std:
            rows, again = itertools.tee(rows)
            stddevs = np.concatenate([self.stddev(whole_rows(entries)) for entries in again])[:, None]
        chunks = self._predictions(rows)
        if callbacks or verbose in (1, 2):
            chunks = with_predict_callbacks(self, chunks, as_callback_list(callbacks), batch_size, verbose, steps)
        predictions = np.concatenate([np.zeros((0, len(self.settings.tasks)), np.float32), *chunks])
        return (predictions, stddevs) if return_std else predictions

    def predict_on_batch(self, x: Any) -> np.ndarray:
        """Predict for one batch.

        Args:
            x: The rows, as a frame, an array or a matrix.

        Returns:
            Probabilities or values, of shape `(rows, labels)`.
        """
        return self.predict(x)

    def predict_chunks(self, x: Any, steps: int | None = None, *, context: Any = None) -> Iterator[np.ndarray]:
        """Predict a chunk at a time, for files whose predictions should not be held in memory.

        Args:
            x: Rows in any form that `fit` takes.
            steps: The batches to predict, if not all.
            context: The columns that all rows of `x` share, as in `predict`.

        Returns:
            An iterator of arrays of shape `(rows, labels)`, in the order of the rows.
        """
        return self._predictions(self._rows_to_score(x, steps, BATCH_SIZE, context))

    def scorer_without_crosses(self) -> Scorer:
        return outside_scope(arrays.kernel_scorer(self.network) if self.spec.kernel else self.network.scores)

    def serve(self, entries: dict[str, Any], score: GraphScorer = Network.whole_scores) -> Any:
        """Predict with graph ops, as the export does.

        Args:
            entries: The padded `ids`, `fields` and `values` of a batch.
            score: Gives a network's scores for the entries. The signature `rank` has a quicker way.

        Returns:
            A `(batch, labels)` tensor.
        """
        predictions = self.network.output.link(score(self.network, entries))
        with tf.init_scope():
            center = self.scaling.center
        if np.any(center):
            predictions = tf.cast(predictions, tf.float64) + tf.constant(center, tf.float64)
        return tf.clip_by_value(predictions, *self.bounds.astype(predictions.dtype.as_numpy_dtype))

    # ---- Saving ----

    @outside_scope
    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        """Write the encoder, the weights and the optimizer's state to one file, which `fk.load` opens.

        The file is replaced whole or not at all. Of several workers, only the chief writes.

        Args:
            filepath: A local path that ends in `.keras`.
            overwrite: Whether an existing file may be replaced.
        """
        self._check_not_diverged(filepath)
        saving.save(self, filepath, overwrite)

    @outside_scope
    def export(
        self,
        filepath: PathLike,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        item_columns: Sequence[str] | None = None,
    ) -> None:
        """Write a SavedModel that takes raw column values, after checking its scores against the model's.

        Args:
            filepath: A local folder that is new or empty, such as `serving/1`.
            format: Only `tf_saved_model` can hold the encoder.
            verbose: Whether to say where the model was written.
            item_columns: The columns that differ between a request's candidates. They add the signature `rank`.
        """
        if format != "tf_saved_model":
            raise InputError(f"The format {format!r} cannot hold the encoder. Use 'tf_saved_model'.")
        self._check_not_diverged(filepath)
        if self.workers.is_chief:
            export(self, filepath, item_columns)
            with reporting(bool(verbose)):
                logger.info(f"Saved the model for TF Serving at {filepath}")

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Replace the weights. A model whose training diverged can then be saved again.

        Args:
            weights: Arrays in the order and the shapes that `get_weights` gives.
        """
        super().set_weights(weights)
        self.has_diverged = False

    def save_own_variables(self, store: Any) -> None:
        for name, array in self.state.to_arrays().items():
            store[name] = array

    def load_own_variables(self, store: Any) -> None:
        self.state, self.has_diverged = TrainingState.from_arrays(store, self.encoder.n_features), False
        self.set_cells(self.state.cells)

    def get_config(self) -> dict[str, Any]:
        return self.config.to_config() | frozen.to_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> FactorizationModel:
        importlib.import_module("fm_keras.models")  # the builders, which a pickle does not bring with it
        model = cls.assemble(ModelConfig.from_config(config))
        frozen.restore(model, config)
        return model

    @outside_scope
    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config) | {"jit_compile": False})
        self.optimizer.build(frozen.variables_to_optimize(self))

    # ---- Helpers ----

    @outside_scope
    def _run(self, training: running.Training) -> Position:
        with using_threads(self.threads):
            training.check()
            return training.fit(distributed.assemble_run(training))

    def _rows_to_score(self, x: Any, steps: int | None, batch_size: int, context: Any) -> Iterator[Entries | Request]:
        if context is None:
            return feeds.entries_of(x, self.encoder, steps, batch_size)
        if steps is not None:
            raise InputError("steps cannot be used with a context. Pass only the candidates that you want.")
        return rows_to_score(x, self.encoder, context)

    def _is_blank(self) -> bool:
        has_own_optimizer = type(self.optimizer) is self.architecture.optimizer
        has_bias = self.network.linear is not None and self.network.linear.bias.numpy().any()
        is_touched = self.steps_taken() or self.state.counts.any() or has_bias or not self.scaling.changes_nothing
        return has_own_optimizer and not is_touched

    def _start_at(self, bias: Any) -> None:
        if self.network.linear is not None:
            self.network.linear.bias.assign(np.full(self.network.linear.bias.shape, bias))

    def _check_compiled(self, method: str) -> None:
        if not self.compiled:
            raise InputError(f"Call compile() before {method}().")

    def _check_not_diverged(self, path: PathLike) -> None:
        if self.has_diverged:
            raise DivergenceError(f"The model's training diverged, so it was not written to {path}.")


def _check_counts(**numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None:
            check_number(name, number, 1, whole=True)


def _as_keras_returns(logs: dict[str, float], return_dict: bool) -> Any:
    if return_dict:
        return logs
    return list(logs.values()) if len(logs) > 1 else logs["loss"]
