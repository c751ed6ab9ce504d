"""Bilinear FFM, which replaces FFM's many vectors by shared matrices."""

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
    """Bilinear FFM, `y = b + sum_i w_i x_i + sum_{f<g} v_f^T W v_g`.

    It keeps one vector for each feature, and lets `(k, k)` matrices do the work of FFM's many vectors. It has
    `1 + n + n k` parameters, and 1, `F - 1` or `F (F - 1) / 2` matrices.

    Paper: Huang, Zhang and Zhang, "FiBiNET", RecSys 2019, which defines the three kinds of sharing.

    Args:
        factors: The length of each vector, k.
        sharing: One matrix for `all` pairs, one for each left `field`, or one for each `pair` of fields.

    >>> BilinearFFM(10, factors=4, sharing="all").count_params()
    67
    """
    return [graph.linear(), BilinearCross(sharing)(graph.field_vectors(factors))]
