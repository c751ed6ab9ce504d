"""Several models that predict as one: a model for each class, or for each label."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.tasks import CLASSES, Task
from fm_keras.diagnostics.batches import entries_of, rows_to_score
from fm_keras.io.atomic import PathLike
from fm_keras.model import layout
from fm_keras.model.arrays import ArrayModel
from fm_keras.model.base import Model, Scorer
from fm_keras.model.ranking import request_scores
from fm_keras.targets.several_labels import SeveralTargets
from fm_keras.targets.target import Target


class Joined:
    """Models that predict together and train apart. They share one encoder, and each gives a column of scores."""

    members: list[Any]
    class_names: Sequence[str] = ()

    @property
    def encoder(self) -> Any:
        return self.members[0].encoder

    @property
    def target(self) -> Target:
        raise NotImplementedError

    @property
    def tasks(self) -> list[Task]:
        """The task of each label. Several classes are one label."""
        return [CLASSES] if self.class_names else [member.task for member in self.members]

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into predictions.

        Args:
            scores: The model's scores for some rows.

        Returns:
            Probabilities or values, of shape `(rows, outputs)`.
        """
        raise NotImplementedError

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        raise NotImplementedError

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        """Keep a regression's scores within its bounds.

        Args:
            scores: The model's scores for some rows.

        Returns:
            The clipped scores. Those of classes are unchanged.
        """
        return np.column_stack([member.bounded(column) for member, column in zip(self.members, scores.T, strict=True)])

    def scorer(self) -> Scorer:
        """Make a function that scores encoded rows. It serves until the weights change.

        Returns:
            A function from entries to their scores, before any sigmoid.
        """
        return _side_by_side([member.scorer() for member in self.members])

    def quick_start_scorer(self) -> Scorer:
        """Make a function that scores encoded rows and is ready at once, for a process that scores only once.

        Returns:
            A function from entries to their scores, before any sigmoid.
        """
        return _side_by_side([member.quick_start_scorer() for member in self.members])

    def score_entries(self, entries: Entries) -> np.ndarray:
        """Score encoded rows.

        Args:
            entries: Encoded rows.

        Returns:
            Their scores before any sigmoid, with a column for each of several outputs.
        """
        return np.column_stack([member.score_entries(entries) for member in self.members])

    def stddev(self, entries: Entries) -> np.ndarray:
        """Estimate each prediction's uncertainty from the posterior samples of a regression.

        Args:
            entries: Encoded rows.

        Returns:
            For each row, the standard deviation of a new target around its prediction.
        """
        return np.column_stack([member.stddev(entries) for member in self.members])

    def predict_chunks(self, x: Any, *, context: Any = None) -> Iterator[np.ndarray]:
        """Predict a chunk at a time, for files whose predictions should not be held in memory.

        Args:
            x: Any kind of table, sparse rows, or a path, a glob or a folder.
            context: The columns that all rows of `x` share, as in `predict`.

        Returns:
            An iterator of arrays of shape `(rows, outputs)`.
        """
        score: Callable[[Any], np.ndarray] = self.scorer()
        if context is not None:
            score = _side_by_side([partial(request_scores, member) for member in self.members])
        for entries in self._entries_of(x) if context is None else rows_to_score(x, self.encoder, context):
            with using_threads(self.members[0].threads):
                predictions = self.predictions(score(entries))
            yield predictions

    def _entries_of(self, x: Any) -> Iterator[Entries]:
        return entries_of(x, self.encoder)


class ForEachClass(Joined):
    """One-vs-rest: each member tells its class from the others, and their probabilities are divided by their sum."""

    @property
    def target(self) -> Target:
        return replace(self.members[0].target, classes=self.class_names)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return CLASSES.predictions(scores)


class ForEachLabel(Joined):
    """Each member predicts a label of its own."""

    @property
    def target(self) -> Target:
        labels = tuple(member.target for member in self.members)
        return SeveralTargets(weight=labels[0].weight, labels=labels)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.hstack([member.predictions(column) for member, column in zip(self.members, scores.T, strict=True)])


class JoinedArrays(Joined):
    """Joined models whose weights are plain arrays."""

    def __init__(self, members: Sequence[ArrayModel], class_names: Sequence[str] = ()) -> None:
        self.members, self.class_names = list(members), tuple(class_names)

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        layout.save_joined([member.to_saved() for member in self.members], self.class_names, filepath, overwrite)


class ArrayOneVsRest(JoinedArrays, ForEachClass):
    """A one-vs-rest model on plain arrays."""


class ArrayByLabel(JoinedArrays, ForEachLabel):
    """A model for each of several labels, on plain arrays."""


def members_of(model: Model | Joined) -> list[Model]:
    """The model of each class or label, or the one model that does it all."""
    return list(model.members) if isinstance(model, Joined) else [model]


def chosen_by(members: Sequence[Model]) -> dict[str, Any]:
    """The options that give these models again. Classes that differ in theirs have them under `blend`."""
    each = [member.state.chosen for member in members]
    return each[0] if all(one == each[0] for one in each) else {"blend": {"classes": each}}


def _side_by_side(scorers: Sequence[Callable[[Any], np.ndarray]]) -> Scorer:
    return lambda entries: np.column_stack([score(entries) for score in scorers])
