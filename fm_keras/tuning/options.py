"""What a user may fix. Whatever is None is chosen on held-out rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fm_keras.core.errors import InputError, check_number
from fm_keras.modeling import defaults
from fm_keras.solvers.objective import Penalty
from fm_keras.solvers.weights import MAX_FACTORS
from fm_keras.training.meter import Logs

SOLVERS = ("auto", "adagrad", "gibbs")
SCHEDULES = ("constant", "invscaling", "optimal")
MOST_THREADS, MOST_MEMBERS = 1024, 32
LINEAR_SETTINGS = {"prior", "prior_scales", "learning_rate", "epochs"}


@dataclass(frozen=True)
class Options:
    """The estimators document each of these."""

    factors: int | None = None
    epochs: int | None = None
    l2: float | str | Mapping[str, Any] | Penalty | None = None
    learning_rate: float | None = None
    members: int | None = None
    linear_share: float | None = None
    linear_settings: Mapping[str, Any] | None = None
    sampled_share: float | None = None
    match_weight: float | None = None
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
        if self.sampled_share is not None:
            check_number("sampled_share", self.sampled_share, 0, 0.99)
        if self.match_weight is not None:
            check_number("match_weight", self.match_weight, 0)
        if self.solver not in SOLVERS:
            raise InputError(f"solver must be one of {SOLVERS}, not {self.solver!r}.")
        if self.solver == "adagrad" and self.sampled_share:
            raise InputError("sampled_share needs solver='auto'.")
        self._check_linear_settings()
        check_number("negative_rate", self.negative_rate, 1e-9, 1)
        check_number("seed", self.seed, 0, whole=True)
        check_number("t0", self.t0, 1e-9)
        if self.learning_rate_schedule not in SCHEDULES:
            raise InputError(f"learning_rate_schedule must be one of {SCHEDULES}, not {self.learning_rate_schedule!r}.")
        if self.monitor not in ("loss", "auc"):
            raise InputError(f"monitor must be 'loss' or 'auc', not {self.monitor!r}.")

    def _check_linear_settings(self) -> None:
        if not self.linear_settings:
            return
        for one in self.linear_settings.values() if self.has_settings_by_label else [self.linear_settings]:
            wanted = LINEAR_SETTINGS | ({"share"} if self.has_settings_by_label else set())
            if set(one) != wanted:
                raise InputError(f"linear_settings must have the keys {', '.join(sorted(wanted))}.")
            check_number("share", one.get("share", 0), 0, 1)

    @property
    def has_settings_by_label(self) -> bool:
        """Whether `linear_settings` holds those of each label, as a model that shares several has them."""
        return bool(self.linear_settings and all(isinstance(one, Mapping) for one in self.linear_settings.values()))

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
            "linear_settings": self.linear_settings,
            "sampled_share": self.sampled_share,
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
        """One number for `l2`, and the epochs: what libffm takes. Nothing is then averaged, mixed or calibrated."""
        is_mixed = (self.members or 1) > 1 or self.linear_share or self.sampled_share or self.match_weight
        return self.has_plain_l2 and self.epochs is not None and not is_mixed

    def rate_factor(self, epoch: int) -> float:
        """What the schedule multiplies the learning rate by, in an epoch counted from 0."""
        if self.learning_rate_schedule == "invscaling":
            return (epoch + 1) ** -self.power_t
        if self.learning_rate_schedule == "optimal":
            return self.t0 / (self.t0 + epoch)
        return 1.0

    def badness(self, logs: Logs) -> float:
        """How the held-out rows judge an epoch: a positive number that is lower for a better model."""
        if self.monitor == "loss":
            return logs["val_loss"]
        return 0.5 if math.isnan(logs.get("val_auc", math.nan)) else 1 - logs["val_auc"]

    def held_out_share(self, rows: int) -> float:
        usual = defaults.HELD_OUT_SHARE if rows < defaults.MANY_ROWS else defaults.HELD_OUT_SHARE_OF_MANY
        return self.validation_fraction or min(usual, defaults.MOST_HELD_OUT_ROWS / rows)
