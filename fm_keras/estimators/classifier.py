from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from fm_keras.core.errors import InputError
from fm_keras.estimators.base import FMEstimator, Problems
from fm_keras.features.cells import tokens
from fm_keras.features.targets import Target, amounts, array_cells
from fm_keras.io.inputs import as_files
from fm_keras.models.one_vs_rest import OneVsRest


class FMClassifier(ClassifierMixin, FMEstimator):
    """Predicts clicks and other classes from a raw table. `FMEstimator` lists the settings.

    Labels are any two or more values, or rates between 0 and 1. More than two classes get one
    model each, against the rest.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
    """

    task = "binary"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, impressions: Any = None, validation_data: Any = None
    ) -> Self:
        """Train a new model.

        With `impressions`, `y` counts each row's clicks. `X` may be a path or glob of a log with two
        classes; `y`, `sample_weight` and `impressions` then name columns, and `validation_data` is a path.
        """
        return self._fit(X, y, None, sample_weight, impressions, validation_data, resumes=False)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        impressions: Any = None,
        validation_data: Any = None,
    ) -> Self:
        """Go on with new rows. New values get vectors of their own, and old ones keep theirs."""
        return self._fit(X, y, classes, sample_weight, impressions, validation_data, resumes=hasattr(self, "model_"))

    def predict_proba(self, X: Any) -> np.ndarray:
        probabilities = self._predict(X)
        return probabilities if len(self.classes_) > 2 else np.hstack([1 - probabilities, probabilities])

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _fit(self, X: Any, y: Any, classes: Any, weights: Any, impressions: Any, valid: Any, resumes: bool) -> Self:
        if files := as_files(X):
            if isinstance(class_weight := self.get_params()["class_weight"], str):
                raise InputError("With files, class_weight must be a dict for the classes 0 and 1.")
            columns = Target(label=y, weight=weights, impressions=impressions)
            self.model_ = self._train_on_files(files, columns, valid, resumes, class_weight)
            self.classes_ = np.array(self.model_.settings.target.classes or (0, 1))
            return self

        y = _labels(y)
        if not resumes:
            self.classes_ = (
                np.array([0, 1])
                if impressions is not None or _are_rates(y)
                else _classes(y if classes is None else classes)
            )
        names = tokens(array_cells("y", self.classes_).distinct).to_pylist()
        if len(names) > 2 and self.get_params()["negative_rate"] != 1:
            raise InputError("negative_rate needs two classes.")
        held_out = valid and (valid[0], self._problems(_labels(valid[1]), *valid[2:]))
        models = self._train(X, self._problems(y, weights, impressions), _target(names), held_out, resumes)
        self.model_ = models[0] if len(models) == 1 else OneVsRest(models, names)
        return self

    def _problems(self, y: np.ndarray, weights: Any = None, impressions: Any = None) -> Problems:
        """Each row as its share of every class, which is all or nothing unless `y` is a rate."""
        if impressions is not None or _are_rates(y):
            rates, weights = Target().read_arrays(y, weights, impressions)
            shares = np.column_stack([1 - rates, rates])
        else:
            positions = pd.Index(self.classes_.astype(object)).get_indexer(y.astype(object))
            if (positions < 0).any():
                raise InputError(
                    f"Row {positions.argmin()}: the label {y[positions.argmin()]!r} is not one of {self.classes_}."
                )
            shares = np.eye(len(self.classes_))[positions]
            weights = np.ones(len(y)) if weights is None else amounts(array_cells("sample_weight", weights, len(y)))
        shares = shares * self._class_weights(weights @ shares)
        totals = shares.sum(axis=1)
        targets = np.divide(shares, totals[:, None], out=np.zeros_like(shares), where=totals[:, None] > 0)
        return [(column, weights * totals) for column in (targets.T[1:] if len(self.classes_) == 2 else targets.T)]

    def _class_weights(self, totals: np.ndarray) -> np.ndarray:
        given = self.get_params()["class_weight"] or {}
        if given == "balanced":
            return np.divide(totals.mean(), totals, out=np.ones(len(totals)), where=totals > 0)
        if (
            isinstance(given, str)
            or not set(given) <= set(self.classes_.tolist())
            or min(given.values(), default=0) < 0
        ):
            raise InputError(f"class_weight must be 'balanced', or weights of 0 or more for some of {self.classes_}.")
        return np.array([given.get(label, 1.0) for label in self.classes_.tolist()])


def _labels(y: Any) -> np.ndarray:
    if y is None:
        raise InputError("FMClassifier requires y to be passed, but the target y is None.")
    labels = column_or_1d(
        np.array(y, object) if isinstance(y, list) and pd.isna(np.array(y, object)).any() else y, warn=True
    )
    if (missing := pd.isna(labels)).any():
        raise InputError(f"Row {missing.argmax()} has a missing label (NaN). Fill it in, or drop the row.")
    return pd.Series(labels).infer_objects().to_numpy() if labels.dtype == object else labels


def _are_rates(y: np.ndarray) -> bool:
    return bool(y.dtype.kind == "f" and ((y >= 0) & (y <= 1)).all() and (y % 1 > 0).any())


def _classes(y: Any) -> np.ndarray:
    check_classification_targets(y)
    if len(classes := np.unique(y)) < 2:
        raise InputError(f"y has only one class, {classes}, so there is nothing to learn.")
    return classes


def _target(names: list[str]) -> Target:
    """Lets the saved model read the same labels from a file."""
    is_usual = len(names) > 2 or names in (["0", "1"], ["-1", "1"], ["false", "true"])
    return Target(classes=None if is_usual else [name.lower() for name in names])
