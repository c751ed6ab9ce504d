"""The encoder for tables, as users meet it: a scikit-learn transformer."""

from __future__ import annotations

import copy
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from fm_keras.core.errors import InputError
from fm_keras.diagnostics.drift import DriftMonitor
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.frames import Stamp, as_frame_column
from fm_keras.features.table_encoder import Names, TableEncoder, name_list
from fm_keras.io.inputs import as_frame, as_table, chunks_of, has_names
from fm_keras.io.table import CHUNK_ROWS, Table
from fm_keras.preprocessing.transformer import TableTransformer


class FeatureEncoder(TableEncoder, TableTransformer):
    """Turns the columns of a table into codes. It is fitted once, and then lives inside the model.

    A column that no argument names gets a role from its values; `describe()` shows the result.

    Args:
        dense: Columns of numbers, treated as `dense_transform` says.
        sparse: Columns of categories. Code 0 is missing, and code 1 is rare or unseen.
        multi: Columns of lists, or of text with a separator between the tags.
        ignore: Columns to leave out.
        roles: A role for any column: `category`, `integer`, `number`, `log`, `quantile`, `tags`, `vector`
            or `date`.
        history: For each column that lists earlier values of another, oldest first, that other column.
        list_separators: For columns of tags, the one separator to split at. By default it is found.
        remainder: `infer` a role for the other columns, or `drop` them.
        drop_uninformative: Leave out the undeclared columns that are empty, constant or unique in every row.
        combine: Add a field for each group of columns that together act as an id. The estimators do so by default.
        dense_transform: `log`, `quantile` (buckets) or `number` (buckets and the standard score).
        buckets: The most quantile buckets for a column. By default 16, and from 74,000 rows more, up to 64.
        fine_grained: Give numbers 64 buckets, integers too from four values on, and below 300,000 rows every value a
            feature. The estimators do so by default, since they learn how much each of those may count.
        min_count: Values seen less often are folded into the rare code. By default 2, and 1 below 500 rows.
        max_categories: The highest cardinality of a vocabulary. The commonest values are kept.
        hash_buckets: Use the hashing trick, with this many features for each column, and keep no vocabulary.
        verbose: Show a progress bar when the work takes long.

    Attributes:
        dropped_: The names of the columns that were left out because they carry nothing.
        n_features_in_: The number of columns that `fit` was given, whether or not they are used.
        feature_names_in_: The names of the columns that `fit` was given, if they had any.
    """

    @classmethod
    def of(cls, encoder: TableEncoder) -> FeatureEncoder:
        """Make a scikit-learn transformer of a table's encoder, such as the one inside a model.

        Args:
            encoder: The encoder, fitted or not.

        Returns:
            A transformer with the same arguments and the same fitted columns.
        """
        transformer = cls()
        transformer.__dict__.update(vars(encoder))
        return transformer

    @staticmethod
    def from_json(text: str) -> Encoder:
        """Read a fitted encoder.

        Args:
            text: What `to_json` wrote.

        Returns:
            A `FeatureEncoder`, or the encoder of sparse rows if the text is that of one.
        """
        encoder = Encoder.from_json(text)
        return FeatureEncoder.of(encoder) if isinstance(encoder, TableEncoder) else encoder

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn roles, vocabularies and buckets from a table, or from files in bounded memory.

        Args:
            X: Any kind of table, or files.
            y: Ignored. A pipeline passes it.

        Returns:
            The fitted encoder itself.
        """
        chunks = chunks_of(X, keep=True)
        first = next(chunks)
        self.fit_chunks(chain([first], chunks))
        assert isinstance(first, Table)
        self._note_columns(X, first)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """Encode raw rows, and warn of columns that have drifted from their training data.

        Args:
            X: Any kind of table, or files. An array must have all the columns of `fit`, in their order.

        Returns:
            A frame of codes with the index and the column names of `X`, which remembers this encoder.
        """
        self._check_fitted()
        X = self._with_names(X)
        if isinstance(X, pd.DataFrame) and Stamp.KEY in X.attrs:
            raise InputError("This frame is already encoded. Pass the raw rows.")
        frame = X if has_names(X) else as_frame(X, with_empty_rows=True)
        monitor = DriftMonitor(self)
        table = as_table(frame)
        codes = self.encode_columns(table, self.columns_, monitor)
        if 0 < len(table) <= CHUNK_ROWS:  # beside more rows, a closer look at every column costs little
            monitor.screen(self.assemble(codes, range(len(self.columns_))))
        monitor.report()
        labels = {str(label): label for label in frame.columns} if isinstance(frame, pd.DataFrame) else {}
        encoded = {
            labels.get(column.name, column.name): as_frame_column(column, codes[column.name])
            for column in self.columns_
        }
        result = pd.DataFrame(encoded, index=frame.index if isinstance(frame, pd.DataFrame) else None)
        result.attrs[Stamp.KEY] = Stamp.of(self.fingerprint(), copy.copy(self))
        return result

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of an encoded frame.

        Args:
            input_features: A pipeline's names for all the columns of `fit`. By default their own names.

        Returns:
            An array with the name of each column that is used.
        """
        return np.array(self._names_out(self.column_names, input_features), dtype=object)

    def _check_fitted(self) -> None:
        check_is_fitted(self)


def process_feat(
    data: pd.DataFrame, dense_feats: Names = None, sparse_feats: Names = None, multi_feats: Names = None, **options: Any
) -> pd.DataFrame:
    """Fit a `FeatureEncoder` on the named columns, and encode them.

    With no columns named, every column is used, with an inferred role.

    Args:
        data: The table, which is left unchanged.
        dense_feats: Columns of numbers. They become `log(1 + x)`, or -1 for `x <= -1`, with missing as 0.
        sparse_feats: Columns of categories. They become integer codes.
        multi_feats: Columns of lists, or of text with a separator between the tags. They become lists of codes.
        **options: Further arguments of `FeatureEncoder`.

    Returns:
        The encoded frame. It remembers its encoder, so a builder such as `FM` needs nothing else.
    """
    names_any = any(name_list(names) for names in (dense_feats, sparse_feats, multi_feats))
    options.setdefault("remainder", "drop" if names_any else "infer")
    return FeatureEncoder(dense_feats, sparse_feats, multi_feats, **options).fit(data).transform(data)
