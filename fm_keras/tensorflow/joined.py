"""A model for each class or label, as one Keras model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from fm_keras.core.entries import Entries
from fm_keras.distributed.workers import Workers, outside_scope
from fm_keras.io.atomic import PathLike
from fm_keras.layers.base import Tensor, serializable
from fm_keras.model.config import FORMAT_VERSION, check_version
from fm_keras.model.joined import ForEachClass, ForEachLabel, Joined
from fm_keras.serving.export import export
from fm_keras.tensorflow.feeds import entries_of
from fm_keras.tensorflow.model import FactorizationModel
from fm_keras.tensorflow.network import GraphScorer, Network
from fm_keras.tensorflow.saving import save
from fm_keras.training.loop import BATCH_SIZE


class JoinedModel(keras.Model, Joined):
    """Several models that share an encoder, as one Keras model with an output for each."""

    def __init__(self, members: Sequence[FactorizationModel], class_names: Sequence[str] = ()) -> None:
        super().__init__(name="one_vs_rest" if class_names else "by_label")
        self.members, self.class_names = list(members), tuple(class_names)
        self.built = True

    @property
    def workers(self) -> Workers:
        """The workers that trained the members."""
        return self.members[0].workers

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        return self.serve(entries)

    def serve(self, entries: dict[str, Tensor], score: GraphScorer = Network.whole_scores) -> Tensor:
        """Predict with graph ops, as the export does.

        Args:
            entries: The padded `ids`, `fields` and `values` of a batch.
            score: Gives a network's scores for the entries. The signature `rank` has a quicker way.

        Returns:
            A `(batch, members)` tensor.
        """
        return self._joined(entries, score)

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = "auto", context: Any = None) -> np.ndarray:
        """Predict with every member.

        Args:
            x: Rows in any form that `FactorizationModel.predict` takes.
            batch_size: Ignored. It is there for Keras's signature.
            verbose: Ignored. It is there for Keras's signature.
            context: A dict, or a table of one row, with the columns that all rows of `x` share and so leave out. It is
                encoded once, and scored once where the model allows.

        Returns:
            Probabilities or values, of shape `(rows, members)`.
        """
        return np.concatenate(list(self.predict_chunks(x, context=context)))

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        """Write all members to one `.keras` file, whole or not at all. Of several workers, only the chief does.

        Args:
            filepath: A local path that ends in `.keras`.
            overwrite: Whether an existing file may be replaced.
        """
        save(self, filepath, overwrite)

    @outside_scope
    def export(self, filepath: PathLike, item_columns: Sequence[str] | None = None) -> None:
        """Write a SavedModel that takes raw column values, after checking its scores against the model's.

        Of several workers, only the chief writes.

        Args:
            filepath: A local folder that is new or empty, such as `serving/1`.
            item_columns: The columns that differ between a request's candidates. They add the signature `rank`.
        """
        if self.workers.is_chief:
            export(self, filepath, item_columns)

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"format_version": FORMAT_VERSION, "members": members, "class_names": list(self.class_names)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        check_version(config)
        members = [keras.saving.deserialize_keras_object(member) for member in config["members"]]
        return cls(members, config["class_names"])

    def _joined(self, entries: dict[str, Tensor], score: GraphScorer) -> Tensor:
        raise NotImplementedError

    def _entries_of(self, x: Any) -> Iterator[Entries]:
        return entries_of(x, self.encoder, steps=None, batch_size=BATCH_SIZE)


@serializable
class OneVsRest(JoinedModel, ForEachClass):
    """A one-vs-rest classifier, whose probabilities are those of its members divided by their sum.

    It predicts, saves and exports. To train or to explain, use its `members`.

    Args:
        members: For each class, a model that tells it from the rest. They share one encoder.
        class_names: The classes, in the order of the members.
    """

    def _joined(self, entries: dict[str, Tensor], score: GraphScorer) -> Tensor:
        scores = [score(member.network, entries) for member in self.members]
        return ops.softmax(ops.log_sigmoid(ops.concatenate(scores, axis=1)))


@serializable
class ByLabel(JoinedModel, ForEachLabel):
    """A model for several labels that consists of a separate model for each.

    It predicts, saves and exports. To train or to explain, use its `members`.

    Args:
        members: The model of each label. They share one encoder.
        class_names: Left empty, since each member has classes of its own.
    """

    def _joined(self, entries: dict[str, Tensor], score: GraphScorer) -> Tensor:
        predictions = [member.serve(entries, score) for member in self.members]
        widest = max((one.dtype for one in predictions), key=lambda dtype: dtype.size)
        return ops.concatenate([ops.cast(one, widest) for one in predictions], axis=1)
