"""FinalMLP, two gated networks that a bilinear form joins."""

from collections.abc import Sequence

import keras

from fm_keras.core.errors import InputError
from fm_keras.layers import BilinearFusion, StreamGate
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import FIRM_PENALTY, adam_rate
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


# The usual steps leave so much noise that it needs three times the epochs.
@builder("finalmlp", penalty=FIRM_PENALTY, learning_rate=lambda fields: adam_rate(fields) / 2)
def FinalMLP(
    graph: Graph,
    factors: int = 32,
    hidden: Sequence[int] = (256, 256),
    second_hidden: Sequence[int] = (128,),
    heads: int = 4,
    dropout: float = 0.1,
    contexts: Sequence[Sequence[str]] = ((), ()),
) -> list[Tensor]:
    """FinalMLP, `y = b + sum_i w_i x_i + Fusion(MLP_1(g_1 * v), MLP_2(g_2 * v))`, where `v = (v_1, ..., v_F)`.

    Two plain networks see the vectors through different gates `g`, and a bilinear form joins their outputs of `m` and
    `m'` numbers. It has `1 + n + n k + 2 F k + m + m' + m m' / heads` parameters, and the networks'.

    Paper: Mao, Zhu, Su, Cai, Li and Dong, "FinalMLP", AAAI 2023. The linear term is not in it.

    Args:
        factors: The length of each vector, k.
        hidden: The sizes of the first network's layers.
        second_hidden: The sizes of the second network's layers.
        heads: The number of pieces into which the fusion cuts each network's output.
        dropout: The dropout rate in both networks.
        contexts: For each gate, the columns that it depends on, such as `[["user"], ["item"]]`. A gate without any is
            the same for all rows.

    >>> FinalMLP(10, factors=4, hidden=[], second_hidden=[]).count_params()
    611
    """
    vectors, names = graph.field_vectors(factors), graph.encoder.field_names
    if len(contexts) != 2 or any(isinstance(one, str) or not set(one) <= set(names) for one in contexts):
        raise InputError(f"contexts must be two lists of columns, from: {', '.join(names)}")
    flat, streams = keras.layers.Flatten()(vectors), []
    for sizes, columns in zip((hidden, second_hidden), contexts, strict=True):
        context = [keras.ops.concatenate([vectors[:, names.index(one)] for one in columns], axis=1)] if columns else []
        streams.append(graph.hidden_layers(StreamGate()(flat, *context), sizes, dropout))
    return [graph.linear(), BilinearFusion(heads)(*streams)]
