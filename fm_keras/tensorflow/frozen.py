"""Which of a model's layers and weights the user has frozen. A builder runs anew on loading, and would forget."""

import json
from collections.abc import Mapping
from typing import Any

import keras

from fm_keras.tensorflow import keras_internals


def frozen_weights(model: Any) -> list[int]:
    """The positions of the weights that are no longer trainable."""
    return [position for position in model.network.trainable_as_built if not model.weights[position].trainable]


def to_config(model: Any) -> dict[str, str]:
    """What is frozen, as an item for the model's Keras config. It is empty if all is as the model was built."""
    positions = {id(weight): position for position, weight in enumerate(model.weights)}
    optimized = trainable = [positions[id(weight)] for weight in model.trainable_weights]
    if model.compiled and model.optimizer.built:  # perhaps before something was frozen
        optimized = [positions[id(weight)] for weight in keras_internals.optimized_variables(model.optimizer)]
    if optimized == trainable == model.network.trainable_as_built:
        return {}
    layers = [position for position, layer in enumerate(model.layers) if not layer.trainable]
    return {"frozen": json.dumps({"layers": layers, "trainable": trainable, "optimized": optimized})}


def restore(model: Any, config: Mapping[str, Any]) -> None:
    """Freeze what a config from `to_config` says was frozen."""
    if "frozen" not in config:
        return
    saved = json.loads(config["frozen"])
    for position in saved["layers"]:
        model.layers[position].trainable = False
    for position, weight in enumerate(model.weights):
        weight.trainable = position in saved["trainable"]
    model.network.optimized = saved["optimized"]


def variables_to_optimize(model: Any) -> list[keras.Variable]:
    """The variables for which a loaded model's saved optimizer has state, or else all that are trainable."""
    positions, model.network.optimized = model.network.optimized, None
    return model.trainable_variables if positions is None else [model.weights[position] for position in positions]
