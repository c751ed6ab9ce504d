from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from fm_keras.core.errors import InputError
from fm_keras.estimators.base import FMEstimator
from fm_keras.features.targets import Target
from fm_keras.io.inputs import as_files


class FMRegressor(RegressorMixin, FMEstimator):
    """Predicts ratings and other numbers from a raw table. `FMEstimator` lists the settings."""

    task = "regression"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, validation_data: Any = None) -> Self:
        """Train a new model. `X` may be a path or glob, and then `y` and `sample_weight` name columns."""
        return self._fit(X, y, sample_weight, validation_data, resumes=False)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, validation_data: Any = None) -> Self:
        """Go on with new rows. New values get vectors of their own, and old ones keep theirs."""
        return self._fit(X, y, sample_weight, validation_data, resumes=hasattr(self, "model_"))

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X)[:, 0]

    def _fit(self, X: Any, y: Any, weights: Any, valid: Any, resumes: bool) -> Self:
        if self.get_params()["class_weight"] is not None:
            raise InputError("class_weight is for FMClassifier. Use sample_weight.")
        if files := as_files(X):
            self.model_ = self._train_on_files(files, Target(self.task, label=y, weight=weights), valid, resumes)
            return self
        target = Target(self.task)
        held_out = valid and (valid[0], [target.read_arrays(*valid[1:])])
        labels = y if y is None else column_or_1d(y, warn=True)
        (self.model_,) = self._train(X, [target.read_arrays(labels, weights)], target, held_out, resumes)
        return self
