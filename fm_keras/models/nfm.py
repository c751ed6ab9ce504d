"""The neural factorization machine (NFM)."""

from collections.abc import Sequence

from fm_keras.layers import BiInteraction
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("nfm", penalty=DEEP_PENALTY)
def NFM(
    graph: Graph,
    factors: int = 32,
    hidden: Sequence[int] = (128, 128),
    dropout: float = 0.2,
    pooled_batch_norm: bool = True,
    pooled_dropout: float = 0.1,
) -> list[Tensor]:
    """Neural FM, `y = b + sum_i w_i x_i + MLP(sum_{i<j} x_i v_i * x_j v_j)`.

    Where FM adds up the k factors of its interaction, NFM gives that pooled vector to a small network. It has
    `1 + n + n k + 4 k` parameters, and the MLP's.

    Paper: He and Chua, "Neural Factorization Machines for Sparse Predictive Analytics", SIGIR 2017.

    Args:
        factors: The length of each vector, k.
        hidden: The sizes of the MLP's hidden layers.
        dropout: The dropout rate in the MLP.
        pooled_batch_norm: Whether the pooled vector gets batch normalisation.
        pooled_dropout: The dropout rate on the pooled vector.

    >>> NFM(10, factors=4, hidden=[]).count_params()
    71
    """
    pooled = BiInteraction()(graph.entry_vectors(factors))
    if pooled_batch_norm:
        pooled = graph.batch_norm(pooled)
    return [graph.linear(), graph.mlp(graph.dropout(pooled, pooled_dropout), hidden, dropout)]
