"""What users are told about a training, for each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from fm_keras.core.tasks import CLASSES, Task
from fm_keras.model.base import Model
from fm_keras.model.joined import Joined, chosen_by
from fm_keras.tuning.held_out import HeldOut
from fm_keras.tuning.result import Result
from fm_keras.updating.report import Update


@dataclass(frozen=True)
class Report:
    """What users are told about the training of one label.

    Attributes:
        chosen: The options that give the same model again.
        epochs: The seconds and losses of each epoch. Several classes have theirs one after the other.
        held_out: The validation loss of the model and of its baselines.
        sentences: The validation loss, or the loss on an update's rows, in words.
    """

    chosen: dict[str, Any]
    epochs: list[dict[str, float | None]]
    best_epoch: int
    held_out: dict[str, float | None] | None
    update: Update | None
    sentences: list[str]

    @property
    def valid_loss(self) -> float | None:
        """The model's validation loss, if there was a validation set."""
        if self.update:
            return self.update.valid_after if self.update.kept else self.update.valid_before
        return self.held_out["model"] if self.held_out else None


def reports_of(model: Model | Joined, results: Sequence[Result], updates: Sequence[Update | None] = ()) -> list[Report]:
    """A report for each of the model's labels. The results of several classes make one report together."""
    by_label = [results] if model.tasks == [CLASSES] else [[result] for result in results]
    return [_report(*label) for label in zip_longest(model.tasks, by_label, updates)]


def _report(task: Task, results: Sequence[Result], update: Update | None) -> Report:
    held_outs = [result.held_out for result in results if result.held_out]
    held_out = HeldOut.of_classes(held_outs) if len(held_outs) > 1 else results[0].held_out
    return Report(
        chosen=chosen_by([result.model for result in results]),
        epochs=[epoch for result in results for epoch in result.epochs()],
        best_epoch=max(result.best_epoch for result in results),
        held_out=held_out.as_data() if held_out else None,
        update=update,
        sentences=([held_out.in_words()] if held_out else []) + ([update.in_words(task)] if update else []),
    )
