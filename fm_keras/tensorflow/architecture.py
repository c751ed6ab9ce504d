"""What a builder adds to a model spec: the Keras layers and the default optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from fm_keras.layers.base import Tensor
from fm_keras.tensorflow.network import Network

PairForm = Callable[[Network], dict[str, Any]]


@dataclass(frozen=True)
class Architecture:
    """The part of a kind of model that needs Keras.

    Attributes:
        terms: The function that `builder` decorated, from a `Graph` to the terms of the score.
        pairwise: From the built network to how its pairs differ from FM's, if the score is a sum over pairs.
    """

    terms: Callable[..., list[Tensor]]
    optimizer: type[keras.optimizers.Optimizer]
    pairwise: PairForm | None


ARCHITECTURES: dict[str, Architecture] = {}  # by the name of the model spec
