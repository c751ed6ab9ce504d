"""Sparse rows as a file or a SciPy matrix gives them, before any encoder has seen them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.entries import offsets
from fm_keras.core.errors import InputError
from fm_keras.io.cells import Locate

ID_BITS = 47  # a key is `field << ID_BITS | id`


@dataclass(frozen=True)
class SparseRows:
    """Rows in CSR layout. Entry `e` is the key `keys[index[e]]` with the value `values[e]`."""

    indptr: np.ndarray
    keys: np.ndarray
    index: np.ndarray
    values: np.ndarray | None  # None when all are 1
    has_fields: bool
    labels: np.ndarray | None = None  # NaN for a line without one
    width: int | None = None  # of a matrix
    source: str = "The matrix"
    locate: Locate = "Row {}".format

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.keys.nbytes + self.index.nbytes * (1 if self.values is None else 2)

    @staticmethod
    def of(indptr: np.ndarray, keys: np.ndarray, values: np.ndarray, **rest: Any) -> SparseRows:
        """Sparse rows from one key and one value for each entry."""
        coded = pc.dictionary_encode(pa.array(keys, pa.int64()))
        kept_values = None if (values == 1).all() else values.astype(np.float32)
        return SparseRows(indptr, coded.dictionary.to_numpy(), coded.indices.to_numpy(), kept_values, **rest)

    @staticmethod
    def stack(parts: Sequence[SparseRows], source: str) -> SparseRows:
        """The rows of all these chunks as one chunk, which messages call `source`."""
        return SparseRows.of(
            offsets(np.concatenate([np.diff(part.indptr) for part in parts])),
            np.concatenate([part.keys[part.index] for part in parts]),
            np.concatenate(
                [np.ones(len(part.index), np.float32) if part.values is None else part.values for part in parts]
            ),
            has_fields=parts[0].has_fields,
            labels=np.concatenate([np.asarray(part.labels) for part in parts]),
            source=source,
        )

    @staticmethod
    def from_matrix(matrix: Any) -> SparseRows:
        """The nonzero entries of a dense or SciPy matrix. NaN and inf are refused."""
        import scipy.sparse

        if matrix.ndim != 2:
            raise InputError(f"Expected a matrix of rows and columns, got shape {matrix.shape}. Reshape your data.")
        try:
            csr = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
            csr.check_format()
        except (TypeError, ValueError) as error:
            raise InputError(f"The matrix must hold numbers; for text, use fk.process_feat. ({error})") from None
        csr.sum_duplicates()
        csr.eliminate_zeros()
        if not (finite := np.isfinite(csr.data)).all():
            entry = finite.argmin()
            row = np.searchsorted(csr.indptr, entry, side="right") - 1
            raise InputError(f"Row {row}, column {csr.indices[entry]}: NaN and inf are not allowed in a matrix.")
        return SparseRows.of(csr.indptr, csr.indices, csr.data, has_fields=False, width=csr.shape[1])


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The field and the id of each key, as two arrays."""
    return keys >> ID_BITS, keys & ((1 << ID_BITS) - 1)
