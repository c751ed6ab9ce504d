"""All that the search decides, as plain values. With the same rows and seed, a plan gives the same model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from fm_keras.core.errors import InputError
from fm_keras.solvers.objective import Penalty


@dataclass(frozen=True)
class Hyperparameters:
    """The hyperparameters of the vectors or a deep model. `epochs` is None until early stopping has chosen it."""

    penalty: Penalty
    learning_rate: float
    epochs: int | None

    def multiplied(self, name: str, factor: float) -> Hyperparameters:
        """A copy with one hyperparameter multiplied: `learning_rate`, the whole `penalty`, or one of its fields."""
        if name == "learning_rate":
            return replace(self, learning_rate=rounded(self.learning_rate * factor))
        if name == "penalty":
            return replace(self, penalty=self.penalty.scaled(factor))
        return replace(self, penalty=replace(self.penalty, **{name: rounded(getattr(self.penalty, name) * factor)}))


@dataclass(frozen=True)
class Blend:
    """How one label's linear part is made, and how much each part of its score counts.

    Attributes:
        counts: Whether how common a value is has a weight.
        trend: How many of the time's resolutions, from the coarsest, hold for later rows. None is all.
        linear: The weight of the linear part.
        vectors: The weight of what the vectors or the network add to it.
        match: The weight of finding the candidate in its history.
        outcomes: Each outcome table, as the levels that it is `of` and its `weights`.
    """

    counts: bool = True
    trend: int | None = None
    intercept: float = 0.0
    linear: float = 1.0
    vectors: float = 1.0
    match: float = 0.0
    outcomes: Sequence[Mapping[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """The hyperparameters, the crosses by the names of their levels, and a blend for each label."""

    hyperparameters: Hyperparameters
    crosses: Sequence[Sequence[str]]
    blends: Sequence[Blend]

    @property
    def is_linear(self) -> bool:
        """Whether the linear part is all that counts."""
        return not any(blend.vectors for blend in self.blends)

    def blends_as_data(self) -> dict[str, Any]:
        """The blends as plain data, which the option `blend` takes."""
        each = [asdict(blend) for blend in self.blends]
        return each[0] if len(each) == 1 else {"labels": each}


def blends_from_data(data: Mapping[str, Any], labels: int) -> list[Blend]:
    """The blend of each label, from what `Plan.blends_as_data` gave."""
    try:
        blends = [Blend(**one) for one in data.get("labels", [data])]
    except (TypeError, AttributeError):
        blends = []
    if len(blends) != labels:
        raise InputError("blend must be as chosen_ has it, for a model of the same kind and with the same labels.")
    return blends


def rounded(number: float) -> float:
    """The number with four significant digits, so that a plan reads well and survives being printed."""
    return float(f"{number:.4g}")
