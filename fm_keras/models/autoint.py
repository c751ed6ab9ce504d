"""AutoInt, which applies self-attention to the fields."""

from collections.abc import Sequence

from fm_keras.core.errors import check_number
from fm_keras.layers import FieldAttention
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import FIRM_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("autoint", penalty=FIRM_PENALTY)
def AutoInt(
    graph: Graph,
    factors: int = 32,
    levels: int = 1,
    heads: int = 2,
    attention_units: int = 32,
    hidden: Sequence[int] = (256, 256),
    dropout: float = 0.1,
    attention_dropout: float = 0.5,
) -> list[Tensor]:
    """AutoInt, `y = b + sum_i w_i x_i + u^T Attention(v_1, ..., v_F) + MLP(v_1, ..., v_F)`.

    Every field attends to all fields, as the words of a transformer do. With the MLP this is the paper's AutoInt+. It
    has `1 + n + n k + 4 t (k + (levels - 1) t) + F t` parameters, and the MLP's.

    Paper: Song and others, "AutoInt", CIKM 2019. The linear term is not in it.

    Args:
        factors: The length of each vector, k.
        levels: The number of self-attention layers.
        heads: The number of attention heads, which must divide `attention_units`.
        attention_units: The size of each attention layer's output, t.
        hidden: The sizes of the MLP's hidden layers. With `[]` there is no MLP.
        dropout: The dropout rate in the MLP.
        attention_dropout: The dropout rate on the attention's output.

    >>> AutoInt(10, factors=4, levels=1, attention_units=2, hidden=[]).count_params()
    103
    """
    check_number("levels", levels, 1, whole=True)
    vectors = attended = graph.field_vectors(factors)
    for _ in range(levels):
        attended = FieldAttention(attention_units, heads)(attended)
    network = [graph.mlp(vectors, hidden, dropout)] if hidden else []
    return [graph.linear(), graph.mlp(graph.dropout(attended, attention_dropout)), *network]
