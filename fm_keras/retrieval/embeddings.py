"""A model's embeddings as a frame."""

from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.model.base import Model
from fm_keras.retrieval.crosses import warn_of_crosses


def embeddings(model: Any, column: str | None = None) -> pd.DataFrame:
    """Get a model's learnt vectors, its embeddings, as a frame.

    A column in a cross has effects that no vector holds, which a `DataWarning` points out.

    Args:
        model: A model with vectors, or a fitted estimator of one.
        column: The one column whose vectors are wanted. By default all are.

    Returns:
        A frame with a row for each feature, indexed by column and value, or for one column by value. It has a
        column for each factor. An FFM has a vector for each field, so its columns are pairs of a field and a factor.
    """
    model = backend.single_model(model)
    encoder = model.encoder
    if column is not None and column not in encoder.field_names:
        raise InputError(f"The model has no column {column!r}. Its columns are: {', '.join(encoder.field_names)}")
    vectors, labels = model.vector_rows(np.arange(encoder.n_features)), None
    if vectors is None:
        raise InputError(f"{model.spec.name} has no vectors.")
    warn_of_dropped_vectors(model)
    if crosses := model.config.crosses:
        columns = [{encoder.field_names[field] for field in one} for one in model.config.cross_keys.fields]
        left_out = [cross for cross, its in zip(crosses, columns, strict=True) if column is None or column in its]
        warn_of_crosses(left_out, "they show only part of how those columns interact")
    if vectors.ndim == 3:
        names = np.array(encoder.field_names)
        groups = np.array(model.config.groups or range(len(names)))
        fields = ["+".join(names[groups == group]) for group in range(vectors.shape[1])]
        labels = pd.MultiIndex.from_product([fields, range(vectors.shape[2])], names=["field", "factor"])
    frame = pd.DataFrame(vectors.reshape(len(vectors), -1), pd.MultiIndex.from_frame(encoder.features()), labels)
    return frame if column is None else frame.xs(column)


def warn_of_dropped_vectors(model: Model) -> None:
    """Warn if the fit dropped the vectors. It then leaves tiny random ones, whose directions mean nothing."""
    if model.state.chosen.get("linear_share") == 1:
        advice = " With crosses=False they may have something to learn." if model.config.crosses else ""
        warn(f"The first fit dropped this model's vectors as useless, so they may be mere noise.{advice}")
