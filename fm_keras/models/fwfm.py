"""The field-weighted factorization machine (FwFM)."""

from fm_keras.layers import FieldWeightedCross
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("fwfm", penalty=DEEP_PENALTY, pairwise=lambda network: {"strengths": network.cross.strengths.numpy()})
def FwFM(graph: Graph, factors: int = 32) -> list[Tensor]:
    """Field-weighted FM, `y = b + sum_i w_i x_i + sum_{f<g} r_{fg} <v_f, v_g>`.

    One number for each pair of fields says how much that pair matters. It has `1 + n + n k + F (F - 1) / 2` parameters.

    Paper: Pan and others, "Field-weighted Factorization Machines for Click-Through Rate Prediction in Display
    Advertising", WWW 2018.

    Args:
        factors: The length of each vector, k.

    >>> FwFM(10, factors=4).count_params()
    96
    """
    return [graph.linear(), FieldWeightedCross()(graph.field_vectors(factors))]
