"""The LS-PLM mixture."""

from typing import Any

from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class Mixture(Layer):
    """LS-PLM's mixture of `m` experts, the logit of `sum_r softmax(u)_r sigmoid(w_r)`.

    It stays in logarithms, so no probability is ever rounded to 0 or 1. It has no parameters.

    Args:
        logistic: Whether the experts' scores are logits. If not, the result is `sum_r softmax(u)_r w_r`.

    Returns:
        A `(batch, 1)` score, when called on `(batch, 2 m)` scores, first the gates' `u` and then the experts' `w`.
    """

    def __init__(self, logistic: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.logistic = logistic

    def call(self, scores: Tensor) -> Tensor:
        gates, experts = ops.split(scores, 2, axis=1)
        if not self.logistic:
            return ops.sum(ops.softmax(gates) * experts, axis=1, keepdims=True)
        yes = ops.logsumexp(gates + ops.log_sigmoid(experts), axis=1, keepdims=True)
        no = ops.logsumexp(gates + ops.log_sigmoid(-experts), axis=1, keepdims=True)
        return yes - no
