"""What rows that a model did not train on say about it."""

import math
from dataclasses import dataclass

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
    """The loss on the new rows of a further training. Only `before` is that of rows the model had not seen."""

    before: float
    after: float

    def in_words(self, task: Task) -> str:
        before, after = shown(task, self.before), shown(task, self.after)
        return f"On the new rows the {loss_name(task)} was {before} before training on them, and is {after} after."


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
