"""One automatic training: its inputs, and what the three ways to run it share."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fm_keras.auto.options import Options
from fm_keras.data.dataset import Dataset
from fm_keras.features.base import Encoder
from fm_keras.features.targets import Target
from fm_keras.models.builder import INIT_STDDEV, build
from fm_keras.models.graph import COPIES_IN_TRAINING
from fm_keras.models.model import FactorizationModel
from fm_keras.models.recipe import Recipe, find_recipe
from fm_keras.solvers.objective import Penalty
from fm_keras.training.callbacks import Progress, WeightAverage
from fm_keras.training.team import Team

MOST_EPOCHS = 40
PATIENCE = 2
FEWEST_TO_HOLD_OUT = 30
EPOCHS_WITHOUT_HOLD_OUT = 100


@dataclass
class Result:
    model: FactorizationModel
    epochs: list[dict[str, float | None]]  # seconds, train_loss and valid_loss of each
    best_epoch: int  # counted from 1; the model has its weights
    learning_rate: float
    members: int = 1
    linear_share: float = 0.0  # how much of the model is plain LR

    def chosen(self) -> dict[str, Any]:
        """The settings that the model was trained with."""
        own = {"epochs": self.best_epoch, "learning_rate": self.learning_rate, "members": self.members}
        own["init_stddev"] = self.model.settings.init_stddev
        return self.model.arguments | vars(self.model.settings.penalty) | own | {"linear_share": self.linear_share}


@dataclass
class Job:
    encoder: Encoder
    target: Target
    data: Dataset
    valid: Dataset | None
    options: Options
    checkpoint: Path | None = None
    team: Team = field(default_factory=Team)

    @property
    def recipe(self) -> Recipe:
        return find_recipe(self.options.model)

    @property
    def can_validate(self) -> bool:
        return self.valid is not None or self.data.summary.rows >= FEWEST_TO_HOLD_OUT

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    def arguments(self, factors: int | None = None) -> dict[str, Any]:
        """The builder's own arguments. A model without vectors ignores `factors`."""
        factors = self.options.factors or factors
        given = {"factors": factors} if factors and "factors" in self.recipe.defaults else {}
        return given | dict(self.options.model_options or {})

    def build(
        self, arguments: dict[str, Any], l2: float | Penalty | None, rate: float | None, spread: float = INIT_STDDEV
    ) -> FactorizationModel:
        names = ("use_bias", "use_linear", "negative_rate", "seed", "threads")
        shared: dict[str, Any] = {name: getattr(self.options, name) for name in names} | {
            "init_stddev": self.options.init_stddev or spread
        }
        model = build(self.recipe, self.encoder, task=self.target, l2=l2, learning_rate=rate, **shared, **arguments)
        model.team = self.team
        return model

    def announce(self, model: FactorizationModel) -> None:
        size = 4 * model.count_params()
        self.options.say(
            f"{self.recipe.name}: {self.data.summary.rows:,} rows, {self.encoder.n_features:,} features, "
            f"{model.count_params():,} weights ({size / 1e6:,.1f} MB). "
            f"Training needs about {1.2 + size * COPIES_IN_TRAINING / 1e9:.1f} GB of memory."
        )

    def fit(self, model: FactorizationModel, epochs: int | None, averages: bool = False) -> Result:
        """`model.fit` for exactly `epochs`, or else until held-out rows stop improving, keeping the best weights."""
        options, data, valid, rows = self.options, self.data, self.valid, self.data.summary.rows
        batch_size = options.batch_size or _batch_size(rows, model.recipe.is_compiled)
        rate = float(model.optimizer.learning_rate)
        callbacks: list[keras.callbacks.Callback] = [Progress(batch_size)] if options.verbose else []
        if options.learning_rate_schedule != "constant":
            callbacks.append(keras.callbacks.LearningRateScheduler(lambda epoch: rate * options.rate_factor(epoch)))
        stopper = None
        if epochs is None and self.can_validate:
            if valid is None:
                data, valid = data.split(options.held_out_share(rows), self.rng())
            monitor, mode = ("val_auc", "max") if options.monitor == "auc" else ("val_loss", "min")
            stopper = keras.callbacks.EarlyStopping(
                monitor, 1e-4 * self._loss_unit(), PATIENCE, mode=mode, restore_best_weights=True
            )
            averages = not model.recipe.is_compiled
        callbacks += [WeightAverage()] * averages + ([stopper] if stopper else [])
        epochs = epochs or (MOST_EPOCHS if stopper else EPOCHS_WITHOUT_HOLD_OUT)
        settings: dict[str, Any] = {"validation_data": valid, "shuffle": options.shuffle, "checkpoint": self.checkpoint}
        history = model.fit(data, None, batch_size, epochs, 0, callbacks, **settings).history

        # Keras divides a weighted loss by the number of rows; these are weighted means.
        train_losses = np.divide(history["loss"], data.summary.moments[1] / data.summary.rows)
        valid_losses = np.divide(history["val_loss"], valid.summary.moments[1] / valid.summary.rows) if valid else []
        return Result(
            model,
            epoch_table(model.epoch_seconds, train_losses, valid_losses),
            stopper.best_epoch + 1 if stopper else epochs,
            rate,
        )

    def _loss_unit(self) -> float:
        summary = self.data.summary
        return min(summary.mean, 1 - summary.mean, 0.2) * 2 if self.target.logistic else summary.spread**2


def epoch_table(seconds: Any, train_losses: Any, valid_losses: Any) -> list[dict[str, float | None]]:
    """What was not measured is None."""
    columns = {
        "seconds": seconds,
        "train_loss": train_losses,
        "valid_loss": [*valid_losses, *[math.nan] * len(seconds)],
    }
    return [
        {name: float(values[epoch]) if math.isfinite(values[epoch]) else None for name, values in columns.items()}
        for epoch in range(len(seconds))
    ]


def _batch_size(rows: int, is_compiled: bool) -> int:
    """At least some 50 steps an epoch."""
    return int(np.clip(2 ** math.floor(math.log2(rows / 50)), 16, 256 if is_compiled else 2048))
