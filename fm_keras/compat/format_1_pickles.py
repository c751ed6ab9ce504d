"""The attributes that fitted encoders and `GBDTLeaves` have gained since 0.1.0 pickled them."""

from typing import Any

import numpy as np


def encoder_attributes(state: dict[str, Any]) -> dict[str, Any]:
    """All attributes of an encoder that was pickled attribute by attribute, as before format 3."""
    return {"_profiles": {}, "dropped_": [], "_combinations": [], **state} if "columns_" in state else state


def leaves_attributes(state: dict[str, Any]) -> dict[str, Any]:
    """All attributes of a pickled `GBDTLeaves`. 0.1.0 left no column out, so its encoder has every name."""
    if "trees_" not in state or "n_trees_" in state:
        return state
    import scipy.sparse  # which a command that only predicts should not wait for

    names, empty_row = state["encoder_"].column_names, scipy.sparse.csr_matrix((1, state["encoder_"].n_features))
    n_trees = state["trees_"].apply(empty_row).size
    return state | {"feature_names_in_": np.array(names, object), "n_features_in_": len(names), "n_trees_": n_trees}
