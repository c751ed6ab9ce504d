"""What training, the estimators and the commands need from a model, whether arrays or Keras holds its weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries, by_label
from fm_keras.core.errors import InputError
from fm_keras.core.tasks import PROBIT, Task
from fm_keras.data.dataset import Dataset
from fm_keras.data.summary import Summary
from fm_keras.diagnostics.batches import rows_to_score
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.requests import Request
from fm_keras.io.atomic import PathLike
from fm_keras.io.inputs import chunks_of
from fm_keras.linear.crosses import Cells
from fm_keras.model.config import ModelConfig, Settings
from fm_keras.model.pairwise import Pairwise
from fm_keras.model.ranking import request_scores
from fm_keras.model.specs import ModelSpec
from fm_keras.model.state import TrainingState
from fm_keras.solvers.objective import Objective, Scaling
from fm_keras.solvers.weights import Weights
from fm_keras.targets.target import Target
from fm_keras.training.engine import ArrayEngine
from fm_keras.training.loop import Position, Schedule

if TYPE_CHECKING:
    from fm_keras.linear.part import LinearPart

Scorer = Callable[[Entries], np.ndarray]


class Model:
    """A model that gives one score a row, or one for each of several labels.

    `ArrayModel` and `FactorizationModel` fill in the methods that raise here.

    Attributes:
        threads: The cores that it may use. By default it predicts on all, and takes its steps on one.
        learning_rate: The rate with which its next training starts.
    """

    config: ModelConfig
    state: TrainingState
    scaling: Scaling
    learning_rate: float
    threads: int | None

    @property
    def encoder(self) -> Any:
        """The encoder that makes this model's input."""
        return self.config.encoder

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def spec(self) -> ModelSpec:
        return self.config.spec

    @property
    def target(self) -> Target:
        """The model's label or labels, with their classes."""
        return self.settings.target

    @property
    def task(self) -> Task:
        return self.config.task

    @property
    def tasks(self) -> list[Task]:
        """The task of each label."""
        return self.settings.tasks

    @property
    def arguments(self) -> dict[str, Any]:
        """The builder's own arguments, such as `factors`."""
        return dict(self.config.arguments)

    @property
    def class_names(self) -> list[str]:
        """The negative and the positive label, as they were written. A regression has none."""
        return self.settings.target.class_names

    def begin_training(self, summary: Summary, counts_rows: bool = True) -> Objective:
        """Prepare a training. A model that has learnt nothing starts out predicting the mean.

        Args:
            summary: The summary of the training rows.
            counts_rows: Whether to add those rows to the model's feature counts.

        Returns:
            The objective to minimise.
        """
        if PROBIT in self.tasks:
            raise InputError(
                "This model came from libFM's ALS or MCMC, and cannot train on with that probit link. "
                "It predicts and exports; to train, build a new model."
            )
        if not summary.counted_rows:
            raise InputError("There is nothing to train on: no rows, or all of weight zero.")
        self.settings.check_labels(summary)
        if self._is_blank():
            self.scaling = self.settings.first_scaling(summary)
            self._start_at(self.settings.first_bias(summary, self.scaling))
        self.state.importances = self.state.posterior = None
        if counts_rows:
            self.state.count(summary)
        objective, scales = self.settings.objective(summary, self.scaling), self.settings.penalty.prior_scales
        return replace(objective, prior_scales=self.encoder.prior_groups().scales(scales)) if scales else objective

    def learn(
        self,
        data: Dataset,
        schedule: Schedule,
        *,
        valid: Dataset | None = None,
        callbacks: Sequence[Any] = (),
        checkpoint: Path | None = None,
        engine: ArrayEngine | None = None,
    ) -> Position:
        """Run the training loop on encoded rows.

        Args:
            data: The training set.
            schedule: The epochs, the batch size and the order of the rows.
            valid: The validation set.
            callbacks: Callbacks of the loop, or of Keras for a Keras model.
            checkpoint: A folder in which to keep the run's state, so that a run that was killed can go on.
            engine: What takes the steps in place of the model's own engine. Its result becomes the model's weights.

        Returns:
            The position at which the loop ended, with the logs of each epoch.
        """
        raise NotImplementedError

    def scorer(self) -> Scorer:
        """Make a function that scores encoded rows. It serves until the weights change.

        Returns:
            A function from entries to their scores, before any sigmoid.
        """
        score, cross_score = self.scorer_without_crosses(), self.cross_scorer()
        if cross_score is None:
            return score
        unit = np.float32(self.scaling.unit)
        return lambda entries: score(entries) + unit * cross_score(entries)

    def scorer_without_crosses(self) -> Scorer:
        """Make a function that scores encoded rows without the feature crosses.

        Returns:
            A function from entries to those scores.
        """
        raise NotImplementedError

    def cross_scorer(self) -> Scorer | None:
        """Make a function that scores encoded rows by the feature crosses alone.

        Returns:
            A function from entries to what the crosses add, in the model's own unit, or None if it has no crosses.
        """
        if self.state.cells is None:
            return None
        from fm_keras.linear.part import cross_scores  # which loads Numba

        return partial(cross_scores, self.config.cross_keys, self.state.cells)

    def cross_terms(self, entries: Entries) -> np.ndarray:
        """Look up each feature cross.

        Args:
            entries: Encoded rows.

        Returns:
            What each cross adds to each row's score, of shape `(crosses, rows)`.
        """
        if self.state.cells is None:
            return np.zeros((0, len(entries)))
        return self.state.cells.plain_weights(self.config.cross_keys.keys(entries)) * self.scaling.unit

    def quick_start_scorer(self) -> Scorer:
        """Make a function that scores encoded rows and is ready at once, for a process that scores only once.

        Returns:
            A function from entries to their scores, before any sigmoid.
        """
        return self.scorer()

    def score_entries(self, entries: Entries) -> np.ndarray:
        """Score encoded rows.

        Args:
            entries: Encoded rows.

        Returns:
            Their scores before any sigmoid, with a column for each of several outputs.
        """
        with using_threads(self.threads):
            return self.scorer()(entries)

    def training_scores(self, entries: Entries) -> np.ndarray:
        """Score encoded rows as training sees them.

        Args:
            entries: Encoded rows.

        Returns:
            Their scores as float64, with the offset of any negative down-sampling.
        """
        return self.score_entries(entries).astype(np.float64) + self.settings.offset

    def stddev(self, entries: Entries) -> np.ndarray:
        """Estimate each prediction's uncertainty from the posterior samples of a regression.

        Args:
            entries: Encoded rows.

        Returns:
            For each row, the standard deviation of a new target around its prediction.
        """
        if self.state.posterior is None:
            raise InputError(
                "Only a regression that was sampled, and not trained further since, knows its standard deviations. "
                "Train an lr or fm with the solver 'gibbs'."
            )
        return self.scaling.unit * self.state.posterior.stddev(entries)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into predictions.

        Args:
            scores: The model's scores for some rows.

        Returns:
            Probabilities or values, of shape `(rows, outputs)`.
        """
        columns = by_label(self.bounded(scores))
        return np.column_stack([task.predictions(one) for task, one in zip(self.tasks, columns, strict=True)])

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and the highest score that it gives for each label, of shape `(2, labels)`."""
        limits = np.tile([-np.inf, np.inf], (len(self.tasks), 1))
        for position, seen in enumerate(self.state.label_ranges):
            if self.tasks[position].link == "linear":
                limits[position] = seen.limits
        return limits.T

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        """Keep a regression's scores within its bounds.

        Args:
            scores: The model's scores for some rows.

        Returns:
            The clipped scores. Those of classes are unchanged.
        """
        return scores.clip(*self.bounds.astype(scores.dtype))

    def predict_chunks(self, x: Any, *, context: Any = None) -> Iterator[np.ndarray]:
        """Predict a chunk at a time, for files whose predictions should not be held in memory.

        Args:
            x: Any kind of table, sparse rows, or a path, a glob or a folder.
            context: The columns that all rows of `x` share, as in `predict`.

        Returns:
            An iterator of arrays of shape `(rows, outputs)`.
        """
        return self._predictions(rows_to_score(x, self.encoder, context))

    def linear_weights(self) -> np.ndarray:
        """Read the linear weights.

        Returns:
            An array of shape `(labels, features)`.
        """
        raise NotImplementedError

    def add_to_linear(self, biases: np.ndarray, weights: np.ndarray) -> None:
        """Add to each label's bias and linear weights, in the model's own unit.

        Args:
            biases: The change of each label's bias.
            weights: The changes of the weights, of shape `(labels, features)`.
        """
        raise NotImplementedError

    def add_to_vectors(self, ids: np.ndarray, changes: np.ndarray) -> None:
        """Add to some features' vectors, in an FM on plain arrays.

        Args:
            ids: The features.
            changes: The change of each one's vector.
        """
        raise NotImplementedError

    def set_cells(self, cells: Cells | None) -> None:
        """Set the weights of the feature crosses.

        Args:
            cells: The cells of all crosses, or None if there are none.
        """
        self.state.cells = cells

    def set_linear_parts(self, parts: Sequence[LinearPart]) -> None:
        """Give a new model its bias, linear weights and crosses.

        Args:
            parts: A fitted linear part for each label.
        """
        self._start_at(0.0)
        self.add_to_linear(np.array([part.bias for part in parts]), np.array([part.weights for part in parts]))
        self.set_cells(parts[0].cells)
        self.state.precisions = np.array([part.precisions for part in parts])
        self.state.priors = np.array([part.priors for part in parts])

    def set_arrays(self, weights: Weights) -> None:
        """Replace the weights of an LR, FM or FFM.

        Args:
            weights: The new weights, with AdaGrad's accumulators.
        """
        raise NotImplementedError

    def silence_all_but_linear(self, labels: Sequence[bool]) -> None:
        """Let some labels of a deep model score by their linear parts alone.

        Args:
            labels: For each label, whether to silence the network.
        """
        raise NotImplementedError

    def pairwise(self) -> Pairwise | None:
        """Describe the model as a sum over features and their pairs.

        Returns:
            That form, or None for a model that is no such sum.
        """
        raise NotImplementedError

    def vector_rows(self, ids: np.ndarray) -> np.ndarray | None:
        """Read some features' vectors.

        Args:
            ids: The features.

        Returns:
            Their vectors, or None if the model has none.
        """
        raise NotImplementedError

    def get_weights(self) -> list[np.ndarray]:
        raise NotImplementedError

    def count_params(self) -> int:
        raise NotImplementedError

    def steps_taken(self) -> int:
        """Count the optimizer's steps.

        Returns:
            The number of batches that the model has learnt from.
        """
        raise NotImplementedError

    def extended(self, rows: Any) -> Self:
        """Make a copy that also has vectors for new values, to go on training.

        Args:
            rows: Raw rows, which may hold values that the encoder has not seen.

        Returns:
            The copy, with the optimizer's state.
        """
        return self.grown(*self.encoder.extended(chunks_of(rows, keep=True)))

    def grown(self, encoder: Encoder, new_ids: np.ndarray) -> Self:
        """Make a copy for an encoder with more features.

        Args:
            encoder: The larger encoder.
            new_ids: The id in that encoder of each of the model's features.

        Returns:
            The copy, with the optimizer's state.
        """
        raise NotImplementedError

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        """Write one `.keras` file.

        Args:
            filepath: Where to write it.
            overwrite: Whether to replace a file that exists.
        """
        raise NotImplementedError

    def _is_blank(self) -> bool:
        """Whether nobody has trained it or set its weights."""
        raise NotImplementedError

    def _start_at(self, bias: Any) -> None:
        raise NotImplementedError

    def _predictions(self, chunks: Iterator[Entries | Request]) -> Iterator[np.ndarray]:
        score = self.scorer()
        while True:
            with using_threads(self.threads):  # which must not stay in force while the caller has the turn
                entries = next(chunks, None)
                if entries is None:
                    return
                scores = request_scores(self, entries) if isinstance(entries, Request) else score(entries)
                predictions = self.predictions(scores)
            yield predictions

    def identity(self) -> list[Any]:
        """Tell this model and its earlier training from others, for a checkpoint.

        Returns:
            Plain data that is equal only for such a model.
        """
        settings = self.settings if self.settings.seed_was_given else replace(self.settings, seed=0)
        structure = [self.spec.name, self.arguments, self.encoder.fingerprint(), settings]
        return [*structure, self.state.digests, self.state.epochs]
