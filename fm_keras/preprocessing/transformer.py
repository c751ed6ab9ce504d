"""scikit-learn's conventions, for transformers that take any kind of raw table."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from fm_keras.core.errors import InputError
from fm_keras.io.inputs import as_files, as_frame, has_names
from fm_keras.io.table import Table


class TableTransformer(TransformerMixin, BaseEstimator):
    """A transformer that finds a table's columns by their names, and an array's by their positions in `fit`.

    Attributes:
        n_features_in_: The number of columns that `fit` was given, whether or not they are used.
        feature_names_in_: The names of the columns that `fit` was given, if they had any.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _note_columns(self, X: Any, first_chunk: Table) -> None:
        self.n_features_in_ = len(first_chunk.names)
        self.__dict__.pop("feature_names_in_", None)
        if has_names(X) or as_files(X):
            self.feature_names_in_ = np.array(first_chunk.names, dtype=object)

    def _input_names(self) -> list[str]:
        """The names of the columns of `fit`, or none for an encoder that comes from a model."""
        return list(map(str, getattr(self, "feature_names_in_", range(getattr(self, "n_features_in_", 0)))))

    def _with_names(self, X: Any) -> Any:
        """`X` itself, or an array as a frame with the columns of `fit`."""
        if has_names(X) or as_files(X) or not (names := self._input_names()):
            return X
        frame = as_frame(X, with_empty_rows=True)
        if frame.shape[1] != len(names):
            raise InputError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting {len(names)} features as "
                "input. Give an array all the columns of fit, or pass a table with names."
            )
        return frame.set_axis(names, axis="columns") if hasattr(self, "feature_names_in_") else frame

    def _names_out(self, columns: list[str], input_features: Any) -> list[str]:
        """What a pipeline calls these input columns, given its names for all of them."""
        if input_features is None or not (names := self._input_names()):
            return columns
        if hasattr(self, "feature_names_in_") and list(input_features) != names:
            raise InputError("input_features is not equal to feature_names_in_. Leave it out.")
        if len(input_features) != len(names):
            raise InputError(f"input_features should have length equal to the {len(names)} columns of fit.")
        return list(map(dict(zip(names, input_features, strict=True)).__getitem__, columns))
