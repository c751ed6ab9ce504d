"""A model for each class or label, as one Keras model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from fm_keras.core.entries import Entries
from fm_keras.io.atomic import PathLike
from fm_keras.layers.base import Tensor, serializable
from fm_keras.model.config import FORMAT_VERSION, check_version
from fm_keras.model.joined import ForEachClass, ForEachLabel, Joined
from fm_keras.serving.export import export
from fm_keras.tensorflow.feeds import entries_of
from fm_keras.tensorflow.model import FactorizationModel
from fm_keras.tensorflow.saving import save
from fm_keras.training.loop import BATCH_SIZE


class JoinedModel(keras.Model, Joined):
    def __init__(self, members: Sequence[FactorizationModel], class_names: Sequence[str] = ()) -> None:
        super().__init__(name="one_vs_rest" if class_names else "by_label")
        self.members, self.class_names = list(members), tuple(class_names)
        self.built = True

    def serve(self, entries: dict[str, Tensor]) -> Tensor:
        return self.call(entries)

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> np.ndarray:
        """Predictions, with a column for each member."""
        return np.concatenate(list(self.predict_chunks(x)))

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        """Write one `.keras` file. Of several workers, the chief does."""
        if self.members[0].workers.is_chief:
            save(self, filepath, overwrite)

    def export(self, filepath: PathLike) -> None:
        export(self, filepath)

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"format_version": FORMAT_VERSION, "members": members, "class_names": list(self.class_names)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        check_version(config)
        members = [keras.saving.deserialize_keras_object(member) for member in config["members"]]
        return cls(members, config["class_names"])

    def _entries_of(self, x: Any) -> Iterator[Entries]:
        return entries_of(x, self.encoder, steps=None, batch_size=BATCH_SIZE)


@serializable
class OneVsRest(JoinedModel, ForEachClass):
    """The probabilities of its `members`, divided by their sum. It predicts, saves and exports; the members train."""

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        scores = [member.network.with_crosses(member.network.feed(entries)) for member in self.members]
        return ops.softmax(ops.log_sigmoid(ops.concatenate(scores, axis=1)))


@serializable
class ByLabel(JoinedModel, ForEachLabel):
    """A model of its own for each label. It predicts, saves and exports; its `members` train, and explain."""

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        predictions = [member.serve(entries) for member in self.members]
        widest = max((one.dtype for one in predictions), key=lambda dtype: dtype.size)
        return ops.concatenate([ops.cast(one, widest) for one in predictions], axis=1)
