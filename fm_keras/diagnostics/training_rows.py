"""The checks that every automatic training makes on its rows."""

import numpy as np

from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.data.relabelling import one_label
from fm_keras.diagnostics.leaks import warn_of_leaks
from fm_keras.diagnostics.outliers import warn_of_outlier
from fm_keras.features.encoders.base import Encoder
from fm_keras.targets.target import Target


def check_training_rows(data: Dataset, encoder: Encoder, target: Target) -> None:
    """Warn of columns that give a label away, and of a number to predict that lies far from all others."""
    block = InMemory(next(data.blocks(np.random.default_rng(0))), data.n_features)
    for position, one in enumerate(target.each):
        rows = one_label(block, position).whole()
        warn_of_leaks(rows, encoder.column_names, has_classes=one.has_classes)
        if not one.has_classes and len(rows):
            warn_of_outlier(rows.targets, data.summary.each_label[position])
