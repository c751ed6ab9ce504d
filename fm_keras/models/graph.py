"""What a builder works with: the model's input, and the tables that it can ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras

from fm_keras.core.errors import InputError, check_number
from fm_keras.core.memory import machine_memory, release_freed_memory
from fm_keras.features.base import Encoder
from fm_keras.layers.base import Tensor
from fm_keras.layers.scale import Scale
from fm_keras.layers.tables import FeatureTable, FieldEmbedding, Linear, lookup
from fm_keras.solvers.solver import MAX_FACTORS
from fm_keras.training.network import BATCH, Network, Settings

COPIES_IN_TRAINING = 4  # the table, the solver's copy or Adam's moments, and the best weights so far


class Graph:
    """A model under construction. A builder returns terms of shape `(batch, 1)`, whose sum is the score.

    Attributes:
        inputs: The entries, for layers that hold a table of their own.
        encoder: Tells the numbers of features and fields.
        initializer: For vectors.
    """

    def __init__(self, encoder: Encoder, settings: Settings, as_matrix: bool) -> None:
        self.encoder, self.settings = encoder, settings
        self.initializer = keras.initializers.RandomNormal(stddev=settings.init_stddev)
        self.inputs: Any = {
            name: keras.Input((None,), dtype=spec.dtype.name, name=name) for name, spec in BATCH.items()
        }
        if as_matrix:
            self.inputs = keras.Input((encoder.n_features,), name="x", sparse=True)
        self._linear: Any = None
        self._floats = 0

    def linear(self, units: int = 1) -> Tensor:
        """b + sum w_i x_i. Several units start at random, so that they can come to differ."""
        self.reserve(self.encoder.n_features, units)
        if isinstance(self.inputs, dict):
            self._linear = Linear(
                self.encoder.n_features, units, "zeros" if units == 1 else self.initializer, name="linear"
            )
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

    def mlp(self, x: Tensor, hidden: Sequence[int] = (), dropout: float = 0.0, batch_norm: bool = True) -> Tensor:
        """ReLU layers of the given sizes, and then one output."""
        check_number("dropout", dropout, 0, 0.99)
        x = keras.layers.Flatten()(x) if len(x.shape) > 2 else x
        for units in hidden:
            self.reserve(units, x.shape[-1], 1)
            x = keras.layers.Dense(units, use_bias=not batch_norm)(x)
            x = keras.layers.BatchNormalization(momentum=0.8, epsilon=1e-5)(x) if batch_norm else x
            x = keras.layers.ReLU()(x)
            x = keras.layers.Dropout(dropout)(x) if dropout else x
        return keras.layers.Dense(1, use_bias=False, kernel_initializer=keras.initializers.RandomNormal(stddev=0.01))(x)

    def reserve(self, *shape: int) -> None:
        """Announce a table, and refuse it before it is allocated if training would not fit in memory."""
        check_number("factors", shape[-1], 1, MAX_FACTORS, whole=True)
        check_memory(*shape, beside=self._floats)
        self._floats += math.prod(shape)

    def finish(self, terms: list[Tensor]) -> tuple[Network, Tensor]:
        """The network, and the model's output."""
        logistic = self.settings.target.logistic
        score = keras.layers.Add(name="score")(terms) if len(terms) > 1 else terms[0]
        scale = None if logistic else Scale(name="scale")
        score = scale(score) if scale else score
        scorer = keras.Model(self.inputs, score)
        for layer in scorer.layers:
            if isinstance(layer, FeatureTable) and layer is not self._linear and (ids := self.encoder.reserved_ids()):
                layer.kernel.value.scatter_nd_update([[i] for i in ids], 0 * lookup(layer.kernel, ids))
        if self._floats > 10**7:
            release_freed_memory()
        layers = [next(layer for layer in scorer.layers if layer.output is term) for term in terms]
        network = Network(self.encoder, self.settings, scorer, layers, self._linear, scale)
        return network, keras.layers.Activation("sigmoid", name="probability")(score) if logistic else score

    def _vectors(self, n_fields: int | None, factors: int) -> Tensor:
        self.reserve(self.encoder.n_features, factors)
        return FieldEmbedding(self.encoder.n_features, n_fields, factors, self.initializer)(self.inputs)


def check_memory(*shape: int, beside: int = 0) -> None:
    """Refuse a table of this shape if it could not be trained here, `beside` that many other weights."""
    needed, memory = 4 * (math.prod(shape) + beside) * COPIES_IN_TRAINING, machine_memory()
    if needed > memory:
        raise InputError(
            f"A table of {' x '.join(f'{size:,}' for size in shape)} weights takes "
            f"{4 * math.prod(shape) / 1e9:.1f} GB, and training about {needed / 1e9:.1f} GB, but this machine has "
            f"{memory / 1e9:.1f} GB of memory. Shrink it with fewer factors, a higher min_count, hash_buckets, "
            "or FFM's field_groups."
        )
