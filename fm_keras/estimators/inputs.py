"""An estimator's `X` and `y`, by scikit-learn's rules and messages."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d

from fm_keras.core.errors import InputError
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.frames import Stamp
from fm_keras.features.sparse import SparseEncoder
from fm_keras.io.files import Chunk, Files
from fm_keras.io.inputs import as_files, as_frame, as_table, has_names
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.table import Table
from fm_keras.targets.several_labels import label_table, may_be_names


def checked_labels(estimator: BaseEstimator, X: Any, y: Any) -> Any:
    """Labels as an array, by scikit-learn's rules. Names and several labels stay, as does None for a file."""
    if may_be_names(y) and (as_files(X) or has_names(X)):
        return y
    if (several := label_table(y)) is not None:
        return several
    if isinstance(y, str) or (y is None and (isinstance(X, SparseRows) or as_files(X))):
        return y
    if y is None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    has_gaps = isinstance(y, list) and pd.isna(np.array(y, object)).any()
    labels = column_or_1d(np.asarray(y, object if has_gaps else None), warn=True)
    if (missing := pd.isna(labels)).any():
        raise InputError(f"Row {missing.argmax()} has a missing label (NaN). Fill it in, or drop the row.")
    return pd.Series(labels).infer_objects().to_numpy() if labels.dtype == object else labels


def new_rows(estimator: BaseEstimator, X: Any, y: Any, weights: Any, impressions: Any = None) -> LabelledRows:
    """The rows for a new model. This sets the estimator's `n_features_in_` and `feature_names_in_`."""
    source = as_files(X) or _as_chunk(X)
    width = None if isinstance(source, Files) else _width(source)
    if width == 0 and not isinstance(source, Files):
        raise InputError(f"Found 0 feature(s) (shape={(len(source), 0)}) while a minimum of 1 is required.")
    rows = LabelledRows(source, y, weights, impressions)
    for name in ("n_features_in_", "feature_names_in_"):
        vars(estimator).pop(name, None)
    if has_names(X) or (isinstance(source, Files) and not source.is_sparse):
        estimator.feature_names_in_ = np.array(rows.other_columns, dtype=object)
        width = len(estimator.feature_names_in_)
    if width is not None:
        estimator.n_features_in_ = width
    return rows


def as_in_fit(estimator: BaseEstimator, X: Any, encoder: Encoder) -> Files | Chunk:
    """`X` as a fitted encoder takes it. Named columns are found by name, and others by position."""
    if files := as_files(X):
        return files
    chunk = _as_chunk(X)
    if not has_names(X):
        _check_width(estimator, chunk)
    if isinstance(encoder, SparseEncoder):
        return SparseRows.from_matrix(as_frame(X).to_numpy()) if isinstance(chunk, Table) else chunk
    if has_names(X) or isinstance(X, SparseRows):
        return chunk
    frame = as_frame(X.toarray() if scipy.sparse.issparse(X) else X)
    return as_table(frame.set_axis(getattr(estimator, "feature_names_in_", frame.columns), axis="columns"))


def column_names(estimator: BaseEstimator) -> list[str]:
    """Those that `fit` saw. An array's are its positions."""
    if hasattr(estimator, "feature_names_in_"):
        return list(estimator.feature_names_in_)
    return [str(position) for position in range(estimator.n_features_in_)]


def _check_width(estimator: BaseEstimator, chunk: Chunk) -> None:
    width, expected = _width(chunk), getattr(estimator, "n_features_in_", None)
    if width is not None and expected is not None and width != expected:
        name = type(estimator).__name__
        raise InputError(f"X has {width} features, but {name} is expecting {expected} features as input.")


def _as_chunk(X: Any) -> Chunk:
    if isinstance(X, SparseRows):
        return X
    if scipy.sparse.issparse(X):
        return SparseRows.from_matrix(X)
    if isinstance(X, pd.DataFrame) and Stamp.KEY in X.attrs:
        raise InputError("This frame is already encoded. An estimator takes the raw rows, and encodes them itself.")
    return as_table(X)


def _width(chunk: Chunk) -> int | None:
    """The number of columns. Rows from a sparse file have none."""
    return len(chunk.names) if isinstance(chunk, Table) else chunk.width
