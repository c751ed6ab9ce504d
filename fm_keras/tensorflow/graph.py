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

MANY_FLOATS = 10**7  # initialising tables this large leaves freed memory that is worth giving back


class Graph:
    """A model under construction, which a function under `fk.builder` gets as its first argument.

    That function returns terms of shape `(batch, n_labels)`, whose sum is the score.

    Args:
        config: The model config.
        for_training: Whether to refuse tables that could not be trained in this machine's memory.

    Attributes:
        inputs: The entries, for layers that hold an embedding table of their own.
        encoder: The fitted encoder, with `n_features` and `n_fields`.
        settings: The arguments that all builders share.
        initializer: The Keras initializer for embedding tables.
        n_labels: The number of labels. It is 1, unless the builder shares its vectors between labels.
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
        """Add the linear term, `b + sum_i w_i x_i`.

        Args:
            units: The number of outputs, if not one for each label. Several start at random, so that they can differ.

        Returns:
            A `(batch, units)` tensor.
        """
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
        """Add an embedding table, and sum its vectors by field.

        Args:
            factors: The length of each vector.

        Returns:
            A `(batch, fields, factors)` tensor.
        """
        if self.encoder.n_fields < 2:
            raise InputError(
                "This model crosses fields, but the data has only one. Use FM, add a column, "
                "or give a wide matrix its fields with fk.MatrixEncoder(width, fields)."
            )
        return self._vectors(self.encoder.n_fields, factors)

    def entry_vectors(self, factors: int) -> Tensor:
        """Add an embedding table, and look up each entry's vector, times its value.

        Args:
            factors: The length of each vector.

        Returns:
            A `(batch, entries, factors)` tensor.
        """
        return self._vectors(None, factors)

    def history_vectors(self, factors: int) -> tuple[Tensor, dict[int, tuple[Tensor, Tensor]]]:
        """Add an embedding table that sums its vectors by field, but keeps the items of each history apart.

        Args:
            factors: The length of each vector.

        Returns:
            A `(batch, fields, factors)` tensor, and a dict from each history's field to its `(batch, n, factors)` items
            and their `(batch, n)` recency.
        """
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
        """Add a multilayer perceptron with one output.

        Args:
            x: Its input, which is flattened.
            hidden: The sizes of the hidden layers.
            dropout: The dropout rate after each hidden layer.
            batch_norm: Whether each hidden layer has batch normalisation.
            activation: The class of the hidden layers' activation.

        Returns:
            A `(batch, 1)` tensor.
        """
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
        """Add the hidden layers of a multilayer perceptron, without an output layer.

        Args:
            x: Their input, which is flattened.
            hidden: The sizes of the layers.
            dropout: The dropout rate after each layer.
            batch_norm: Whether each layer has batch normalisation.
            activation: The class of the layers' activation.

        Returns:
            A `(batch, hidden[-1])` tensor.
        """
        check_number("dropout", dropout, 0, 0.99)
        x = keras.layers.Flatten()(x) if len(x.shape) > 2 else x
        for units in hidden:
            self.reserve(units, x.shape[-1], 1)
            x = keras.layers.Dense(units, use_bias=not batch_norm)(x)
            x = self.batch_norm(x) if batch_norm else x
            x = self.dropout(activation()(x), dropout)
        return x

    def towers(self, inputs: Sequence[Tensor], hidden: Sequence[int] = (), dropout: float = 0.0) -> Tensor:
        """Add a multilayer perceptron for each label.

        Args:
            inputs: The input of each label's tower.
            hidden: The sizes of a tower's hidden layers.
            dropout: The dropout rate after each hidden layer.

        Returns:
            A `(batch, n_labels)` tensor.
        """
        scores = [self.mlp(x, hidden, dropout) for x in inputs]
        if len(scores) == 1:
            return scores[0]
        return Scale(name="tower_shares")(keras.layers.Concatenate()(scores))  # which automatic training may set to 0

    def batch_norm(self, x: Tensor) -> Tensor:
        """Add batch normalisation with a low momentum, so that it is right after the few steps of a small table.

        Args:
            x: The tensor to normalise.

        Returns:
            A tensor of the same shape.
        """
        return keras.layers.BatchNormalization(momentum=0.8, epsilon=1e-5)(x)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        """Add dropout.

        Args:
            x: The tensor to drop values from.
            rate: The share of the values that training drops. With 0, no layer is added.

        Returns:
            A tensor of the same shape.
        """
        check_number("dropout", rate, 0, 0.99)
        return keras.layers.Dropout(rate)(x) if rate else x

    def reserve(self, *shape: int) -> None:
        """Announce a table before it is allocated. A new model refuses it if training would not fit in memory.

        Args:
            *shape: The table's shape, whose last number is its factors.
        """
        check_number("factors", shape[-1], 1, MAX_FACTORS, whole=True)
        if self._for_training:
            check_memory(*shape, beside=self._floats)
        self._floats += math.prod(shape)

    def finish(self, terms: list[Tensor]) -> Tensor:
        """Sum the terms, and add the crosses, a regression's unit and the link. `fk.builder` calls this.

        Args:
            terms: What the builder's function returned.

        Returns:
            The model's output, of shape `(batch, n_labels)`.
        """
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
