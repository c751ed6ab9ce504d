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
from fm_keras.tensorflow.tracing import BATCH, trace

ENTRIES_PER_BATCH = 1 << 16  # bounds the memory of the layers' outputs while scoring


class Network:
    """Finds the layers of a model by their roles. Keras does not track this object, so no file holds it.

    Attributes:
        scorer: The model up to its score without any crosses, which is what trains.
        with_crosses: The model up to its whole score, to which `output` applies the link.
        cross_lookup: The layer of the crosses, if there are any.
        linear: The layer with the bias and the linear weights, if there is one.
        tables: The embedding tables.
        cross: The last layer with weights before the terms are summed. In a pairwise model it makes the pairs.
        scale: The layer that holds a regression's unit.
        tower_shares: With several labels, the layer that says how much each one's tower counts.
        output_spec: The spec of a batch's targets or outputs, `(batch, labels)`.
        trainable_as_built: The positions, in the model's weights, of those that the builder left trainable.
        optimized: While a model is loaded, the positions of the weights for which its saved optimizer has state.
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
        self.has_several_labels = self.output.config.settings.target.is_multi_label
        self.output_spec = tf.TensorSpec((None, len(self.output.config.settings.tasks)), tf.float32)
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
        """The rows' scores without any crosses, computed by the Keras layers."""
        score = self.cached("scores", lambda: trace(lambda batch: self.scorer(self.feed(batch)), BATCH))
        batches = entries.batches(max(ENTRIES_PER_BATCH // max(entries.longest, 1), 1))
        return self.to_scores(np.concatenate([score(batch.padded()) for batch in batches]))

    def to_scores(self, outputs: np.ndarray) -> np.ndarray:
        """The graph's `(batch, labels)` outputs as the loop's scores: with the center, and flat for one label."""
        return Scaling(center=self.scaling.center).scores(outputs if self.has_several_labels else outputs[:, 0])

    def for_loss(self, output: Tensor) -> Tensor:
        """Targets or predictions for the loss. Several labels count in their units, lest a price drown a click."""
        return output / self.scale.factor if self.scale and self.has_several_labels else output

    def whole_scores(self, batch: dict[str, Tensor]) -> Tensor:
        """The `(batch, labels)` scores with the crosses but without the center, as graph ops."""
        return self.with_crosses(self.feed(batch))

    def entry_vectors(self, batch: dict[str, Tensor]) -> Tensor:
        """x * v for every entry, as graph ops."""
        return scaled_rows(self.tables[0].kernel, batch)

    def field_vectors(self, batch: dict[str, Tensor]) -> Tensor:
        """The sum of x * v in each field, as graph ops."""
        return sum_by_field(self.entry_vectors(batch), batch["fields"], self.n_fields)

    def _has_terms(self, layer: keras.layers.Layer) -> bool:
        return bool(layer.weights) and layer not in (self.linear, self.scale, self.output)


GraphScorer = Callable[[Network, dict[str, Tensor]], Tensor]  # `Network.whole_scores`, or another way to the same.


def gather_rows(table: keras.Variable, ids: Tensor) -> Tensor:
    """`table[ids]`. `keras.ops.take` asks for the shape, for which TensorFlow copies a sparsely updated table."""
    return tf.gather(table.value, ids)


if keras.backend.backend() != "tensorflow":
    raise ImportError("fm_keras's models need KERAS_BACKEND=tensorflow. Only fm_keras.layers runs on other backends.")
read_rows_with(gather_rows)
