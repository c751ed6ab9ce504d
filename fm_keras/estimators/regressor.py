"""`FMRegressor`, the scikit-learn estimator for ratings, counts and other numbers."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from fm_keras.core.entries import by_label
from fm_keras.core.errors import InputError
from fm_keras.diagnostics.batches import rows_to_score
from fm_keras.estimators.base import FMEstimator, with_shared_docstring
from fm_keras.estimators.inputs import checked_labels, new_rows, raw_rows
from fm_keras.features.requests import whole_rows


@with_shared_docstring
class FMRegressor(RegressorMixin, FMEstimator):
    """Predicts ratings and other numbers from a raw table. Hyperparameters left at None are tuned on a validation set.

    Predictions stay within a fixed scale, such as one to five stars, and above 0 if no label was negative. The saved
    model and the export keep to the same bounds.

    Attributes:
        target_range_: The lowest and the highest label of its training. With several labels, each is an array.
    """

    task = "regression"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, validation_data: Any = None) -> Self:
        """Train a new model.

        Args:
            X: A table, a matrix, sparse rows, or a path, a glob or a folder.
            y: The numbers to predict, or the name of their column. Several labels are a table, or a list of names.
                Where `X` is a path, the labels and weights must be given by name.
            sample_weight: Each row's weight, or the name of their column.
            validation_data: The validation set, as `(X, y)`, or as a table or path that holds its labels.

        Returns:
            The estimator itself.
        """
        with self._all_or_nothing():
            return self._fit(X, y, sample_weight, validation_data, is_partial=False)

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, validation_data: Any = None, *, force: bool = False
    ) -> Self:
        """Go on training with new rows. New values get vectors of their own, and old ones keep theirs.

        An update that comes out worse, on `validation_data` or else on its own rows, is not kept.

        Args:
            X: New rows, with the columns that the model was trained on.
            y: Their labels, as in `fit`. By default they are in the column that the model was trained on.
            sample_weight: Each row's weight, or the name of their column.
            validation_data: The validation set, as `(X, y)`, or as a table or path that holds its labels.
            force: Whether to learn from labels that the model makes all but impossible, which are otherwise refused.

        Returns:
            The estimator itself.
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

    def predict(self, X: Any, return_std: bool = False, *, context: Any = None) -> Any:
        """Predict a number for each row.

        Args:
            X: Rows with the columns that the model was trained on.
            return_std: Whether to add the standard deviation of a new label around each prediction, which includes the
                labels' own noise. It needs the posterior samples of the solver `gibbs`.
            context: A dict, or a table of one row, with the columns that all rows of `X` share and so leave out. It is
                encoded once, and scored once where the model allows.

        Returns:
            An array of predictions, with a column for each of several labels. With `return_std`, a tuple of that and
            the standard deviations.
        """
        if not return_std:
            return self._finished(self._predict(X, context))
        rows, model = self.model_input(X), self._fitted
        chunks = map(whole_rows, rows_to_score(rows, model.encoder, context))
        parts = [(model.stddev(one), model.bounded(model.score_entries(one))) for one in chunks]
        stddevs, predictions = np.concatenate(parts, axis=1, dtype=np.float64)
        return predictions, stddevs

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure R², the share of the labels' variance that the predictions explain.

        Args:
            X: Rows with the columns that the model was trained on.
            y: Their labels, as in `fit`.
            sample_weight: Each row's weight, or the name of their column.

        Returns:
            R², or with several labels its mean over them.
        """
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
