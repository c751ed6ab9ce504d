"""Models trained by libffm, xLearn or libFM, as models of ours."""

from typing import Any

import numpy as np

from fm_keras import backend
from fm_keras.core.errors import InputError
from fm_keras.features.sparse import MatrixEncoder
from fm_keras.io.atomic import PathLike, local_path
from fm_keras.io.peer_models import PeerModel, read_peer_model
from fm_keras.model.arrays import ArrayModel
from fm_keras.model.config import ModelConfig, Settings, as_penalty
from fm_keras.model.specs import find_spec
from fm_keras.targets.target import Target

PEERS_L2 = 2e-5  # the default of libffm and xLearn, for further training
LIBFM_LINKS = {"sgd": None, "sgda": None, "als": "probit", "mcmc": "probit"}  # None is the usual sigmoid


def import_model(path: PathLike, task: str | None = None, normalize: bool = True, method: str | None = None) -> Any:
    """Open another tool's model, to serve it or to go on training it.

    Args:
        path: A binary model of libffm or xLearn, or what libFM's `-save_model` wrote.
        task: `binary` or `regression`. Needed for libFM, whose file does not say.
        normalize: False for an xLearn model trained with `--no-norm`, which its file does not say.
        method: libFM's `-method`, such as `sgd` or `als`. Needed for its classifiers, whose file does not say. One from
            `als` predicts and exports, but cannot be trained further.

    Returns:
        A Keras model that takes that tool's text files, and gives its scores.
    """
    return backend.as_keras(import_arrays(path, task, normalize, method))


def import_arrays(path: PathLike, task: str | None, normalize: bool, method: str | None) -> ArrayModel:
    """Another tool's model on plain arrays, which needs no TensorFlow. The arguments are those of `import_model`."""
    peer = read_peer_model(local_path(path))
    task = _task(peer, task, path)
    link = _link(peer, task, method, path)
    encoder, linear, vectors = _features(peer, normalize if peer.normalizes is None else peer.normalizes)

    spec, factors = find_spec(peer.kind), {} if peer.kind == "lr" else {"factors": int(vectors.shape[-1])}
    settings = Settings(Target(task), as_penalty(PEERS_L2), link=link)
    model = ArrayModel(ModelConfig.of(spec, encoder, factors, settings), spec.default_rate(encoder))
    model.weights.bias[:], model.weights.linear[:], model.weights.vectors[:] = peer.bias, linear, vectors
    model.state.counts += 1  # it is trained, so `fit` must not start it afresh
    return model


def _task(peer: PeerModel, given: str | None, path: PathLike) -> str:
    task = given or peer.task
    if task is None:
        raise InputError(f"{path} does not say its task: give binary or regression.")
    if peer.task not in (None, task):
        raise InputError(f"{path} is for the task {peer.task!r}.")
    return task


def _link(peer: PeerModel, task: str, method: str | None, path: PathLike) -> str | None:
    if method is None:
        if peer.tool == "libfm" and task == "binary":
            raise InputError(
                f"{path} does not say how libFM trained it, and its probabilities depend on that. "
                "Give the method (--method): sgd, sgda or als."
            )
        return None
    if peer.tool != "libfm":
        raise InputError(f"method is for models of libFM, but {path} is from {peer.tool}. Leave it out.")
    if method.lower() not in LIBFM_LINKS:
        raise InputError(f"method must be one of {', '.join(LIBFM_LINKS)}, not {method!r}.")
    return LIBFM_LINKS[method.lower()] if task == "binary" else None


def _features(peer: PeerModel, normalizes: bool) -> tuple[MatrixEncoder, np.ndarray, np.ndarray]:
    """The encoder, linear weights and vectors with which our equation gives the tool's scores."""
    linear, vectors = peer.linear, peer.vectors
    scaling = "unit" if normalizes else None
    if normalizes and peer.kind == "fm":  # one copy of each feature for the linear term, and one for the pairs
        scaling = "xlearn-fm"
        linear, vectors = np.concatenate([linear, 0 * linear]), np.concatenate([0 * vectors, vectors])
    if peer.tool == "xlearn" and peer.kind == "ffm":
        # An entry in an unseen field keeps its linear term. It goes to a last field, to which all vectors are zero.
        vectors = np.pad(vectors, [(0, 0), (0, 1), (0, 0)])
    fields = int(vectors.shape[1]) if peer.kind == "ffm" else None
    other_fields = "keep" if peer.tool == "xlearn" else "drop"
    encoder = MatrixEncoder(len(peer.linear), fields, scaling, zero_based=True, other_fields=other_fields)
    return encoder, linear, vectors
