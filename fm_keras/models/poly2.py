"""Poly2, a linear model with a hashed weight for every pair of features."""

from fm_keras.core.errors import check_number
from fm_keras.layers import HashedPairs
from fm_keras.layers.base import Tensor
from fm_keras.solvers.objective import Penalty
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph
from fm_keras.tensorflow.optimizers import RowAdagrad


@builder(
    "poly2",
    optimizer=RowAdagrad,
    learning_rate=lambda fields: min(60 / fields**3, 0.2),
    penalty=Penalty(l2=0.01, linear_prior=5),
    pairwise=lambda network: {"own_weights": network.cross.by_pair},
)
def Poly2(graph: Graph, buckets: int = 2**20) -> list[Tensor]:
    """Degree-2 polynomial, `y = b + sum_i w_i x_i + sum_{i<j} w_{h(i,j)} x_i x_j`.

    Every pair has a weight of its own, found by the hashing trick. A pair that never met in training learns nothing,
    which is the weakness that FM removes. It has `1 + n + buckets` parameters, and n fixed hash keys.

    Paper: Chang, Hsieh, Chang, Ringgaard and Lin, "Training and Testing Low-degree Polynomial Data Mappings via Linear
    SVM", JMLR 2010.

    Args:
        buckets: The number of weights into which the pairs are hashed.

    >>> Poly2(10, buckets=100).count_params()
    121
    """
    check_number("buckets", buckets, 1, 2**31 - 1, whole=True)
    graph.reserve(buckets, 1)
    return [graph.linear(), HashedPairs(graph.encoder.n_features, buckets)(graph.inputs)]
