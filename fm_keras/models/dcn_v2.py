from collections.abc import Sequence

import keras

from fm_keras.layers import CrossNetwork
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("dcn-v2", penalty=DEEP_PENALTY)
def DCNv2(
    graph: Graph,
    factors: int = 32,
    levels: int = 2,
    rank: int | None = 64,
    hidden: Sequence[int] = (256, 256),
    dropout: float = 0.2,
    stacked: bool = False,
) -> list[Tensor]:
    """Deep and cross network V2: y = b + sum_i w_i x_i + u^T Cross(v) + MLP(v), where v = (v_1, ..., v_F).

    Each of the cross network's `levels` multiplies v by a linear map of the level before. That map has the given
    `rank`, or with None is a full matrix. With `stacked`, the MLP reads the crosses instead: MLP(Cross(v)).

    Shapes: V is `(n, k)`, and v has d = F k numbers. Parameters: 1 + n + n k + levels (2 rank + 1) d + d + the MLP's.
    Paper: Wang and others, "DCN V2", WWW 2021. The linear term is not in it.

    >>> DCNv2(10, factors=4, levels=1, rank=2, hidden=[]).count_params()
    331
    """
    flat = keras.layers.Flatten()(graph.field_vectors(factors))
    graph.reserve(levels, flat.shape[1], 2 * rank if rank else flat.shape[1], 1)
    crosses = CrossNetwork(levels, rank)(flat)
    if stacked:
        return [graph.linear(), graph.mlp(crosses, hidden, dropout)]
    return [graph.linear(), graph.mlp(crosses), graph.mlp(flat, hidden, dropout)]
