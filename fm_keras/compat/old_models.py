"""What the model files of formats 1 and 2 lack, or hold in another way."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# Builders' arguments that older files do not name, with the values that their models had.
IMPLIED_ARGUMENTS: dict[str, dict[str, Any]] = {
    "fibinet": {"gate": "relu"},
    "nfm": {"pooled_batch_norm": False, "pooled_dropout": 0.0},
    "afm": {"attention_dropout": 0.0, "dropout": 0.0},
}


def state_arrays(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """All arrays of a saved training state. Format 1 has only the counts, the largest of which stands for the rows."""
    if "epochs" in list(saved.keys()):
        return saved
    counts = np.array(saved["counts"])
    no_digests, empty_report = np.frombuffer(b" ", np.uint8), np.frombuffer(b"{}", np.uint8)
    return {"counts": counts, "rows": counts.max(initial=0), "epochs": 0, "digests": no_digests, "report": empty_report}


def linear_penalty(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a `Penalty` that format 2 kept apart in `chosen`, for its linear part. Later ones have none."""
    settings, names = chosen.get("linear_settings", {}), {"prior": "linear_prior", "prior_scales": "prior_scales"}
    return {new: settings[old] for old, new in names.items() if old in settings}
