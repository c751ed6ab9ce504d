"""The optimizer, loss and metrics that a builder's model is compiled with."""

from typing import Any

import keras

from fm_keras.distributed.workers import outside_scope
from fm_keras.model import layout
from fm_keras.serving.export import input_names
from fm_keras.tensorflow.by_label import LabelLosses, OfLabel


@outside_scope
def compile_as_built(model: keras.Model, learning_rate: Any) -> None:
    """Compile the model with its builder's optimizer, and with the loss and the metric of each label's task."""
    tasks, names = model.settings.tasks, model.target.names
    configs = [layout.KERAS_METRICS[task.metric_name] for task in tasks]
    metrics = [getattr(keras.metrics, class_name)(**options) for class_name, options in configs]
    loss: Any = tasks[0].loss_name
    if names:
        loss, words = LabelLosses([task.name for task in tasks]), list(input_names(names).values())
        metrics = [OfLabel(one, i, name=f"{words[i]}_{one.name}") for i, one in enumerate(metrics)]
    model.compile(model.architecture.optimizer(learning_rate), loss, weighted_metrics=metrics)


def without_names(config: Any) -> Any:
    """A Keras config without its objects' names, such as `adam_1`, which depend on what the process made before."""
    if isinstance(config, dict):
        return {key: without_names(value) for key, value in config.items() if key != "name"}
    if isinstance(config, list | tuple):
        return [without_names(item) for item in config]
    return config
