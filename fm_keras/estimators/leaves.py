"""The first half of GBDT+LR."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.utils.validation import check_is_fitted

from fm_keras.features.encoder import FeatureEncoder
from fm_keras.io.inputs import as_table
from fm_keras.io.table import Table


class GBDTLeaves(TransformerMixin, BaseEstimator):
    """Turns each row into the leaf that it reaches in each tree. A leaf is a cross of features that the trees found.

    `make_pipeline(GBDTLeaves(), FMClassifier("lr"))` is GBDT+LR, from He and others, "Practical
    Lessons from Predicting Clicks on Ads at Facebook", ADKDD 2014.

    Args:
        trees: A scikit-learn ensemble with `apply`. By default, 50 boosted classification trees of depth 4.
        keep_columns: Return the table's own columns too.
        random_state: A seed for the default trees.
    """

    def __init__(self, trees: Any = None, keep_columns: bool = False, random_state: Any = None) -> None:
        self.trees, self.keep_columns, self.random_state = trees, keep_columns, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Grow the trees on any kind of raw table."""
        table = as_table(X)
        self.encoder_ = FeatureEncoder(buckets=64, min_count=10, verbose=False).fit_chunks([table])
        self.feature_names_in_, self.n_features_in_ = np.array(table.names, dtype=object), len(table.names)
        default = GradientBoostingClassifier(
            n_estimators=50, max_depth=4, min_samples_leaf=20, random_state=self.random_state
        )
        matrix, labels = self._matrix(table), np.asarray(y)
        if labels.shape[1:] == (1,):
            labels = labels[:, 0]
        self.trees_ = (default if self.trees is None else clone(self.trees)).fit(matrix, labels)
        self.n_trees_ = self.trees_.apply(matrix[:1]).size
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """A frame with one column of leaf names for each tree, after any columns that are kept."""
        check_is_fitted(self)
        table = as_table(X, with_empty_rows=True)
        leaves = self.trees_.apply(self._matrix(table)).reshape(len(table), -1).astype(int)
        result = pd.DataFrame(np.char.add("leaf ", leaves.astype(str))).add_prefix("tree ")
        if self.keep_columns:
            result = pd.concat([self._own_columns(table), result], axis=1)
        return result.set_axis(X.index) if isinstance(X, pd.DataFrame) else result

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        kept = list(self.feature_names_in_) if self.keep_columns else []
        return np.array(kept + [f"tree {number}" for number in range(self.n_trees_)], dtype=object)

    def _own_columns(self, table: Table) -> pd.DataFrame:
        """In the order and spelling that `fit` saw, since `set_output` names them by position."""
        spellings = [table.find(name) or name for name in self.feature_names_in_]
        frame = table.to_frame().reindex(columns=spellings)
        return frame.set_axis(self.feature_names_in_, axis="columns")

    def _matrix(self, table: Table) -> Any:
        """The encoder's features, which for a number include one that keeps its order."""
        return self.encoder_.entries(table).to_matrix(self.encoder_.n_features)
