"""The field-matrixed factorization machine (FmFM)."""

from fm_keras.layers import BilinearCross
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder(
    "fmfm", penalty=DEEP_PENALTY, pairwise=lambda network: {"matrices": network.cross.by_pair(network.n_fields).numpy()}
)
def FmFM(graph: Graph, factors: int = 32) -> list[Tensor]:
    """Field-matrixed FM, `y = b + sum_i w_i x_i + sum_{f<g} <v_f M_{fg}, v_g>`.

    A matrix for each pair of fields carries one vector into the other's space. FM and FwFM are the cases where `M` is
    the identity and a multiple of it. It has `1 + n + n k + k^2 F (F - 1) / 2` parameters.

    Paper: Sun, Pan, Zhang and Flores, "FM^2: Field-matrixed Factorization Machines for Recommender Systems", WWW 2021.

    Args:
        factors: The length of each vector, k.

    >>> FmFM(10, factors=4).count_params()
    771
    """
    return [graph.linear(), BilinearCross("pair")(graph.field_vectors(factors))]
