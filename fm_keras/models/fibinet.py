from collections.abc import Sequence

import keras

from fm_keras.layers import BilinearProducts, SqueezeExcitation
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("fibinet", penalty=DEEP_PENALTY)
def FiBiNET(
    graph: Graph,
    factors: int = 10,
    sharing: str = "pair",
    reduction: int = 3,
    hidden: Sequence[int] = (128, 128),
    dropout: float = 0.2,
    gate: str = "sigmoid",
) -> list[Tensor]:
    """FiBiNET: y = b + sum_i w_i x_i + MLP(B(V), B'(SENET(V))), where B lists (v_f W) * v_g for all f < g.

    SENET weighs the fields row by row, and both the plain and the weighed vectors are crossed. Its
    `gate` is 2 sigmoid(.), which starts at 1. With `relu`, as in 0.1.0, the weighed vectors stay near 0.

    Shapes: V is `(n, k)`, and the MLP takes F (F - 1) k inputs. Parameters: 1 + n + n k, twice the
    matrices of `BilinearFFM`, 2 F (F // reduction), and the MLP's.
    Paper: Huang, Zhang and Zhang, "FiBiNET", RecSys 2019.

    >>> FiBiNET(10, factors=4, sharing="all", hidden=[]).count_params()
    503
    """
    vectors = graph.field_vectors(factors)
    weighed = SqueezeExcitation(reduction, gate)(vectors)
    crosses = [BilinearProducts(sharing)(side) for side in (vectors, weighed)]
    return [graph.linear(), graph.mlp(keras.layers.Concatenate()(crosses), hidden, dropout)]
