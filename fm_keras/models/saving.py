"""The `.keras` file: written whole or not at all, and read without running anything in it."""

import json
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fm_keras.core.errors import DivergenceError, InputError
from fm_keras.io.atomic import PathLike, atomic
from fm_keras.training.team import outside_scope

FORMAT_VERSION = 1
PLAIN_DATA = ("__tuple__", "__numpy__", "__tensor__")
TRUSTED_MODULES = ("keras.optimizers", "keras.losses", "keras.metrics", "keras.src.losses", "keras.src.metrics")


def save(model: keras.Model, path: PathLike, overwrite: bool = True) -> None:
    check_model_path(path)
    if not overwrite and Path(path).exists():
        raise FileExistsError(f"{path} exists.")
    if not all(np.isfinite(np.sum(weight.value)) for weight in model.weights):
        raise DivergenceError(f"The model has weights that are not finite, so it was not saved to {path}.")
    if model.compiled and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    with atomic(path) as draft:
        keras.saving.save_model(model, draft)


def load(path: PathLike, compile: bool = True) -> Any:
    """Open a model that `model.save` or `fm-keras train` wrote. Nothing in the file is run as code.

    With `compile=False`, the saved optimizer, loss and metrics are left out.
    """
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
        if not str(config["registered_name"]).startswith("fm_keras>"):
            raise InputError("it is a Keras model that no fm_keras builder made. Use keras.saving.load_model.")
        if untrusted := next(_untrusted(config if compile else config | {"compile_config": None}), None):
            raise InputError(
                f"it refers to {untrusted}. If that is your own, register it with Keras first, or pass compile=False."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Skipping variable loading")
            return outside_scope(keras.saving.load_model)(path, compile=compile, safe_mode=True)
    except InputError as error:
        raise InputError(f"{path} cannot be loaded: {error}") from None
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, OSError, EOFError, UserWarning) as error:
        cause = (
            error.__context__
            if isinstance(error.__context__, InputError)
            else f"it is damaged, cut short, or not a model ({error})"
        )
        raise InputError(f"{path} cannot be loaded: {cause}") from error


def check_model_path(path: PathLike) -> None:
    if Path(path).suffix != ".keras" or Path(path).is_dir():
        raise InputError(f"A model's file name must end in .keras, unlike {path}. For a SavedModel, use export.")


def check_version(config: dict[str, Any]) -> None:
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(f"it has format {config['format_version']}, from a newer fm_keras. Upgrade to open it.")


def _untrusted(config: Any) -> Iterator[str]:
    """The objects in a config that are neither registered here nor Keras's optimizers, losses and metrics."""
    if isinstance(config, dict) and "class_name" in config and config["class_name"] not in PLAIN_DATA:
        name = config.get("config") if config["class_name"] == "function" else config.get("registered_name")
        is_registered = isinstance(name, str) and keras.saving.get_registered_object(name) is not None
        if not is_registered and not str(config.get("module")).startswith(TRUSTED_MODULES):
            yield f"{config.get('module')}.{name or config['class_name']}"
    for child in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _untrusted(child)
