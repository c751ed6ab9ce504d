"""The first half of GBDT+LR."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.utils.validation import check_is_fitted

from fm_keras.features.encoder import FeatureEncoder
from fm_keras.io.inputs import as_frame, chunks_of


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
        self.encoder_ = FeatureEncoder(buckets=64, min_count=10, verbose=False).fit(as_frame(X))
        default = GradientBoostingClassifier(
            n_estimators=50, max_depth=4, min_samples_leaf=20, random_state=self.random_state
        )
        self.trees_ = (default if self.trees is None else clone(self.trees)).fit(self._matrix(X), y)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """A frame with one column of leaf names for each tree."""
        check_is_fitted(self)
        frame = as_frame(X)
        leaves = self.trees_.apply(self._matrix(frame)).reshape(len(frame), -1).astype(int)
        result = pd.DataFrame(np.char.add("leaf ", leaves.astype(str)), frame.index).add_prefix("tree ")
        return pd.concat([frame, result], axis=1) if self.keep_columns else result

    def _matrix(self, X: Any) -> Any:
        """The encoder's features, which for a number include one that keeps its order."""
        return self.encoder_.entries(next(chunks_of(as_frame(X)))).to_matrix(self.encoder_.n_features)
