"""What users are told about a training, for each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fm_keras.model.joined import chosen_by
from fm_keras.targets.target import Target
from fm_keras.tuning.held_out import HeldOut
from fm_keras.tuning.result import Result
from fm_keras.updating.report import Update


@dataclass(frozen=True)
class Report:
    """What users are told about one label.

    Attributes:
        chosen: The options that give the same model again.
        epochs: As `Result.epochs` gives them. Of several classes, those of each in turn.
        sentences: What rows that it had not seen say about it.
    """

    chosen: dict[str, Any]
    epochs: list[dict[str, float | None]]
    best_epoch: int
    held_out: dict[str, float | None] | None
    update: Update | None
    sentences: list[str]

    @property
    def valid_loss(self) -> float | None:
        """The loss of the model on held-out or validation rows, if there were any."""
        if self.update:
            return self.update.valid_after if self.update.kept else self.update.valid_before
        return self.held_out["model"] if self.held_out else None


def reports_of(results: Sequence[Result], target: Target, updates: Sequence[Update | None] = ()) -> list[Report]:
    """A report for each label. Several classes get one, about all of them together."""
    reports: list[Report] = []
    for label, own in enumerate([results] if len(target.class_names) > 2 else [[result] for result in results]):
        model, held_outs = own[0].model, [result.held_out for result in own if result.held_out]
        held_out = HeldOut.of_classes(held_outs) if len(held_outs) > 1 else own[0].held_out
        update, task = updates[label] if updates else None, model.settings.tasks[label % len(model.settings.tasks)]
        sentences = ([held_out.in_words()] if held_out else []) + ([update.in_words(task)] if update else [])
        epochs = [epoch for result in own for epoch in result.epochs()]
        chosen, best_epoch = chosen_by([result.model for result in own]), max(result.best_epoch for result in own)
        reports.append(Report(chosen, epochs, best_epoch, held_out.as_data() if held_out else None, update, sentences))
    return reports
