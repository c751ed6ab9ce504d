"""Logistic and linear regression (LR)."""

from fm_keras.layers.base import Tensor
from fm_keras.model import specs
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph
from fm_keras.tensorflow.optimizers import RowAdagrad


@builder(specs.LR, optimizer=RowAdagrad, pairwise=lambda network: {})
def LR(graph: Graph) -> list[Tensor]:
    """Logistic or linear regression, `y = b + sum_i w_i x_i`.

    It has no interactions, and is the baseline that every other model has to beat. It has `1 + n` parameters.

    >>> LR(10).count_params()
    11
    """
    return [graph.linear()]
