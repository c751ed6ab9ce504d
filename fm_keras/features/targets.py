"""Labels, weights and impressions, from arrays or from columns of a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError
from fm_keras.features.cells import NO_NUMBER, is_null, matches, numbers, read_numbers, tokens
from fm_keras.io.cells import Cells
from fm_keras.io.files import Chunk
from fm_keras.io.sparse_rows import SparseRows

TASKS = ("binary", "regression")
USUAL_LABELS = ("label", "click", "clicked", "target", "rating", "y")
YES, NO = ("true", "yes", "y", "t", "是"), ("false", "no", "n", "f", "否", "-1")


@dataclass(frozen=True)
class Target:
    """How labels become numbers, and which columns hold them in a file."""

    task: str = "binary"
    classes: Sequence[str] | None = None  # negative, positive; only for labels other than 0/1, -1/1, yes/no, true/false
    label: str | None = None
    weight: str | None = None
    impressions: str | None = None  # with these, the label counts clicks

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise InputError(f"task must be 'binary' or 'regression', not {self.task!r}.")

    @property
    def logistic(self) -> bool:
        return self.task == "binary"

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.label, self.weight, self.impressions) if name]

    def with_columns(self, other: Target) -> Target:
        """With the columns that `other` names, where it names any."""
        names = ("label", "weight", "impressions")
        return replace(self, **{name: getattr(other, name) or getattr(self, name) for name in names})

    def found_in(self, chunk: Chunk) -> Target:
        """Without a label column, the one that has a usual name for it."""
        found = [] if isinstance(chunk, SparseRows) else [name for name in map(chunk.find, USUAL_LABELS) if name]
        return replace(self, label=found[0]) if self.label is None and len(found) == 1 else self

    def inferred(self, labels: pa.Array, task: str | None) -> Target:
        """With the task and classes that suit these distinct label tokens."""
        if task == "regression" or self.impressions:
            return replace(self, task=task or "binary")
        distinct = pc.utf8_lower(labels.filter(~matches(labels, NO_NUMBER)).drop_null()).unique()
        values = _yes_or_no(distinct)
        name = f"Column {self.label!r}" if self.label else "The label"
        if len(distinct) == 1 or len(set(values)) == 1 and values[0] in (0, 1):
            raise InputError(f"{name} has only one class, {distinct[0]}, so there is nothing to learn.")
        if task is None and {"-1", "0", "1"} <= set(distinct.to_pylist()):
            return replace(self, task="regression")
        if np.isin(values, (0, 1)).all() or (task == "binary" and ((values >= 0) & (values <= 1)).all()):
            return replace(self, task="binary")
        if len(distinct) == 2:
            order = np.argsort(distinct.to_pylist() if np.isnan(values).any() else read_numbers(distinct)[0])
            return replace(self, task="binary", classes=distinct.take(order).to_pylist())
        if task is None and np.isfinite(values).mean() > 0.5 and not np.isin(values, (0, 1))[np.isfinite(values)].all():
            return replace(self, task="regression")
        shown = ", ".join(distinct[:6].to_pylist())
        raise InputError(
            f"{name} has more than two classes ({shown}). For numbers use the task 'regression'; "
            "for several classes use fk.FMClassifier."
        )

    def label_cells(self, chunk: Chunk) -> Cells:
        if isinstance(chunk, SparseRows) and chunk.labels is not None:
            return Cells.of("label", chunk.labels, chunk.locate)
        if isinstance(chunk, SparseRows) or self.label is None:
            raise InputError(f"{chunk.source} needs labels: name the label column, with --label or as y.")
        return chunk.cells(self.label)

    def read(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Targets and weights from a chunk's own columns."""
        if isinstance(chunk, SparseRows):
            if self.weight or self.impressions:
                raise InputError(f"{chunk.source} has no named columns to take weights or impressions from.")
            return self._combine(self.label_cells(chunk), None, None)
        weights, shown = (chunk.cells(name) if name else None for name in (self.weight, self.impressions))
        return self._combine(self.label_cells(chunk), weights, shown)

    def read_arrays(self, y: Any, weights: Any = None, impressions: Any = None) -> tuple[np.ndarray, np.ndarray]:
        labels = array_cells("y", y)
        return self._combine(
            labels,
            None if weights is None else array_cells("sample_weight", weights, len(labels.index)),
            None if impressions is None else array_cells("impressions", impressions, len(labels.index)),
        )

    def _combine(
        self, labels: Cells, weights: Cells | None, impressions: Cells | None
    ) -> tuple[np.ndarray, np.ndarray]:
        row_weights = np.ones(len(labels.index)) if weights is None else amounts(weights)
        if impressions is None:
            return self._targets(labels)[labels.index], row_weights
        clicks, shown = amounts(labels), amounts(impressions)
        if (clicks > shown).any():
            raise InputError(f"{labels.locate(int((clicks > shown).argmax()))} has more clicks than impressions.")
        return np.divide(clicks, shown, out=np.zeros(len(shown)), where=shown > 0), row_weights * shown

    def _targets(self, labels: Cells) -> np.ndarray:
        text = pc.utf8_lower(tokens(labels.distinct))
        labels.refuse(
            is_null(text) | matches(text, NO_NUMBER), "is a missing label (NaN). Fill it in, or drop the row."
        )
        if not self.logistic:
            return numbers(labels)
        if self.classes:
            values = pc.index_in(text, pa.array(self.classes)).to_numpy(zero_copy_only=False)
            labels.refuse(np.isnan(values), f"is neither {self.classes[0]!r} nor {self.classes[1]!r}.")
            return values
        values = _yes_or_no(text)
        problem = "is not a binary label (0/1, -1/1, yes/no, true/false) or a rate. For ratings use task='regression'."
        labels.refuse(~((values >= 0) & (values <= 1)), problem)
        return values


def array_cells(name: str, values: Any, rows: int | None = None) -> Cells:
    """One value a row, from a list, a series, or an array with one column."""
    if values is None:
        raise InputError(f"This requires {name} to be passed, but the target {name} is None.")
    if not isinstance(values, pd.Series):
        values = np.asarray(values, dtype=object if isinstance(values, list) else None)
        values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.ndim != 1 or len(values) != (len(values) if rows is None else rows):
        raise InputError(f"{name} must have one value for each row, but has shape {values.shape}.")
    return Cells.of(name, values)


def amounts(cells: Cells) -> np.ndarray:
    values = numbers(cells)
    cells.refuse(~(values >= 0), "is not a number of 0 or more.")
    return values[cells.index]


def weigh_classes(
    targets: np.ndarray, weights: np.ndarray, class_weight: Mapping[int, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Apply class weights. A rate stands for positives and negatives together, so it shifts."""
    if not set(class_weight) <= {0, 1} or min(class_weight.values(), default=0) < 0:
        raise InputError(f"class_weight must give weights of 0 or more to the classes 0 and 1, not {class_weight}.")
    positive = targets * class_weight.get(1, 1.0)
    both = positive + (1 - targets) * class_weight.get(0, 1.0)
    return np.divide(positive, both, out=np.zeros(len(both)), where=both > 0), weights * both


def _yes_or_no(text: pa.Array) -> np.ndarray:
    is_yes, is_no = (pc.is_in(text, pa.array(words)).to_numpy(zero_copy_only=False) for words in (YES, NO))
    return np.where(is_yes, 1, np.where(is_no, 0, read_numbers(text)[0]))
