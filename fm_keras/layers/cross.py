"""The FM interaction."""

from typing import Any

import keras
from keras import ops

from fm_keras.core.errors import InputError
from fm_keras.layers.base import Tensor, pair_products, serializable
from fm_keras.layers.tables import FeatureTable, lookup, scaled_rows


@serializable
class CrossLayer(FeatureTable):
    """FM's interaction, `sum_{i<j} <v_i, v_j> x_i x_j`, computed in `O(n k)` as `0.5 * sum((xV)^2 - x^2 V^2)`.

    Its parameters are an embedding table of shape `(input_dim, output_dim)`.

    Paper: Rendle, "Factorization Machines", ICDM 2010.

    Args:
        input_dim: The number of features. A matrix shows it by itself.
        output_dim: The number of factors, k.
        reduction: `sum` over the factors, as the equation does, or their `mean`.
        kernel_initializer: The Keras initializer of the table.

    Returns:
        A `(batch, 1)` score, when called on entries or on a dense or sparse `(batch, input_dim)` matrix.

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
            raise InputError(f"reduction must be 'sum' or 'mean', not {reduction!r}.")
        self.input_dim, self.output_dim, self.reduction = input_dim, output_dim, reduction
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Any) -> None:
        if isinstance(input_shape, dict) and not self.input_dim:
            raise InputError("Entries do not show the number of features. Give CrossLayer an input_dim.")
        self.add_table((self.input_dim or input_shape[-1], self.output_dim), self.kernel_initializer)

    def call(self, x: Tensor) -> Tensor:
        if isinstance(x, dict):
            by_factor = pair_products(scaled_rows(self.kernel, x))
        elif hasattr(x, "dense_shape"):  # TensorFlow's sparse tensor
            by_factor = self._cross_sparse(x)
        else:
            by_factor = self._cross_dense(x)
        reduce = ops.sum if self.reduction == "sum" else ops.mean
        return ops.cast(reduce(by_factor, axis=1, keepdims=True), self.compute_dtype)

    def _cross_dense(self, x: Tensor) -> Tensor:
        if x.shape[-1] not in (None, self.kernel.shape[0]):
            raise InputError(
                f"The matrix has {x.shape[-1]} columns, but input_dim is {self.kernel.shape[0]}. "
                "If it holds ids, pass it through fm_keras.layers.EntriesFromIds first."
            )
        x = ops.cast(ops.convert_to_tensor(x, sparse=False), self.kernel.dtype)
        return 0.5 * (ops.square(x @ self.kernel) - ops.square(x) @ ops.square(self.kernel))

    def _cross_sparse(self, x: Tensor) -> Tensor:
        rows, columns, n_rows = x.indices[:, 0], x.indices[:, 1], ops.shape(x)[0]
        xv = lookup(self.kernel, columns) * ops.cast(x.values, self.kernel.dtype)[:, None]
        return 0.5 * (ops.square(ops.segment_sum(xv, rows, n_rows)) - ops.segment_sum(xv * xv, rows, n_rows))

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, int]:
        return (None, 1)
