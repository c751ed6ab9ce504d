"""Several models that predict as one: a model for each class, or for each label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.tasks import CLASSES
from fm_keras.diagnostics.batches import entries_of
from fm_keras.io.atomic import PathLike
from fm_keras.model import layout
from fm_keras.model.arrays import ArrayModel
from fm_keras.model.base import Scorer
from fm_keras.targets.several_labels import SeveralTargets
from fm_keras.targets.target import Target


class Joined:
    """It predicts, and its members train. They share one encoder, and each gives a column of scores."""

    members: list[Any]
    class_names: Sequence[str] = ()

    @property
    def encoder(self) -> Any:
        return self.members[0].encoder

    @property
    def target(self) -> Target:
        raise NotImplementedError

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        return np.column_stack([member.bounded(column) for member, column in zip(self.members, scores.T, strict=True)])

    def scorer(self) -> Scorer:
        return _side_by_side([member.scorer() for member in self.members])

    def quick_start_scorer(self) -> Scorer:
        return _side_by_side([member.quick_start_scorer() for member in self.members])

    def score_entries(self, entries: Entries) -> np.ndarray:
        return np.column_stack([member.score_entries(entries) for member in self.members])

    def stddev(self, entries: Entries) -> np.ndarray:
        return np.column_stack([member.stddev(entries) for member in self.members])

    def predict_chunks(self, x: Any) -> Iterator[np.ndarray]:
        score = self.scorer()
        for entries in self._entries_of(x):
            with using_threads(self.members[0].threads):
                predictions = self.predictions(score(entries))
            yield predictions

    def _entries_of(self, x: Any) -> Iterator[Entries]:
        return entries_of(x, self.encoder)


class ForEachClass(Joined):
    """Each member tells its class from the rest. Their probabilities are divided by their sum."""

    @property
    def target(self) -> Target:
        return replace(self.members[0].target, classes=self.class_names)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return CLASSES.predictions(scores)


class ForEachLabel(Joined):
    @property
    def target(self) -> Target:
        labels = tuple(member.target for member in self.members)
        return SeveralTargets(weight=labels[0].weight, labels=labels)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.hstack([member.predictions(column) for member, column in zip(self.members, scores.T, strict=True)])


class JoinedArrays(Joined):
    def __init__(self, members: Sequence[ArrayModel], class_names: Sequence[str] = ()) -> None:
        self.members, self.class_names = list(members), tuple(class_names)

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        layout.save_joined([member.to_saved() for member in self.members], self.class_names, filepath, overwrite)


class ArrayOneVsRest(JoinedArrays, ForEachClass):
    pass


class ArrayByLabel(JoinedArrays, ForEachLabel):
    pass


def chosen_by(members: Sequence[Any]) -> dict[str, Any]:
    """The options that give one model again, or the models of several classes."""
    each = [member.state.chosen for member in members]
    return {"blend": {"classes": each}} if len(each) > 1 and all(each) else each[0]


def _side_by_side(scorers: Sequence[Scorer]) -> Scorer:
    return lambda entries: np.column_stack([score(entries) for score in scorers])
