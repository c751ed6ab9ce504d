"""AutoInt's self-attention between the fields."""

import math
from typing import Any

from keras import ops

from fm_keras.core.errors import InputError, check_number
from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class FieldAttention(Layer):
    """AutoInt's multi-head self-attention between the fields, `relu(sum_g a_{fg} v_g V + v_f R)`.

    The attention `a_f` is the softmax over `g` of `<v_f Q, v_g K> / sqrt(n)`. Each head has its own, on
    `n = units / heads` of the columns of `Q`, `K` and `V`. It has `4 k units` parameters.

    Args:
        units: The length of each field's output.
        heads: The number of attention heads, which must divide `units`.

    Returns:
        The `(batch, F, units)` outputs, when called on `(batch, F, k)` vectors.
    """

    def __init__(self, units: int = 32, heads: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("units", units, 1, whole=True)
        check_number("heads", heads, 1, whole=True)
        if units % heads:
            raise InputError(f"{heads} heads cannot share {units} units evenly.")
        self.units, self.heads = units, heads

    def build(self, input_shape: Any) -> None:
        shape = (input_shape[2], self.units)
        self.query, self.key, self.value, self.residual = (
            self.add_weight(name=name, shape=shape) for name in ("query", "key", "value", "residual")
        )

    def call(self, vectors: Tensor) -> Tensor:
        _, n_fields, k = vectors.shape
        flat, size = ops.reshape(vectors, (-1, k)), self.units // self.heads

        def by_head(matrix: Tensor) -> Tensor:
            """`(batch, heads, F, size)`."""
            return ops.swapaxes(ops.reshape(flat @ matrix, (-1, n_fields, self.heads, size)), 1, 2)

        matches = by_head(self.query) @ ops.swapaxes(by_head(self.key), 2, 3) / math.sqrt(size)
        taken_in = ops.swapaxes(ops.softmax(matches) @ by_head(self.value), 1, 2)
        total = ops.reshape(taken_in, (-1, self.units)) + flat @ self.residual
        return ops.reshape(ops.relu(total), (-1, n_fields, self.units))
