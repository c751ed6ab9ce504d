"""The form of the models whose score is a sum over entries and pairs. Exact recall and explanations follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_keras.core.entries import Entries

Batch = dict[str, np.ndarray]  # padded entries
Rows = Callable[[np.ndarray], Any]  # from feature ids to their rows of a table
Array = Any  # of NumPy, or a tensor


@dataclass(frozen=True)
class Pairwise:
    """score = bias + sum_i w_i x_i + the sum over the pairs of fields f < g of <A[f, g], A[g, f]>.

    A[f, g] is the vector that field f shows to field g. In FM that is the sum of x * v over its
    entries. At most one of the last four attributes is set, to say how the model differs from FM.

    Attributes:
        unit: What the sum of the terms is multiplied by. `bias` is after that.
        vectors: None for a model without any.
        groups: FFM: which of its vectors a feature shows to each field.
        strengths: FwFM: `(pairs,)`, a number that multiplies the left field's vector.
        matrices: The bilinear models: `(pairs, k, k)`, a matrix that does.
        own_weights: Poly2 has no vectors. This gives the term of each pair of entries, as `(rows, pairs)`.
    """

    n_fields: int
    bias: float
    unit: float
    linear: Rows
    vectors: Rows | None = None
    groups: np.ndarray | None = None
    strengths: np.ndarray | None = None
    matrices: np.ndarray | None = None
    own_weights: Callable[[Batch], np.ndarray] | None = None

    @property
    def is_fm(self) -> bool:
        return self.vectors is not None and self.groups is None and not self.sums_fields_first

    @property
    def sums_fields_first(self) -> bool:
        """Whether two entries of one field never meet."""
        return self.strengths is not None or self.matrices is not None

    def entry_vectors(self, batch: Batch) -> np.ndarray:
        """x * v for every entry: `(rows, entries, k)`, or for FFM `(rows, entries, groups, k)`."""
        assert self.vectors is not None
        return np.einsum("be,be...->be...", batch["values"], self.vectors(batch["ids"]))

    def field_vectors(self, batch: Batch) -> np.ndarray:
        """The sums of x * v over each field's entries: `(rows, fields, ...)`."""
        vectors = self.entry_vectors(batch)
        is_in_field = batch["fields"][:, None, :] == np.arange(self.n_fields)[:, None]
        sums = is_in_field.astype(vectors.dtype) @ vectors.reshape(*vectors.shape[:2], np.prod(vectors.shape[2:]))
        return sums.reshape(len(vectors), self.n_fields, *vectors.shape[2:])

    def pairs_between(self, context: Entries, candidates: Entries) -> np.ndarray:
        """For each candidate, the sum over its pairs with the context's one row, whose fields are other ones.

        That is linear in the candidate's vectors, so each distinct feature costs one dot product.
        """
        if self.vectors is None or not len(candidates.ids):
            return np.zeros(len(candidates))
        distinct, index = np.unique(candidates.ids * np.int64(self.n_fields) + candidates.fields, return_inverse=True)
        ids, fields = np.divmod(distinct, self.n_fields)
        vectors, partners = np.reshape(self.vectors(ids), (len(ids), -1)), self._partners(context)
        products = vectors @ partners[0] if self.is_fm else np.einsum("ek,ek->e", vectors, partners[fields])
        return np.bincount(candidates.row_numbers(), products[index] * candidates.all_values(), len(candidates))

    def _partners(self, context: Entries) -> np.ndarray:
        """For each field, the vector whose dot product with one of its features gives that one's pairs with a row."""
        sums = self.field_vectors(context.padded())
        if self.is_fm:
            return sums.sum(axis=1)  # the same for every field
        if self.groups is not None:
            by_group = np.zeros((sums.shape[2], *sums.shape[2:]), sums.dtype)
            np.add.at(by_group, self.groups, sums[0])
            return by_group.swapaxes(0, 1)[self.groups].reshape(self.n_fields, -1)
        units = np.eye(sums.shape[-1], dtype=sums.dtype)[:, None].repeat(self.n_fields, axis=1)
        return np.einsum("jfgk,gfk->fj", self.facing(units), self.facing(sums)[0])

    def facing(self, field_vectors: Array, ops: Any = np) -> Array:
        """The vector that each field shows to each other, as `(rows, fields, fields, k)`. `ops` may be `keras.ops`."""
        if self.groups is not None:
            return ops.take(field_vectors, self.groups, axis=2)
        pairs = np.triu_indices(self.n_fields, 1)
        if self.matrices is not None:
            k = self.matrices.shape[-1]
            matrices = np.tile(np.eye(k, dtype=np.float32), (self.n_fields, self.n_fields, 1, 1))
            matrices[pairs] = self.matrices
            by_field = matrices.transpose(0, 2, 1, 3).reshape(self.n_fields, k, -1)
            shown = ops.swapaxes(ops.matmul(ops.swapaxes(field_vectors, 0, 1), by_field), 0, 1)
            return ops.reshape(shown, (-1, self.n_fields, self.n_fields, k))
        strengths = np.ones((self.n_fields, self.n_fields), np.float32)
        if self.strengths is not None:
            strengths[pairs] = self.strengths
        return field_vectors[:, :, None, :] * strengths[:, :, None]
