"""The look-up of a model's feature crosses, as a layer."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fm_keras.layers.base import Tensor, serializable
from fm_keras.linear.crosses import Cells
from fm_keras.model.config import ModelConfig


class _Table:
    """The cells as variables of any length. Keras does not track them, so no optimizer or average touches them."""

    def __init__(self) -> None:
        self.keys = tf.Variable(np.zeros(1, np.int64), trainable=False, shape=(None,), name="cell_keys")
        self.weights = tf.Variable(np.zeros(1, np.float32), trainable=False, shape=(None,), name="cell_weights")


@serializable
class CrossLookup(keras.layers.Layer):
    """From entries to `(batch, 1)`: the sum of the weights of each row's cells, like `CrossKeys.plain_scores`.

    Keras trains none of its weights. The model sets the cells, and saves them.
    """

    def __init__(self, config: ModelConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self._config, self._table = config, _Table()
        self.built = True

    def set_cells(self, cells: Cells) -> None:
        self._table.keys.assign(cells.keys)
        self._table.weights.assign(cells.weights)

    def call(self, entries: dict[str, Tensor]) -> Tensor:
        return tf.cast(self.scores(self.keys(entries)), self.compute_dtype)

    def scores(self, keys: Tensor) -> Tensor:
        """The sum of the weights of the cells with each row's keys, as `(batch, 1)`."""
        known, flat = self._table.keys.read_value(), tf.reshape(keys, (-1,))
        positions = tf.minimum(tf.searchsorted(known, flat), tf.size(known) - 1)
        weights = tf.gather(self._table.weights.read_value(), positions)
        weights = tf.where(tf.gather(known, positions) == flat, weights, 0.0)
        return tf.reduce_sum(tf.reshape(weights, tf.shape(keys)), axis=1, keepdims=True)

    def compute_output_spec(self, entries: dict[str, Any]) -> keras.KerasTensor:
        return keras.KerasTensor((None, 1), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"description": self._config.to_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CrossLookup":
        others = {name: value for name, value in config.items() if name != "description"}
        return cls(ModelConfig.from_config(config["description"]), **others)

    def keys(self, entries: dict[str, Tensor], wanted: Any = slice(None)) -> Tensor:
        """The `(batch, crosses)` keys of all crosses, or of those in the mask `wanted`. Absent columns add nothing."""
        crosses = self._config.cross_keys  # Codes here are 1 more than in NumPy, so an absent one is 0.
        firsts, lasts, fields = np.array(
            [(one.features[0], one.features[-1], one.field) for one in crosses.groups], np.int32
        ).T
        ids = tf.where(entries["values"] != 0, tf.cast(entries["ids"], tf.int32), -1)[:, :, None]
        is_in_group = (ids >= firsts) & (ids <= lasts) & (tf.cast(entries["fields"], tf.int32)[:, :, None] == fields)
        codes = tf.gather(
            tf.reduce_max(tf.where(is_in_group, ids - firsts + 1, 0), axis=1), crosses.group_of_level, axis=1
        )

        all_edges = [(-1, *(level.edges or ())) for level in crosses.levels]
        edges = np.full((len(all_edges), max(map(len, all_edges))), np.iinfo(np.int32).max, np.int32)
        for row, own in zip(edges, all_edges, strict=True):
            row[: len(own)] = np.maximum(own, 0)
        coarse = tf.reduce_sum(tf.cast(codes[:, :, None] > edges, tf.int32), axis=2)
        codes = tf.cast(tf.where([level.edges is None for level in crosses.levels], codes, coarse), tf.int64)
        return tf.add_n([tf.gather(codes, at[wanted], axis=1) * factors[wanted] for at, factors in crosses.by_place])
