"""The interactions of DeepFM, NFM and HOFM, which have no weights of their own."""

from typing import Any

import numpy as np
from keras import ops

from fm_keras.layers.base import Layer, Tensor, pair_products, serializable


@serializable
class BiInteraction(Layer):
    """sum_{i<j} v_i * v_j, factor by factor: FM's interaction before its last sum.

    Shapes: `(batch, n, k)` to `(batch, k)`. Parameters: none.
    """

    def call(self, vectors: Tensor) -> Tensor:
        return pair_products(vectors)


@serializable
class AnovaKernel(Layer):
    """The sum, over all sets of `order` vectors and over the factors, of their product. Order 2 is FM.

    Newton's identities give it from the power sums p_t = sum_i v_i^t in O(order * n * k):
    e_m = (e_{m-1} p_1 - e_{m-2} p_2 + ...) / m.

    Shapes: `(batch, n, k)` to `(batch, 1)`. Parameters: none.
    """

    def __init__(self, order: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.order = order

    def call(self, vectors: Tensor) -> Tensor:
        _, n, k = vectors.shape
        if self.order == 2 and n is not None:  # DeepFM's case: flat rows and one product beat sums over a middle axis
            flat = ops.reshape(vectors, (-1, n * k))
            total = flat @ np.tile(np.eye(k, dtype="float32"), (n, 1))
            return 0.5 * (ops.sum(ops.square(total), 1, keepdims=True) - ops.sum(ops.square(flat), 1, keepdims=True))
        power, power_sums = vectors, []
        elementary: list[Tensor] = [1.0]
        for m in range(1, self.order + 1):
            power_sums.append(ops.sum(power, axis=1))
            elementary.append(sum((-1) ** t * elementary[m - 1 - t] * power_sums[t] for t in range(m)) / m)
            power = power * vectors
        return ops.sum(elementary[-1], axis=1, keepdims=True)
