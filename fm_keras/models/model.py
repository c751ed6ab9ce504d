"""The Keras model that every builder returns."""

from __future__ import annotations

import json
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from fm_keras.core import metrics
from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError, check_number
from fm_keras.features.base import Encoder
from fm_keras.features.sparse import MatrixEncoder
from fm_keras.features.targets import Target
from fm_keras.io.atomic import PathLike
from fm_keras.io.inputs import chunks_of
from fm_keras.layers.base import serializable
from fm_keras.models import probit
from fm_keras.models.graph import Graph
from fm_keras.models.recipe import Recipe, find_recipe
from fm_keras.models.saving import FORMAT_VERSION, check_version, save
from fm_keras.serving.export import export
from fm_keras.solvers.objective import Penalty
from fm_keras.training import compiled_engine, feeds, loop
from fm_keras.training.meter import Meter
from fm_keras.training.network import Network, Settings
from fm_keras.training.team import Team, outside_scope

DEFAULT_BATCH_SIZE = 256
_BUILDING = threading.Lock()


@serializable
class FactorizationModel(keras.Model):
    """A `keras.Model` with its encoder inside.

    `fit`, `evaluate` and `predict` take Keras's arguments. Their `x` may be an encoded or a raw
    frame, an array of codes, a matrix, a `tf.data.Dataset`, or a path or glob. With files, `y`
    and `sample_weight` are column names.

    Attributes:
        threads: Threads for the compiled solver.
        epoch_seconds: The time of each training pass in the last `fit`, without metrics and validation.
    """

    network: Network
    recipe: Recipe
    team: Team
    threads: int
    epoch_seconds: list[float]

    @classmethod
    def assemble(
        cls, recipe: Recipe, encoder: Encoder, arguments: dict[str, Any], settings: Settings
    ) -> FactorizationModel:
        """The recipe's model, not yet compiled."""
        team = Team.current()
        arguments = json.loads(json.dumps(arguments, default=lambda value: value.tolist()))  # as a saved model has them

        @outside_scope
        def create() -> FactorizationModel:
            is_plain_matrix = isinstance(encoder, MatrixEncoder) and encoder.fields is None and not encoder.scaling
            graph = Graph(encoder, settings, recipe.takes_matrix and is_plain_matrix)
            network, output = graph.finish(recipe.terms(graph, **arguments))
            if settings.link == "probit":
                output = probit.probabilities(network.scorer.output)
            model = cls(inputs=graph.inputs, outputs=output, name=recipe.name.replace("-", "_"))
            model.network, model.recipe, model.team, model.threads = network, recipe, team, 1
            model._arguments = json.dumps(arguments)
            return model

        with _BUILDING:  # Keras seeds every initializer and dropout from Python's generator
            callers_state = random.getstate()
            random.seed(settings.seed)
            try:
                return create()
            finally:
                random.setstate(callers_state)

    @property
    def encoder(self) -> Any:
        """The encoder that makes this model's input."""
        return self.network.encoder

    @property
    def settings(self) -> Settings:
        return self.network.settings

    @property
    def arguments(self) -> dict[str, Any]:
        """The builder's own arguments, such as `factors`."""
        return json.loads(self._arguments)

    @property
    def class_names(self) -> list[str]:
        """The labels in the export's `classify` signature."""
        return list(self.settings.target.classes or ("0", "1")) if self.network.logistic else []

    @property
    def has_own_optimizer(self) -> bool:
        return type(self.optimizer) is self.recipe.optimizer

    @property
    def engine(self) -> str:
        """What `fit` will run on: `compiled` or `tensorflow`."""
        return (
            "compiled" if compiled_engine.can_train(self, self.network) and not self.team.has_strategy else "tensorflow"
        )

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Takes a frame or an array as `predict` does, besides the graph's own input."""
        if isinstance(x, pd.DataFrame) or (isinstance(x, np.ndarray) and isinstance(self.input, dict)):
            x = self.network.feed(self.encoder.entries(x).padded())
        return super().__call__(x, *args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras. Tables get sparse updates with Keras's optimizers too."""
        if Team.current().has_strategy:  # objects made in the scope hold mirrored variables: make them again
            configs = keras.saving.serialize_keras_object([list(args), kwargs])
            args, kwargs = outside_scope(keras.saving.deserialize_keras_object)(configs)
        self.network.traced.clear()
        outside_scope(super().compile)(*args, **kwargs)

    @outside_scope
    def compile_default(self, learning_rate: Any) -> None:
        if self.network.logistic:
            loss, metric = "binary_crossentropy", keras.metrics.AUC(1000, name="auc")
        else:
            loss, metric = "mse", keras.metrics.RootMeanSquaredError(name="rmse")
        self.compile(self.recipe.optimizer(learning_rate), loss, weighted_metrics=[metric])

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
        """Train, as in Keras. With a `checkpoint` folder, the same call resumes a run that was killed."""
        check_number("epochs", epochs, 0, whole=True)
        check_number("validation_split", validation_split, 0, 0.999)
        check_number("batch_size", DEFAULT_BATCH_SIZE if batch_size is None else batch_size, 1, whole=True)
        self._assert_compile_called("fit")
        if self.settings.link == "probit":
            raise InputError(probit.NO_TRAINING)
        if Team.current().has_strategy:
            self.team = Team.current()
        folder, target = None if checkpoint is None else Path(checkpoint), self.settings.target
        cache = folder and folder / f"worker-{self.team.index}"
        data = feeds.dataset_of((x, y, sample_weight), self.encoder, target, class_weight, steps_per_epoch, cache)
        valid = None
        if validation_data is not None:
            parts = validation_data if isinstance(validation_data, tuple | list) else [validation_data]
            rows, labels, weights = (*parts, None, None)[:3]
            labels = y if labels is None and isinstance(y, str) else labels
            valid = feeds.dataset_of((rows, labels, weights), self.encoder, target, steps=validation_steps)
        elif validation_split:
            data, valid = feeds.hold_out(data, validation_split, self.settings.seed)
            if class_weight:  # which does not apply to validation
                unweighted = feeds.dataset_of((x, y, sample_weight), self.encoder, target)
                valid = feeds.hold_out(unweighted, validation_split, self.settings.seed)[1]
        batch_size = getattr(data, "batch_size", batch_size or DEFAULT_BATCH_SIZE)
        schedule = loop.Schedule(epochs, batch_size, bool(shuffle), initial_epoch, steps_per_epoch, validation_freq)
        run = outside_scope(loop.Run)(self, data, schedule)
        return outside_scope(run.fit)(valid, keras.tree.flatten(callbacks) if callbacks else [], verbose, folder)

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
        """The loss and the compiled metrics, as in Keras."""
        self._assert_compile_called("evaluate")
        data = feeds.dataset_of((x, y, sample_weight), self.encoder, self.settings.target, steps=steps)
        listeners = keras.callbacks.CallbackList(
            callbacks, False, verbose != 0, self, verbose=verbose, epochs=1, steps=None
        )
        logs = loop.evaluate(Meter.of(self), self.scorer(), data, listeners)
        return logs if return_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """Probabilities or values, of shape `(rows, 1)`."""
        listeners = keras.callbacks.CallbackList(callbacks, model=self)
        listeners.on_predict_begin()
        parts = [np.zeros((0, 1), np.float32), *self.predict_chunks(x, steps)]
        listeners.on_predict_end()
        return np.concatenate(parts)

    def predict_chunks(self, x: Any, steps: int | None = None) -> Iterator[np.ndarray]:
        """Predictions a chunk at a time, for files whose predictions should not be held in memory."""
        for scores in map(self.scorer(), feeds.entries_of(x, self.encoder, steps)):
            yield metrics.predictions(self.network.logistic, scores)[:, None]

    def scorer(self) -> Callable[[Entries], np.ndarray]:
        """A function from entries to the model's equation, before any sigmoid. It serves until the weights change."""
        if compiled_engine.has_kernel(self.network):
            score = outside_scope(compiled_engine.compiled_scorer(self.network, self.threads))
        else:
            score = outside_scope(self.network.graph_scores)
        return (lambda entries: probit.as_logits(score(entries))) if self.settings.link == "probit" else score

    def score_entries(self, entries: Entries) -> np.ndarray:
        return self.scorer()(entries)

    def serve(self, entries: dict[str, Any]) -> Any:
        """Predictions for padded entries, as graph ops."""
        link = probit.probabilities if self.settings.link == "probit" else self.network.link
        return link(self.network.scorer(self.network.feed(entries)))

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        options = {"sample_weight": sample_weight, "class_weight": class_weight, "shuffle": False, "verbose": 0}
        logs = {name: values[0] for name, values in self.fit(x, y, len(y), **options).history.items()}
        return logs if return_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)

    def predict_on_batch(self, x: Any) -> np.ndarray:
        return self.predict(x)

    def extended(self, rows: Any) -> FactorizationModel:
        """A copy, optimizer state included, that also has vectors for the new values in raw `rows`."""
        encoder, new_ids = self.encoder.extended(chunks_of(rows, keep=True))
        grown = self.assemble(self.recipe, encoder, self.arguments, self.settings)
        grown.threads, grown.team = self.threads, self.team
        grown.network.counts[new_ids] = self.network.counts
        grown.compile_from_config(self.get_compile_config())
        state = self.optimizer.variables if self.optimizer.built else []
        for old, new in zip(self.variables + state, grown.variables + grown.optimizer.variables, strict=False):
            values = old.numpy()
            if old.shape != new.shape:
                values = new.numpy()
                values[new_ids] = old.numpy()
            new.assign(values)
        return grown

    @outside_scope
    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        """Write one `.keras` file with the encoder, weights and optimizer state. In a team, the chief writes."""
        if self.team.is_chief:
            save(self, filepath, overwrite)

    @outside_scope
    def export(self, filepath: PathLike, format: str = "tf_saved_model", verbose: bool | None = None) -> None:
        """Write a SavedModel that takes raw column values, after checking its scores against the model's."""
        if format != "tf_saved_model":
            raise InputError(f"The format {format!r} cannot hold the encoder. Use 'tf_saved_model'.")
        if self.team.is_chief:
            export(self, filepath)

    def save_own_variables(self, store: Any) -> None:
        store["counts"], store["last_data"] = (
            self.network.counts,
            np.frombuffer(self.network.last_data.encode(), np.uint8),
        )

    def load_own_variables(self, store: Any) -> None:
        self.network.counts, self.network.last_data = (
            np.array(store["counts"]),
            np.array(store["last_data"]).tobytes().decode(),
        )

    def get_config(self) -> dict[str, Any]:
        # As JSON text, which Keras passes through: it would walk a vocabulary token by token.
        parts = {
            "arguments": self._arguments,
            "settings": json.dumps(asdict(self.settings), default=lambda x: x.item()),
        }
        return {"format_version": FORMAT_VERSION, "model": self.recipe.name, **parts, "encoder": self.encoder.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> FactorizationModel:
        check_version(config)
        saved = json.loads(config["settings"])
        settings = Settings(**saved | {"target": Target(**saved["target"]), "penalty": Penalty(**saved["penalty"])})
        encoder = Encoder.from_json(config["encoder"])
        return cls.assemble(find_recipe(config["model"]), encoder, json.loads(config["arguments"]), settings)

    @outside_scope
    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)
