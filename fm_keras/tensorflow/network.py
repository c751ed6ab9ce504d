"""The parts of a Keras model that training, serving and explaining work on."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.entries import Entries
from fm_keras.layers.base import Tensor
from fm_keras.layers.scale import Scale
from fm_keras.layers.tables import FeatureTable, read_rows_with, scaled_rows, sum_by_field
from fm_keras.solvers.objective import Scaling
from fm_keras.tensorflow.output import Activation
from fm_keras.tensorflow.tracing import BATCH, COLUMN, trace

ENTRIES_PER_BATCH = 1 << 16


class Network:
    """A model is `output(with_crosses(entries))`. Keras does not track this object, so no file holds it.

    Attributes:
        scorer: The score without any crosses, which is what trains. `cross_lookup` is their layer.
        linear: The layer with the bias and the linear weights, if there is one.
        tables: The layers that hold a vector for each feature.
        cross: The last layer with weights before the terms are summed. In a pairwise model it makes the pairs.
        scale: A regression's unit.
        tower_shares: With several labels, how much each one's tower counts.
        by_row: The spec of a batch's targets or scores: a vector, or with several labels a matrix.
        trainable_as_built: Positions in the model's weights.
        optimized: Likewise, while a model is loaded: the weights for which its saved optimizer has state.
    """

    def __init__(self, model: keras.Model) -> None:
        self.output: Activation = model.layers[-1]
        named = {layer.name: layer for layer in model.layers}
        self.cross_lookup: Any = named.get("crosses")
        self.scorer = self.with_crosses = keras.Model(model.input, self.output.input)
        if self.cross_lookup is not None:
            self.scorer = keras.Model(model.input, named["with_crosses"].input[0])
        self.linear: Any = named.get("linear")
        self.tables = [layer for layer in model.layers if isinstance(layer, FeatureTable) and layer is not self.linear]
        scales = {layer.name: layer for layer in model.layers if isinstance(layer, Scale)}
        self.scale, self.tower_shares = scales.get("scale"), scales.get("tower_shares")
        labels = len(self.output.config.settings.target.names)
        self.has_several_labels = labels > 0
        self.by_row = tf.TensorSpec((None, labels), tf.float32) if labels else COLUMN
        self.cross: Any = next((layer for layer in reversed(model.layers) if self._has_terms(layer)), None)
        self.n_fields = self.output.config.encoder.n_fields
        self.trainable_as_built = [position for position, weight in enumerate(model.weights) if weight.trainable]
        self.optimized: list[int] | None = None
        self._graphs: dict[Any, Any] = {}

    @property
    def scaling(self) -> Scaling:
        if self.scale is None or self.output.center is None:
            return Scaling()
        unit, center = self.scale.factor.numpy().tolist(), self.output.center.numpy().tolist()
        return Scaling(tuple(unit), tuple(center)) if isinstance(unit, list) else Scaling(unit, center)

    @scaling.setter
    def scaling(self, scaling: Scaling) -> None:
        if self.scale is not None and self.output.center is not None:
            self.scale.factor.assign(np.float32(scaling.unit))
            self.output.center.assign(np.float64(scaling.center))

    def cached(self, key: Any, make: Callable[[], Any]) -> Any:
        """What `make` returns, kept until `forget_graphs`, since tracing a graph takes a second."""
        if key not in self._graphs:
            self._graphs[key] = make()
        return self._graphs[key]

    def forget_graphs(self) -> None:
        self._graphs.clear()

    def feed(self, batch: dict[str, Tensor]) -> Any:
        """The scorer's input for padded entries: themselves, or for `FM(n)` a sparse matrix."""
        config = self.output.config
        if not config.input_is_matrix:
            return batch
        places = tf.where(batch["values"] != 0)
        columns = tf.cast(tf.gather_nd(batch["ids"], places), tf.int64)
        shape = [tf.shape(batch["ids"], tf.int64)[0], config.encoder.n_features]
        return tf.SparseTensor(tf.stack([places[:, 0], columns], 1), tf.gather_nd(batch["values"], places), shape)

    def scores(self, entries: Entries) -> np.ndarray:
        """From the Keras layers."""
        score = self.cached("scores", lambda: trace(lambda batch: self.scorer(self.feed(batch)), BATCH))
        batches = entries.batches(max(ENTRIES_PER_BATCH // max(entries.longest, 1), 1))
        return self.with_center(self.as_rows(np.concatenate([score(batch.padded()) for batch in batches])))

    def as_rows(self, output: Tensor) -> Tensor:
        """From `(batch, labels)` to the shape of `by_row`."""
        return output if self.has_several_labels else output[:, 0]

    def as_output(self, by_row: Tensor) -> Tensor:
        """And back."""
        return by_row if self.has_several_labels else by_row[:, None]

    def for_loss(self, output: Tensor) -> Tensor:
        """Targets or predictions. Several labels count in their units, so that a price does not drown a click."""
        return output / self.scale.factor if self.scale and self.has_several_labels else output

    def with_center(self, scores: np.ndarray) -> np.ndarray:
        """The scorer's output as scores."""
        return Scaling(center=self.scaling.center).scores(scores)

    def field_vectors(self, batch: dict[str, Tensor]) -> Tensor:
        """The sum of x * v in each field, as graph ops."""
        return sum_by_field(scaled_rows(self.tables[0].kernel, batch), batch["fields"], self.n_fields)

    def _has_terms(self, layer: keras.layers.Layer) -> bool:
        return bool(layer.weights) and layer not in (self.linear, self.scale, self.output)


def gather_rows(table: keras.Variable, ids: Tensor) -> Tensor:
    """`keras.ops.take` asks for the table's shape, and for that TensorFlow copies a table that gets sparse updates."""
    return tf.gather(table.value, ids)


if keras.backend.backend() != "tensorflow":
    raise ImportError("fm_keras's models need KERAS_BACKEND=tensorflow. Only fm_keras.layers runs on other backends.")
read_rows_with(gather_rows)
