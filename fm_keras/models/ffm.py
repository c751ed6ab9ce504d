from collections.abc import Mapping, Sequence

from fm_keras.core.errors import InputError
from fm_keras.layers.base import Tensor
from fm_keras.layers.field_aware import FieldAwareCrossLayer
from fm_keras.models.builder import builder
from fm_keras.models.graph import Graph
from fm_keras.training.optimizers import RowAdagrad

FieldGroups = Mapping[str, Sequence[str]] | None


@builder("ffm", optimizer=RowAdagrad)
def FFM(graph: Graph, factors: int = 4, field_groups: FieldGroups = None) -> list[Tensor]:
    """Field-aware FM: y = b + sum_i w_i x_i + sum_{i<j} <v_{i,f(j)}, v_{j,f(i)}> x_i x_j.

    A feature has one vector for each field that it meets. `field_groups`, such as
    `{"user": ["age", "city"], "item": ["genre", "price"]}`, merges columns into fewer fields and
    shrinks the table to match. A column in no group stays a field of its own.

    Shapes: V is `(n, F, k)`. Parameters: 1 + n + n F k.
    Paper: Juan, Zhuang, Chin and Lin, "Field-aware Factorization Machines for CTR Prediction", RecSys 2016.

    >>> FFM(10, factors=4).count_params()
    411
    """
    n, groups = graph.encoder.n_features, group_numbers(graph.encoder.field_names, field_groups)
    graph.reserve(n, max(groups) + 1, factors)
    return [graph.linear(), FieldAwareCrossLayer(groups, factors, n, graph.initializer, name="cross")(graph.inputs)]


def group_numbers(fields: list[str], field_groups: FieldGroups) -> list[int]:
    """The group of each field, numbered in order of appearance."""
    owners: dict[str, tuple[str]] = {}
    for group, members in (field_groups or {}).items():
        for member in members:
            if member not in fields or member in owners:
                raise InputError(f"field_groups names {member!r} twice, or it is not one of: {', '.join(fields)}")
            owners[member] = (group,)
    numbers: dict[object, int] = {}
    return [numbers.setdefault(owners.get(field, field), len(numbers)) for field in fields]
