"""What a user may fix. Whatever is None is chosen on held-out rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fm_keras.core.errors import InputError, check_number
from fm_keras.solvers.objective import Penalty
from fm_keras.solvers.weights import MAX_FACTORS
from fm_keras.training.metrics import Logs

SOLVERS = ("auto", "adagrad", "gibbs")
SCHEDULES = ("constant", "invscaling", "optimal")
MOST_THREADS, MOST_MEMBERS = 1024, 32
LOSSES = (None, "squared_error", "poisson")


@dataclass(frozen=True)
class Options:
    """The estimators document each of these."""

    factors: int | None = None
    epochs: int | None = None
    l2: float | str | Mapping[str, Any] | Penalty | None = None
    learning_rate: float | None = None
    members: int | None = None
    linear_share: float | None = None
    crosses: str | bool | Sequence[Sequence[str]] | None = None
    blend: Mapping[str, Any] | None = None
    loss: str | None = None
    solver: str = "auto"
    implicit: Sequence[str] | None = None
    time: str | bool | None = None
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
    callbacks: Sequence[Any] | None = None
    force: bool = False
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        largest = {"factors": MAX_FACTORS, "epochs": math.inf, "batch_size": math.inf, "threads": MOST_THREADS}
        largest["members"] = MOST_MEMBERS
        for name, high in largest.items():
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, high, whole=True)
        if self.validation_fraction is not None:
            check_number("validation_fraction", self.validation_fraction, 1e-6, 0.9)
        for name in ("learning_rate", "init_stddev"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1e-9)
        if self.linear_share is not None:
            check_number("linear_share", self.linear_share, 0, 1)
        if self.solver not in SOLVERS:
            raise InputError(f"solver must be one of {SOLVERS}, not {self.solver!r}.")
        if self.loss not in LOSSES:
            raise InputError(f"loss must be one of {LOSSES[1:]}, not {self.loss!r}.")
        self._check_crosses()
        check_number("negative_rate", self.negative_rate, 1e-9, 1)
        check_number("seed", self.seed, 0, whole=True)
        check_number("t0", self.t0, 1e-9)
        if self.learning_rate_schedule not in SCHEDULES:
            raise InputError(f"learning_rate_schedule must be one of {SCHEDULES}, not {self.learning_rate_schedule!r}.")
        if self.monitor not in ("loss", "auc"):
            raise InputError(f"monitor must be 'loss' or 'auc', not {self.monitor!r}.")

    def _check_crosses(self) -> None:
        def is_cross(names: Any) -> bool:
            return isinstance(names, list | tuple) and len(set(map(str, names))) == len(names) > 1

        is_list = isinstance(self.crosses, list | tuple) and all(map(is_cross, self.crosses))
        if not (is_list or self.crosses is None or self.crosses is False or self.crosses == "auto"):
            raise InputError(
                f"crosses must be 'auto', False, or a list such as [('user', 'item')], with two or more different "
                f"columns in each, not {self.crosses!r}."
            )

    @property
    def sets_steps(self) -> bool:
        """Whether the user has said anything about the optimizer's steps, or wants to watch them."""
        return bool(self.epochs or self.learning_rate or self.callbacks or self.learning_rate_schedule != "constant")

    @property
    def has_plain_l2(self) -> bool:
        return self.l2 is not None and not isinstance(self.l2, Penalty | Mapping | str)

    @property
    def settings_of_adagrad(self) -> list[str]:
        """Those that are given, and that mean nothing to the sampler."""
        is_given = {
            "l2": self.l2 is not None,
            "learning_rate": self.learning_rate,
            "learning_rate_schedule": self.learning_rate_schedule != "constant",
            "init_stddev": self.init_stddev,
            "members": (self.members or 1) > 1,
            "linear_share": self.linear_share not in (None, 0, 1),
            "crosses": self.crosses,
            "blend": self.blend,
            "loss": self.loss == "poisson",
            "monitor": self.monitor != "loss",
            "batch_size": self.batch_size,
            "shuffle": not self.shuffle,
            "use_bias": not self.use_bias,
            "use_linear": not self.use_linear,
            "callbacks": self.callbacks,
        }
        return [name for name, given in is_given.items() if given]

    @property
    def asks_for_plain_fit(self) -> bool:
        """One number for `l2`, and the epochs: what libffm takes. Nothing is then averaged or blended."""
        is_mixed = (self.members or 1) > 1 or self.linear_share or self.blend or self.crosses
        return self.has_plain_l2 and self.epochs is not None and not is_mixed

    def rate_factor(self, epoch: int) -> float:
        """What the schedule multiplies the learning rate by, in an epoch counted from 0."""
        if self.learning_rate_schedule == "invscaling":
            return (epoch + 1) ** -self.power_t
        if self.learning_rate_schedule == "optimal":
            return self.t0 / (self.t0 + epoch)
        return 1.0

    def validation_loss(self, logs: Logs) -> float:
        """How the held-out rows judge an epoch: a positive number that is lower for a better model."""
        if self.monitor == "loss":
            return logs["val_loss"]
        return 0.5 if math.isnan(logs.get("val_auc", math.nan)) else 1 - logs["val_auc"]
