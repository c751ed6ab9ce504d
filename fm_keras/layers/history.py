"""DIN's attention over a history, its activation, and the embedding table that keeps a history's items apart."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from fm_keras.layers.base import Layer, Tensor, serializable
from fm_keras.layers.tables import FeatureTable, lookup, scaled_rows, sum_by_field


@serializable
class Dice(Layer):
    """DIN's activation, `p x + (1 - p) a x`, where `p` is the sigmoid of the batch-normalised `x`.

    It is a PReLU whose bend follows the data. Each unit has one parameter `a`, and a running mean and variance.

    Returns:
        A tensor of the shape of its input.
    """

    def build(self, input_shape: Any) -> None:
        self.slopes = self.add_weight(name="slopes", shape=input_shape[-1:], initializer="zeros")
        self.standardize = keras.layers.BatchNormalization(
            momentum=0.9, center=False, scale=False, dtype=self.dtype_policy
        )
        self.standardize.build(input_shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        p = ops.sigmoid(self.standardize(x, training=training))
        return x * (p + (1 - p) * self.slopes)


@serializable
class HistoryAttention(Layer):
    """DIN's attention of a candidate `c` to each item `h` of a history, `r (1 + a([c, h, c * h, cos(c, h), r]))`.

    Here `a` is a network of one hidden layer, and `r` the item's recency, which is 0 for padding. The weights are not
    normalised, so a strong interest stays larger than a weak one. The cosine shows at once that `h` is `c` itself. It
    has `(3 k + 5) units` parameters.

    Args:
        units: The size of the hidden layer.

    Returns:
        The `(batch, n)` weights, when called on a `(batch, k)` candidate, a `(batch, n, k)` history and its
        `(batch, n)` recency.
    """

    def __init__(self, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, candidate_shape: Any) -> None:
        k = candidate_shape[-1]
        self.w = self.add_weight(name="w", shape=(3 * k + 2, self.units))
        self.b = self.add_weight(name="b", shape=(self.units,), initializer="zeros")
        self.slopes = self.add_weight(name="slopes", shape=(self.units,), initializer="zeros")
        self.out = self.add_weight(name="out", shape=(self.units, 1))

    def call(self, candidate: Tensor, history: Tensor, recency: Tensor) -> Tensor:
        k = candidate.shape[-1]
        on_candidate, on_item, on_product, on_numbers = ops.split(1 * self.w, [k, 2 * k, 3 * k])
        lengths = ops.sqrt(
            ops.sum(ops.square(history), axis=2) * ops.sum(ops.square(candidate), axis=1)[:, None] + 1e-20
        )
        cosines = ops.stop_gradient((history @ candidate[:, :, None])[:, :, 0] / lengths)
        # Both terms with h are one product for each row, so the long input is never written out.
        hidden = history @ (on_item + candidate[:, :, None] * on_product)
        hidden += (candidate @ on_candidate + self.b)[:, None] + ops.stack([cosines, recency], axis=2) @ on_numbers
        on_positive, on_all = self.out * (1 - self.slopes[:, None]), self.out * self.slopes[:, None]  # a PReLU
        return (1 + (ops.relu(hidden) @ on_positive + hidden @ on_all)[:, :, 0]) * recency

    def compute_output_shape(self, candidate_shape: Any, history_shape: Any, recency_shape: Any) -> Any:
        return recency_shape


@serializable
class HistoryEmbedding(FeatureTable):
    """An embedding table that sums each field's vectors, but keeps the items of a history apart.

    Args:
        input_dim: The number of features.
        n_fields: The number of fields, F.
        output_dim: The length of each vector, k.
        histories: The fields that have the role `history`.
        kernel_initializer: The Keras initializer of the table.

    Returns:
        When called on entries, the fields' `(batch, F, k)` vectors, and then for each history its items'
        `(batch, n, k)` vectors and their `(batch, n)` recency, newest first.
    """

    def __init__(
        self,
        input_dim: int,
        n_fields: int,
        output_dim: int,
        histories: Sequence[int],
        kernel_initializer: Any = "random_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.n_fields, self.output_dim = input_dim, n_fields, output_dim
        self.histories, self.kernel_initializer = tuple(histories), keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Any) -> None:
        self.add_table((self.input_dim, self.output_dim), self.kernel_initializer)

    def call(self, entries: dict[str, Tensor]) -> list[Tensor]:
        is_real = entries["values"] != 0
        masks = []
        for field in self.histories:  # the last entry of each is its length, which stays with the fields
            is_own = ops.logical_and(is_real, ops.equal(entries["fields"], field))
            masks.append(ops.logical_and(is_own, _running_count(is_own) < _count(is_own)[:, None]))
        is_item = ops.any(ops.stack(masks), axis=0) if masks else ops.zeros_like(is_real)
        (others,) = _packed(entries, [ops.logical_and(is_real, ops.logical_not(is_item))])
        outputs = [sum_by_field(scaled_rows(self.kernel, others), others["fields"], self.n_fields)]
        for items in _packed(entries, masks):
            outputs += [lookup(self.kernel, items["ids"]), items["values"]]
        return [ops.cast(output, self.compute_dtype) for output in outputs]

    def compute_output_shape(self, input_shape: Any) -> list[Any]:
        batch, k = input_shape["ids"][0], self.output_dim
        return [(batch, self.n_fields, k), *[(batch, None, k), (batch, None)] * len(self.histories)]


def _count(mask: Tensor) -> Tensor:
    return ops.sum(ops.cast(mask, "int32"), axis=1)


def _running_count(mask: Tensor) -> Tensor:
    return ops.cumsum(ops.cast(mask, "int32"), axis=1)


def _packed(entries: dict[str, Tensor], masks: Sequence[Tensor]) -> list[dict[str, Tensor]]:
    """For each mask, its entries in their order at the start of each row. All get the same width."""
    if not masks:
        return []
    batch, width = ops.shape(entries["ids"])
    if not isinstance(width, int):  # only a TensorFlow graph can have a width that depends on the values
        width = ops.maximum(ops.max(ops.stack([_count(mask) for mask in masks])), 1)
    packed = []
    for mask in masks:
        places = ops.arange(batch, dtype="int32")[:, None] * width + _running_count(mask) - 1
        places = ops.reshape(ops.where(mask, places, batch * width), (-1,))  # the others go to a spare place
        parts = {
            name: ops.segment_sum(ops.reshape(part, (-1,)), places, batch * width + 1) for name, part in entries.items()
        }
        packed.append({name: ops.reshape(part[:-1], (batch, width)) for name, part in parts.items()})
    return packed
