"""Several classes as one Keras model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from fm_keras.io.atomic import PathLike
from fm_keras.layers.base import Tensor, serializable
from fm_keras.modeling.defaults import BATCH_SIZE
from fm_keras.modeling.description import FORMAT_VERSION, check_version
from fm_keras.serving.export import export
from fm_keras.tensorflow.feeds import entries_of
from fm_keras.tensorflow.model import FactorizationModel
from fm_keras.tensorflow.saving import save
from fm_keras.training.one_vs_rest import class_probabilities


@serializable
class OneVsRest(keras.Model):
    """The members' probabilities, divided by their sum. It predicts, saves and exports; the members train."""

    def __init__(self, members: Sequence[FactorizationModel], class_names: Sequence[str]) -> None:
        super().__init__(name="one_vs_rest")
        self.members, self.class_names = list(members), tuple(class_names)
        self.built = True

    @property
    def encoder(self) -> Any:
        return self.members[0].encoder

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        scores = [member.network.scorer(member.network.feed(entries)) for member in self.members]
        return ops.softmax(ops.log_sigmoid(ops.concatenate(scores, axis=1)))

    serve = call

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = "auto") -> np.ndarray:
        """Probabilities, of shape `(rows, classes)`."""
        return np.concatenate(list(self.predict_chunks(x)))

    def predict_chunks(self, x: Any) -> Iterator[np.ndarray]:
        scorers = [member.scorer() for member in self.members]
        for entries in entries_of(x, self.encoder, steps=None, batch_size=BATCH_SIZE):
            yield class_probabilities(scorers, entries)

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        save(self, filepath, overwrite)

    def export(self, filepath: PathLike) -> None:
        export(self, filepath)

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"format_version": FORMAT_VERSION, "members": members, "class_names": list(self.class_names)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> OneVsRest:
        check_version(config)
        members = [keras.saving.deserialize_keras_object(member) for member in config["members"]]
        return cls(members, config["class_names"])
