"""What a builder adds to a recipe: the Keras layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from fm_keras.layers.base import Tensor
from fm_keras.tensorflow.network import Network

PairForm = Callable[[Network], dict[str, Any]]


@dataclass(frozen=True)
class Architecture:
    """`builder` documents these."""

    terms: Callable[..., list[Tensor]]
    optimizer: type[keras.optimizers.Optimizer]
    pairwise: PairForm | None


ARCHITECTURES: dict[str, Architecture] = {}  # by the recipe's name
