"""The FM interaction."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from fm_keras.layers.base import Tensor, pair_products, serializable
from fm_keras.layers.tables import FeatureTable, lookup, scaled_rows


@serializable
class CrossLayer(FeatureTable):
    """sum_{i<j} <v_i, v_j> x_i x_j, computed in O(n k) as 0.5 * sum((xV)^2 - x^2 V^2).

    Shapes: a dense or sparse `(batch, input_dim)` matrix, or entries, to `(batch, 1)`.
    Parameters: input_dim * output_dim.
    Paper: Rendle, "Factorization Machines", ICDM 2010.

    Args:
        input_dim: The number of features. A matrix shows it by itself.
        output_dim: The number of factors, k.
        reduction: `sum` over the factors, as the equation does, or their `mean`.

    >>> layer = CrossLayer(2, 1, kernel_initializer="ones")
    >>> float(layer(ops.array([[2.0, 3.0]]))[0, 0])
    6.0
    """

    def __init__(
        self,
        input_dim: int | None = None,
        output_dim: int = 10,
        reduction: str = "sum",
        kernel_initializer: Any = "random_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if reduction not in ("sum", "mean"):
            raise ValueError(f"reduction must be 'sum' or 'mean', not {reduction!r}.")
        self.input_dim, self.output_dim, self.reduction = input_dim, output_dim, reduction
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Any) -> None:
        self.add_table((self.input_dim or input_shape[-1], self.output_dim), self.kernel_initializer)

    def call(self, x: Tensor) -> Tensor:
        if isinstance(x, dict):
            by_factor = pair_products(scaled_rows(self.kernel, x))
        elif isinstance(x, tf.SparseTensor):
            xv = lookup(self.kernel, x.indices[:, 1]) * x.values[:, None]
            total, squares = (ops.segment_sum(term, x.indices[:, 0], ops.shape(x)[0]) for term in (xv, xv * xv))
            by_factor = 0.5 * (ops.square(total) - squares)
        else:
            by_factor = 0.5 * (ops.square(x @ self.kernel) - ops.square(x) @ ops.square(self.kernel))
        return (ops.sum if self.reduction == "sum" else ops.mean)(by_factor, axis=1, keepdims=True)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, int]:
        return (None, 1)
