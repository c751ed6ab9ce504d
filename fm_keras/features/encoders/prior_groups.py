"""The parts of an encoder: sets of features that are alike, and so can share the strength of their prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fm_keras.core.errors import InputError

VALUES = "values"  # the other kinds are `buckets`, `slope` and `trend`


@dataclass(frozen=True)
class PriorGroups:
    """A column's own values go by its name, and its other parts by names such as `age:buckets`.

    Attributes:
        of_feature: The number of each feature's part.
    """

    names: list[str]
    kinds: list[str]
    of_feature: np.ndarray

    def scales(self, by_name: Mapping[str, float] | Sequence[tuple[str, float]]) -> np.ndarray:
        """A number for each feature: its part's, or 1."""
        given = dict(by_name)
        if unknown := sorted(given.keys() - set(self.names)):
            raise InputError(f"prior_scales names {unknown[0]!r}, which is not one of: {', '.join(self.names)}")
        return np.array([given.get(name, 1.0) for name in self.names])[self.of_feature]


def group_name(column: str, kind: str) -> str:
    return column if kind == VALUES else f"{column}:{kind}"
