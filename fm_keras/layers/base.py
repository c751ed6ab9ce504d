"""The layers' base class, and the operations on pairs of fields that several of them use."""

import inspect
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any

serializable = keras.saving.register_keras_serializable("fm_keras")


class Layer(keras.layers.Layer):
    """The base of the layers here. Each keeps its arguments in attributes of the same names, for its config."""

    def get_config(self) -> dict[str, Any]:
        """Keras's config with the arguments of fm_keras's class. A user's subclass adds its own."""
        own_class = next(one for one in type(self).__mro__ if one.__module__.startswith("fm_keras."))
        config = super().get_config()
        for name in inspect.getfullargspec(own_class.__init__).args[1:]:  # type: ignore[misc]
            value = getattr(self, name)
            config[name] = keras.initializers.serialize(value) if name == "kernel_initializer" else value
        return config


def pair_count(n_fields: int) -> int:
    return n_fields * (n_fields - 1) // 2


def pairs(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """`left[:, i]` and `right[:, j]` for all fields i < j, as two `(batch, pairs, k)` tensors."""
    first, second = np.triu_indices(left.shape[1], 1)
    return _pick(left, first), _pick(right, second)


def pair_products(vectors: Tensor) -> Tensor:
    """The sum over i < j of v_i * v_j, factor by factor, by FM's O(n k) identity: `(batch, n, k)` to `(batch, k)`."""
    return 0.5 * (ops.square(ops.sum(vectors, axis=1)) - ops.sum(ops.square(vectors), axis=1))


def _pick(vectors: Tensor, fields: np.ndarray) -> Tensor:
    """`vectors[:, fields]` as a product with a 0/1 matrix, whose gradient is much faster on a CPU than `take`'s."""
    choices = ops.cast(np.eye(vectors.shape[1], dtype="float32")[fields], vectors.dtype)
    return choices @ vectors


def upper_triangle(by_pair: Tensor, n_fields: int) -> Tensor:
    """Values by pair, `(pairs, ...)`, as an `(F, F, ...)` tensor with zeros on and below the diagonal."""
    places = np.stack(np.triu_indices(n_fields, 1), axis=1)
    return ops.scatter(places, ops.convert_to_tensor(by_pair), (n_fields, n_fields, *by_pair.shape[1:]))
