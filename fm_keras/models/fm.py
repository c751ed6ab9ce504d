"""The factorization machine (FM)."""

from fm_keras.layers.base import Tensor
from fm_keras.layers.cross import CrossLayer
from fm_keras.model import specs
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph
from fm_keras.tensorflow.optimizers import RowAdagrad


@builder(specs.FM, optimizer=RowAdagrad, pairwise=lambda network: {})
def FM(graph: Graph, factors: int = 16) -> list[Tensor]:
    """Factorization machine, `y = b + sum_i w_i x_i + sum_{i<j} <v_i, v_j> x_i x_j`.

    A pair's weight is the product of two vectors, so pairs that never met in training have one too. On a user and an
    item column alone, this is matrix factorization with biases. It has `1 + n + n k` parameters.

    Paper: Rendle, "Factorization Machines", ICDM 2010.

    Args:
        factors: The length of each feature's vector, or embedding, k.

    >>> FM(10, factors=4).count_params()
    51
    """
    n = graph.encoder.n_features
    graph.reserve(n, factors)
    return [graph.linear(), CrossLayer(n, factors, kernel_initializer=graph.initializer, name="cross")(graph.inputs)]
