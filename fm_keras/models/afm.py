from fm_keras.layers import AttentionalCross
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("afm", penalty=DEEP_PENALTY)
def AFM(
    graph: Graph, factors: int = 32, attention_units: int = 16, attention_dropout: float = 0.1, dropout: float = 0.1
) -> list[Tensor]:
    """Attentional FM: y = b + sum_i w_i x_i + p^T sum_{f<g} a_{fg} (v_f * v_g).

    A small network decides, row by row, how much attention a each pair of fields gets. In training,
    `attention_dropout` leaves out that share of the pairs, and `dropout` that share of the factors of their sum.

    Shapes: V is `(n, k)`, with t attention units. Parameters: 1 + n + n k + (k + 2) t + k.
    Paper: Xiao, Ye, He, Zhang, Wu and Chua, "Attentional Factorization Machines", IJCAI 2017.

    >>> AFM(10, factors=4, attention_units=2).count_params()
    67
    """
    return [graph.linear(), AttentionalCross(attention_units, attention_dropout, dropout)(graph.field_vectors(factors))]
