"""FiBiNET's squeeze-and-excitation network (SENET), which weighs the fields."""

from typing import Any

from keras import ops

from fm_keras.core.errors import InputError
from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class SqueezeExcitation(Layer):
    """FiBiNET's weighing of fields, `a_f v_f`, where `a = gate(relu(z W1) W2)` and `z_f` is the mean of `v_f`.

    It has `2 F max(F // reduction, 1)` parameters.

    Args:
        reduction: How many times narrower than F the hidden layer is.
        gate: `relu`, or `sigmoid` for `2 sigmoid(.)`. Small vectors, as embeddings are, leave a `relu` gate near 0 and
            the output with it. A `sigmoid` gate starts near 1.

    Returns:
        The weighed vectors, when called on `(batch, F, k)` vectors.
    """

    def __init__(self, reduction: int = 3, gate: str = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if gate not in ("relu", "sigmoid"):
            raise InputError(f"gate must be 'relu' or 'sigmoid', not {gate!r}.")
        self.reduction, self.gate = reduction, gate

    def build(self, input_shape: Any) -> None:
        shape = (input_shape[1], max(input_shape[1] // self.reduction, 1))
        self.squeeze = self.add_weight(name="squeeze", shape=shape)
        self.excite = self.add_weight(name="excite", shape=shape[::-1])

    def call(self, vectors: Tensor) -> Tensor:
        scores = ops.relu(ops.mean(vectors, axis=2) @ self.squeeze) @ self.excite
        importance = ops.relu(scores) if self.gate == "relu" else 2 * ops.sigmoid(scores)
        return vectors * importance[:, :, None]
