"""`GBDTLeaves`, which turns the leaves of boosted trees into categories for a linear model."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fm_keras.compat.format_1_pickles import leaves_attributes
from fm_keras.core.errors import InputError
from fm_keras.io.inputs import as_files, as_frame, as_table, has_names
from fm_keras.io.table import Table
from fm_keras.preprocessing.feature_encoder import FeatureEncoder
from fm_keras.preprocessing.transformer import TableTransformer


class GBDTLeaves(TableTransformer):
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(leaves_attributes(state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Grow the trees.

        Args:
            X: Any kind of raw table.
            y: The labels that the trees learn to predict.

        Returns:
            The transformer itself.
        """
        if y is None:
            raise InputError("GBDTLeaves requires y to be passed, but the target y is None.")
        table = as_table(X if has_names(X) or as_files(X) else as_frame(X))
        encoder = FeatureEncoder(buckets=64, min_count=10, verbose=False).fit_chunks([table])
        default = GradientBoostingClassifier(
            n_estimators=50, max_depth=4, min_samples_leaf=20, random_state=self.random_state
        )
        matrix, labels = _matrix(encoder, table), np.asarray(y)
        if labels.shape[1:] == (1,):
            labels = labels[:, 0]
        self.trees_ = (default if self.trees is None else clone(self.trees)).fit(matrix, labels)
        self.encoder_, self.n_trees_ = encoder, self.trees_.apply(matrix[:1]).size
        self._note_columns(X, table)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """Find the leaf that each row reaches in each tree.

        Args:
            X: Rows with the columns that `fit` saw.

        Returns:
            A frame with one column of leaf names for each tree, after any columns that are kept.
        """
        check_is_fitted(self)
        table = as_table(self._with_names(X), with_empty_rows=True)
        leaves = self.trees_.apply(_matrix(self.encoder_, table)).reshape(len(table), -1).astype(int)
        result = pd.DataFrame(np.char.add("leaf ", leaves.astype(str))).add_prefix("tree ")
        if self.keep_columns:
            result = pd.concat([self._own_columns(table), result], axis=1)
        return result.set_axis(X.index) if isinstance(X, pd.DataFrame) else result

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that `transform` returns.

        Args:
            input_features: The names of the input's columns. By default those that `fit` saw.

        Returns:
            An array of the names of any kept columns, and then `tree 0`, `tree 1` and so on.
        """
        check_is_fitted(self)
        kept = self._names_out(self._input_names() if self.keep_columns else [], input_features)
        return np.array(kept + [f"tree {number}" for number in range(self.n_trees_)], dtype=object)

    def _own_columns(self, table: Table) -> pd.DataFrame:
        """The table's columns in the order and spelling that `fit` saw, since `set_output` names them by position."""
        names = self._input_names()
        frame = table.to_frame().reindex(columns=[table.find(name) or name for name in names])
        return frame.set_axis(names, axis="columns")


def _matrix(encoder: FeatureEncoder, table: Table) -> Any:
    """The rows as a sparse matrix of the encoder's features, which for a number include one that keeps its order."""
    return encoder.entries(table).to_matrix(encoder.n_features)
