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
from fm_keras.io.files import Files
from fm_keras.io.inputs import Rows, as_rows
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.table import Table
from fm_keras.targets.several_labels import label_table, may_be_names


def raw_rows(X: Any) -> Rows:
    """`X` as the one type that all later steps take."""
    if isinstance(X, pd.DataFrame) and Stamp.KEY in X.attrs:
        raise InputError("This frame is already encoded. An estimator takes the raw rows, and encodes them itself.")
    return as_rows(X)


def checked_labels(estimator: BaseEstimator, rows: Rows, y: Any) -> Any:
    """Labels as an array, by scikit-learn's rules. Names and several labels stay, as does None for a file."""
    if may_be_names(y) and _has_names(rows):
        return y
    if (several := label_table(y)) is not None:
        return several
    if isinstance(y, str) or (y is None and _width(rows) is None):
        return y
    if y is None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    has_gaps = isinstance(y, list) and pd.isna(np.array(y, object)).any()
    labels = column_or_1d(np.asarray(y, object if has_gaps else None), warn=True)
    if (missing := pd.isna(labels)).any():
        raise InputError(f"Row {missing.argmax()} has a missing label (NaN). Fill it in, or drop the row.")
    return pd.Series(labels).infer_objects().to_numpy() if labels.dtype == object else labels


def new_rows(estimator: BaseEstimator, rows: Rows, y: Any, weights: Any, impressions: Any = None) -> LabelledRows:
    """The labelled rows for a new model. This sets the estimator's `n_features_in_` and `feature_names_in_`."""
    width = _width(rows)
    if width == 0 and not isinstance(rows, Files):
        raise InputError(f"Found 0 feature(s) (shape={(len(rows), 0)}) while a minimum of 1 is required.")
    labelled = LabelledRows(rows, y, weights, impressions)
    for name in ("n_features_in_", "feature_names_in_"):
        vars(estimator).pop(name, None)
    if _has_names(rows):
        estimator.feature_names_in_ = np.array(labelled.other_columns, dtype=object)
        width = len(estimator.feature_names_in_)
    if width is not None:
        estimator.n_features_in_ = width
    return labelled


def as_in_fit(estimator: BaseEstimator, X: Any, encoder: Encoder) -> Rows:
    """`X` as a fitted encoder takes it. Named columns are found by name, and others by position."""
    takes_sparse = isinstance(encoder, SparseEncoder)
    rows = raw_rows(X.toarray() if scipy.sparse.issparse(X) and not takes_sparse else X)
    width, expected = _width(rows), getattr(estimator, "n_features_in_", None)
    if not _has_names(rows) and None not in (width, expected) and width != expected:
        name = type(estimator).__name__
        raise InputError(f"X has {width} features, but {name} is expecting {expected} features as input.")
    if isinstance(rows, Table) and takes_sparse:
        return SparseRows.from_matrix(rows.to_frame().to_numpy())
    if isinstance(rows, Table) and rows.is_array:
        return Table.from_frame(rows.to_frame().set_axis(getattr(estimator, "feature_names_in_", rows.names), axis=1))
    return rows


def column_names(estimator: BaseEstimator) -> list[str]:
    """The names of the columns that `fit` saw. Those of an array are their positions."""
    if hasattr(estimator, "feature_names_in_"):
        return list(estimator.feature_names_in_)
    return [str(position) for position in range(estimator.n_features_in_)]


def _has_names(rows: Rows) -> bool:
    return not rows.is_sparse if isinstance(rows, Files) else isinstance(rows, Table) and not rows.is_array


def _width(rows: Rows) -> int | None:
    """The number of columns. Files, and the sparse rows that were read from one, do not say."""
    if isinstance(rows, Files):
        return None
    return len(rows.names) if isinstance(rows, Table) else rows.width
