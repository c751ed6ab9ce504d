"""Finds the frozen layers of a model of format 1, whose file does not name them."""

from collections import Counter
from typing import Any

from fm_keras.io.atomic import PathLike
from fm_keras.model import keras_file


def compile_with_frozen_layers(model: Any, optimizer: Any, compile_config: dict[str, Any], path: PathLike) -> None:
    """Freeze the layers for which the file has no optimizer state, then compile the model and load that state.

    Args:
        model: The file's Keras model, not yet compiled.
        optimizer: A new optimizer of the saved kind, which tells what arrays each layer would have.
    """
    with keras_file.stored_arrays(path) as stored:
        left = Counter(array.shape for name, array in stored.items() if name.startswith("optimizer/") and array.shape)
    for layer in model.layers:
        if layer.trainable_weights:
            probe = optimizer.from_config(optimizer.get_config())
            probe.build(layer.trainable_weights)
            needed = Counter(tuple(variable.shape) for variable in probe.variables if len(variable.shape))
            if needed <= left:
                left -= needed
            else:
                layer.trainable = False
    model.compile_from_config(compile_config)
    model.load_weights(path)
