"""What rows that a model did not train on say about it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_keras.core.tasks import Task
from fm_keras.data.summary import Summary
from fm_keras.modeling import defaults


@dataclass(frozen=True)
class HeldOut:
    """Losses on the same held-out rows: the model's, a constant's, and a linear model's if one was trained."""

    model: float
    constant: float
    linear: float | None = None

    def in_words(self, task: Task) -> str:
        linear_name = "logistic regression" if task.predicts_classes else "a linear model"
        others = {"a constant": self.constant} | ({} if self.linear is None else {linear_name: self.linear})
        beside = " and ".join(f"{shown(task, loss)} for {name}" for name, loss in others.items())
        text = f"On held-out rows the {loss_name(task)} is {shown(task, self.model)}, against {beside}."
        unbeaten = [name for name, loss in others.items() if self.model > loss * (1 - defaults.VISIBLE_GAIN)]
        if len(unbeaten) == 2:
            return f"{text} The model beats neither: these columns say nothing about the label that it could learn."
        return f"{text} The model is no better than {unbeaten[0]}." if unbeaten else text


@dataclass(frozen=True)
class Update:
    """The losses of an old model and of its update: on the new rows, and on any validation rows.

    Attributes:
        kept: Whether the update took the old model's place. One that is worse does not.
    """

    before: float
    after: float
    valid_before: float | None = None
    valid_after: float | None = None
    kept: bool = True

    @property
    def judged(self) -> tuple[float, float]:
        """The two losses that decide: those on the validation rows, if there are any."""
        if self.valid_before is None or self.valid_after is None:
            return self.before, self.after
        return self.valid_before, self.valid_after

    def as_data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def in_words(self, task: Task) -> str:
        before, after = shown(task, self.before), shown(task, self.after)
        text = f"On the new rows the {loss_name(task)} was {before} before training on them, and is {after} after."
        if self.valid_before is not None:
            before, after = (shown(task, loss) for loss in self.judged)
            text += f" On the validation rows it was {before}, and is {after}."
        return text if self.kept else f"{text} The old model is kept."


def constant_loss(task: Task, rows: Summary) -> float:
    """The loss of always predicting these rows' mean."""
    if not task.predicts_classes:
        return rows.variance
    return float(task.row_losses(np.array(rows.mean), np.array(task.first_score(rows.mean))))


def is_clear_gain(gains: np.ndarray, standard_errors: float = defaults.CLEAR_STANDARD_ERRORS) -> bool:
    """Whether what one model gains over another, row by row, stands out from its noise."""
    return bool(gains.sum() > standard_errors * gains.std() * math.sqrt(len(gains)))


def loss_name(task: Task) -> str:
    return "log loss" if task.predicts_classes else "RMSE"


def shown(task: Task, loss: float) -> str:
    return f"{loss if task.predicts_classes else math.sqrt(loss):.5g}"
