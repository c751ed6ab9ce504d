"""A family of models, and the line search for its hyperparameters."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from fm_keras.core.progress import progress_bar
from fm_keras.training.metrics import Logs
from fm_keras.tuning.job import Job
from fm_keras.tuning.linear_stage import LinearStage
from fm_keras.tuning.plan import Hyperparameters, Plan
from fm_keras.tuning.result import Result
from fm_keras.tuning.validation import Parts, Validator

Step = tuple[str, float]  # a hyperparameter, and the factor by which it is raised and lowered


class Trial(NamedTuple):
    """The outcome of training with some hyperparameters, whose `epochs` is now the best number.

    Attributes:
        parts: For each label, what the model adds to the linear part's validation scores.
        history: The logs of every epoch that ran.
    """

    hyperparameters: Hyperparameters
    parts: Sequence[Parts]
    history: Sequence[Logs]


class Family(Protocol):
    """What the pipeline needs from a kind of model.

    Attributes:
        first: The hyperparameters to start from, with any that the user gave.
        steps: The hyperparameters that the line search tries, in their order, each with its factor.
        most_trials: How many trials the search can afford.
        tries_without_crosses: Whether it can afford one more trial, on a linear part without crosses.
        fixed_weights: The blend's weights that this kind of model cannot change, where its own part counts at all.
    """

    first: Hyperparameters
    steps: Sequence[Step]
    most_trials: int
    tries_without_crosses: bool
    fixed_weights: dict[str, float]

    def trials(
        self, job: Job, stages: Sequence[LinearStage], validators: Sequence[Validator]
    ) -> Callable[[Iterable[Hyperparameters]], Iterable[Trial]]:
        """A function from hyperparameters to their trials, each trained on what the linear stages leave."""

    def refit(self, job: Job, stages: Sequence[LinearStage], plan: Plan) -> Result:
        """Train the final model on all rows as planned, and return its result."""


def line_search(
    family: Family,
    try_each: Callable[[Iterable[Hyperparameters]], Iterable[Trial]],
    is_gain: Callable[[Trial, Trial], bool],
    first: Trial | None = None,
) -> Trial:
    """The best trial of a coordinate line search, which steps each hyperparameter up or down while that is a gain.

    `first` is the trial of the family's first hyperparameters, if that has already run.
    """
    at, tried = family.first, {family.first}
    with progress_bar("Choosing the hyperparameters", "trials") as bar:
        (best,) = [first] if first else try_each([at])
        for name, factor in family.steps:
            factors = [factor, 1 / factor]
            while factors and len(tried) < family.most_trials:
                candidates = {one: at.multiplied(name, one) for one in factors if at.multiplied(name, one) not in tried}
                factors = []
                for (one, candidate), trial in zip(candidates.items(), try_each(candidates.values()), strict=True):
                    tried.add(candidate)
                    bar.update()
                    if is_gain(best, trial):
                        at, best, factors = candidate, trial, [one]
                        break
    return best
