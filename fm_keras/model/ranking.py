"""Scores a ranking request. Where a score is a sum over pairs, the context's part is worked out only once:

score = the context alone + the candidate alone - the bias + the pairs between the two + the crosses
"""

from typing import TYPE_CHECKING

import numpy as np

from fm_keras.core.entries import Entries
from fm_keras.features.requests import Request, whole_rows
from fm_keras.linear.crosses import ROWS_PER_BATCH

if TYPE_CHECKING:
    from fm_keras.model.base import Model


def request_scores(model: "Model", request: Request) -> np.ndarray:
    """The model's score for each candidate, which is that of its whole row."""
    form, (context, candidates) = model.pairwise(), request
    if form is None or form.own_weights is not None:
        return model.scorer()(whole_rows(request))
    score, parts = model.scorer_without_crosses(), []
    for batch in candidates.batches(ROWS_PER_BATCH):
        both = Entries.stack([context, batch])
        alone, between = score(both), form.pairs_between(context, batch) + _cross_scores(model, both)
        parts.append((alone[1:] + (float(alone[0]) - form.bias + form.unit * between)).astype(alone.dtype))
    return np.concatenate(parts)


def _cross_scores(model: "Model", both: Entries) -> np.ndarray | float:
    """What the crosses add to each row after the first, the context. A key is the sum of the two rows' parts."""
    if model.state.cells is None:
        return 0.0
    from fm_keras.linear.part import cell_weights  # which loads Numba

    keys = model.config.cross_keys.keys(both)
    return cell_weights(model.state.cells, keys[:, :1] + keys[:, 1:]).sum(axis=0)
