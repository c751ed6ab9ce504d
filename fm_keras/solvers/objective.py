"""What training minimises. Every engine is given the same `Objective`."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fm_keras.core.tasks import BINARY, Task


@dataclass(frozen=True)
class Penalty:
    """L2 regularisation of the vectors and of the linear weights, to give as `l2` to a builder or an estimator.

    A feature that occurs n times pays `l2 + prior / n` in each row that holds it. So `l2` weighs most on frequent
    features, as in libffm, and `prior` on all alike, as a Gaussian prior does.

    Args:
        l2: The penalty on a vector in each row that uses it.
        prior: The penalty that every vector pays once an epoch.
        linear_l2: The penalty on a linear weight in each row that uses it.
        linear_prior: The penalty that every linear weight pays once an epoch.
        prior_scales: Factors on both priors for some groups of features, such as `{"user": 0.1, "age:buckets": 20}`.
    """

    l2: float = 0.0
    prior: float = 0.0
    linear_l2: float = 0.0
    linear_prior: float = 0.0
    prior_scales: Any = ()  # given as a dict, and kept as its items, which cannot change

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior_scales", tuple(dict(self.prior_scales).items()))

    def as_data(self) -> dict[str, Any]:
        """Turn the penalty into plain values, as for JSON.

        Returns:
            A dict of its arguments that are not zero.
        """
        arguments = vars(self) | {"prior_scales": dict(self.prior_scales)}
        return {name: value for name, value in arguments.items() if value}

    def scaled(self, factor: float) -> "Penalty":
        """Make the vectors' penalty stronger or weaker, or the linear one if the vectors have none.

        Args:
            factor: What that penalty is multiplied by.

        Returns:
            A new `Penalty`.
        """
        if self.l2 or self.prior:
            return replace(self, l2=self.l2 * factor, prior=self.prior * factor)
        return replace(self, linear_l2=self.linear_l2 * factor, linear_prior=self.linear_prior * factor)


@dataclass(frozen=True)
class Scaling:
    """A regression's score is `center + unit * (the sum of the model's terms)`, which keeps that sum near 1.

    Both are numbers, or with several labels tuples that hold one for each.
    """

    unit: Any = 1.0
    center: Any = 0.0

    @property
    def changes_nothing(self) -> bool:
        return bool(np.all(np.equal(self.unit, 1)) and not np.any(self.center))

    def of_label(self, position: int) -> "Scaling":
        """The scaling of the label at this position, among several."""
        return Scaling(self.unit[position], self.center[position])

    def sums(self, scores: np.ndarray) -> np.ndarray:
        """Scores or targets in the model's own unit, which undoes `scores`."""
        return (scores - np.asarray(self.center)) / np.asarray(self.unit)

    def scores(self, sums: np.ndarray) -> np.ndarray:
        """The scores for sums of terms. They are float64 if there is a center, beside which float32 would round."""
        scores = sums * np.float32(self.unit)
        return scores.astype(np.float64) + self.center if np.any(self.center) else scores


@dataclass(frozen=True)
class Objective:
    """The sum over the rows of weight * loss + penalty, and which terms may change.

    Attributes:
        offset: Added to every score in training, for negatives that were left out of the data.
        weight_scale: Multiplies every row's weight.
        prior_scales: What the penalty's priors are multiplied by, for each feature.
    """

    task: Task = BINARY
    penalty: Penalty = Penalty()
    use_bias: bool = True
    use_linear: bool = True
    offset: float = 0.0
    weight_scale: float = 1.0
    scaling: Scaling = Scaling()
    prior_scales: np.ndarray | float = field(default=1.0, compare=False, repr=False)

    def with_fixed_linear_part(self) -> "Objective":
        return replace(self, use_bias=False, use_linear=False)
