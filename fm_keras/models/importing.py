"""Models trained by libffm, xLearn or libFM, as Keras models."""

from pathlib import Path
from typing import Any

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.features.sparse import MatrixEncoder
from fm_keras.io.atomic import PathLike
from fm_keras.io.peer_models import read_peer_model
from fm_keras.models.builder import build
from fm_keras.models.model import FactorizationModel
from fm_keras.models.recipe import find_recipe


def import_model(path: PathLike, task: str | None = None, normalize: bool = True) -> FactorizationModel:
    """Open another tool's model, to serve it or to go on training it. It takes that tool's text files.

    Args:
        path: A binary model of libffm or xLearn, or what libFM's `-save_model` wrote.
        task: `binary` or `regression`. Needed for libFM, whose file does not say.
        normalize: False for an xLearn model trained with `--no-norm`, which its file does not say.
    """
    peer = read_peer_model(Path(path))
    if not (peer.task or task) or (peer.task and task and task != peer.task):
        known = f"is for the task {peer.task!r}" if peer.task else "does not say its task: give binary or regression"
        raise InputError(f"{path} {known}.")
    linear, vectors = peer.linear, peer.vectors
    name = "ffm" if vectors.ndim == 3 else "fm" if vectors.shape[1] else "lr"
    scaling = "unit" if (normalize if peer.normalizes is None else peer.normalizes) else None
    if scaling and name == "fm":  # one copy of each feature for the linear term, and one for the pairs
        scaling = "xlearn-fm"
        linear, vectors = np.concatenate([linear, 0 * linear]), np.concatenate([0 * vectors, vectors])
    encoder = MatrixEncoder(len(peer.linear), int(vectors.shape[1]) if name == "ffm" else None, scaling)
    factors: dict[str, Any] = {} if name == "lr" else {"factors": int(vectors.shape[-1])}
    model = build(find_recipe(name), encoder, task=peer.task or str(task), l2=2e-5, seed=0, **factors)
    model.network.linear.kernel.assign(linear[:, None])
    model.network.linear.bias.assign([peer.bias])
    if factors:
        model.get_layer("cross").kernel.assign(vectors)
    model.network.counts += 1  # it is trained, so `fit` must not start it afresh
    return model
