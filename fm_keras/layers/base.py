"""What the layers share."""

from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any

serializable = keras.saving.register_keras_serializable("fm_keras")


class Layer(keras.layers.Layer):
    """The base of the layers here. One with arguments of its own adds them to the config."""

    def get_config(self) -> dict[str, Any]:
        # Where no class defines this method, Keras guesses a config, and refuses arguments such as a regularizer.
        return super().get_config()


def pair_count(n_fields: int) -> int:
    return n_fields * (n_fields - 1) // 2


def pairs(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """`left[:, i]` and `right[:, j]` for all fields i < j, as two `(batch, pairs, k)` tensors."""
    first, second = np.triu_indices(left.shape[1], 1)
    return _pick(left, first), _pick(right, second)


def pair_products(vectors: Tensor) -> Tensor:
    """The sum over i < j of v_i * v_j, factor by factor, in O(n k): `(batch, n, k)` to `(batch, k)`."""
    return 0.5 * (ops.square(ops.sum(vectors, axis=1)) - ops.sum(ops.square(vectors), axis=1))


def _pick(vectors: Tensor, fields: np.ndarray) -> Tensor:
    """A product with a 0/1 matrix, whose gradient is much faster on a CPU than that of `take`."""
    choices = ops.cast(np.eye(vectors.shape[1], dtype="float32")[fields], vectors.dtype)
    return choices @ vectors


def upper_triangle(by_pair: Tensor, n_fields: int) -> Tensor:
    """`(pairs, ...)` to `(F, F, ...)`, with zeros on and below the diagonal."""
    places = np.stack(np.triu_indices(n_fields, 1), axis=1)
    return ops.scatter(places, ops.convert_to_tensor(by_pair), (n_fields, n_fields, *by_pair.shape[1:]))
