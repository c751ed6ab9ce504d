"""FiBiNET's weighing of fields."""

from typing import Any

from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class SqueezeExcitation(Layer):
    """a_f v_f, where a = relu(relu(z W1) W2) and z_f is the mean of v_f.

    Shapes: `(batch, F, k)` to the same. Parameters: 2 F max(F // reduction, 1).
    """

    def __init__(self, reduction: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduction = reduction

    def build(self, input_shape: Any) -> None:
        shape = (input_shape[1], max(input_shape[1] // self.reduction, 1))
        self.squeeze = self.add_weight(name="squeeze", shape=shape)
        self.excite = self.add_weight(name="excite", shape=shape[::-1])

    def call(self, vectors: Tensor) -> Tensor:
        importance = ops.relu(ops.relu(ops.mean(vectors, axis=2) @ self.squeeze) @ self.excite)
        return vectors * importance[:, :, None]
