"""Implicit feedback: which items a user has rated says much about them, whatever the ratings were.

Paper: Koren, "Factorization Meets the Neighborhood", KDD 2008, where it is SVD++.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.table import folded


def implicit_fields(encoder: Encoder, names: Sequence[str]) -> list[int]:
    """The fields of the user's and the item's column."""
    if isinstance(names, str) or len(names) != 2 or folded(str(names[0])) == folded(str(names[1])):
        raise InputError(f"implicit must name two columns, the user's and the item's, not {names!r}.")
    columns = encoder.columns_ if isinstance(encoder, TableEncoder) else []
    id_fields = {folded(one.name): field for field, one in enumerate(columns) if one.role in ("category", "integer")}
    for name in names:
        if folded(str(name)) not in id_fields:
            choices = ", ".join(columns[field].name for field in id_fields.values()) or "none"
            raise InputError(f"implicit names {name!r}, which is not one of the model's columns of ids: {choices}")
    return [id_fields[folded(str(name))] for name in names]


def companions(entries: Entries, encoder: Encoder, fields: Sequence[int]) -> Entries:
    """For each user's feature the n items that it met, and for each item's its n users, with the value 1 / sqrt(n).

    The companion that stands for feature i has the id `n_features + i`.
    """
    groups, size = encoder.prior_groups(), encoder.n_features
    group_of_entry = groups.of_feature[entries.ids]
    users, items = (entries.ids[group_of_entry == groups.names.index(encoder.field_names[field])] for field in fields)
    owners, partners = np.append(users, items), np.append(items, users)
    is_someone = ~np.isin(owners, encoder.reserved_ids())  # all missing or rare ids share a feature, but not a past
    met = scipy.sparse.csr_array((np.ones(is_someone.sum()), (owners[is_someone], partners[is_someone])), (size, size))
    lengths = np.diff(met.indptr)
    return Entries(met.indptr, np.zeros(met.nnz, np.int16), met.indices + size, np.repeat(lengths, lengths) ** -0.5)
