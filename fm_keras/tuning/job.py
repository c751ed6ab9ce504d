"""One automatic training: its inputs, and the one way in which it trains a model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from fm_keras.core.progress import logger
from fm_keras.core.tasks import TASKS, Task
from fm_keras.data.dataset import Dataset
from fm_keras.features.base import Encoder
from fm_keras.features.targets import Target
from fm_keras.features.timeline import Newest
from fm_keras.modeling import defaults
from fm_keras.modeling.description import Description, Settings, as_penalty
from fm_keras.modeling.recipes import Recipe
from fm_keras.solvers.objective import Objective, Penalty
from fm_keras.training.callbacks import EarlyStopping, Progress, RateSchedule
from fm_keras.training.compiled_engine import CompiledEngine
from fm_keras.training.loop import Callback, Position, Schedule
from fm_keras.training.meter import Logs
from fm_keras.training.model import Model
from fm_keras.tuning.held_out import HeldOut, Update, constant_loss
from fm_keras.tuning.options import Options


@dataclass(frozen=True)
class Backend:
    """Where models are made and trained. This package imports none itself, so it runs with or without TensorFlow.

    Attributes:
        new_model: From a description, a learning rate and a number of threads.
        adopt: Brings a model that was trained before to this backend.
        chiefs: With several workers, this turns each one's plain data into the chief's.
        worker: The number of this one.
    """

    new_model: Callable[[Description, float, int | None], Model]
    adopt: Callable[[Model], Model] = lambda model: model
    chiefs: Callable[[Any], Any] | None = None
    worker: int = 0


@dataclass
class Result:
    """A trained model, and how it came about.

    Attributes:
        best_epoch: Counted from 1. The model has its weights.
        mix: The options that say how an LR, FM or FFM was made, and of which members.
        l2: As the user gave it.
    """

    model: Model
    position: Position
    best_epoch: int
    learning_rate: float
    l2: Any = None
    mix: Mapping[str, Any] = field(default_factory=dict)
    held_out: HeldOut | None = None
    update: Update | None = None

    @property
    def best_logs(self) -> Logs:
        return self.position.history[self.best_epoch - 1] if self.best_epoch else {}

    @property
    def valid_loss(self) -> float | None:
        """The loss of the model on held-out or validation rows, if there were any."""
        if self.update:
            return self.update.valid_after if self.update.kept else self.update.valid_before
        return self.best_logs.get("val_loss")

    def in_words(self, task: Task) -> list[str]:
        """What rows that it had not seen say about it."""
        return [report.in_words(task) for report in (self.held_out, self.update) if report]

    def epochs(self) -> list[dict[str, float | None]]:
        """The `seconds`, `train_loss` and `valid_loss` of each. What was not measured is None."""
        return [
            {
                "seconds": None if math.isnan(seconds) else seconds,
                "train_loss": logs.get("loss"),
                "valid_loss": logs.get("val_loss"),
            }
            for seconds, logs in zip(self.position.seconds, self.position.history, strict=True)
        ]

    def chosen(self) -> dict[str, Any]:
        """The options with which an estimator trains the same model again, with no search."""
        arguments = self.model.arguments
        chosen = {"factors": arguments.pop("factors")} if "factors" in arguments else {}
        chosen |= {
            "l2": self.l2 if isinstance(self.l2, Real) else self.model.settings.penalty.as_data(),
            "epochs": self.best_epoch,
            "learning_rate": self.learning_rate,
            "init_stddev": self.model.settings.init_stddev,
            "members": 1,
            "linear_share": 0.0,
            **({"solver": "adagrad"} if self.model.recipe.kernel else {}),
            **self.mix,
        }
        own = {name: value for name, value in arguments.items() if value is not None}
        return (chosen | {"model_options": own}) if own else chosen


@dataclass(frozen=True)
class Job:
    """All that one automatic training is given.

    Attributes:
        newest: At which end of `data` the newest rows are, if it has a time.
        effort: The share of the usual budget that the search gets.
    """

    recipe: Recipe
    encoder: Encoder
    target: Target
    data: Dataset
    valid: Dataset | None
    options: Options
    backend: Backend
    checkpoint: Path | None = None
    newest: Newest | None = None
    effort: float = 1.0

    @property
    def can_validate(self) -> bool:
        return self.valid is not None or self.data.summary.rows >= defaults.FEWEST_TO_HOLD_OUT

    @property
    def task(self) -> Task:
        return TASKS[self.target.task]

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    def split(self) -> tuple[Dataset, Dataset]:
        """Rows to train on, and rows to judge by."""
        if self.valid is not None:
            return self.data, self.valid
        return self.data.split(self.options.held_out_share(self.data.summary.rows), self.rng(), self.newest)

    def given_arguments(self) -> dict[str, Any]:
        """The builder's own arguments that the user has fixed. A model without vectors ignores `factors`."""
        has_factors = self.options.factors and "factors" in self.recipe.arguments
        return ({"factors": self.options.factors} if has_factors else {}) | dict(self.options.model_options or {})

    def first_penalty(self) -> Penalty:
        return self.usual_penalty() if self.options.l2 is None else as_penalty(self.options.l2)

    def usual_penalty(self) -> Penalty:
        return self.recipe.default_penalty(self.encoder, self.target.task)

    def describe(self, penalty: Penalty, init_stddev: float | None = None, **arguments: Any) -> Description:
        """A model with these settings, except where the user has given others."""
        options = self.options
        settings = Settings(
            target=self.target,
            penalty=penalty,
            use_bias=options.use_bias,
            use_linear=options.use_linear,
            init_stddev=options.init_stddev or init_stddev or defaults.INIT_STDDEV,
            negative_rate=options.negative_rate,
            seed=options.seed,
        )
        return Description.of(self.recipe, self.encoder, arguments | self.given_arguments(), settings)

    def first_objective(self) -> tuple[Objective, float]:
        """What a new model minimises on these rows, and the bias that it starts with."""
        settings, summary = self.describe(self.first_penalty()).settings, self.data.summary
        scaling = settings.first_scaling(summary)
        return settings.objective(summary, scaling), settings.first_bias(summary, scaling)

    def new_model(self, description: Description, learning_rate: float | None = None) -> Model:
        rate = self.options.learning_rate or learning_rate or self.recipe.default_rate(self.encoder)
        return self.backend.new_model(description, rate, self.options.threads)

    def fit(
        self,
        model: Model,
        epochs: int | None,
        callbacks: Sequence[Callback] = (),
        engine: CompiledEngine | None = None,
        rate_share: float = 1.0,
    ) -> Result:
        """Train for exactly `epochs`, or else until `valid` stops improving, keeping the best weights."""
        options, callbacks, rate = self.options, list(callbacks), model.learning_rate
        self.announce(model)
        if options.learning_rate_schedule != "constant" or rate_share != 1:
            callbacks.append(RateSchedule(lambda epoch: rate_share * options.rate_factor(epoch), model.state.epochs))
        stopper = EarlyStopping(options.badness, defaults.PATIENCE)
        if epochs is None and self.valid is not None:
            epochs = defaults.MOST_EPOCHS
            callbacks.append(stopper)
        schedule = Schedule(
            epochs=epochs or defaults.EPOCHS_WITHOUT_HOLD_OUT,
            batch_size=options.batch_size or self._batch_size(),
            seed=model.settings.seed,
            shuffle=options.shuffle,
        )
        callbacks += [Progress(), *(options.callbacks or ())]
        position = model.learn(
            self.data, schedule, valid=self.valid, callbacks=callbacks, checkpoint=self.checkpoint, engine=engine
        )
        result = Result(model, position, stopper.best_epoch or len(position.history), rate, options.l2)
        if self.valid is not None and not self.target.names:
            result.held_out = HeldOut(result.best_logs["val_loss"], constant_loss(model.task, self.valid.summary))
        return result

    def announce(self, model: Model) -> None:
        weights = model.count_params()
        logger.info(
            f"{model.recipe.name}: {self.data.summary.rows:,} rows, {self.encoder.n_features:,} features, "
            f"{weights:,} weights ({4 * weights / 1e6:,.1f} MB). "
            f"Training needs up to {1 + 4 * weights * defaults.COPIES_IN_TRAINING / 1e9:.1f} GB of memory."
        )

    def _batch_size(self) -> int:
        """A power of two. The compiled solver takes its steps row by row, whatever this is."""
        size = 2 ** math.floor(math.log2(self.data.summary.rows / defaults.FEWEST_STEPS_IN_EPOCH))
        largest = defaults.BATCH_SIZE if self.recipe.kernel else defaults.LARGEST_BATCH
        return int(np.clip(size, defaults.SMALLEST_BATCH, largest))
