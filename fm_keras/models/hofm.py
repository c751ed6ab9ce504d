"""The higher-order factorization machine (HOFM)."""

from fm_keras.core.errors import check_number
from fm_keras.layers import AnovaKernel
from fm_keras.layers.base import Tensor
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("hofm")
def HOFM(graph: Graph, factors: int = 32, order: int = 3) -> list[Tensor]:
    """Higher-order FM, `y = FM + sum_{i<j<l} <u_i, u_j, u_l> x_i x_j x_l + ...`.

    Each order has an embedding table of its own, and takes time linear in the entries. It has `1 + n + (order - 1) n k`
    parameters.

    Paper: Blondel, Fujino, Ueda and Ishihata, "Higher-Order Factorization Machines", NeurIPS 2016.

    Args:
        factors: The length of each vector, k.
        order: The most features in one interaction, from 2 to 8.

    >>> HOFM(10, factors=4).count_params()
    91
    """
    check_number("order", order, 2, 8, whole=True)
    return [graph.linear(), *(AnovaKernel(m)(graph.entry_vectors(factors)) for m in range(2, order + 1))]
