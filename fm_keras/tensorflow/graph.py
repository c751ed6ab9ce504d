"""What a builder works with: the model's input, and the tables that it can ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras

from fm_keras.core.errors import InputError, check_number
from fm_keras.core.memory import release_freed_memory
from fm_keras.layers.base import Tensor
from fm_keras.layers.history import HistoryEmbedding
from fm_keras.layers.scale import Scale
from fm_keras.layers.tables import FeatureTable, FieldEmbedding, Linear, lookup
from fm_keras.model.config import ModelConfig, check_memory
from fm_keras.solvers.weights import MAX_FACTORS
from fm_keras.tensorflow.cross_lookup import CrossLookup
from fm_keras.tensorflow.output import Activation
from fm_keras.tensorflow.tracing import BATCH

MANY_FLOATS = 10**7


class Graph:
    """A model under construction. A builder returns terms of shape `(batch, n_labels)`, whose sum is the score.

    Attributes:
        inputs: The entries, for layers that hold a table of their own.
        encoder: Tells the numbers of features and fields.
        initializer: For vectors.
        n_labels: It is 1, unless the builder shares its vectors between labels.
    """

    def __init__(self, config: ModelConfig, for_training: bool) -> None:
        self._config, self.encoder, self.settings = config, config.encoder, config.settings
        self.initializer = keras.initializers.RandomNormal(stddev=self.settings.init_stddev)
        self.n_labels = len(self.settings.tasks)
        self.inputs: Any
        if config.input_is_matrix:
            self.inputs = keras.Input((self.encoder.n_features,), name="x", sparse=True)
        else:
            self.inputs = {name: keras.Input((None,), dtype=spec.dtype.name, name=name) for name, spec in BATCH.items()}
        self._linear: Any = None
        self._for_training, self._floats = for_training, 0

    def linear(self, units: int | None = None) -> Tensor:
        """b + sum w_i x_i, for each label. Several `units` start at random, so that they can come to differ."""
        initializer = "zeros" if units in (None, 1) else self.initializer
        units = units or self.n_labels
        self.reserve(self.encoder.n_features, units)
        if isinstance(self.inputs, dict):
            self._linear = Linear(self.encoder.n_features, units, initializer, name="linear")
        else:
            self._linear = keras.layers.Dense(units, kernel_initializer="zeros", name="linear")
        term = self._linear(self.inputs)
        self._linear.kernel.trainable, self._linear.bias.trainable = self.settings.use_linear, self.settings.use_bias
        return term

    def field_vectors(self, factors: int) -> Tensor:
        """One vector for each field: `(batch, fields, factors)`."""
        if self.encoder.n_fields < 2:
            raise InputError(
                "This model crosses fields, but the data has only one. Use FM, add a column, "
                "or give a wide matrix its fields with fk.MatrixEncoder(width, fields)."
            )
        return self._vectors(self.encoder.n_fields, factors)

    def entry_vectors(self, factors: int) -> Tensor:
        """One vector for each entry: `(batch, entries, factors)`."""
        return self._vectors(None, factors)

    def history_vectors(self, factors: int) -> tuple[Tensor, dict[int, tuple[Tensor, Tensor]]]:
        """One vector for each field, and by field each history's `(batch, n, factors)` items and their recency."""
        encoder, fields = self.encoder, list(self.encoder.histories())
        self.reserve(encoder.n_features, factors)
        layer = HistoryEmbedding(encoder.n_features, encoder.n_fields, factors, fields, self.initializer)
        vectors, *others = layer(self.inputs)
        return vectors, dict(zip(fields, zip(others[::2], others[1::2], strict=True), strict=True))

    def mlp(
        self,
        x: Tensor,
        hidden: Sequence[int] = (),
        dropout: float = 0.0,
        batch_norm: bool = True,
        activation: type[keras.layers.Layer] = keras.layers.ReLU,
    ) -> Tensor:
        """Hidden layers of the given sizes, and then one output."""
        x = self.hidden_layers(x, hidden, dropout, batch_norm, activation)
        return keras.layers.Dense(1, use_bias=False, kernel_initializer=keras.initializers.RandomNormal(stddev=0.01))(x)

    def hidden_layers(
        self,
        x: Tensor,
        hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = True,
        activation: type[keras.layers.Layer] = keras.layers.ReLU,
    ) -> Tensor:
        """The same without the output: `(batch, hidden[-1])`."""
        check_number("dropout", dropout, 0, 0.99)
        x = keras.layers.Flatten()(x) if len(x.shape) > 2 else x
        for units in hidden:
            self.reserve(units, x.shape[-1], 1)
            x = keras.layers.Dense(units, use_bias=not batch_norm)(x)
            x = self.batch_norm(x) if batch_norm else x
            x = self.dropout(activation()(x), dropout)
        return x

    def towers(self, inputs: Sequence[Tensor], hidden: Sequence[int] = (), dropout: float = 0.0) -> Tensor:
        """An `mlp` for each label, on that label's input: `(batch, n_labels)`."""
        scores = [self.mlp(x, hidden, dropout) for x in inputs]
        if len(scores) == 1:
            return scores[0]
        return Scale(name="tower_shares")(keras.layers.Concatenate()(scores))  # for automatic training's mix

    def batch_norm(self, x: Tensor) -> Tensor:
        """With a short memory, so that it is right after the few steps that a small table gives."""
        return keras.layers.BatchNormalization(momentum=0.8, epsilon=1e-5)(x)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        check_number("dropout", rate, 0, 0.99)
        return keras.layers.Dropout(rate)(x) if rate else x

    def reserve(self, *shape: int) -> None:
        """Announce a table. In a new model, it is refused before it is allocated if training would not fit."""
        check_number("factors", shape[-1], 1, MAX_FACTORS, whole=True)
        if self._for_training:
            check_memory(*shape, beside=self._floats)
        self._floats += math.prod(shape)

    def finish(self, terms: list[Tensor]) -> Tensor:
        """The model's output."""
        score = keras.layers.Add(name="score")(terms) if len(terms) > 1 else terms[0]
        has_classes, parts = self.settings.target.has_classes, [score]
        if self._config.crosses:
            parts.append(CrossLookup(self._config, name="crosses")(self.inputs))
        parts = parts if has_classes else list(map(Scale(name="scale"), parts))
        whole = keras.layers.Add(name="with_crosses")(parts) if len(parts) > 1 else parts[0]
        output = Activation(self._config, name="probability" if has_classes else "prediction")(whole)
        if reserved := self.encoder.reserved_ids():
            for layer in keras.Model(self.inputs, score).layers:
                if isinstance(layer, FeatureTable) and layer is not self._linear:
                    layer.kernel.value.scatter_nd_update([[i] for i in reserved], 0 * lookup(layer.kernel, reserved))
        if self._floats > MANY_FLOATS:
            release_freed_memory()
        return output

    def _vectors(self, n_fields: int | None, factors: int) -> Tensor:
        self.reserve(self.encoder.n_features, factors)
        return FieldEmbedding(self.encoder.n_features, n_fields, factors, self.initializer)(self.inputs)
