"""What training minimises, and where it starts."""

import math
from dataclasses import dataclass, replace

from fm_keras.data.dataset import Summary


@dataclass(frozen=True)
class Penalty:
    """L2 on the vectors and on the linear weights.

    A feature that occurs n times pays `l2 + prior / n` in each row that holds it. So `l2` weighs
    most on frequent features, as in libffm, and `prior` on all alike, as a Gaussian prior does.
    """

    l2: float = 0.0
    prior: float = 0.0
    linear_l2: float = 0.0
    linear_prior: float = 0.0

    @property
    def regularises_vectors(self) -> bool:
        return bool(self.l2 or self.prior)

    def scaled(self, factor: float) -> "Penalty":
        """With the vectors' penalty multiplied, or the linear one for a model that has no other."""
        names = ("l2", "prior") if self.regularises_vectors else ("linear_l2", "linear_prior")
        return replace(self, **{name: getattr(self, name) * factor for name in names})


@dataclass(frozen=True)
class Objective:
    """What a pass over the rows minimises, and which terms may change."""

    logistic: bool = True
    penalty: Penalty = Penalty()
    use_bias: bool = True
    use_linear: bool = True
    offset: float = 0.0  # added to every score
    weight_scale: float = 1.0  # multiplies every row's weight


def mean_score(logistic: bool, summary: Summary) -> float:
    """The best constant score."""
    if not logistic:
        return summary.mean
    rate = min(max(summary.mean, 1e-6), 1 - 1e-6)
    return math.log(rate / (1 - rate))


def unit_of(summary: Summary) -> float:
    """The power of two nearest to the spread of a regression's targets. For ratings that is 1."""
    return 2.0 ** round(math.log2(summary.spread)) if summary.spread > 1e-6 * abs(summary.mean) else 1.0
