"""Finds new rows whose labels a model makes all but impossible, as those after a broken join are.

Surprise is a negative log-probability, in nats. It allows for chance, and for the drift of an ordinary day.
"""

from dataclasses import dataclass

import numpy as np

from fm_keras.core.tasks import BINARY, Task

IMPOSSIBLE = 20.0  # a chance of two in a billion
DRIFT_OF_MEAN = 0.25  # in logits or standard deviations; so many rows may change the odds five times, and no more
DRIFT_OF_SLOPE = 0.125  # so many rows must keep a fifth of the differences that the model predicts
SHIFTS = np.linspace(-8, 8, 321)  # of the logit


@dataclass(frozen=True)
class Outcomes:
    """What a model predicted for some rows, and what happened. `weights` count in independent rows."""

    task: Task
    predictions: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def impossible_mean(self, old_rows: float, spread: float, span: float) -> str | None:
        """Why the labels' mean cannot be, in words, or None if it can. The arguments describe the training labels."""
        rows = float(self.weights.sum())
        expected, found = (float(np.average(one, weights=self.weights)) for one in (self.predictions, self.targets))
        drift = DRIFT_OF_MEAN**2 + 1 / max(old_rows * self.task.curvature(expected), 1e-9)
        if self.task.predicts_classes:
            losses = BINARY.row_losses(np.array(found), BINARY.first_score(expected) + SHIFTS)
            entropy = BINARY.row_losses(np.array(found), np.array(BINARY.first_score(found)))
            surprise = (rows * (losses - entropy) + SHIFTS**2 / (2 * drift)).min()
        else:  # Bernstein's bound, which holds for labels with heavy tails too
            gap = abs(found - expected)
            surprise = gap**2 / (2 * ((spread**2 + span * gap / 3) / rows + drift * spread**2))
        if surprise < IMPOSSIBLE:
            return None
        figure = "rate of positives" if self.task.predicts_classes else "mean label"
        return f"their {figure} is {found:.3g}, where the model expects {expected:.3g}"

    def impossible_slope(self) -> str | None:
        """Why the labels cannot belong to these rows, in words, or None if they rise as the predictions do."""
        above_mean = self.weights * (self.predictions - np.average(self.predictions, weights=self.weights))
        variation = float((above_mean * self.predictions).sum())
        if not variation > 1e-9 * float((self.weights * self.predictions**2).sum()):
            return None
        errors = self.targets - self.predictions
        pulls = above_mean * (errors - np.average(errors, weights=self.weights)) / variation
        shortfall = max(-float(pulls.sum()), 0.0)  # of the slope of the labels on the predictions, from 1
        if shortfall**2 / (2 * (float(np.square(pulls).sum()) + DRIFT_OF_SLOPE**2)) < IMPOSSIBLE:
            return None
        return "their labels do not rise where the model's predictions do, as if they belonged to other rows"
