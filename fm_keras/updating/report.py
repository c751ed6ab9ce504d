"""What an update did to the loss."""

from dataclasses import dataclass
from typing import Any

from fm_keras.core.tasks import Task
from fm_keras.tuning.held_out import format_loss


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
    def deciding(self) -> tuple[float, float]:
        """The losses before and after that decide whether the update is kept: the validation losses, if any."""
        if self.valid_before is None or self.valid_after is None:
            return self.before, self.after
        return self.valid_before, self.valid_after

    def as_data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def in_words(self, task: Task) -> str:
        before, after = format_loss(task, self.before), format_loss(task, self.after)
        text = f"On the new rows the {task.loss_in_words} was {before} before training on them, and is {after} after."
        if self.valid_before is not None:
            before, after = (format_loss(task, loss) for loss in self.deciding)
            text += f" On the validation rows it was {before}, and is {after}."
        return text if self.kept else f"{text} The old model is kept."
