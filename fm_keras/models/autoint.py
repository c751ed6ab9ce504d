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
    """AutoInt: y = b + sum_i w_i x_i + u^T Attention(v_1, ..., v_F) + MLP(v_1, ..., v_F).

    In each of the `levels`, every field attends to all fields, as the words of a transformer do. With the MLP this
    is the paper's AutoInt+, and with `hidden=[]` the attention alone. `dropout` is the MLP's, and `attention_dropout`
    acts on the attention's output.

    Shapes: V is `(n, k)`, with t attention units. Parameters: 1 + n + n k + 4 t (k + (levels - 1) t) + F t + the MLP's.
    Paper: Song and others, "AutoInt", CIKM 2019. The linear term is not in it.

    >>> AutoInt(10, factors=4, levels=1, attention_units=2, hidden=[]).count_params()
    103
    """
    check_number("levels", levels, 1, whole=True)
    vectors = attended = graph.field_vectors(factors)
    for _ in range(levels):
        attended = FieldAttention(attention_units, heads)(attended)
    network = [graph.mlp(vectors, hidden, dropout)] if hidden else []
    return [graph.linear(), graph.mlp(graph.dropout(attended, attention_dropout)), *network]
