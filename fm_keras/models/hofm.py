from fm_keras.core.errors import check_number
from fm_keras.layers import AnovaKernel
from fm_keras.layers.base import Tensor
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("hofm")
def HOFM(graph: Graph, factors: int = 32, order: int = 3) -> list[Tensor]:
    """Higher-order FM: y = FM + sum_{i<j<l} <u_i, u_j, u_l> x_i x_j x_l + ..., up to `order`.

    Each order has vectors of its own, and takes time linear in the entries.

    Shapes: one `(n, k)` table for each order from 2. Parameters: 1 + n + (order - 1) n k.
    Paper: Blondel, Fujino, Ueda and Ishihata, "Higher-Order Factorization Machines", NeurIPS 2016.

    >>> HOFM(10, factors=4).count_params()
    91
    """
    check_number("order", order, 2, 8, whole=True)
    return [graph.linear(), *(AnovaKernel(m)(graph.entry_vectors(factors)) for m in range(2, order + 1))]
