"""A trained model's validation loss beside that of its baselines, as `held_out_` reports it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.core.tasks import CLASSES, Task
from fm_keras.tuning.validation import is_clear_gain


@dataclass(frozen=True)
class HeldOut:
    """The validation set, with the scores of the `model`, a `constant`, and any `linear` model without crosses."""

    task: Task
    rows: Examples
    scores: dict[str, np.ndarray]

    @staticmethod
    def of(task: Task, rows: Examples, mean: float, **scores: np.ndarray) -> HeldOut:
        """The rows with these scores, and with those of a constant that predicts `mean`."""
        return HeldOut(task, rows, scores | {"constant": np.full(len(rows), task.first_score(mean))})

    @staticmethod
    def of_classes(each: Sequence[HeldOut]) -> HeldOut:
        """The scores of a one-vs-rest model, from those of each class's own model."""
        classes = np.argmax([one.rows.targets for one in each], axis=0)
        scores = {name: np.column_stack([one.scores[name] for one in each]) for name in each[0].scores}
        return HeldOut(CLASSES, Examples(each[0].rows.entries, classes, each[0].rows.weights), scores)

    def as_data(self) -> dict[str, float | None]:
        """The validation loss of the model and of each baseline, or None for one that was not trained."""
        losses = {
            name: self.task.mean_loss(self.rows.targets, one, self.rows.weights) for name, one in self.scores.items()
        }
        return {name: losses.get(name) for name in ("model", "constant", "linear")}

    def in_words(self) -> str:
        """A sentence with the losses, and another if the model does not clearly beat a baseline."""
        task, losses = self.task, self.as_data()
        names = {
            "constant": "a constant",
            "linear": "logistic regression" if task.predicts_classes else "a linear model",
        }
        others = [name for name in names if name in self.scores]
        beside = " and ".join(f"{format_loss(task, losses[name])} for {names[name]}" for name in others)
        text = f"On held-out rows the {task.loss_in_words} is {format_loss(task, losses['model'])}, against {beside}."
        unbeaten = [
            name for name in others if not is_clear_gain(task, self.rows, self.scores[name], self.scores["model"])
        ]
        if len(unbeaten) == 2:
            return (
                f"{text} The model clearly beats neither: these rows show nothing about the label that it could learn."
            )
        return f"{text} The model is not clearly better than {names[unbeaten[0]]}." if unbeaten else text


def format_loss(task: Task, loss: Any) -> str:
    """A loss as users are shown it, which for the squared error is its root."""
    return f"{math.sqrt(loss) if task.loss_in_words == 'RMSE' else loss:.5g}"
