"""What rows that a model did not train on say about it."""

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
    """Held-out rows, and scores for them: the `model`'s, a `constant`'s, and any `linear` model's without crosses."""

    task: Task
    rows: Examples
    scores: dict[str, np.ndarray]

    @staticmethod
    def of(task: Task, rows: Examples, mean: float, **scores: np.ndarray) -> HeldOut:
        """With a constant that has learnt this mean."""
        return HeldOut(task, rows, scores | {"constant": np.full(len(rows), task.first_score(mean))})

    @staticmethod
    def of_classes(each: Sequence[HeldOut]) -> HeldOut:
        """Of the whole model, from those of each class against the rest."""
        classes = np.argmax([one.rows.targets for one in each], axis=0)
        scores = {name: np.column_stack([one.scores[name] for one in each]) for name in each[0].scores}
        return HeldOut(CLASSES, Examples(each[0].rows.entries, classes, each[0].rows.weights), scores)

    def as_data(self) -> dict[str, float | None]:
        losses = {
            name: self.task.mean_loss(self.rows.targets, one, self.rows.weights) for name, one in self.scores.items()
        }
        return {name: losses.get(name) for name in ("model", "constant", "linear")}

    def in_words(self) -> str:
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
    return f"{math.sqrt(loss) if task.loss_in_words == 'RMSE' else loss:.5g}"
