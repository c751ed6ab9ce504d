"""The parts of a built model that training, serving and explaining work on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fm_keras.core.entries import Entries
from fm_keras.data.dataset import Summary
from fm_keras.features.base import Encoder
from fm_keras.features.targets import Target
from fm_keras.layers.base import Tensor
from fm_keras.layers.scale import Scale
from fm_keras.solvers.objective import Objective, Penalty, mean_score, unit_of
from fm_keras.training import rows as _rows  # noqa: F401 (so that a step costs nothing in proportion to a table)

PREDICT_ENTRIES = 1 << 16


@dataclass
class Settings:
    """What every builder takes besides its own arguments."""

    target: Target
    penalty: Penalty
    use_bias: bool
    use_linear: bool
    init_stddev: float
    negative_rate: float
    seed: int
    seed_was_given: bool
    link: str | None = None  # "probit" for a classifier of libFM's ALS; otherwise the task's own


@dataclass(eq=False)
class Network:
    """A model is `link(scorer(entries))`, and its score is the sum of a few terms."""

    encoder: Encoder
    settings: Settings
    scorer: keras.Model
    terms: list[keras.layers.Layer]  # the last layer of each
    linear: Any  # the layer with the bias and the linear weights, if there is one
    scale: Scale | None  # of a regression's targets
    counts: np.ndarray = field(init=False)  # of each feature, in all the data that it was trained on
    last_data: str = ""  # the digest of the data of the last fit
    traced: dict[Any, Any] = field(default_factory=dict)  # graphs that hold until the model is compiled again

    def __post_init__(self) -> None:
        self.counts = np.zeros(self.encoder.n_features, np.int64)

    def count(self, summary: Summary) -> None:
        """Add new rows to the counts, so that the prior weighs against all evidence and not just today's."""
        if summary.digest() != self.last_data:
            self.counts, self.last_data = self.counts + summary.counts, summary.digest()

    @property
    def logistic(self) -> bool:
        return self.settings.target.logistic

    @property
    def unit(self) -> float:
        """What the sum of the terms is multiplied by."""
        return float(self.scale.factor.numpy()) if self.scale else 1.0

    @property
    def offset(self) -> float:
        """What down-sampled negatives add to the logit. Training adds it too, so the weights stay true to life."""
        return -math.log(self.settings.negative_rate)

    def link(self, scores: Tensor) -> Tensor:
        return keras.activations.sigmoid(scores) if self.logistic else scores

    def objective(self, summary: Summary) -> Objective:
        settings = self.settings
        switches = (settings.use_bias, settings.use_linear)
        return Objective(self.logistic, settings.penalty, *switches, self.offset, summary.weight_scale)

    def start_from(self, summary: Summary) -> None:
        """Let a model that has learnt nothing begin by predicting the mean."""
        if self.counts.any() or self.unit != 1 or (self.linear and self.linear.bias.numpy().any()):
            return
        if self.scale:
            self.scale.factor.assign(unit_of(summary))
        if self.linear and self.settings.use_bias:
            bias = mean_score(self.logistic, summary) / self.unit - self.offset
            self.linear.bias.assign(np.full(self.linear.bias.shape, bias))

    def feed(self, batch: dict[str, Tensor]) -> Any:
        """The scorer's input for padded entries: themselves, or for `FM(n)` a sparse matrix."""
        if isinstance(self.scorer.input, dict):
            return batch
        places = tf.where(batch["values"] != 0)
        columns = tf.cast(tf.gather_nd(batch["ids"], places), tf.int64)
        shape = [tf.shape(batch["ids"], tf.int64)[0], self.encoder.n_features]
        return tf.SparseTensor(tf.stack([places[:, 0], columns], 1), tf.gather_nd(batch["values"], places), shape)

    def graph_scores(self, entries: Entries) -> np.ndarray:
        """Scores from the Keras layers."""
        step = max(PREDICT_ENTRIES // max(entries.longest, 1), 1)
        batches = np.split(np.arange(len(entries)), range(step, len(entries), step))
        return np.concatenate([self._score(entries.take(rows).padded()).numpy()[:, 0] for rows in batches])

    @cached_property
    def _score(self) -> Any:
        return trace(lambda batch: self.scorer(self.feed(batch)), BATCH)


def trace(function: Callable[..., Any], *specs: Any) -> Any:
    """The function as one graph for inputs of these specs."""
    return tf.function(function, autograph=False).get_concrete_function(*specs)


BATCH = {
    "fields": tf.TensorSpec((None, None), tf.int32),
    "ids": tf.TensorSpec((None, None), tf.int32),
    "values": tf.TensorSpec((None, None), tf.float32),
}
COLUMN = tf.TensorSpec((None,), tf.float32)
