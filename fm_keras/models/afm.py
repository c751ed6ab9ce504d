"""The attentional factorization machine (AFM)."""

from fm_keras.layers import AttentionalCross
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("afm", penalty=DEEP_PENALTY)
def AFM(
    graph: Graph, factors: int = 32, attention_units: int = 16, attention_dropout: float = 0.1, dropout: float = 0.1
) -> list[Tensor]:
    """Attentional FM, `y = b + sum_i w_i x_i + p^T sum_{f<g} a_{fg} (v_f * v_g)`.

    A small network decides, row by row, how much attention `a` each pair of fields gets. It has
    `1 + n + n k + (k + 2) t + k` parameters.

    Paper: Xiao, Ye, He, Zhang, Wu and Chua, "Attentional Factorization Machines", IJCAI 2017.

    Args:
        factors: The length of each vector, k.
        attention_units: The size of the attention's hidden layer, t.
        attention_dropout: The share of the pairs that training leaves out of each row.
        dropout: The dropout rate on the weighted sum of the pairs.

    >>> AFM(10, factors=4, attention_units=2).count_params()
    67
    """
    return [graph.linear(), AttentionalCross(attention_units, attention_dropout, dropout)(graph.field_vectors(factors))]
