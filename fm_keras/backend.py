"""The fronts' one way to Keras. LR, FM and FFM stay on plain arrays, and TensorFlow is imported only when needed."""

import importlib
import os
import sys
from types import ModuleType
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

hides_banners = False  # the command line sets this


def find_spec(name: str) -> ModelSpec:
    """The recipe of that name. One that is not known yet is looked for in the zoo."""
    if specs.known_spec(name) is None:
        with_keras("models")
    return specs.find_spec(name)


def backend_for(spec: ModelSpec, needs_keras: bool = False, with_workers: bool = False) -> "Backend":
    """Where a model of this recipe is trained. `with_workers` waits for those that `TF_CONFIG` names."""
    from fm_keras.tuning.job import Backend

    workers = None
    if with_workers and os.environ.get("TF_CONFIG"):
        workers = with_keras("distributed.workers").Workers.from_environment()
    elif "tensorflow" in sys.modules and sys.modules["tensorflow"].distribute.has_strategy():
        workers = with_keras("distributed.workers").Workers.current()
    if spec.kernel and not (needs_keras or workers):
        return Backend(ArrayModel.for_training)

    def new_model(*arguments: Any) -> Model:
        return adopt(with_keras("tensorflow.model").FactorizationModel.for_training(*arguments))

    def adopt(model: Model) -> Model:
        keras_model = as_keras(model)
        keras_model.workers = workers or keras_model.workers
        return keras_model

    if workers is None:
        return Backend(new_model, adopt)
    return Backend(new_model, adopt, chiefs=lambda value: workers.share(value)[0], worker=workers.index)


def open_model(path: PathLike, for_training: bool = False) -> Any:
    """A saved model: on plain arrays if it can be, and else in Keras."""
    with keras_file.loading(path):
        config = keras_file.read_config(path)
        if layout.holds_arrays(config, for_training):
            models = [ArrayModel.from_saved(saved) for saved in layout.load(path, config)]
            return joined(models, config["config"].get("class_names", ()))
    return load_in_keras(path, compile=for_training)


def load_in_keras(path: PathLike, compile: bool) -> Any:
    with keras_file.loading(path):  # so that a wrong file is refused before TensorFlow is imported
        keras_file.read_config(path)
    return with_keras("tensorflow.saving").load(path, compile)


def joined(models: list[Any], class_names: Any) -> Any:
    """The models of several classes as one, or without class names those of several labels. One stays as it is."""
    if all(model is models[0] for model in models):
        return models[0]
    if isinstance(models[0], ArrayModel):
        return ArrayOneVsRest(models, class_names) if class_names else ArrayByLabel(models)
    in_keras = with_keras("tensorflow.joined")
    return in_keras.OneVsRest(models, class_names) if class_names else in_keras.ByLabel(models)


def members(model: Any) -> list[Any]:
    """What `joined` was given: the one model, or that of each class or label."""
    return list(getattr(model, "members", [model]))


def as_keras(model: Any) -> Any:
    """A Keras model as it is, or one with a copy of the arrays."""
    if isinstance(model, JoinedArrays):
        return joined([as_keras(member) for member in model.members], model.class_names)
    if isinstance(model, ArrayModel):
        return with_keras("tensorflow.model").FactorizationModel.from_saved(model.to_saved(), model.threads)
    return model


def as_arrays(model: Any) -> Any:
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


def with_keras(module: str) -> ModuleType:
    """One of this package's modules that need TensorFlow. The zoo comes with it, since models are built by name."""
    if hides_banners and "tensorflow" not in sys.modules:
        _import_tensorflow_quietly()
    importlib.import_module("fm_keras.models")
    return importlib.import_module(f"fm_keras.{module}")


def _import_tensorflow_quietly() -> None:
    """Some of its banners no setting silences."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    sys.stderr.flush()
    real_stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            tensorflow = importlib.import_module("tensorflow")
            tensorflow.config.list_physical_devices()
    finally:
        os.dup2(real_stderr, 2)
        os.close(real_stderr)
    tensorflow.get_logger().setLevel("ERROR")
