"""DeepFM, an FM beside a deep network."""

from collections.abc import Sequence

from fm_keras.layers import AnovaKernel
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("deepfm", penalty=DEEP_PENALTY)
def DeepFM(
    graph: Graph, factors: int = 32, hidden: Sequence[int] = (256, 256), dropout: float = 0.2, batch_norm: bool = True
) -> list[Tensor]:
    """DeepFM, `y = b + sum_i w_i x_i + sum_{f<g} <v_f, v_g> + MLP(v_1, ..., v_F)`.

    An FM and a multilayer perceptron (MLP) share one embedding table. It has `1 + n + n k` parameters, and those of the
    MLP, which takes `F k` inputs.

    Paper: Guo, Tang, Ye, Li and He, "DeepFM", IJCAI 2017.

    Args:
        factors: The length of each vector, k.
        hidden: The sizes of the MLP's hidden layers.
        dropout: The dropout rate in the MLP.
        batch_norm: Whether each hidden layer has batch normalisation.

    >>> DeepFM(10, factors=4, hidden=[]).count_params()
    91
    """
    vectors = graph.field_vectors(factors)
    return [graph.linear(), AnovaKernel(2)(vectors), graph.mlp(vectors, hidden, dropout, batch_norm)]
