"""The cross network of DCN V2."""

from typing import Any

from fm_keras.core.errors import check_number
from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class CrossNetwork(Layer):
    """DCN V2's cross network, `x_{l+1} = x_0 * (x_l W_l + b_l) + x_l`.

    Each level raises the order of the crosses by one. It has `d^2 + d` parameters, or with a rank `2 d rank + d`.

    Args:
        levels: The number of cross layers.
        rank: If given, each `W` is the product of two matrices of this width, so the cost grows with `d` and not `d^2`.

    Returns:
        A `(batch, d)` tensor, when called on one.
    """

    def __init__(self, levels: int = 2, rank: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("levels", levels, 1, whole=True)
        if rank is not None:
            check_number("rank", rank, 1, whole=True)
        self.levels, self.rank = levels, rank

    def build(self, input_shape: Any) -> None:
        d, levels = input_shape[1], range(self.levels)
        self.downs = [self.add_weight(name=f"down_{i}", shape=(d, self.rank)) for i in levels] if self.rank else []
        self.kernels = [self.add_weight(name=f"kernel_{i}", shape=(self.rank or d, d)) for i in levels]
        self.biases = [self.add_weight(name=f"bias_{i}", shape=(d,), initializer="zeros") for i in levels]

    def call(self, first: Tensor) -> Tensor:
        x = first
        for level in range(self.levels):
            narrow = x @ self.downs[level] if self.rank else x
            x = first * (narrow @ self.kernels[level] + self.biases[level]) + x
        return x
