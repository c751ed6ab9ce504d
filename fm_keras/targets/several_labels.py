"""Multi-label targets, such as a click and a purchase for each row. Any of the labels may be missing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.errors import InputError
from fm_keras.io.cells import Cells
from fm_keras.io.files import Chunk
from fm_keras.io.inputs import as_frame, as_table, has_names
from fm_keras.io.table import Table, folded
from fm_keras.targets.label_cells import LabelCells, optional_cells
from fm_keras.targets.labels import LabelCounts
from fm_keras.targets.target import Target

MOST_LABELS = 64


@dataclass(frozen=True)
class SeveralTargets(Target):
    """A multi-label target. Its numbers are a matrix with a column for each label, and NaN where one is missing.

    Attributes:
        labels: The target of each label, whose `label` is its name.
        in_order: Whether the labels are a funnel, in which each can only happen where the one before it did.
    """

    labels: tuple[Target, ...] = ()
    in_order: bool = False

    def __post_init__(self) -> None:
        if len(self.labels) > MOST_LABELS:
            raise InputError(f"There are {len(self.labels):,} labels, and a model takes at most {MOST_LABELS}.")
        if len(set(map(folded, self.names))) < len(self.names):
            raise InputError(f"A label is named twice: {', '.join(self.names)}")
        numbers = [one.label for one in self.labels if not one.has_classes]
        if self.is_funnel and numbers:
            raise InputError(f"The steps of a funnel happen or do not, but {numbers[0]!r} holds numbers to predict.")
        object.__setattr__(self, "task", "regression" if numbers else "binary")

    @staticmethod
    def named(names: Sequence[str], weight: str | None = None) -> SeveralTargets:
        """A target of the labels with these names, whose tasks and classes are yet to be inferred."""
        return SeveralTargets(weight=weight, labels=tuple(Target(label=name) for name in names))

    @property
    def each(self) -> list[Target]:
        return [replace(one, weight=self.weight) for one in self.labels]

    @property
    def names(self) -> list[str]:
        return [str(one.label) for one in self.labels]

    @property
    def is_multi_label(self) -> bool:
        return True

    @property
    def is_funnel(self) -> bool:
        return self.in_order

    @property
    def columns(self) -> list[str]:
        return [*self.names, *super().columns]

    @property
    def class_names(self) -> list[str]:
        """An empty list, since each label has classes of its own."""
        return []

    def with_columns(self, other: Target) -> Target:
        """This target with the weights' column of `other`. Other names for the labels are refused."""
        if other.label or other.names:
            self.check_names(other.names or [str(other.label)])
        return super().with_columns(other)

    def found_in(self, chunk: Chunk, features: Collection[str] = ()) -> Target:
        return self

    def in_columns(self, columns: Target) -> Target:
        return replace(self, weight=columns.weight)

    def each_inferred(self, counts: Sequence[LabelCounts], task: str | None, positive: Any = None) -> SeveralTargets:
        """This target with each label's task and classes. `positive` is one class for all, or a dict for some."""
        labels = [one.inferred(its_counts, task) for one, its_counts in zip(self.labels, counts, strict=True)]
        positives = replace(self, labels=tuple(labels))._by_label(positive)
        return replace(self, labels=tuple(map(Target.with_positive, labels, positives)))

    def check_positive(self, positive: Any) -> None:
        for one, its_positive in zip(self.labels, self._by_label(positive), strict=True):
            one.check_positive(its_positive)

    def check_names(self, names: Sequence[str]) -> None:
        """Refuse names that are not these labels'. The columns of an array stand for the labels in their order."""
        is_by_position = list(names) == _names_by_position(len(self.labels))
        if not is_by_position and sorted(map(folded, names)) != sorted(map(folded, self.names)):
            raise InputError(f"The model's labels are {', '.join(self.names)}, not {', '.join(names)}.")

    def spelled_as(self, cells: LabelCells) -> Target:
        labels = [one.spelled_as(LabelCells(its)) for one, its in zip(self.labels, cells.each, strict=True)]
        return replace(self, labels=tuple(labels))

    def cells(self, chunk: Chunk, y: Any = None, weights: Any = None, impressions: Any = None) -> LabelCells:
        if impressions is not None or self.impressions:
            raise InputError("Impressions need a single label. With several, give each impression a row.")
        if y is not None:
            first, *others = self._label_cells(y)
        elif isinstance(chunk, Table):
            first, *others = (chunk.cells(name) for name in self.names)
        else:
            raise InputError(f"{chunk.source} has no named columns to take several labels from.")
        if len(first) != len(chunk):
            raise InputError(f"X has {len(chunk)} rows, but y has {len(first)}.")
        return LabelCells(first, optional_cells(chunk, self.weight, "sample_weight", weights), others=tuple(others))

    def read_cells(
        self, cells: LabelCells, class_weight: Mapping[int, float] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A matrix of targets and the weight of each row, which is 0 for a row without any label."""
        targets = np.full((len(cells.labels), len(self.labels)), np.nan)
        for position, (one, column) in enumerate(zip(self.labels, cells.each, strict=True)):
            known = np.flatnonzero(~one.is_missing(column)[column.index])
            targets[known, position] = one.read_cells(LabelCells(column).take(known))[0]
        if self.is_funnel:
            self._complete_funnel(targets, cells.labels)
        return targets, cells.row_weights() * ~np.isnan(targets).all(axis=1)

    def _complete_funnel(self, targets: np.ndarray, cells: Cells) -> None:
        """Refuse a step without the one before it. Fill in 0 if a log always leaves a step empty after a 0."""
        for step in range(1, len(self.labels)):
            for earlier in range(step):
                if (is_wrong := targets[:, step] > targets[:, earlier]).any():
                    raise InputError(
                        f"{cells.locate(int(is_wrong.argmax()))} has {self.names[step]!r} without "
                        f"{self.names[earlier]!r}, but in a funnel each label needs the one before it. "
                        "Mend the row, give the labels in the order in which they happen, or use mmoe."
                    )
            is_known, has_stopped = ~np.isnan(targets[:, step]), targets[:, step - 1] == 0
            if is_known.any() and not is_known[has_stopped].any():
                targets[has_stopped, step] = 0

    def _label_cells(self, y: Any) -> list[Cells]:
        table = label_table(y)
        if table is None:
            raise InputError(f"y needs a column for each of the labels {', '.join(self.names)}.")
        self.check_names(table.names)
        columns = table.names if table.names == _names_by_position(len(self.labels)) else self.names
        return [Cells.of(name, table.raw(column)) for name, column in zip(self.names, columns, strict=True)]

    def _by_label(self, positive: Any) -> list[Any]:
        if not isinstance(positive, Mapping):
            return [positive if one.has_classes else None for one in self.labels]
        if unknown := set(positive) - set(self.names):
            raise InputError(f"positive names {unknown.pop()!r}, which is none of the labels {', '.join(self.names)}.")
        return [positive.get(name) for name in self.names]


def label_table(y: Any) -> Table | None:
    """`y` as a table, if it has several columns. Those of an array are named `label_0`, `label_1` and so on."""
    if not has_names(y):
        is_nested_list = isinstance(y, list) and len(y) > 0 and isinstance(y[0], list | tuple | np.ndarray)
        if not is_nested_list and len(getattr(y, "shape", ())) != 2:
            return None
        y = as_frame(y).infer_objects()
    if isinstance(y, pd.DataFrame) and y.columns.tolist() == list(range(y.shape[1])):
        y = y.set_axis(_names_by_position(y.shape[1]), axis="columns")
    table = as_table(y)
    return table if len(table.names) > 1 else None


def may_be_names(y: Any) -> bool:
    """Whether `y` could be a list of columns, rather than the labels themselves."""
    is_short_list = isinstance(y, list | tuple) and 0 < len(y) <= MOST_LABELS
    return is_short_list and all(isinstance(one, str) for one in y)


def target_from_data(saved: Mapping[str, Any]) -> Target:
    """The target that `dataclasses.asdict` turned into this dict."""
    if "labels" not in saved:
        return Target(**saved)
    return SeveralTargets(**{**saved, "labels": tuple(Target(**one) for one in saved["labels"])})


def _names_by_position(count: int) -> list[str]:
    return [f"label_{position}" for position in range(count)]
