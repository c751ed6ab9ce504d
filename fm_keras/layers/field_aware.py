"""The FFM interaction."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from fm_keras.core.errors import InputError
from fm_keras.layers.base import Tensor, serializable
from fm_keras.layers.tables import FeatureTable, scaled_rows, sum_by_field, within_fields


@serializable
class FieldAwareCrossLayer(FeatureTable):
    """FFM's interaction, `sum_{i<j} <v_{i,f(j)}, v_{j,f(i)}> x_i x_j`.

    A feature has one vector for each field that it meets, in an embedding table of shape `(input_dim, F, output_dim)`.
    With `T[f, g]` the sum of `x_i v_{i,g}` over field `f`, the result is half of `sum <T[f, g], T[g, f]>`, less each
    feature's pair with itself. No pair is ever formed.

    Paper: Juan, Zhuang, Chin and Lin, "Field-aware Factorization Machines for CTR Prediction", RecSys 2016.

    Args:
        fields: The field of each column of a matrix. For entries, the field that each of theirs counts as, which is
            `range(n_fields)`, or fewer numbers to merge fields into groups.
        output_dim: The number of factors, k.
        input_dim: The number of features, for entries.
        kernel_initializer: The Keras initializer of the table.

    Returns:
        A `(batch, 1)` score, when called on entries or on a `(batch, input_dim)` matrix.

    >>> layer = FieldAwareCrossLayer([0, 1], 1, kernel_initializer="ones")
    >>> float(layer(ops.array([[2.0, 3.0]]))[0, 0])
    6.0
    """

    def __init__(
        self,
        fields: Sequence[int],
        output_dim: int = 4,
        input_dim: int | None = None,
        kernel_initializer: Any = "random_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.fields = tuple(int(field) for field in fields)
        self.output_dim, self.input_dim = output_dim, input_dim
        self.n_fields = max(self.fields) + 1
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Any) -> None:
        if not isinstance(input_shape, dict) and input_shape[-1] != len(self.fields):
            raise InputError(f"The input has {input_shape[-1]} columns, but fields has {len(self.fields)} items.")
        if not isinstance(input_shape, dict) and self.input_dim not in (None, len(self.fields)):
            raise InputError(
                f"The matrix has {input_shape[-1]} columns, but input_dim is {self.input_dim}. "
                "If it holds ids, pass it through fm_keras.layers.EntriesFromIds first."
            )
        self.add_table((self.input_dim or len(self.fields), self.n_fields, self.output_dim), self.kernel_initializer)

    def call(self, x: Tensor) -> Tensor:
        if isinstance(x, dict):
            x = within_fields(x, len(self.fields))
        else:
            x = ops.convert_to_tensor(x, sparse=False)
            columns = ops.broadcast_to(ops.arange(len(self.fields)), ops.shape(x))
            x = {"ids": columns, "fields": columns, "values": x}
        fields = ops.take(ops.array(self.fields), x["fields"])
        vectors = scaled_rows(self.kernel, x)  # (batch, entries, fields, k)
        by_field = sum_by_field(vectors, fields, self.n_fields)  # (batch, fields, fields, k)
        all_pairs = ops.sum(by_field * ops.swapaxes(by_field, 1, 2), axis=(1, 2, 3))
        is_own_field = ops.one_hot(fields, self.n_fields, dtype=self.kernel.dtype)
        with_itself = ops.sum(ops.sum(ops.square(vectors), axis=3) * is_own_field, axis=(1, 2))
        return ops.cast(0.5 * (all_pairs - with_itself)[:, None], self.compute_dtype)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, int]:
        return (None, 1)
