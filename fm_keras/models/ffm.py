"""The field-aware factorization machine (FFM)."""

import numpy as np

from fm_keras.layers.base import Tensor
from fm_keras.layers.field_aware import FieldAwareCrossLayer
from fm_keras.model import specs
from fm_keras.model.kernels import FieldGroups, group_numbers
from fm_keras.tensorflow.builder import builder
from fm_keras.tensorflow.graph import Graph
from fm_keras.tensorflow.optimizers import RowAdagrad


@builder(specs.FFM, optimizer=RowAdagrad, pairwise=lambda network: {"groups": np.array(network.cross.fields)})
def FFM(graph: Graph, factors: int = 4, field_groups: FieldGroups = None) -> list[Tensor]:
    """Field-aware FM, `y = b + sum_i w_i x_i + sum_{i<j} <v_{i,f(j)}, v_{j,f(i)}> x_i x_j`.

    A feature has one vector for each field that it meets. It has `1 + n + n F k` parameters.

    Paper: Juan, Zhuang, Chin and Lin, "Field-aware Factorization Machines for CTR Prediction", RecSys 2016.

    Args:
        factors: The length of each vector, k.
        field_groups: Columns to merge into one field each, which shrinks the embedding table, such as
            `{"user": ["age", "city"], "item": ["genre", "price"]}`. A column in no group stays a field of its own.

    >>> FFM(10, factors=4).count_params()
    411
    """
    n, groups = graph.encoder.n_features, group_numbers(graph.encoder.field_names, field_groups)
    graph.reserve(n, max(groups) + 1, factors)
    return [graph.linear(), FieldAwareCrossLayer(groups, factors, n, graph.initializer, name="cross")(graph.inputs)]
