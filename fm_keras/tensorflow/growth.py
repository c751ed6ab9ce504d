"""Carries what a Keras model has learnt over to one that has more features."""

import keras
import numpy as np

from fm_keras.tensorflow import frozen


def copy_into_larger(model: keras.Model, grown: keras.Model, new_ids: np.ndarray) -> None:
    """Copy the weights, the optimizer's state and what is frozen into `grown`, where feature i is `new_ids[i]`."""
    frozen.restore(grown, frozen.to_config(model))
    pairs = list(zip(model.variables, grown.variables, strict=True))
    if model.compiled:
        grown.compile_from_config(model.get_compile_config())
        if model.optimizer.built:
            pairs += zip(model.optimizer.variables, grown.optimizer.variables, strict=True)
    for old, new in pairs:
        values = old.numpy()
        if old.shape != new.shape:
            values = new.numpy()
            values[new_ids] = old.numpy()
        new.assign(values)
