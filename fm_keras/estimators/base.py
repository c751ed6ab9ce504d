"""What `FMClassifier` and `FMRegressor` share."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fm_keras.auto.from_files import train_on_files
from fm_keras.auto.job import Job, Result
from fm_keras.auto.options import Options
from fm_keras.auto.train import resume, train
from fm_keras.core.entries import Examples
from fm_keras.core.errors import InputError
from fm_keras.data.dataset import InMemory
from fm_keras.features.codes import Stamp
from fm_keras.features.encoder import FeatureEncoder, Names
from fm_keras.features.fitting import survey
from fm_keras.features.sparse import SparseEncoder
from fm_keras.features.targets import Target
from fm_keras.io.files import Chunk, Files
from fm_keras.io.inputs import as_files, as_frame, chunks_of

# For each model to be trained, the rows' targets and weights.
Problems = list[tuple[np.ndarray, np.ndarray]]


class FMEstimator(BaseEstimator):
    """Raw data in, a tuned model out. Any setting that is None is chosen on held-out training rows.

    Args:
        model: A model name, such as `fm`, `ffm` or `deepfm`.
        factors: The length of the vectors.
        epochs: Passes over the data.
        l2: The penalty on each weight that a row touches, or a `Penalty`.
        dense: Columns to treat as numbers. A column that is not named gets a role from its values.
        sparse: Columns to treat as categories.
        multi: Columns to treat as lists of tags.
        ignore: Columns to leave out.
        encoder_options: Further arguments of `FeatureEncoder`, such as `roles` or `hash_buckets`.
        model_options: Further arguments of the builder, such as `hidden` or `field_groups`.
        learning_rate: The rate at the start.
        learning_rate_schedule: `constant`, `invscaling` (divided by `(epoch + 1) ** power_t`) or
            `optimal` (times `t0 / (t0 + epoch)`). AdaGrad and Adam adapt the steps on top of it.
        power_t: See `learning_rate_schedule`.
        t0: See `learning_rate_schedule`.
        validation_fraction: The share of rows held out, where `fit` gets no `validation_data`.
        monitor: What held-out rows judge by: `loss` or `auc`.
        batch_size: For models that train in TensorFlow.
        shuffle: Shuffle the rows in each epoch.
        use_bias: Learn the bias.
        use_linear: Learn the linear weights.
        init_stddev: The spread of the vectors at the start.
        class_weight: Classifier only: a weight for each class, or `balanced`.
        negative_rate: Classifier only: the share of the negatives that the training data kept.
        threads: Threads for the compiled solver.
        random_state: A seed, for the same model in every run.
        verbose: Show the columns' roles and the progress on stderr.

    Attributes:
        model_: The Keras model, to save or export.
        roles_: Each column's role and number of features.
        chosen_: The settings that were used, whether given or chosen.
        history_: Seconds, training loss and held-out loss by epoch.
    """

    task: str

    def __init__(
        self,
        model: str = "fm",
        *,
        factors: int | None = None,
        epochs: int | None = None,
        l2: Any = None,
        dense: Names = None,
        sparse: Names = None,
        multi: Names = None,
        ignore: Names = None,
        encoder_options: Mapping[str, Any] | None = None,
        model_options: Mapping[str, Any] | None = None,
        learning_rate: float | None = None,
        learning_rate_schedule: str = "constant",
        power_t: float = 0.5,
        t0: float = 10.0,
        validation_fraction: float | None = None,
        monitor: str = "loss",
        batch_size: int | None = None,
        shuffle: bool = True,
        use_bias: bool = True,
        use_linear: bool = True,
        init_stddev: float | None = None,
        class_weight: Any = None,
        negative_rate: float = 1.0,
        threads: int = 1,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def _train(
        self, X: Any, problems: Problems, target: Target, valid: tuple[Any, Problems] | None, resumes: bool
    ) -> list[Any]:
        """One model for each problem, on rows in memory."""
        rows = self._checked(X, reset=not resumes)
        if rows.shape[0] != len(problems[0][0]):
            raise InputError(f"X has {rows.shape[0]} rows, but y has {len(problems[0][0])}.")
        kept = np.flatnonzero(problems[0][1])  # a row of weight 0 must not even reach the vocabulary
        if not len(kept):
            raise InputError("There is nothing to train on: no rows, or every sample weight is zero.")
        (chunk,) = chunks_of(rows.iloc[kept] if isinstance(rows, pd.DataFrame) else rows[kept])
        if resumes:
            models = [model.extended(chunk) for model in getattr(self.model_, "members", [self.model_])]
            encoder = models[0].encoder
        else:
            encoder = (self._table_encoder() if isinstance(rows, pd.DataFrame) else SparseEncoder()).fit_chunks([chunk])
        entries, options = encoder.entries(chunk), self._options()
        valid_entries = encoder.entries(self._chunk(valid[0], encoder)) if valid else entries
        self._describe(encoder, options)

        results = []
        for number, (targets, weights) in enumerate(problems):
            data = InMemory(Examples(entries, targets[kept], weights[kept]), encoder.n_features)
            held_out = InMemory(Examples(valid_entries, *valid[1][number]), encoder.n_features) if valid else None
            job = Job(encoder, target, data, held_out, options)
            results.append(resume(job, models[number]) if resumes else train(job))
        return self._keep(results)

    def _train_on_files(self, files: Files, target: Target, valid: Any, resumes: bool, class_weight: Any = None) -> Any:
        if not all(isinstance(name, str) for name in target.columns):
            raise InputError("With files, y, sample_weight and impressions are the names of columns.")
        if resumes:
            start, target = self.model_, self.model_.settings.target.with_columns(target)
        else:
            start, target = survey(files, self._table_encoder(), target, self.task)
        options = self._options()
        result = train_on_files(files, as_files(valid), start, target, options, class_weight)
        self._describe(result.model.encoder, options)
        return self._keep([result])[0]

    def _keep(self, results: Sequence[Result]) -> list[Any]:
        self.chosen_ = results[-1].chosen()
        self.history_ = pd.DataFrame(
            results[-1].epochs, index=pd.RangeIndex(1, len(results[-1].epochs) + 1, name="epoch")
        )
        return [result.model for result in results]

    def _describe(self, encoder: Any, options: Options) -> None:
        self.roles_ = encoder.describe() if isinstance(encoder, FeatureEncoder) else None
        if self.roles_ is not None:
            options.say(encoder.roles_in_words())

    def _predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.predict(as_files(X) or self._chunk(X, self.model_.encoder)).astype(np.float64)

    def _chunk(self, X: Any, encoder: Any) -> Chunk:
        rows = self._checked(X, reset=False)
        if isinstance(encoder, SparseEncoder):
            rows = rows if scipy.sparse.issparse(rows) else scipy.sparse.csr_array(rows.to_numpy(np.float32))
        elif scipy.sparse.issparse(rows):
            rows = self._checked(rows.toarray(), reset=False)
        elif _is_records(X):  # a key that no dict has is a missing value
            rows = rows.rename(columns=str).reindex(columns=encoder.field_names)
        return next(chunks_of(rows))

    def _checked(self, X: Any, reset: bool) -> Any:
        """`X` as a frame or a CSR matrix. Named columns are found by name, and others by position."""
        rows = scipy.sparse.csr_array(X) if scipy.sparse.issparse(X) else as_frame(X)
        if rows.ndim != 2:
            raise InputError(f"Expected a table of rows and columns, got shape {rows.shape}. Reshape your data.")
        if Stamp.KEY in getattr(rows, "attrs", ()):
            raise InputError("This frame is already encoded. An estimator takes the raw rows, and encodes them itself.")
        has_names = not scipy.sparse.issparse(X) and (isinstance(X, pd.DataFrame | Mapping) or _is_records(X))
        if reset:
            if not rows.shape[1]:
                raise InputError(f"Found 0 feature(s) (shape={rows.shape}) while a minimum of 1 is required.")
            self.n_features_in_ = rows.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            if has_names:
                self.feature_names_in_ = np.array([str(name) for name in rows.columns], dtype=object)
        elif not has_names and hasattr(self, "n_features_in_"):
            if rows.shape[1] != self.n_features_in_:
                name = type(self).__name__
                raise InputError(
                    f"X has {rows.shape[1]} features, but {name} is expecting {self.n_features_in_} features as input."
                )
            if hasattr(self, "feature_names_in_") and isinstance(rows, pd.DataFrame):
                rows.columns = self.feature_names_in_
        return rows

    def _table_encoder(self) -> FeatureEncoder:
        settings = self.get_params()
        options = {"dense_transform": "number", "verbose": settings["verbose"], **(settings["encoder_options"] or {})}
        return FeatureEncoder(
            settings["dense"], settings["sparse"], settings["multi"], ignore=settings["ignore"], **options
        )

    def _options(self) -> Options:
        settings = self.get_params()
        state = settings["random_state"]
        seed = state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31)
        return Options(seed=int(seed), **{f.name: settings[f.name] for f in fields(Options) if f.name != "seed"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


def _is_records(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping)
