"""The probit link, which libFM's ALS and MCMC use for classes: the probability is the normal CDF of the score."""

import math

import numpy as np
from keras import ops

from fm_keras.layers.base import Tensor

NO_TRAINING = (
    "This model comes from libFM's ALS or MCMC, whose probit link fm_keras cannot train. "
    "It predicts and exports as it is; to learn from new rows, train a new model."
)


def probabilities(scores: Tensor) -> Tensor:
    return (1 + ops.erf(scores / math.sqrt(2))) / 2


def as_logits(scores: np.ndarray) -> np.ndarray:
    """The logits of the same probabilities, which is what losses and metrics take."""
    from scipy.special import log_ndtr

    return (log_ndtr(scores) - log_ndtr(-scores)).astype(scores.dtype)
