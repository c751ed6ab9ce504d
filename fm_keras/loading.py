"""Opens whatever `save` wrote."""

from typing import Any

from fm_keras import backend
from fm_keras.io.atomic import PathLike
from fm_keras.model import keras_file


def load(path: PathLike, compile: bool = True) -> Any:
    """Open a model or a `Recommender` that `save` or `fm-keras train` wrote. Nothing in the file is run as code.

    Args:
        path: The saved file.
        compile: Whether to restore a model's optimizer, loss and metrics.

    Returns:
        The Keras model, or the `Recommender`.
    """
    if keras_file.holds_recommender(path):
        from fm_keras.retrieval.recommender import Recommender

        return Recommender.load(path)
    return backend.load_in_keras(path, compile)
