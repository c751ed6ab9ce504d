"""AFM's attention over the pairs of fields."""

from typing import Any

import keras
from keras import ops

from fm_keras.core.errors import check_number
from fm_keras.layers.base import Layer, Tensor, pair_count, pairs, serializable


@serializable
class AttentionalCross(Layer):
    """AFM's interaction, `p^T sum_{f<g} a_{fg} (v_f * v_g)`, where `a = softmax(h^T relu(W (v_f * v_g) + b))`.

    The result is multiplied by the number of pairs, which `p` could absorb. Even attention is then plain FM, and the
    model starts from there instead of from almost nothing. It has `(k + 2) units + k` parameters.

    Args:
        units: The size of the attention's hidden layer.
        attention_dropout: The share of the pairs that training leaves out of each row.
        dropout: The dropout rate on the weighted sum of the pairs.

    Returns:
        A `(batch, 1)` score, when called on `(batch, F, k)` vectors.
    """

    def __init__(self, units: int = 16, attention_dropout: float = 0.0, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("attention_dropout", attention_dropout, 0, 0.99)
        check_number("dropout", dropout, 0, 0.99)
        self.units, self.attention_dropout, self.dropout = units, attention_dropout, dropout
        self.seeds = keras.random.SeedGenerator() if attention_dropout or dropout else None

    def build(self, input_shape: Any) -> None:
        self.w = self.add_weight(name="w", shape=(input_shape[2], self.units))
        self.b = self.add_weight(name="b", shape=(self.units,), initializer="zeros")
        self.h = self.add_weight(name="h", shape=(self.units, 1))
        self.p = self.add_weight(name="p", shape=(input_shape[2], 1), initializer="ones")

    def call(self, vectors: Tensor, training: bool = False) -> Tensor:
        count, k = pair_count(vectors.shape[1]), vectors.shape[2]
        products = ops.multiply(*pairs(vectors, vectors))
        hidden = ops.relu(ops.reshape(products, (-1, k)) @ self.w + self.b)
        attention = ops.reshape(hidden @ self.h, (-1, count))
        attention = ops.softmax(attention) if count > 1 else ops.ones_like(attention)
        if training and self.attention_dropout:
            attention = keras.random.dropout(attention, self.attention_dropout, seed=self.seeds)
        pooled = (attention[:, None] @ products)[:, 0]
        if training and self.dropout:
            pooled = keras.random.dropout(pooled, self.dropout, seed=self.seeds)
        return count * (pooled @ self.p)
