from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from fm_keras.core.entries import by_label
from fm_keras.core.errors import InputError
from fm_keras.diagnostics.batches import entries_of
from fm_keras.estimators.base import FMEstimator
from fm_keras.estimators.inputs import checked_labels, new_rows, raw_rows


class FMRegressor(RegressorMixin, FMEstimator):
    """Predicts ratings and other numbers from a raw table. `FMEstimator` lists the settings.

    Predictions stay within a fixed scale, such as one to five stars, and above 0 if no label was negative. The saved
    model and the export keep to the same bounds.

    Attributes:
        target_range_: The lowest and the highest label of its training. With several labels, each is an array.
    """

    task = "regression"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, validation_data: Any = None) -> Self:
        """Train a new model.

        `y` and `sample_weight` may be the names of columns, and must be where `X` is a path, a glob or a folder.
        Several labels are a table, or a list of names.
        `validation_data` is `(X, y)`, or a table or path that holds its labels.
        """
        with self._all_or_nothing():
            return self._fit(X, y, sample_weight, validation_data, is_partial=False)

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, validation_data: Any = None, *, force: bool = False
    ) -> Self:
        """Go on with new rows. New values get vectors of their own, and old ones keep theirs.

        An update that comes out worse, on `validation_data` or else on its own rows, is not kept. Labels that the
        model makes all but impossible are refused, unless you give `force`.
        """
        with self._all_or_nothing():
            if not self.__sklearn_is_fitted__():
                return self._fit(X, y, sample_weight, validation_data, is_partial=True)
            self._refuse_class_settings()
            self._train_more(X, y, sample_weight, validation_data=validation_data, force=force)
            return self

    @property
    def target_range_(self) -> tuple[Any, Any]:
        check_is_fitted(self)
        ends = np.array([seen[:2] for member in self._members() for seen in member.state.label_ranges])
        if not len(ends):  # a model that no estimator or command of this version trained
            return -np.inf, np.inf
        return (ends[:, 0], ends[:, 1]) if self.labels_ else tuple(ends[0].tolist())

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """With `return_std`, also each row's standard deviation: that of a new label around the prediction.

        It includes the labels' own noise, and needs a model that was sampled.
        """
        if not return_std:
            return self._finished(self._predict(X))
        rows, model = self.model_input(X), self._fitted
        parts = [
            (model.stddev(one), model.bounded(model.score_entries(one))) for one in entries_of(rows, model.encoder)
        ]
        stddevs, predictions = np.concatenate(parts, axis=1, dtype=np.float64)
        return predictions, stddevs

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the labels' variance that the predictions explain (R²). Of several labels, the mean."""
        check_is_fitted(self)
        target = self._fitted.target
        parts = [
            (self._finished(output), *target.read_cells(cells))
            for output, cells in self._scored_parts(X, y, sample_weight)
        ]
        predictions, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        scores = []
        for true, predicted in zip(by_label(labels), by_label(predictions), strict=True):
            if (known := ~np.isnan(true)).any():
                scores.append(r2_score(true[known], predicted[known], sample_weight=weights[known]))
        return float(np.mean(scores))

    def _fit(self, X: Any, y: Any, sample_weight: Any, validation_data: Any, *, is_partial: bool) -> Self:
        self._refuse_class_settings()
        raw = raw_rows(X)
        rows = new_rows(self, raw, checked_labels(self, raw, y), sample_weight)
        self._train_new(rows, validation_data, self.task, is_partial)
        return self

    def _finished(self, output: np.ndarray) -> np.ndarray:
        return output if self.labels_ else output[:, 0]

    def _refuse_class_settings(self) -> None:
        if self.class_weight is not None:
            raise InputError("class_weight is for FMClassifier. Use sample_weight.")
        if self.positive is not None:
            raise InputError("positive is for FMClassifier. Numbers have no positive class.")
