"""Estimators that 0.1.0 and 0.2.0 pickled. Those pickles hold the model as objects, and later ones as its file."""

from typing import Any

import numpy as np

from fm_keras.data.extremes import ROWS_AT_A_LIMIT, Extremes


def upgraded(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes of an estimator of either release, as an estimator has them today."""
    attributes = {"_fitted" if name == "model_" else name: value for name, value in attributes.items()}
    for name in ("linear_settings", "sampled_share", "match_weight"):  # arguments that 0.2.0's search had
        attributes.pop(name, None)
    if (clipped_to := attributes.pop("target_range_", None)) is not None:  # 0.2.0 kept predictions within these
        ends = np.atleast_2d(np.transpose(clipped_to)).tolist()
        ranges = [Extremes(lowest, highest, ROWS_AT_A_LIMIT, ROWS_AT_A_LIMIT) for lowest, highest in ends]
        members = getattr(attributes["_fitted"], "members", [attributes["_fitted"]])
        for position, member in enumerate(members):
            member.state.label_ranges = tuple(ranges if len(members) == 1 else [ranges[position]])
    return attributes
