"""A recipe is a function from a `Graph` to the terms of a score. Saved models name theirs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from fm_keras.core.errors import InputError
from fm_keras.layers.base import Tensor
from fm_keras.solvers.objective import Penalty


@dataclass(frozen=True)
class Recipe:
    name: str
    terms: Callable[..., list[Tensor]]
    optimizer: type[keras.optimizers.Optimizer]
    learning_rate: Callable[[int], float] | None  # of the number of fields
    penalty: Penalty | None
    takes_matrix: bool

    @property
    def defaults(self) -> dict[str, Any]:
        """The recipe's own arguments, with their defaults."""
        return {p.name: p.default for p in list(inspect.signature(self.terms).parameters.values())[1:]}

    @property
    def is_compiled(self) -> bool:
        return self.name in ("lr", "fm", "ffm")


RECIPES: dict[str, Recipe] = {}


def find_recipe(name: str) -> Recipe:
    """The recipe of that name, in any letter case and with or without hyphens."""
    for known, recipe in RECIPES.items():
        if known.replace("-", "") == str(name).lower().replace("-", "").replace("_", ""):
            return recipe
    raise InputError(f"There is no model {name!r}. Choose from: {', '.join(RECIPES)}")
