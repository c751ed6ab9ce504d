"""FiBiNET, which weighs the fields and crosses them bilinearly."""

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
    """FiBiNET, `y = b + sum_i w_i x_i + MLP(B(V), B'(SENET(V)))`, where `B` lists `(v_f W) * v_g` for all `f < g`.

    A squeeze-and-excitation network (SENET) weighs the fields row by row, and both the plain and the weighed vectors
    are crossed. It has `1 + n + n k + 2 F (F // reduction)` parameters, two sets of `(k, k)` matrices, and the
    parameters of the MLP, which takes `F (F - 1) k` inputs.

    Paper: Huang, Zhang and Zhang, "FiBiNET", RecSys 2019.

    Args:
        factors: The length of each vector, k.
        sharing: One matrix for `all` pairs, one for each left `field`, or one for each `pair` of fields.
        reduction: How many times narrower than F the SENET's hidden layer is.
        hidden: The sizes of the MLP's hidden layers.
        dropout: The dropout rate in the MLP.
        gate: The SENET's last activation. `sigmoid` is doubled, and starts at 1. With `relu`, the weighed vectors stay
            near 0.

    >>> FiBiNET(10, factors=4, sharing="all", hidden=[]).count_params()
    503
    """
    vectors = graph.field_vectors(factors)
    weighed = SqueezeExcitation(reduction, gate)(vectors)
    crosses = [BilinearProducts(sharing)(side) for side in (vectors, weighed)]
    return [graph.linear(), graph.mlp(keras.layers.Concatenate()(crosses), hidden, dropout)]
