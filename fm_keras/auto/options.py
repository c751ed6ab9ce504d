"""What a user may fix. Whatever is None is chosen on held-out rows."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_keras.core import metrics
from fm_keras.core.errors import InputError, check_number
from fm_keras.solvers.objective import Penalty

SCHEDULES = ("constant", "invscaling", "optimal")


@dataclass(frozen=True)
class Options:
    """The estimators document each of these."""

    model: str = "fm"
    factors: int | None = None
    epochs: int | None = None
    l2: float | Penalty | None = None
    learning_rate: float | None = None
    learning_rate_schedule: str = "constant"
    power_t: float = 0.5
    t0: float = 10.0
    validation_fraction: float | None = None
    monitor: str = "loss"
    batch_size: int | None = None
    shuffle: bool = True
    use_bias: bool = True
    use_linear: bool = True
    init_stddev: float | None = None
    negative_rate: float = 1.0
    model_options: Mapping[str, Any] | None = None
    seed: int = 0
    threads: int = 1
    verbose: bool = False

    def __post_init__(self) -> None:
        for name in ("factors", "epochs", "batch_size", "threads"):
            if getattr(self, name) is not None:
                check_number(
                    name, getattr(self, name), 1, 1024 if name in ("factors", "threads") else np.inf, whole=True
                )
        if self.validation_fraction is not None:
            check_number("validation_fraction", self.validation_fraction, 1e-6, 0.9)
        for name in ("learning_rate", "init_stddev"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1e-9)
        check_number("negative_rate", self.negative_rate, 1e-9, 1)
        check_number("seed", self.seed, 0, whole=True)
        check_number("t0", self.t0, 1e-9)
        if self.learning_rate_schedule not in SCHEDULES:
            raise InputError(f"learning_rate_schedule must be one of {SCHEDULES}, not {self.learning_rate_schedule!r}.")
        if self.monitor not in ("loss", "auc"):
            raise InputError(f"monitor must be 'loss' or 'auc', not {self.monitor!r}.")

    def rate_factor(self, epoch: int) -> float:
        """What the schedule multiplies the learning rate by, in an epoch counted from 0."""
        factors = (1.0, (epoch + 1) ** -self.power_t, self.t0 / (self.t0 + epoch))
        return factors[SCHEDULES.index(self.learning_rate_schedule)]

    def criterion(self, logistic: bool) -> Callable[[np.ndarray, np.ndarray, np.ndarray], float]:
        """From targets, scores and weights to a number that is lower for a better model."""
        if self.monitor == "loss":
            return lambda *rows: metrics.mean_loss(logistic, *rows)
        if not logistic:
            raise InputError("monitor='auc' needs the task 'binary'.")
        return lambda *rows: float(np.nan_to_num(1 - metrics.auc(*rows), nan=0.5))

    def held_out_share(self, rows: int) -> float:
        return self.validation_fraction or min(0.2 if rows < 50_000 else 0.1, 100_000 / rows)

    def say(self, message: str) -> None:
        if self.verbose:
            print(message, file=sys.stderr)
