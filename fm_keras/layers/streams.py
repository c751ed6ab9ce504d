"""How FinalMLP sets its two streams apart, and joins them again."""

from typing import Any

import keras
from keras import ops

from fm_keras.core.errors import InputError, check_number
from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class StreamGate(Layer):
    """FinalMLP's feature gate, `2 sigmoid(g) * x`, where `g` is learnt.

    A `(batch, c)` context, as a second input, makes the gate `g + context W`. It has `d` parameters, and then `c d`
    more.

    Returns:
        The gated `x`, when called on an `x` of shape `(batch, d)`.
    """

    def build(self, x_shape: Any, context_shape: Any = None) -> None:
        self.bias = self.add_weight(name="bias", shape=(x_shape[1],), initializer="zeros")
        if context_shape is not None:
            self.kernel = self.add_weight(name="kernel", shape=(context_shape[1], x_shape[1]))

    def call(self, x: Tensor, context: Tensor = None) -> Tensor:
        return 2 * ops.sigmoid(self.bias if context is None else context @ self.kernel + self.bias) * x


@serializable
class BilinearFusion(Layer):
    """FinalMLP's fusion of two streams `a` and `b`, `u . a + w . b + sum_h a_h^T W_h b_h`.

    It has `m + n + m n / heads` parameters.

    Args:
        heads: The number of pieces into which each stream is cut.

    Returns:
        A `(batch, 1)` score, when called on streams of the shapes `(batch, m)` and `(batch, n)`.
    """

    def __init__(self, heads: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("heads", heads, 1, whole=True)
        self.heads = heads

    def build(self, a_shape: Any, b_shape: Any) -> None:
        m, n, heads = a_shape[1], b_shape[1], self.heads
        if m % heads or n % heads:
            raise InputError(f"{heads} heads cannot share streams of {m} and {n} numbers evenly.")
        self.u = self.add_weight(name="u", shape=(m, 1), initializer=keras.initializers.RandomNormal(stddev=0.01))
        self.w = self.add_weight(name="w", shape=(n, 1), initializer=keras.initializers.RandomNormal(stddev=0.01))
        self.matrices = self.add_weight(name="matrices", shape=(heads, m // heads, n // heads), initializer="zeros")

    def call(self, a: Tensor, b: Tensor) -> Tensor:
        pieces = ops.reshape(a, (-1, self.heads, a.shape[1] // self.heads))
        carried = ops.reshape(ops.einsum("bhm,hmn->bhn", pieces, self.matrices), (-1, b.shape[1]))
        return a @ self.u + b @ self.w + ops.sum(carried * b, axis=1, keepdims=True)
