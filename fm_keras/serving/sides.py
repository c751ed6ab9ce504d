"""A model's fields as two sides, the context's and the item's, and the vectors whose dot product sums their pairs.

Retrieval computes them in NumPy and an export in its graph, so this module does not import TensorFlow.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.features.table_encoder import TableEncoder, name_list
from fm_keras.model.pairwise import Array, Pairwise


def item_fields_of(encoder: Any, item_columns: Sequence[str]) -> list[int]:
    """The fields that differ between candidates: the item's columns, and the combinations that have any of them."""
    if not isinstance(encoder, TableEncoder):
        raise InputError("item_columns needs a model with named columns, so one that was trained on a table.")
    names, own = encoder.column_names, set(name_list(item_columns))
    if unknown := sorted(own.difference(names)):
        raise InputError(f"The model has no column {unknown[0]!r}. Its columns are: {', '.join(names)}")
    if not 0 < len(own) < len(names):
        raise InputError(f"The items must have some of the model's columns, but not all: {', '.join(names)}")
    parts = encoder.combinations_
    return [field for field, name in enumerate(encoder.field_names) if own.intersection(parts.get(name, [name]))]


def side_vectors(form: Pairwise, vectors: Array, item_fields: Sequence[int], is_item: bool, ops: Any = np) -> Array:
    """One side's vector for each row, from its fields' `vectors`, or for FM its entries'. `ops` may be `keras.ops`."""
    if form.is_fm:
        return ops.sum(vectors, axis=1)
    shown, others = form.facing(vectors, ops), np.setdiff1d(np.arange(form.n_fields), item_fields)
    if is_item:
        shown = ops.swapaxes(shown, 1, 2)
    block = ops.take(ops.take(shown, others, axis=1), np.array(item_fields), axis=2)
    return ops.reshape(block, (-1, len(others) * len(item_fields) * shown.shape[3]))
