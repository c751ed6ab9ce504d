"""What a user may fix in a training. Whatever is None is chosen on the validation set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fm_keras.core.errors import InputError, check_number
from fm_keras.core.tasks import REGRESSION, TASK_OF_LOSS
from fm_keras.solvers.objective import Penalty
from fm_keras.solvers.weights import MAX_FACTORS
from fm_keras.training.metrics import Logs

CHOICES = {  # what each option that is a word may be, beside its default
    "solver": ("auto", "adagrad", "gibbs"),
    "loss": tuple(TASK_OF_LOSS),
    "learning_rate_schedule": ("constant", "invscaling", "optimal"),
    "monitor": ("loss", "auc"),
}
MOST_THREADS, MOST_MEMBERS = 1024, 32  # more can only be a mistake


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingArguments:
    """The arguments that the estimators share with `Options`, unchecked. `FMEstimator` documents each."""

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
    threads: int | None = None


@dataclass(kw_only=True)
class Options(TrainingArguments):
    """The checked arguments of one training.

    Attributes:
        force: In an update, also learn labels that look impossible.
    """

    seed: int = 0
    force: bool = False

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
        check_number("negative_rate", self.negative_rate, 1e-9, 1)
        check_number("seed", self.seed, 0, whole=True)
        check_number("t0", self.t0, 1e-9)
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (*choices, getattr(TrainingArguments, name)):
                raise InputError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        self._check_crosses()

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
    def link(self) -> str | None:
        """The link of the chosen loss, as a model's `Settings` hold it: None for the usual one."""
        task = TASK_OF_LOSS[self.loss] if self.loss else REGRESSION
        return None if task is REGRESSION else task.link

    @property
    def sets_steps(self) -> bool:
        """Whether the user has said anything about the optimizer's steps, or wants to watch them."""
        return bool(self.epochs or self.learning_rate or self.callbacks or self.learning_rate_schedule != "constant")

    @property
    def has_plain_l2(self) -> bool:
        """Whether `l2` is one number, for all weights alike."""
        return self.l2 is not None and not isinstance(self.l2, Penalty | Mapping | str)

    @property
    def settings_of_adagrad(self) -> list[str]:
        """The names of the given options that mean nothing to the Gibbs sampler."""
        names = "l2 learning_rate learning_rate_schedule init_stddev monitor batch_size shuffle use_bias use_linear"
        is_given = {name: getattr(self, name) != getattr(TrainingArguments, name) for name in names.split()}
        is_given |= {
            "members": (self.members or 1) > 1,
            "linear_share": self.linear_share not in (None, 0, 1),
            "crosses": self.crosses,
            "blend": self.blend,
            "loss": self.link,
            "callbacks": self.callbacks,
        }
        return [name for name, given in is_given.items() if given]

    @property
    def asks_for_plain_fit(self) -> bool:
        """Whether one number for `l2` and the epochs are given, as libffm takes them. Nothing is then tuned."""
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
        """The validation loss in an epoch's logs, or 1 less the AUC if that is monitored."""
        if self.monitor == "loss":
            return logs["val_loss"]
        return 0.5 if math.isnan(logs.get("val_auc", math.nan)) else 1 - logs["val_auc"]
