"""xDeepFM, a compressed interaction network beside a deep network."""

from collections.abc import Sequence

from fm_keras.layers import CompressedInteraction
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("xdeepfm", penalty=DEEP_PENALTY)
def XDeepFM(
    graph: Graph,
    factors: int = 32,
    cin: Sequence[int] = (16, 16),
    hidden: Sequence[int] = (256, 256),
    dropout: float = 0.2,
) -> list[Tensor]:
    """xDeepFM, `y = b + sum_i w_i x_i + u^T CIN(v_1, ..., v_F) + MLP(v_1, ..., v_F)`.

    Each level of the compressed interaction network (CIN) raises the order of the crosses by one. It has `1 + n + n k`
    parameters, `(H_{l-1} F + 1) H_l` for each level with `H_0 = F`, and the MLP's.

    Paper: Lian, Zhou, Zhang, Chen, Xie and Sun, "xDeepFM", KDD 2018.

    Args:
        factors: The length of each vector, k.
        cin: The number of feature maps in each level of the CIN, H.
        hidden: The sizes of the MLP's hidden layers.
        dropout: The dropout rate in the MLP.

    >>> XDeepFM(10, factors=4, cin=[2], hidden=[]).count_params()
    293
    """
    vectors = graph.field_vectors(factors)
    return [graph.linear(), graph.mlp(CompressedInteraction(cin)(vectors)), graph.mlp(vectors, hidden, dropout)]
