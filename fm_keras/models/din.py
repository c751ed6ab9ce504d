"""The deep interest network (DIN), which attends to a user's history."""

from collections.abc import Sequence

import keras

from fm_keras.layers import Dice, HistoryAttention
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("din", penalty=DEEP_PENALTY, wants_history=True)
def DIN(
    graph: Graph, factors: int = 32, attention_units: int = 32, hidden: Sequence[int] = (128, 64), dropout: float = 0.1
) -> list[Tensor]:
    """Deep interest network, `y = b + sum_i w_i x_i + <c, u> + MLP(v_1, ..., v_F, u, c * u, sum_j a_j)`.

    In the user's interest `u = sum_j a(c, h_j) h_j`, the candidate `c` decides how much each item `h` of the history
    counts. Histories of different columns, such as of the items and of their genres, are joined item for item. Without
    a history it is a plain network on the fields. It has `1 + n + n k` parameters, the attention's and the MLP's.

    Paper: Zhou and others, "Deep Interest Network for Click-Through Rate Prediction", KDD 2018. The linear term, the
    products of `c` and `u` and the sum of `a` are not in it. They let the model learn from few rows.

    Args:
        factors: The length of each vector, k.
        attention_units: The size of the attention's hidden layer.
        hidden: The sizes of the MLP's hidden layers.
        dropout: The dropout rate in the MLP.

    >>> DIN(10, factors=4, hidden=[]).count_params()
    91
    """
    vectors, histories = graph.history_vectors(factors)
    groups: list[dict[int, tuple[Tensor, Tensor]]] = []  # by the candidate's field
    for field, source in graph.encoder.histories().items():
        if not groups or source in groups[-1]:
            groups.append({})
        groups[-1][source] = histories[field]

    inputs, matches = [keras.layers.Flatten()(vectors)], []
    for group in groups:
        candidate = keras.ops.concatenate([vectors[:, source] for source in group], axis=1)
        items = keras.ops.concatenate([items for items, _ in group.values()], axis=2)
        _, recency = next(iter(group.values()))
        weights = HistoryAttention(attention_units)(candidate, items, recency)
        interest = keras.layers.Dot(axes=1)([weights, items])
        inputs += [interest, candidate * interest, keras.ops.sum(weights - recency, axis=1, keepdims=True)]
        matches.append(keras.ops.sum(candidate * interest, axis=1, keepdims=True))
    joined = keras.ops.concatenate(inputs, axis=1)
    return [graph.linear(), *matches, graph.mlp(joined, hidden, dropout, batch_norm=False, activation=Dice)]
