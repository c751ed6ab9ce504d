from fm_keras.layers import BilinearCross
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder(
    "bilinear-ffm",
    penalty=DEEP_PENALTY,
    pairwise=lambda network: {"matrices": network.cross.by_pair(network.n_fields).numpy()},
)
def BilinearFFM(graph: Graph, factors: int = 32, sharing: str = "field") -> list[Tensor]:
    """Bilinear FFM: y = b + sum_i w_i x_i + sum_{f<g} v_f^T W v_g.

    It keeps one vector a feature and lets small matrices do the work of FFM's many vectors: one W
    for `all` pairs, one for each left `field`, or one for each `pair` of fields.

    Shapes: V is `(n, k)` and W is `(k, k)`. Parameters: 1 + n + n k + k^2 times 1, F - 1 or F (F - 1) / 2.
    Paper: Huang, Zhang and Zhang, "FiBiNET", RecSys 2019, which defines the three kinds of sharing.

    >>> BilinearFFM(10, factors=4, sharing="all").count_params()
    67
    """
    return [graph.linear(), BilinearCross(sharing)(graph.field_vectors(factors))]
