"""The `.keras` file through Keras: written whole or not at all, and read without running anything in it."""

import warnings
from collections.abc import Iterator
from typing import Any

import keras

from fm_keras.compat.format_1_frozen_layers import compile_with_frozen_layers
from fm_keras.core.errors import DivergenceError, InputError
from fm_keras.distributed.workers import outside_scope
from fm_keras.io.atomic import PathLike, atomic, local_path
from fm_keras.model import keras_file
from fm_keras.tensorflow.graph_engine import has_finite_weights

PLAIN_DATA = ("__tuple__", "__numpy__", "__tensor__")
TRUSTED_MODULES = ("keras.optimizers", "keras.losses", "keras.metrics", "keras.src.losses", "keras.src.metrics")
OPTIMIZER_DOES_NOT_FIT = "Skipping variable loading"  # Keras's warning


def save(model: keras.Model, path: PathLike, overwrite: bool = True) -> None:
    """Write the model's file, unless its weights are not finite. Of several workers, only the chief does."""
    if not model.workers.is_chief:
        return
    keras_file.check_model_path(path, overwrite)
    if not has_finite_weights(model):
        raise DivergenceError(f"The model has weights that are not finite, so it was not saved to {path}.")
    if model.compiled and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    with atomic(path) as draft:
        keras.saving.save_model(model, draft)


@outside_scope
def load(path: PathLike, compile: bool = True) -> Any:
    """The Keras model in a file. Loading runs its builder, so `fm_keras.models` must have been imported."""
    with keras_file.loading(path), warnings.catch_warnings():
        path = local_path(path)
        warnings.filterwarnings("error", OPTIMIZER_DOES_NOT_FIT)
        config = keras_file.read_config(path)
        if untrusted := next(_untrusted(config if compile else config | {"compile_config": None}), None):
            raise InputError(
                f"it refers to {untrusted}. If that is your own, register it with Keras first, or pass compile=False."
            )
        try:
            return keras.saving.load_model(path, compile=compile, safe_mode=True)
        except ValueError as error:
            if config["config"]["format_version"] > 1 or OPTIMIZER_DOES_NOT_FIT not in str(error):
                raise
        model, compile_config = keras.saving.load_model(path, compile=False, safe_mode=True), config["compile_config"]
        optimizer = keras.saving.deserialize_keras_object(compile_config["optimizer"])
        compile_with_frozen_layers(model, optimizer, compile_config, path)
        return model


def _untrusted(config: Any) -> Iterator[str]:
    """The objects in a config that are neither registered here nor Keras's optimizers, losses and metrics."""
    if isinstance(config, list):
        for child in config:
            yield from _untrusted(child)
    elif isinstance(config, dict):
        if "class_name" in config and config["class_name"] not in PLAIN_DATA:
            name = config.get("config") if config["class_name"] == "function" else config.get("registered_name")
            is_registered = isinstance(name, str) and keras.saving.get_registered_object(name) is not None
            if not is_registered and not str(config.get("module")).startswith(TRUSTED_MODULES):
                yield f"{config.get('module')}.{name or config['class_name']}"
        yield from _untrusted(list(config.values()))
