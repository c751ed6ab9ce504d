"""Decides where a model's weights live: LR, FM and FFM stay on plain arrays, and the others need Keras."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fm_keras.core.errors import InputError
from fm_keras.io.atomic import PathLike
from fm_keras.model import keras_file, layout, specs
from fm_keras.model.arrays import ArrayModel
from fm_keras.model.base import Model
from fm_keras.model.joined import ArrayByLabel, ArrayOneVsRest, Joined, JoinedArrays
from fm_keras.model.specs import ModelSpec

if TYPE_CHECKING:
    from fm_keras.tuning.job import Backend


def all_specs() -> Mapping[str, ModelSpec]:
    """Every registered model by its name. This imports TensorFlow."""
    from fm_keras import in_keras  # noqa: F401

    return specs.SPECS


def find_spec(name: str) -> ModelSpec:
    """The model spec of that name. One that is not registered yet is looked for among those that need TensorFlow."""
    if specs.known_spec(name) is None:
        all_specs()
    return specs.find_spec(name)


def backend_for(spec: ModelSpec, needs_keras: bool = False, with_workers: bool = False) -> "Backend":
    """Where a model of this spec is trained. `with_workers` waits for those that `TF_CONFIG` names."""
    from fm_keras.tuning.job import Backend

    has_cluster = with_workers and bool(os.environ.get("TF_CONFIG"))
    has_strategy = "tensorflow" in sys.modules and sys.modules["tensorflow"].distribute.has_strategy()
    if spec.kernel and not (needs_keras or has_cluster or has_strategy):
        return Backend(ArrayModel.for_training)

    from fm_keras.in_keras import FactorizationModel, Workers

    if not (has_cluster or has_strategy):
        return Backend(FactorizationModel.for_training, as_keras)
    workers = Workers.from_environment() if has_cluster else Workers.current()

    def adopt(model: Model) -> Model:
        keras_model = as_keras(model)
        keras_model.workers = workers
        return keras_model

    return Backend(
        new_model=lambda *arguments: adopt(FactorizationModel.for_training(*arguments)),
        adopt=adopt,
        has_linear_solver=False,
        agree=lambda value: workers.share(value)[0],
        worker=workers.index,
    )


def open_model(path: PathLike, for_training: bool = False) -> Model | Joined:
    """A saved model: on plain arrays if it can be, and else in Keras."""
    with keras_file.loading(path):
        config = keras_file.read_config(path)
        if layout.holds_arrays(config, for_training):
            models = [ArrayModel.from_saved(saved) for saved in layout.load(path, config)]
            return joined(models, config["config"].get("class_names", ()))
    return load_in_keras(path, compile=for_training)


def load_in_keras(path: PathLike, compile: bool) -> Any:
    """A saved model in Keras, which imports TensorFlow."""
    with keras_file.loading(path):  # so that a wrong file is refused before TensorFlow is imported
        keras_file.read_config(path)
    from fm_keras.in_keras import load

    return load(path, compile)


def joined(models: Sequence[Any], class_names: Sequence[str]) -> Model | Joined:
    """The models of several classes as one, or without class names those of several labels. One stays as it is."""
    if all(model is models[0] for model in models):
        return models[0]
    if isinstance(models[0], ArrayModel):
        return ArrayOneVsRest(models, class_names) if class_names else ArrayByLabel(models)
    from fm_keras.in_keras import ByLabel, OneVsRest

    return OneVsRest(models, class_names) if class_names else ByLabel(models)


def as_keras(model: Model | Joined) -> Any:
    """The model in Keras: itself if it is there already, and otherwise one with a copy of its arrays."""
    if isinstance(model, JoinedArrays):
        return joined([as_keras(member) for member in model.members], model.class_names)
    if isinstance(model, ArrayModel):
        from fm_keras.in_keras import FactorizationModel

        return FactorizationModel.from_saved(model.to_saved(), model.threads)
    return model


def as_arrays(model: Any) -> Model:
    """A single model on plain arrays if it can be, and otherwise as it is."""
    saved = None if isinstance(model, ArrayModel) else model.to_saved()
    return ArrayModel.from_saved(saved) if saved else model


def single_model(model: Any) -> Model:
    """A builder's model, or the one inside a fitted estimator, wherever its weights are."""
    model = getattr(model, "_fitted", model)
    if isinstance(model, Model | Joined) and (labels := model.target.names):
        advice = " Each of its `members` is one." if isinstance(model, Joined) else ""
        raise InputError(f"This needs a model with one label, not {', '.join(labels)}.{advice}")
    if not isinstance(model, Model):
        raise InputError("This needs a builder's model or a fitted estimator, for two classes or for regression.")
    return model
