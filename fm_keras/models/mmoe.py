"""The multi-gate mixture of experts (MMoE), for several labels."""

from collections.abc import Sequence

import keras

from fm_keras.core.errors import check_number
from fm_keras.layers.base import Tensor
from fm_keras.model.specs import DEEP_PENALTY
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph


@builder("mmoe", penalty=DEEP_PENALTY, labels="shared")
def MMoE(
    graph: Graph,
    factors: int = 32,
    experts: int = 4,
    hidden: Sequence[int] = (64,),
    tower: Sequence[int] = (32,),
    dropout: float = 0.2,
) -> list[Tensor]:
    """Multi-gate mixture of experts, `y_l = b_l + sum_i w_il x_i + Tower_l(sum_e g_le(v) Expert_e(v))`.

    All labels `l` share the vectors `v = (v_1, ..., v_F)` and the experts. Each label has a gate `g_l = softmax(v G_l)`
    that weighs the experts row by row, and a tower of its own. For L labels it has `L (1 + n + F k experts) + n k`
    parameters, the experts' and the towers'.

    Paper: Ma, Zhao, Yi, Chen, Hong and Chi, "Modeling Task Relationships in Multi-task Learning with Multi-gate
    Mixture-of-Experts", KDD 2018. The linear terms are not in it.

    Args:
        factors: The length of each vector, k.
        experts: The number of expert networks.
        hidden: The sizes of each expert's layers.
        tower: The sizes of each tower's hidden layers.
        dropout: The dropout rate in the experts and the towers.

    >>> MMoE(10, factors=4, experts=2, hidden=[], tower=[]).count_params()
    171
    """
    check_number("experts", experts, 2, 64, whole=True)
    flat = keras.layers.Flatten()(graph.field_vectors(factors))
    expert_outputs = keras.ops.stack([graph.hidden_layers(flat, hidden, dropout) for _ in range(experts)], axis=1)
    gates = [keras.layers.Dense(experts, "softmax", use_bias=False)(flat) for _ in range(graph.n_labels)]
    mixtures = [keras.layers.Dot(axes=1)([gate, expert_outputs]) for gate in gates]
    return [graph.linear(), graph.towers(mixtures, tower, dropout)]
