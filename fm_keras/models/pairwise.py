"""The models whose interaction is a sum of dot products, one for each pair of fields.

For those, `facing` gives A, where the pair of fields f and g adds <A[f, g], A[g, f]> to the
score. Exact recall and exact explanations both follow from that.
"""

from typing import Any

import numpy as np
from keras import ops

from fm_keras.core.errors import InputError
from fm_keras.layers import BilinearCross, CrossLayer, FieldAwareCrossLayer, FieldEmbedding, FieldWeightedCross
from fm_keras.layers.base import Tensor, upper_triangle
from fm_keras.layers.tables import scaled_rows, sum_by_field
from fm_keras.models.model import FactorizationModel
from fm_keras.training.network import Network

PAIRWISE = (CrossLayer, FieldAwareCrossLayer, FieldWeightedCross, BilinearCross)


def keras_model(model: Any) -> FactorizationModel:
    """A builder's model, or the one inside a fitted estimator."""
    model = getattr(model, "model_", model)
    if not isinstance(model, FactorizationModel):
        raise InputError("This needs a builder's model or a fitted estimator, for two classes or for regression.")
    return model


def interaction(network: Network) -> Any:
    """The one layer beside the linear term: None for LR, and NotImplemented if there is more to the model."""
    rest = [term for term in network.terms if term is not network.linear]
    if len(rest) > 1 or network.linear not in network.terms:
        return NotImplemented
    return rest[0] if rest else None


def field_vectors(network: Network, batch: dict[str, Tensor]) -> Tensor:
    """The sum of x * v in each field: `(batch, F, k)`, or for FFM `(batch, F, groups, k)`."""
    table = next(layer for layer in network.scorer.layers if isinstance(layer, (*PAIRWISE[:2], FieldEmbedding)))
    return sum_by_field(scaled_rows(table.kernel, batch), batch["fields"], network.encoder.n_fields)


def facing(network: Network, batch: dict[str, Tensor]) -> Tensor:
    """`(batch, F, F, k)`: the vector that field f shows to field g."""
    layer, vectors, n_fields = interaction(network), field_vectors(network, batch), network.encoder.n_fields
    if isinstance(layer, FieldAwareCrossLayer):
        return ops.take(vectors, np.array(layer.fields), axis=2)
    as_it_is = ops.repeat(vectors[:, :, None], n_fields, axis=2)
    if isinstance(layer, FieldWeightedCross):
        changed = as_it_is * upper_triangle(layer.strengths, n_fields)[:, :, None]
    elif isinstance(layer, BilinearCross):
        changed = ops.einsum("bfk,fgkl->bfgl", vectors, upper_triangle(layer.by_pair(n_fields), n_fields))
    else:
        return as_it_is
    is_left = np.triu(np.ones((n_fields, n_fields), bool), 1)  # of a pair, the left field takes the weight or matrix
    return ops.where(is_left[:, :, None], changed, as_it_is)
