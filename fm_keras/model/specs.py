"""Model specs: what is known of each kind of model before one is built. `fk.builder` adds to LR, FM and FFM."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from fm_keras.core.errors import InputError
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.sparse import MatrixEncoder
from fm_keras.model.kernels import FFMKernel, FMKernel, Kernel
from fm_keras.solvers.objective import Penalty
from fm_keras.targets.several_labels import SeveralTargets
from fm_keras.targets.target import Target

# Every entry of a row takes a step at once, so the rate is divided by the row's length, up to a limit.
ROW_ADAGRAD_RATE, MOST_ROW_ADAGRAD_RATE = 0.8, 0.2
ADAM_RATE, MOST_ADAM_RATE = 0.1, 0.01
WIDE_MATRIX_ROW_LENGTH = 10  # a wide matrix does not tell how many entries its rows have, and is taken to be sparse
L2_BY_TASK = {"binary": 2e-3, "regression": 0.03}  # the squared error is steeper than the log loss
ADAM_PRIOR = 3.0  # Adam's steps do not shrink with the penalty, so it needs less than the solver's one for each field
DEEP_PENALTY = Penalty(l2=2e-3, prior=30, linear_prior=5)  # batch norm, or any weight on the pairs, undoes less
FIRM_PENALTY = Penalty(l2=1e-3, prior=100, linear_prior=100)  # for a network with little dropout

Labels = Literal["separate", "shared", "funnel"]


@dataclass(frozen=True)
class ModelSpec:
    """A kind of model.

    Attributes:
        name: What the estimators and `--model` call it. Saved models name theirs.
        arguments: The builder's own arguments, with their defaults.
        kernel: Set if the compiled solver can train and score it.
        learning_rate: From a number of fields to its learning rate, where the usual one does not suit it.
        penalty: Its L2 penalty, where the usual one does not suit it.
        takes_matrix: Given a width, the Keras model's input is the matrix itself rather than entries.
        wants_history: Automatic training warns if the table has no history column.
        labels: With several, it is `separate` models, or one whose vectors are `shared`, perhaps in a `funnel`.
    """

    name: str
    arguments: Mapping[str, Any]
    kernel: Kernel | None = None
    learning_rate: Callable[[int], float] | None = None
    penalty: Penalty | None = None
    takes_matrix: bool = False
    wants_history: bool = False
    labels: Labels = "separate"

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """All of the builder's own arguments, so that a saved model does not depend on later defaults."""
        for name in given:
            if name not in self.arguments:
                own = ", ".join(self.arguments) or "none"
                raise InputError(f"The model {self.name!r} has no option {name!r}. Its own are: {own}")
        return {**self.arguments, **given}

    def suited(self, target: Target) -> Target:
        """The target as this kind of model reads it."""
        return replace(target, in_order=self.labels == "funnel") if isinstance(target, SeveralTargets) else target

    def default_rate(self, encoder: Encoder) -> float:
        """The builder's learning rate, which is lower for longer rows."""
        length = _row_length(encoder)
        if self.learning_rate is not None:
            return self.learning_rate(length)
        if self.kernel is None:
            return adam_rate(length)
        # The sum of x^2, with a logarithm taken to be about 3. Logarithms share their sign, so their steps also add up.
        logs = sum(column.role == "log" for column in getattr(encoder, "columns_", ()))
        squared_length = length + logs * (7 + logs)
        return min(ROW_ADAGRAD_RATE / squared_length, MOST_ROW_ADAGRAD_RATE)

    def default_penalty(self, encoder: Encoder, task: str) -> Penalty:
        """The builder's penalty. The more pairs a row has, the less each may weigh."""
        if self.penalty is not None:
            return self.penalty
        length = _row_length(encoder)
        prior = length * self.kernel.prior_per_field if self.kernel else ADAM_PRIOR
        return Penalty(l2=L2_BY_TASK[task], prior=prior, linear_prior=max(length / 2, 1.0))


LR = ModelSpec("lr", {}, Kernel(), takes_matrix=True)
FM = ModelSpec("fm", {"factors": 16}, FMKernel(), takes_matrix=True)
FFM = ModelSpec("ffm", {"factors": 4, "field_groups": None}, FFMKernel())
SPECS: dict[str, ModelSpec] = {spec.name: spec for spec in (LR, FM, FFM)}


def adam_rate(row_length: int) -> float:
    """The usual learning rate of Adam for rows of this many entries."""
    return min(ADAM_RATE / row_length, MOST_ADAM_RATE)


def known_spec(name: str) -> ModelSpec | None:
    """The model spec of that name, in any letter case and with or without hyphens, or None if there is none."""
    if name in SPECS:
        return SPECS[name]
    return next((spec for spec in SPECS.values() if _plain(spec.name) == _plain(name)), None)


def find_spec(name: str) -> ModelSpec:
    if (spec := known_spec(name)) is None:
        raise InputError(f"There is no model {name!r}. Choose from: {', '.join(SPECS)}")
    return spec


def _plain(name: str) -> str:
    return str(name).lower().replace("-", "").replace("_", "")


def _row_length(encoder: Encoder) -> int:
    """The rough number of entries in a row."""
    is_wide_matrix = isinstance(encoder, MatrixEncoder) and encoder.n_fields == 1
    return WIDE_MATRIX_ROW_LENGTH if is_wide_matrix else encoder.n_fields
