"""What the encoders of format 1 did not save, and so what they are taken to mean."""

from typing import Any

import numpy as np

# The pattern between two tags, for a column that has no saved separators.
TAG_BREAK = r"""^\s*\[\s*['"]?|['"]?\s*\]\s*$|['"]?\s*[|,;]\s*['"]?"""
# These arguments of `MatrixEncoder` are saved only where they differ, so that an old encoder keeps its fingerprint.
MATRIX_ARGUMENTS: dict[str, Any] = {"zero_based": True, "other_fields": "drop"}


def was_fitted_on_text(keys: np.ndarray, width: int | None) -> bool:
    """Whether a `SparseEncoder`'s ids cannot be the columns of a matrix of this width, and so came from a file."""
    return bool(width and keys[0] > 0 and width <= keys[-1])
