"""Whether the candidate is in its history, as a few more factors of an FM.

An item's vector meets itself where the candidate is in the history. Random vectors of length 1 then score 1, and
otherwise about 0. So one weight is all there is to learn, where trained vectors would need many rows for each item.
"""

import math

import numpy as np

from fm_keras.solvers.weights import Weights, spare_rows
from fm_keras.tuning.job import Job

MATCH_FACTORS = 128  # other items then seem to match by about 1 / 11


def match_part(job: Job, weight: float) -> Weights:
    """An FM that scores about `weight` for a candidate that is in its history, times that entry's value."""
    encoder, k = job.encoder, MATCH_FACTORS
    fields = encoder.fields_of(np.arange(encoder.n_features))
    # Only the items: a side feature such as the genre recurs within a history, and would match itself there.
    shared = fields == max(encoder.histories().values(), key=lambda field: np.count_nonzero(fields == field))
    shared[encoder.reserved_ids()] = False
    signs = np.zeros((encoder.n_features, k), np.int8)
    signs[shared] = 2 * job.rng().integers(2, size=(shared.sum(), k), dtype=np.int8) - 1
    part = Weights(signs.shape, spare_rows(signs.shape))
    part.vectors[:], part.scalars[:] = signs * np.float32(math.sqrt(weight / k)), 0
    return part
