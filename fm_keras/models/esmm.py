"""The entire space multi-task model (ESMM), for labels that follow each other."""

from collections.abc import Sequence

from fm_keras.layers import Funnel
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("esmm", penalty=DEEP_PENALTY, labels="funnel")
def ESMM(graph: Graph, factors: int = 32, hidden: Sequence[int] = (128, 64), dropout: float = 0.2) -> list[Tensor]:
    """Entire space multi-task model, `p(buy) = p(click) p(buy | click)`.

    Each factor is `sigmoid(b_l + sum_i w_il x_i + Tower_l(v_1, ..., v_F))`, on shared vectors. The losses are those of
    `p(click)` and `p(buy)` on all rows, so the second tower also meets the rows that nobody clicked. The labels come in
    the order in which they happen, and there may be more than two. For L labels it has `L (1 + n) + n k` parameters,
    and the towers'.

    Paper: Ma, Zhao, Huang, Wang, Hu, Zhu and Gai, "Entire Space Multi-Task Model", SIGIR 2018. The linear terms are not
    in it.

    Args:
        factors: The length of each vector, k.
        hidden: The sizes of each tower's hidden layers.
        dropout: The dropout rate in the towers.

    >>> ESMM(10, factors=4, hidden=[]).count_params()
    91
    """
    vectors = graph.field_vectors(factors)
    return [Funnel()(graph.linear() + graph.towers([vectors] * graph.n_labels, hidden, dropout))]
