"""The input of one step of sampled softmax."""

from typing import NamedTuple

import numpy as np


class Batch(NamedTuple):
    """Some training examples, each a query with the items that it should find.

    Tokens are int32, and padding has the weight 0. An example's own items must not count as its negatives, so
    accidental hits are *spared*: its targets, and the items in its span of `spared`.
    """

    queries: np.ndarray  # (examples, width)
    query_weights: np.ndarray
    targets: np.ndarray  # (examples, width)
    target_weights: np.ndarray
    negatives: np.ndarray  # distinct, and shared by all examples
    stands_for: np.ndarray  # how many items each negative represents, which is the logQ correction
    spared: np.ndarray  # the items of all events
    spared_spans: np.ndarray  # (examples, 2): a start and a stop in `spared`
    spared_weights: np.ndarray  # of `spared`; one below an example's `least_spared` is a negative after all
    least_spared: np.ndarray
