"""The inputs of one automatic training, and what follows from them: its split, its weights and its model config."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.errors import InputError
from fm_keras.core.tasks import Task
from fm_keras.data.copies import originals
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.data.relabelling import one_label, one_step
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.inference.timeline import Newest
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.linear.crosses import Cross
from fm_keras.model.base import Model
from fm_keras.model.config import INIT_STDDEV, ModelConfig, Settings, as_penalty
from fm_keras.model.specs import ModelSpec
from fm_keras.model.weighting import evidence_scale
from fm_keras.solvers.objective import Objective, Penalty, Scaling
from fm_keras.targets.target import Target
from fm_keras.tuning.options import Options

FEWEST_ROWS_TO_SPLIT = 30  # a validation set from fewer rows says nothing
VALIDATION_SHARE = 0.2  # the final fit has these rows too, so holding out many costs little
MOST_VALIDATION_ROWS = 100_000  # which measure a difference in log loss to about 0.0002


@dataclass(frozen=True)
class Backend:
    """Where models are made and trained. This package imports none itself, so it runs with or without TensorFlow.

    Attributes:
        new_model: Makes a model from a model config, a learning rate and a number of threads.
        adopt: Brings a model that was trained before to this backend.
        has_linear_solver: Whether it can run the Gibbs sampler and the Bayesian linear part. Without them, a model is
            trained by one run of its optimizer. Several workers cannot.
        agree: Turns each worker's plain data into the chief's, and waits for all.
        worker: The number of this worker.
    """

    new_model: Callable[[ModelConfig, float, int | None], Model]
    adopt: Callable[[Model], Model] = lambda model: model
    has_linear_solver: bool = True
    agree: Callable[[Any], Any] = lambda value: value
    worker: int = 0


@dataclass(frozen=True)
class Job:
    """All that one automatic training is given.

    Attributes:
        valid: The validation set, if the user gave one or the rows have been split.
        time: The column of each row's time, if there is one.
        newest: The end of `data` at which the newest rows are.
        weight_scale: What the row weights are multiplied by. Once settled, it holds for any part of the rows.
        scaling: The targets' unit, which is settled together with `weight_scale`.
        originals: For each row, a number that it shares with its copies, if there are any.
    """

    spec: ModelSpec
    encoder: Encoder
    target: Target
    data: Dataset
    valid: Dataset | None
    options: Options
    backend: Backend
    checkpoint: Path | None = None
    time: str | None = None
    newest: Newest | None = None
    weight_scale: float | None = None
    scaling: Scaling | None = None
    originals: np.ndarray | None = None

    @property
    def task(self) -> Task:
        return self.model_config(Penalty()).settings.tasks[0]

    @property
    def can_validate(self) -> bool:
        return self.valid is not None or self.data.summary.rows >= FEWEST_ROWS_TO_SPLIT

    @property
    def has_vectors(self) -> bool:
        """Whether the model is more than linear."""
        return self.spec.kernel is None or "factors" in self.spec.arguments

    @property
    def has_linear_stage(self) -> bool:
        """Whether the linear part is fitted first, by empirical Bayes. Any option for its training rules that out."""
        options, penalty = self.options, self.first_penalty(Penalty())
        has_given_prior = (options.has_plain_l2 or penalty.linear_l2 or penalty.linear_prior) and not options.blend
        has_given_steps = not self.has_vectors and options.sets_steps
        return bool(options.use_linear and (options.linear_share or not (has_given_prior or has_given_steps)))

    @property
    def given_crosses(self) -> Sequence[Sequence[str]] | None:
        """The crosses to fit, or None if they are to be found."""
        crosses, is_possible = self.options.crosses, isinstance(self.encoder, TableEncoder) and not self.target.names
        if crosses and not (is_possible and self.has_linear_stage):
            raise InputError(
                "crosses need a table, a model with one label, and a linear part with its own priors. So leave out "
                "any one number for l2, and with the model lr any setting of its steps, such as epochs."
            )
        if crosses is None:
            return None if is_possible and self.has_linear_stage and self.has_vectors else []
        return None if isinstance(crosses, str) or crosses is True else crosses or []

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    def with_effective_weights(self) -> Job:
        """The job with weights that sum to the effective sample size, in which all copies of a row count as one."""
        if self.weight_scale is not None:
            return self
        job = replace(self, weight_scale=evidence_scale(self.data.summary, self.task))
        if isinstance(self.data, InMemory) and (numbers := originals(rows := self.data.examples)) is not None:
            once = Examples(rows.entries, rows.targets, rows.weights / np.bincount(numbers)[numbers])
            job = replace(job, data=InMemory(once, self.data.n_features), originals=numbers)
        return replace(job, scaling=job.first_objective()[0].scaling)

    def split(self) -> tuple[Dataset, Dataset]:
        """The training and the validation set: the user's, or the newest rows, or random ones with their copies."""
        if self.valid is not None:
            return self.data, self.valid
        share = self.options.validation_fraction or min(VALIDATION_SHARE, MOST_VALIDATION_ROWS / self.data.summary.rows)
        if self.originals is None or self.newest or not isinstance(self.data, InMemory):
            return self.data.split(share, self.rng(), self.newest)
        places = self.rng().permutation(len(self.originals))[self.originals]
        return self.data.divide(np.argsort(places, kind="stable"), share)

    def label_jobs(self, by_step: bool = False) -> list[Job]:
        """A job for each label, on the rows that have it. `by_step` takes a funnel's rows that got that far."""
        if not self.target.is_multi_label:
            return [self]
        rows_of, jobs = one_step if by_step and self.target.is_funnel else one_label, []
        for position, target in enumerate(self.target.each):
            data, valid = rows_of(self.data, position), self.valid and rows_of(self.valid, position)
            if not data.summary.counted_rows:
                raise InputError(f"{target.label!r} is missing in every training row that could have it.")
            scaling = self.scaling and self.scaling.of_label(position)
            jobs.append(replace(self, target=target, data=data, valid=valid, scaling=scaling, originals=None))
        return jobs

    def fixed_weights(self) -> dict[str, float]:
        """The weights of the blend that the validation set may not choose, by the names of their parts."""
        options, fixed = self.options, dict[str, float]()
        if not options.use_bias or self.target.is_multi_label or not self.has_linear_stage:
            fixed |= {"intercept": 0.0, "linear": 1.0}
        if options.linear_share is not None or not self.has_linear_stage:
            fixed |= {"linear": 1.0, "vectors": 1 - (options.linear_share or 0.0)}
        return fixed

    def given_arguments(self) -> dict[str, Any]:
        """The builder's own arguments that the user has fixed. A model without vectors ignores `factors`."""
        has_factors = self.options.factors and "factors" in self.spec.arguments
        return ({"factors": self.options.factors} if has_factors else {}) | dict(self.options.model_options or {})

    def first_penalty(self, usual: Penalty | None = None) -> Penalty:
        """The penalty to start from: the user's, or else `usual`, or else the builder's."""
        if self.options.l2 is not None:
            return as_penalty(self.options.l2)
        return usual or self.spec.default_penalty(self.encoder, self.target.task)

    def model_config(self, penalty: Penalty, crosses: Sequence[Cross] = (), **arguments: Any) -> ModelConfig:
        """The config of a model with this penalty and these builder's arguments, unless the user gave others."""
        options = self.options
        settings = Settings(
            target=self.target,
            penalty=penalty,
            use_bias=options.use_bias,
            use_linear=options.use_linear,
            init_stddev=options.init_stddev or INIT_STDDEV,
            negative_rate=options.negative_rate,
            seed=options.seed,
            link=options.link,
        )
        return ModelConfig.of(self.spec, self.encoder, arguments | self.given_arguments(), settings, crosses)

    def first_objective(self) -> tuple[Objective, float]:
        """What a new model minimises on these rows, and the bias that it starts with."""
        settings, summary = self.model_config(self.first_penalty()).settings, self.scaled_data.summary
        scaling = self.scaling or settings.first_scaling(summary)
        return settings.objective(summary, scaling), settings.first_bias(summary, scaling)

    def new_model(self, config: ModelConfig, learning_rate: float | None = None) -> Model:
        rate = self.options.learning_rate or learning_rate or self.spec.default_rate(self.encoder)
        return self.backend.new_model(config, rate, self.options.threads)

    def begin(self, model: Model) -> Model:
        """Let a new model count the rows and take the job's unit, so that its weights can be set, and return it."""
        model.begin_training(self.scaled_data.summary)
        model.scaling = self.scaling or model.scaling
        return model

    @property
    def scaled_data(self) -> Dataset:
        """The training rows, with their weights multiplied by `weight_scale` if that is settled."""
        return self.data if self.weight_scale is None else self.data.with_weight_scale(self.weight_scale)
