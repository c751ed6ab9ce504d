"""Reads and changes the linear term of a Keras model."""

from collections.abc import Sequence

import numpy as np

from fm_keras.solvers.weights import NEGLIGIBLE_STDDEV
from fm_keras.tensorflow.network import Network


def read(network: Network, labels: int) -> np.ndarray:
    """The linear weights, of shape `(labels, features)`. LS-PLM has some for each region, and gives their mean."""
    kernel = network.linear.kernel.numpy()
    return kernel.reshape(len(kernel), labels, -1).mean(axis=2).T


def add(network: Network, biases: np.ndarray, weights: np.ndarray) -> None:
    """Add to each label's bias and linear weights. In LS-PLM, that is for every region."""
    own = network.linear
    own.kernel.assign_add(np.broadcast_to(np.float32(weights).T, own.kernel.shape))
    own.bias.assign_add(np.broadcast_to(np.float32(biases), own.bias.shape))


def silence_the_rest(network: Network, labels: Sequence[bool]) -> None:
    """Let these labels score by their linear terms alone. Without a tower for each, the model must be untrained."""
    if network.tower_shares is not None:
        network.tower_shares.factor.assign(network.tower_shares.factor.numpy() * ~np.array(labels))
        return
    shrink = NEGLIGIBLE_STDDEV / network.output.config.settings.init_stddev
    for table in (network.linear, *network.tables):
        table.kernel.assign(table.kernel * shrink)
