"""The deep and cross network, version 2 (DCN V2)."""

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
    """Deep and cross network V2, `y = b + sum_i w_i x_i + u^T Cross(v) + MLP(v)`, where `v = (v_1, ..., v_F)`.

    Each level of the cross network multiplies `v` by a linear map of the level before. With `d = F k`, it has
    `1 + n + n k + levels (2 rank + 1) d + d` parameters, and the MLP's.

    Paper: Wang and others, "DCN V2", WWW 2021. The linear term is not in it.

    Args:
        factors: The length of each vector, k.
        levels: The number of cross layers.
        rank: The rank of each cross layer's map, or None for a full matrix.
        hidden: The sizes of the MLP's hidden layers.
        dropout: The dropout rate in the MLP.
        stacked: Let the MLP read the cross network's output, as `MLP(Cross(v))`, instead of running beside it.

    >>> DCNv2(10, factors=4, levels=1, rank=2, hidden=[]).count_params()
    331
    """
    flat = keras.layers.Flatten()(graph.field_vectors(factors))
    graph.reserve(levels, flat.shape[1], 2 * rank if rank else flat.shape[1], 1)
    crosses = CrossNetwork(levels, rank)(flat)
    if stacked:
        return [graph.linear(), graph.mlp(crosses, hidden, dropout)]
    return [graph.linear(), graph.mlp(crosses), graph.mlp(flat, hidden, dropout)]
