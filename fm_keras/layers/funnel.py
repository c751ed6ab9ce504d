"""ESMM's chain of events."""

from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable


@serializable
class Funnel(Layer):
    """ESMM's chain of events, `p_2 = p_1 sigmoid(s_2)`, where `s` is a step's logit given the step before.

    It stays in logarithms, so no probability is ever rounded to 0 or 1. It has no parameters.

    Returns:
        The logits of getting as far as each step, when called on the steps' own. Both are `(batch, steps)`.
    """

    def call(self, scores: Tensor) -> Tensor:
        first, *later = ops.unstack(scores, axis=1)
        logits = [first]
        for step in later:
            before = logits[-1]
            # The odds against both are e^-a + e^-b + e^-(a + b).
            logits.append(-ops.logsumexp(-ops.stack([before, step, before + step], axis=1), axis=1))
        return ops.stack(logits, axis=1)
