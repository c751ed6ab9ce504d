"""A trained model, and how it came about."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

from fm_keras.model.base import Model
from fm_keras.training.loop import Position
from fm_keras.training.metrics import LabelMetrics, Logs
from fm_keras.tuning.held_out import HeldOut


@dataclass
class Result:
    """What one training gave.

    Attributes:
        best_epoch: The epoch whose weights the model has, counted from 1. It is 0 if no epoch ran.
        settings: The options that were chosen, beside those that the model itself tells.
        searched: The logs of the same epochs in the search, which had a validation set.
    """

    model: Model
    position: Position
    best_epoch: int
    learning_rate: float
    settings: Mapping[str, Any] = field(default_factory=dict)
    searched: Sequence[Logs] = ()
    held_out: HeldOut | None = None

    def epochs(self) -> list[dict[str, float | None]]:
        """The `seconds`, `train_loss` and `valid_loss` of each epoch. What was not measured is None.

        Where the linear part was enough, no last training ran, and these are the epochs that showed it.
        """
        history = self.position.history or self.searched
        searched = [logs.get("val_loss") for logs in self.searched] + [None] * len(history)
        return [
            {
                "seconds": None if math.isnan(seconds) else seconds,
                "train_loss": logs.get("loss"),
                "valid_loss": logs.get("val_loss", in_search),
            }
            for seconds, logs, in_search in zip(
                self.position.seconds or repeat(math.nan), history, searched, strict=False
            )
        ]

    def chosen(self) -> dict[str, Any]:
        """The options with which an estimator trains the same model again, with no search."""
        arguments = self.model.arguments
        chosen = {"factors": arguments.pop("factors")} if "factors" in arguments else {}
        chosen |= {
            "l2": self.model.settings.penalty.as_data(),
            "epochs": self.best_epoch or None,
            "learning_rate": self.learning_rate,
            "init_stddev": self.model.settings.init_stddev,
            "members": 1,
            "linear_share": 0.0,
            **({"solver": "adagrad"} if self.model.spec.kernel else {}),
            **self.settings,
        }
        own = {name: value for name, value in arguments.items() if value is not None}
        return (chosen | {"model_options": own}) if own else chosen

    def by_label(self) -> list[Result]:
        """A result for each label, with its own losses in the history. They all hold the same model."""

        def of_label(name: str) -> Result:
            history, searched = (
                [LabelMetrics.of_label(name, logs) for logs in one] for one in (self.position.history, self.searched)
            )
            return replace(self, position=replace(self.position, history=history), searched=searched)

        return list(map(of_label, self.model.target.names)) or [self]
