"""Where Keras keeps each part of an LR, FM or FFM in a `.keras` file, so that either side opens the other's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_keras.core.errors import DivergenceError
from fm_keras.core.tasks import TASK_OF_LINK, Task
from fm_keras.io.atomic import PathLike
from fm_keras.model import keras_file
from fm_keras.model.config import FORMAT_VERSION, ModelConfig, check_version
from fm_keras.model.specs import known_spec
from fm_keras.model.state import TrainingState
from fm_keras.solvers.objective import Scaling
from fm_keras.solvers.weights import Weights, spare_rows

UNIT, CENTER = "layers/scale/vars/0", "layers/activation/vars/0"
STEPS, RATE = "optimizer/vars/0", "optimizer/vars/1"
KERAS_METRICS: dict[str, tuple[str, dict[str, Any]]] = {
    "auc": ("AUC", {"name": "auc", "num_thresholds": 1000, "curve": "ROC"}),
    "rmse": ("RootMeanSquaredError", {"name": "rmse"}),
}


@dataclass(frozen=True)
class Saved:
    """All that a file holds of one model."""

    config: ModelConfig
    weights: Weights
    scaling: Scaling
    state: TrainingState
    learning_rate: float
    steps: int


def save(model: Saved, path: PathLike, overwrite: bool = True) -> None:
    """Write one model as a `.keras` file."""
    _check([model], path, overwrite)
    keras_file.write(path, _config(model), _all_arrays(model))


def save_joined(members: Sequence[Saved], class_names: Sequence[str], path: PathLike, overwrite: bool = True) -> None:
    """Write a model for each of several classes as one file, or without class names one for each of several labels."""
    _check(members, path, overwrite)
    configs = [_config(member) for member in members]
    config = {"format_version": FORMAT_VERSION, "members": configs, "class_names": list(class_names)}
    arrays = {
        _member_prefix(number) + name: array
        for number, member in enumerate(members)
        for name, array in _all_arrays(member).items()
    }
    keras_file.write(path, _keras_object("OneVsRest" if class_names else "ByLabel", config), arrays)


def holds_arrays(config: Mapping[str, Any], for_training: bool) -> bool:
    """Whether the file can be opened without Keras. To train on, its models must be compiled as they were built."""
    check_version(config["config"])
    for member in config["config"].get("members", [config]):
        spec = known_spec(member["config"]["model"])
        if spec is None or spec.kernel is None or (for_training and not is_as_built(member)):
            return False
    return True


def load(path: PathLike, config: Mapping[str, Any]) -> list[Saved]:
    """The file's one model, or that of each class or label."""
    with keras_file.stored_arrays(path) as stored:
        if "members" not in config["config"]:
            return [_read(config, stored)]
        members = []
        for number, member in enumerate(config["config"]["members"]):
            prefix = _member_prefix(number)
            own = {name.removeprefix(prefix): array for name, array in stored.items() if name.startswith(prefix)}
            members.append(_read(member, own))
        return members


def compile_config(task: Task, learning_rate: float) -> dict[str, Any]:
    """The Keras compile config of a model as its builder compiles it."""
    metric, options = KERAS_METRICS[task.metric_name]
    return {
        "optimizer": _keras_object("RowAdagrad", {"learning_rate": learning_rate}),
        "loss": task.loss_name,
        "weighted_metrics": [{"module": "keras.metrics", "class_name": metric, "config": options}],
    }


def model_arrays(model: Saved) -> dict[str, np.ndarray]:
    """The Keras model's weights, in its order."""
    arrays = _tables(model.config, model.weights)
    if not model.config.task.predicts_classes:
        arrays |= {UNIT: np.array(model.scaling.unit, np.float32), CENTER: np.array(model.scaling.center, np.float64)}
    return arrays


def _tables(config: ModelConfig, weights: Weights) -> dict[str, np.ndarray]:
    """The linear weights, the bias and any vectors by their paths, which Keras takes from the layers' classes."""
    assert config.spec.kernel is not None
    linear, cross = "dense" if config.input_is_matrix else "linear", config.spec.kernel.layer_in_file
    tables = {f"layers/{linear}/vars/0": weights.linear[:, None], f"layers/{linear}/vars/1": weights.bias}
    if cross:
        tables[f"layers/{cross}/vars/0"] = weights.vectors
    return tables


def _accumulators(config: ModelConfig, weights: Weights) -> dict[str, np.ndarray]:
    """AdaGrad's accumulators by their paths: one for each trained weight, after the optimizer's steps and rate."""
    candidates = [
        (weights.linear_accumulator, config.settings.use_linear),
        (weights.bias_accumulator, config.settings.use_bias),
        (weights.vector_accumulator, weights.floats > 0),
    ]
    trained = [accumulator for accumulator, is_trained in candidates if is_trained]
    return {f"optimizer/vars/{number}": accumulator for number, accumulator in enumerate(trained, start=2)}


def _all_arrays(model: Saved) -> dict[str, np.ndarray]:
    return {
        **model_arrays(model),
        **{f"vars/{name}": array for name, array in model.state.to_arrays().items()},
        STEPS: np.array(model.steps, np.int64),
        RATE: np.array(model.learning_rate, np.float32),
        **_accumulators(model.config, model.weights),
    }


def _read(keras_config: Mapping[str, Any], stored: Mapping[str, Any]) -> Saved:
    config = ModelConfig.from_config(keras_config["config"])
    state_arrays = {name.removeprefix("vars/"): array for name, array in stored.items() if name.startswith("vars/")}
    state = TrainingState.from_arrays(state_arrays, config.encoder.n_features)
    weights = Weights(config.table_shape, spare_rows(config.table_shape))
    wanted, steps, rate = _tables(config, weights), 0, config.spec.default_rate(config.encoder)
    if STEPS in stored:
        steps = int(stored[STEPS][()])
    if is_as_built(keras_config) and (accumulators := _accumulators(config, weights)).keys() <= stored.keys():
        wanted, rate = wanted | accumulators, float(stored[RATE][()])
    for name, array in wanted.items():
        keras_file.read_into(array, stored[name])
    unit = 1.0 if config.task.predicts_classes else float(stored[UNIT][()])
    center = float(stored[CENTER][()]) if CENTER in stored else 0.0  # a classifier has none, nor has format 1
    return Saved(config, weights, Scaling(unit, center), state, rate, steps)


def is_as_built(config: Mapping[str, Any]) -> bool:
    """Whether a model still has its builder's optimizer, loss and metric, and nothing frozen."""
    compiled = dict(config.get("compile_config") or {})
    optimizer, metrics = compiled.pop("optimizer", None), compiled.pop("weighted_metrics", None)
    if not isinstance(optimizer, dict) or optimizer.get("registered_name") != "fm_keras>RowAdagrad":
        return False
    options = {name: value for name, value in optimizer["config"].items() if name not in ("name", "ema_momentum")}
    has_plain_rate = isinstance(options.pop("learning_rate"), float)
    metric_of_loss = {task.loss_name: task.metric_name for task in TASK_OF_LINK.values()}
    usual = metric_of_loss.get(str(compiled.pop("loss", None)))
    if usual is None or not isinstance(metrics, list) or len(metrics) != 1 or not isinstance(metrics[0], dict):
        return False
    has_usual_metric = KERAS_METRICS[usual][1].items() <= metrics[0]["config"].items()
    compiled.pop("steps_per_execution", None)
    has_extras = any(options.values()) or any(compiled.values()) or "frozen" in config["config"]
    return has_plain_rate and has_usual_metric and not has_extras


def _check(models: Sequence[Saved], path: PathLike, overwrite: bool) -> None:
    keras_file.check_model_path(path, overwrite)
    if not all(model.weights.is_finite() for model in models):
        raise DivergenceError(f"The model has weights that are not finite, so it was not saved to {path}.")


def _config(model: Saved) -> dict[str, Any]:
    config = _keras_object("FactorizationModel", model.config.to_config())
    return config | {"compile_config": compile_config(model.config.task, float(np.float32(model.learning_rate)))}


def _keras_object(class_name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "module": "fm_keras",
        "class_name": class_name,
        "config": config,
        "registered_name": f"fm_keras>{class_name}",
    }


def _member_prefix(number: int) -> str:
    return f"layers/factorization_model_{number}/" if number else "layers/factorization_model/"
