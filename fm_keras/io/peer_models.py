"""Reads the model files of libffm, xLearn and libFM."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fm_keras.core.errors import InputError

LANES = 4  # with SSE, both C++ tools pad k to this, and FFM stores optimizer state after every four weights
LIBFM_HEADINGS = (b"#global bias", b"#unary interactions", b"#pairwise interactions")


@dataclass(frozen=True)
class PeerModel:
    """The weights that another tool has trained, and what its file says about them."""

    tool: str
    task: str | None  # libFM does not record it
    normalizes: bool | None  # xLearn does not record it
    bias: float
    linear: np.ndarray
    vectors: np.ndarray  # (n, 0), (n, k) or (n, fields, k)

    @property
    def kind(self) -> str:
        """The model's name here, which is `lr`, `fm` or `ffm`."""
        if self.vectors.ndim == 3:
            return "ffm"
        return "fm" if self.vectors.shape[1] else "lr"


def read_peer_model(path: Path) -> PeerModel:
    """The model in a binary file of libffm or xLearn, or in a text file of libFM."""
    data = path.read_bytes()
    try:
        if data.startswith(LIBFM_HEADINGS):
            return _read_libfm(data.decode())
        return _read_xlearn(data) if data[8:].startswith((b"linear", b"fm", b"ffm")) else _read_libffm(data)
    except (ValueError, KeyError, IndexError, struct.error):
        raise InputError(
            f"{path} is cut short or has diverged, or else is no binary model of libffm or xLearn, "
            "and no text model of libFM."
        ) from None


def _read_libffm(data: bytes) -> PeerModel:
    """The file does not say whether libffm had SSE. AdaGrad's sums show the layout, since they are at least 1."""
    header = struct.Struct("<iii?")
    n, n_fields, k, normalizes = header.unpack_from(data)
    floats = np.frombuffer(data, "<f4", offset=header.size)
    shapes = [(n, n_fields, -(-k // lanes), 2, lanes) for lanes in (LANES, 1)]
    layouts = [floats.reshape(shape) for shape in shapes if math.prod(shape) == len(floats)]
    (blocks,) = [blocks for blocks in layouts if blocks[:, :, :, 1].min() >= 1]
    return PeerModel("libffm", "binary", normalizes, 0.0, np.zeros(n, np.float32), _field_vectors(blocks, k))


def _read_xlearn(data: bytes) -> PeerModel:
    at, words = 0, []
    for _ in range(2):
        (length,) = struct.unpack_from("<Q", data, at)
        words.append(data[at + 8 : at + 8 + length].decode())
        at += 8 + length
    kind, task = words[0], {"cross-entropy": "binary", "squared": "regression"}[words[1]]
    n, n_fields, k, copies = struct.unpack_from("<4I", data, at)
    floats = np.frombuffer(data, "<f4", offset=at + (20 if kind == "linear" else 24))
    linear, rest = floats[: (n + 1) * copies].reshape(n + 1, copies)[:, 0], floats[(n + 1) * copies :]
    if kind == "ffm":
        vectors = _field_vectors(rest.reshape(n, n_fields, -(-k // LANES), copies, LANES), k)
    else:
        vectors = _unpadded(rest.reshape(n, copies, -(-k // LANES) * LANES if kind == "fm" else 0)[:, 0], k)
    return PeerModel("xlearn", task, None if kind != "linear" else False, float(linear[n]), linear[:n], vectors)


def _read_libfm(text: str) -> PeerModel:
    sections = {part.split()[0]: part.splitlines()[1:] for part in text.split("#")[1:]}
    vectors = np.array([line.split() for line in sections["pairwise"]], np.float32)
    linear = np.array(sections.get("unary", np.zeros(len(vectors))), np.float32).reshape(len(vectors))
    return PeerModel("libfm", None, False, float(sections.get("global", ["0"])[0]), linear, vectors)


def _field_vectors(blocks: np.ndarray, k: int) -> np.ndarray:
    """The weights in an array of shape (features, fields, blocks, weights and then optimizer state, lanes)."""
    return _unpadded(blocks[:, :, :, 0].reshape(*blocks.shape[:2], -1), k)


def _unpadded(vectors: np.ndarray, k: int) -> np.ndarray:
    """The vectors without their padding, unless that holds weights, as it does after xLearn's FTRL."""
    return vectors if vectors[..., k:].any() else vectors[..., :k]
