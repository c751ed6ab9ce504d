"""What `FMClassifier` and `FMRegressor` share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from fm_keras import backend
from fm_keras.compat import estimator_pickles
from fm_keras.core.errors import InputError
from fm_keras.core.progress import logger, reporting
from fm_keras.data.labelled_rows import LabelledRows, validation_parts
from fm_keras.estimators import records
from fm_keras.estimators.inputs import as_in_fit, checked_labels, column_names
from fm_keras.estimators.reports import Report
from fm_keras.estimators.trainer import Problem, Trained, Trainer, automatic_encoder, rows_for_update
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.table_encoder import Names, TableEncoder, name_list
from fm_keras.io.atomic import PathLike
from fm_keras.io.inputs import Rows
from fm_keras.model.base import Model
from fm_keras.model.importances import crosses_of, mean_importances
from fm_keras.model.joined import Joined, chosen_by, members_of
from fm_keras.model.specs import ModelSpec
from fm_keras.targets.label_cells import LabelCells
from fm_keras.targets.target import Target
from fm_keras.tuning.options import Options, TrainingArguments

Estimator = TypeVar("Estimator", bound=type)


@dataclass(eq=False, repr=False)
class FMEstimator(TrainingArguments, BaseEstimator):
    """The base of both estimators. `with_shared_docstring` copies the sections below into theirs.

    Args:
        model: A model name, such as `fm`, `ffm` or `deepfm`.
        factors: The length of the vectors, which is the embedding size.
        epochs: The number of passes over the data. By default early stopping chooses it.
        l2: The L2 penalty on each weight that a row touches, or a `Penalty`.
        learning_rate: The learning rate at the start.
        members: For FM and FFM, the size of the ensemble that shares the `factors`. The model is its mean.
        linear_share: How much less than in full the vectors count beside the linear part. 1 leaves them out, and 0
            keeps them, or a deep model, whatever the validation set says.
        crosses: `auto` finds feature crosses, which are combinations of columns with weights of their own, and False
            takes none. A list such as `[("user", "item")]` names them. By default every model but `lr` finds its own.
        blend: How the parts of the score are put together. Give it only as `chosen_` has it.
        loss: For the regressor, `squared_error`, or `poisson` for counts and amounts from 0.
        solver: For LR, FM and FFM, `adagrad`, `gibbs`, or `auto` for whichever suits the data and the other arguments.
        implicit: The user's and the item's column. As in SVD++, it adds what each user rated, and who rated each item.
        time: The column of each row's time, so that the newest rows are the validation set. By default it is a date
            column in whose order the rows are. False holds out random rows.
        learning_rate_schedule: `constant`, `invscaling`, which divides the rate by `(epoch + 1) ** power_t`, or
            `optimal`, which multiplies it by `t0 / (t0 + epoch)`. AdaGrad and Adam adapt the steps on top of it.
        power_t: The exponent of the schedule `invscaling`.
        t0: The epoch at which the schedule `optimal` has halved the rate.
        validation_fraction: The share of the rows that is the validation set, where `fit` gets no `validation_data`.
        monitor: The validation metric, which is `loss` or `auc`.
        batch_size: The rows in each step of a model that trains in TensorFlow.
        shuffle: Whether to shuffle the rows in each epoch.
        use_bias: Whether to learn the bias.
        use_linear: Whether to learn the linear weights.
        init_stddev: The standard deviation of the vectors at the start.
        negative_rate: For the classifier, the share of the negatives that down-sampling kept in the training data.
        model_options: Further arguments of the builder, such as `hidden` or `field_groups`.
        callbacks: Keras callbacks for the final training, after any search. They bring in TensorFlow.
        threads: By default every core is used wherever the result does not depend on it. With a number, that many are,
            and on large data they also share the solver's steps, so that runs differ slightly.
        dense: Columns to treat as numbers. A column that is not named gets a role from its values.
        sparse: Columns to treat as categories.
        multi: Columns to treat as lists of tags.
        history: For each column that lists earlier values of another, oldest first, that other column.
        ignore: Columns to leave out.
        encoder_options: Further arguments of `FeatureEncoder`, such as `roles` or `hash_buckets`.
        positive: For the classifier, which of two values is the event, or a dict of those by label. By default the
            values tell.
        class_weight: For the classifier, a weight for each class, or `balanced`.
        random_state: A seed, for the same model in every run.
        verbose: Whether to show the columns' roles and the progress on stderr.

    Attributes:
        labels_: The names of several labels, in the order of the predictions' columns. With one label it is None.
        model_: The Keras model, to save or export. For LR, FM and FFM it is made when first asked for.
        roles_: A frame of each column's role and number of features.
        chosen_: The hyperparameters that were used, whether given or chosen. As arguments, they give the same model
            again. Several labels have an entry each, unless they share one model.
        crosses_: A frame of the feature crosses, the most important first. It has their `columns`, the `evidence` in
            nats for which each was taken, and its `importance`, the standard deviation of what it adds to a score.
        feature_importances_: Each column's permutation importance, which is how far the scores move when it is
            shuffled, as shares that sum to 1.
        held_out_: The validation loss of the `model`, a `constant` and a `linear` model, if there was a validation set.
            Several labels have an entry each.
        new_rows_: After `partial_fit`, the loss on its rows `before` and `after`, any `valid_before` and `valid_after`,
            and whether the update was `kept`. Several labels have an entry each.
        history_: A frame of the seconds, the training loss and the validation loss, by any label and by epoch.
    """

    task: ClassVar[str]

    model: str = "fm"
    _: KW_ONLY
    dense: Names = None
    sparse: Names = None
    multi: Names = None
    history: Mapping[str, str] | None = None
    ignore: Names = None
    encoder_options: Mapping[str, Any] | None = None
    positive: Any = None
    class_weight: Any = None
    random_state: Any = None
    verbose: bool = False

    @property
    def model_(self) -> Any:
        check_is_fitted(self)
        self._fitted: Model | Joined = backend.as_keras(self._fitted)  # from now on, since its owner may change it
        return self._fitted

    @model_.setter
    def model_(self, model: Model | Joined) -> None:
        self._fitted = model

    @property
    def labels_(self) -> list[str] | None:
        check_is_fitted(self)
        return self._fitted.target.names or None

    @property
    def feature_importances_(self) -> pd.Series:
        check_is_fitted(self)
        if (importances := mean_importances(self._members())) is None:
            raise AttributeError("feature_importances_ is set by fit, and this model was trained otherwise.")
        shares = pd.Series(importances, self._fitted.encoder.field_names, name="importance")
        if not isinstance(self._fitted.encoder, TableEncoder):
            return shares
        for name, columns in self._fitted.encoder.combinations_.items():
            shares[columns] += shares[name] / len(columns)
        return shares.reindex(column_names(self), fill_value=0.0)  # with the columns that were left out

    @property
    def crosses_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return crosses_of(self._fitted)

    def model_input(self, X: Any) -> Rows:
        """Name the columns of some rows as they were named in `fit`. `fk.evaluate` calls this.

        Args:
            X: Rows of any kind that `fit` takes.

        Returns:
            The rows as the model's encoder reads them.
        """
        check_is_fitted(self)
        return as_in_fit(self, X, self._fitted.encoder)

    def save(self, path: PathLike) -> None:
        """Write one file for `load`, `fk.load` and the commands. For LR, FM and FFM this needs no TensorFlow.

        Args:
            path: Where to write it. The name must end in `.keras`.
        """
        check_is_fitted(self)
        self._members()[0].state.estimator = records.record_of(self)
        self._fitted.save(path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a saved model as a fitted estimator, which can predict and `partial_fit`.

        LR, FM and FFM need no TensorFlow. Nothing in the file is run as code.

        Args:
            path: A file that an estimator, a builder's model or `fm-keras train` wrote.

        Returns:
            The estimator, with the arguments that it was saved with, but for `callbacks`, `threads` and `verbose`.
        """
        model = backend.open_model(path, for_training=True)
        if any(one.task != cls.task for one in model.target.each):
            tasks = " and ".join(sorted({one.task for one in model.target.each}))
            raise InputError(
                f"{path} holds a model of the task {tasks}, which {cls.__name__} does not predict. "
                "FMClassifier.load opens classes, FMRegressor.load numbers, and fk.load any model."
            )
        first = members_of(model)[0]
        estimator = cls(first.spec.name, negative_rate=first.settings.negative_rate, random_state=first.settings.seed)
        estimator._adopt(model)
        if record := first.state.estimator:
            known = estimator.get_params()
            estimator.set_params(**{name: one for name, one in records.arguments_in(record).items() if name in known})
            estimator.__dict__.update(records.reports_in(record))
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """The model is pickled as its saved file, which every later version opens."""
        attributes = dict(vars(self))
        if attributes.pop("_fitted", None) is not None:
            attributes["model_file"] = records.saved_bytes(self)
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(vars(type(self)()) | estimator_pickles.upgraded(attributes))
        if model_file := self.__dict__.pop("model_file", None):
            self._fitted = records.model_in_bytes(model_file)
            for member in self._members():
                member.threads = self.threads

    def __dir__(self) -> list[str]:
        """Without `model_`: a notebook that shows an estimator reads all these, and that one imports TensorFlow."""
        return [name for name in object.__dir__(self) if name != "model_" and hasattr(self, name)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """If this block fails or is interrupted, the estimator is as before. Training never changes an old model."""
        before = dict(vars(self))
        try:
            yield
            self._members()[0].state.estimator = records.record_of(self)
        except BaseException:
            self.__dict__ = before
            raise

    def _adopt(self, model: Model | Joined) -> None:
        """Take a saved model, and set the attributes that follow from it."""
        self._fitted, encoder = model, model.encoder
        self.chosen_ = self._chosen()
        self.roles_ = self.held_out_ = self.new_rows_ = None
        if isinstance(encoder, TableEncoder):
            self.roles_, self.feature_names_in_ = encoder.describe(), np.array(encoder.column_names, object)
            self.n_features_in_ = len(encoder.column_names)

    def _members(self) -> list[Model]:
        return members_of(self._fitted)

    def _trainer(self, spec: ModelSpec, force: bool = False) -> Trainer:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        given = {one.name: getattr(self, one.name) for one in fields(TrainingArguments)}
        options = Options(seed=int(seed), force=force, **given)
        return Trainer(spec, options, backend.backend_for(spec, needs_keras=bool(self.callbacks)))

    def _train_new(
        self, rows: LabelledRows, validation_data: Any, task: str, is_partial: bool, **labelling: Any
    ) -> Problem:
        """Train a new model. A column that carries nothing in the first of several batches may do so in the next."""
        trainer = self._trainer(backend.find_spec(self.model))
        arguments = {name: getattr(self, name) for name in ("dense", "sparse", "multi", "ignore", "history")}
        arguments |= {"drop_uninformative": not is_partial, **(self.encoder_options or {})}
        with reporting(self.verbose):
            encoder = automatic_encoder(trainer.options, **arguments)
            problem = trainer.profile(rows, encoder, task, self.positive, **labelling)
            valid = self._validation_rows(rows, validation_data, problem.encoder)
            self._keep(trainer.fit(problem, valid, self._class_weights(rows, problem.target)))
        return problem

    def _train_more(self, X: Any, y: Any, *weights: Any, validation_data: Any, force: bool) -> None:
        """Train the model on new rows. `weights` are the sample weights, and any impressions."""
        model, raw = self._fitted, self.model_input(X)
        ignored = [*getattr(self, "feature_names_in_", ()), *name_list(self.ignore)]
        rows = rows_for_update(model, raw, checked_labels(self, raw, y), *weights, ignored=ignored)
        trainer = self._trainer(self._members()[0].spec, force)
        with reporting(self.verbose):
            valid = self._validation_rows(rows, validation_data, model.encoder)
            self._keep(trainer.update(model, rows, valid, self._class_weights(rows, model.target)))

    def _validation_rows(self, rows: LabelledRows, validation_data: Any, encoder: Encoder) -> LabelledRows | None:
        if validation_data is None:
            return None
        X, *labels = validation_parts(validation_data)
        return rows.for_validation(as_in_fit(self, X, encoder), *labels)

    def _class_weights(self, rows: LabelledRows, target: Target) -> dict[int, float] | None:
        """The weight of each class by its position. Only a classifier has any."""
        return None

    def _keep(self, trained: Trained) -> None:
        """Take a newly trained model with its reports, and log those."""
        self._fitted, reports, target = trained.model, trained.reports, trained.model.target
        for report, one in zip(reports, target.each, strict=True):
            for sentence in report.sentences:
                logger.info(f"{one.label}: {sentence}" if target.is_multi_label else sentence)
        encoder = self._fitted.encoder
        self.roles_ = encoder.describe() if isinstance(encoder, TableEncoder) else None
        self.chosen_ = self._chosen()
        self.held_out_ = target.by_name([report.held_out for report in reports])
        self.new_rows_ = target.by_name([report.update and report.update.as_data() for report in reports])
        histories = target.by_name([_history(report) for report in reports])
        self.history_ = pd.concat(histories, names=["label"]) if target.is_multi_label else histories

    def _chosen(self) -> dict[str, Any]:
        """A copy of the chosen hyperparameters, so that a user who changes it does not change the model."""
        members, labels = self._members(), self._fitted.target.names
        if len(members) == len(labels):
            return deepcopy({label: member.state.chosen for label, member in zip(labels, members, strict=True)})
        return deepcopy(chosen_by(members))

    def _predict(self, X: Any, context: Any) -> np.ndarray:
        rows = self.model_input(X)
        return np.concatenate(list(self._fitted.predict_chunks(rows, context=context)), dtype=np.float64)

    def _scored_parts(self, X: Any, y: Any, weights: Any) -> Iterator[tuple[np.ndarray, LabelCells]]:
        """The model's output beside the true labels, a chunk at a time."""
        raw, encoder, target = self.model_input(X), self._fitted.encoder, self._fitted.target
        y = checked_labels(self, raw, y)
        if isinstance(y, np.ndarray) and target.has_classes:
            check_classification_targets(y)
        usual = replace(target, weight=None) if target.is_multi_label else Target()
        rows = LabelledRows(raw, y, weights, usual=usual, features=encoder.field_names)
        for chunk, cells in rows.parts():
            yield np.concatenate(list(self._fitted.predict_chunks(chunk)), dtype=np.float64), cells

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags


def with_shared_docstring(estimator: Estimator) -> Estimator:
    """A class decorator that adds the `Args` and `Attributes` of `FMEstimator` to an estimator's own docstring."""
    shared = "".join((FMEstimator.__doc__ or "").partition("Args:")[1:])
    estimator.__doc__ = (estimator.__doc__ or "").replace("Attributes:", shared.rstrip())
    return estimator


def _history(report: Report) -> pd.DataFrame:
    epochs = pd.RangeIndex(1, len(report.epochs) + 1, name="epoch")
    return pd.DataFrame(report.epochs, epochs, ["seconds", "train_loss", "valid_loss"])
