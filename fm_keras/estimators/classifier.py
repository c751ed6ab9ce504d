"""`FMClassifier`, the scikit-learn estimator for clicks and other classes."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from fm_keras.core.errors import InputError
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.estimators.base import FMEstimator, with_shared_docstring
from fm_keras.estimators.inputs import checked_labels, new_rows, raw_rows
from fm_keras.io.files import Files
from fm_keras.io.formats import format_of
from fm_keras.model.base import Model
from fm_keras.model.joined import Joined
from fm_keras.targets.labels import LabelCounts, as_pandas_reads, positions_in
from fm_keras.targets.target import Target


@with_shared_docstring
class FMClassifier(ClassifierMixin, FMEstimator):
    """Predicts clicks and other classes from a raw table. Hyperparameters left at None are tuned on a validation set.

    Labels are any two or more values, or rates between 0 and 1. More than two classes are learnt one-vs-rest. With
    several labels, such as a click and a purchase, each has two values, and may be missing in some rows.

    Attributes:
        classes_: The labels as written, sorted, in the order of the columns of `predict_proba`. With several labels, it
            has a row for each.
        positive_: Of two classes, the one that `model_` scores, when saved or exported too. With more classes it is
            None, and with several labels a list.
    """

    task = "binary"

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, impressions: Any = None, validation_data: Any = None
    ) -> Self:
        """Train a new model.

        Args:
            X: A table, a matrix, sparse rows, or a path, a glob or a folder.
            y: The labels, or the name of their column. Several labels are a table, or a list of names. Where `X` is a
                path, the labels, weights and impressions must be given by name.
            sample_weight: Each row's weight, or the name of their column.
            impressions: How often each row was shown, or the name of that column. `y` then counts each row's clicks.
            validation_data: The validation set, as `(X, y)`, or as a table or path that holds its labels.

        Returns:
            The estimator itself.
        """
        with self._all_or_nothing():
            return self._fit(X, y, sample_weight, impressions, validation_data, classes=None, is_partial=False)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        impressions: Any = None,
        validation_data: Any = None,
        *,
        force: bool = False,
    ) -> Self:
        """Go on training with new rows. New values get vectors of their own, and old ones keep theirs.

        An update that comes out worse, on `validation_data` or else on its own rows, is not kept.

        Args:
            X: New rows, with the columns that the model was trained on.
            y: Their labels, as in `fit`. By default they are in the column that the model was trained on.
            classes: On the first call, all classes, where its rows may not show them all.
            sample_weight: Each row's weight, or the name of their column.
            impressions: How often each row was shown, or the name of that column.
            validation_data: The validation set, as `(X, y)`, or as a table or path that holds its labels.
            force: Whether to learn from labels that the model makes all but impossible, which are otherwise refused.

        Returns:
            The estimator itself.
        """
        with self._all_or_nothing():
            if not self.__sklearn_is_fitted__():
                return self._fit(X, y, sample_weight, impressions, validation_data, classes=classes, is_partial=True)
            self._fitted.target.check_positive(self.positive)
            self._train_more(X, y, sample_weight, impressions, validation_data=validation_data, force=force)
            return self

    @property
    def positive_(self) -> Any:
        if self.labels_:
            return [classes[1] for classes in self._negative_and_positive()]
        return self.classes_[self._outputs().argmax()] if len(self.classes_) == 2 else None

    def predict_proba(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Predict the probability of each class.

        Args:
            X: Rows with the columns that the model was trained on.
            context: A dict, or a table of one row, with the columns that all rows of `X` share and so leave out. It is
                encoded once, and scored once where the model allows.

        Returns:
            An array with a column for each of `classes_`. With several labels, it has a column for each label, with the
            probability of its positive class.
        """
        output = self._predict(X, context)
        return output if self.labels_ else _for_each_class(output)[:, self._outputs()]

    def predict(self, X: Any, *, context: Any = None) -> np.ndarray:
        """Predict the most probable class.

        Args:
            X: Rows with the columns that the model was trained on.
            context: A dict, or a table of one row, with the columns that all rows of `X` share and so leave out. It is
                encoded once, and scored once where the model allows.

        Returns:
            An array of each row's class, as the training data wrote it. With several labels, it has a column for each.
        """
        probabilities = self.predict_proba(X, context=context)
        if not self.labels_:
            return self.classes_[probabilities.argmax(axis=1)]
        each = zip(self._negative_and_positive(), (probabilities.T > 0.5).astype(int), strict=True)
        return pd.DataFrame({position: classes[picks] for position, (classes, picks) in enumerate(each)}).to_numpy()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure the accuracy.

        Args:
            X: Rows with the columns that the model was trained on.
            y: Their labels, as in `fit`.
            sample_weight: Each row's weight, or the name of their column.

        Returns:
            The share of the rows in which every label is predicted correctly.
        """
        right = total = 0.0
        for output, cells in self._scored_parts(X, y, sample_weight):
            weights = cells.row_weights()
            if self.labels_:
                true, weights = self._fitted.target.read_cells(cells)
                right += weights @ (np.isnan(true) | ((output > 0.5) == (true > 0.5))).all(axis=1)
            else:
                outputs = self._outputs()
                predicted = outputs[_for_each_class(output)[:, outputs].argmax(axis=1)]
                true = positions_in(self._fitted.class_names, cells.labels.distinct.to_pylist())
                right += weights @ (predicted == true[cells.labels.index])
            total += weights.sum()
        return float(right / total)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _adopt(self, model: Model | Joined) -> None:
        super()._adopt(model)
        each = [np.sort(as_pandas_reads(one.class_names)) for one in model.target.each]
        self.classes_ = _by_label(each)
        if len(model.class_names) > 2:  # then their order is that of the members
            self.classes_ = as_pandas_reads(model.class_names)

    def _fit(
        self, X: Any, y: Any, weights: Any, impressions: Any, valid: Any, *, classes: Any, is_partial: bool
    ) -> Self:
        raw = raw_rows(X)
        y = checked_labels(self, raw, y)
        holds_rates = impressions is not None or _are_rates(y)
        if isinstance(y, np.ndarray) and not holds_rates:
            check_classification_targets(y)
        rows = new_rows(self, raw, y, weights, impressions)
        if rows.columns.is_multi_label and classes is not None:
            raise InputError("classes is for a single label. With several, the first rows must show both of each.")
        task = "binary" if rows.columns.is_multi_label else "classes"
        named = None if classes is None else np.asarray(classes).tolist()
        problem = self._train_new(rows, valid, task, is_partial, classes=named, holds_rates=holds_rates)

        each = [_classes(*label, rows) for label in zip(problem.target.each, problem.counts, strict=True)]
        self.classes_ = np.array([0, 1]) if holds_rates else _by_label(each)
        if isinstance(y, np.ndarray) and classes is None and not holds_rates:
            self.classes_ = self.classes_.astype(y.dtype)
        return self

    def _outputs(self) -> np.ndarray:
        """Where each of `classes_` stands among the model's classes, which put the positive one last."""
        if len(self.classes_) > 2:
            return np.arange(len(self.classes_))
        return _order_in(self._fitted.class_names, self.classes_)

    def _negative_and_positive(self) -> list[np.ndarray]:
        """For each of several labels, its negative and then its positive class."""
        each = zip(self._fitted.target.each, self.classes_, strict=True)
        return [classes[_order_in(one.class_names, classes)] for one, classes in each]

    def _class_weights(self, rows: LabelledRows, target: Target) -> dict[int, float] | None:
        """The weights that `class_weight` asks for, by each class's position in the model."""
        if self.loss is not None:
            raise InputError("loss is for FMRegressor. Classes are learnt by the log loss.")
        given = self.class_weight
        if not given:
            return None
        if target.is_multi_label:
            raise InputError("class_weight needs a single label. With several, use sample_weight.")
        if given == "balanced":
            totals = rows.class_totals(target)
            return {position: float(totals.mean() / total) for position, total in enumerate(totals) if total}
        if isinstance(given, Mapping) and min(given.values()) >= 0:
            positions = positions_in(target.class_names, given)
            if not np.isnan(positions).any():
                return dict(zip(positions.astype(int).tolist(), given.values(), strict=True))
        raise InputError(f"class_weight must be 'balanced', or weights of 0 or more for some of {target.class_names}.")


def _order_in(class_names: Sequence[str], two_classes: np.ndarray) -> np.ndarray:
    is_last_positive = positions_in(class_names, two_classes.tolist())[0] != 1
    return np.array([0, 1] if is_last_positive else [1, 0])


def _by_label(classes: Sequence[np.ndarray]) -> np.ndarray:
    """One label's classes, or a row for each of several. Labels of different types keep them, as objects."""
    if len(classes) == 1:
        return classes[0]
    return np.array(classes, None if len({one.dtype.kind for one in classes}) == 1 else object)


def _are_rates(y: Any) -> bool:
    if not isinstance(y, np.ndarray) or y.dtype.kind != "f":
        return False
    return bool(((y >= 0) & (y <= 1)).all() and (y % 1 > 0).any())


def _classes(target: Target, counts: LabelCounts, rows: LabelledRows) -> np.ndarray:
    """The target's classes as the data has them, sorted."""
    value_of = {label.text: label.value for label in counts.labels()}
    if not all(name in value_of for name in target.class_names):  # a column of rates
        return np.array([0, 1])
    if isinstance(rows.source, Files) and not _keeps_types(rows.source, target):
        return np.sort(as_pandas_reads(target.class_names))
    return np.sort(np.array([value_of[name] for name in target.class_names]))


def _keeps_types(files: Files, target: Target) -> bool:
    """Whether the files can tell the label 1 from the label "1". Text cannot, nor can a folder named `click=1`."""
    path = files.paths[0]
    is_partition = any(folder.startswith(f"{target.label}=") for folder in path.parts)
    return format_of(path) in ("parquet", "feather", "json") and not is_partition


def _for_each_class(output: np.ndarray) -> np.ndarray:
    """A column for each class, from a model's output. One of two classes has only the second's probability."""
    return np.hstack([1 - output, output]) if output.shape[1] == 1 else output
