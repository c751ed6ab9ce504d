"""How good a model is on labelled rows: beside a constant or an older model, for each user, and in slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.core import metrics
from fm_keras.core.entries import Entries, by_label
from fm_keras.core.errors import InputError
from fm_keras.core.tasks import CLASSES, Task
from fm_keras.data.labelled_rows import named_labels
from fm_keras.diagnostics.batches import entries_of, with_entries
from fm_keras.features.parsing.values import tokens
from fm_keras.features.table_encoder import name_list
from fm_keras.io.files import Chunk
from fm_keras.io.inputs import as_files, chunks_of, has_names
from fm_keras.io.table import Table
from fm_keras.model.base import Model
from fm_keras.model.joined import Joined
from fm_keras.targets.label_cells import LabelCells
from fm_keras.targets.target import Target

WHOLE, MISSING = "all", "<missing>"


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    group: str | None = None,
    by: str | Sequence[str] | None = None,
    sample_weight: Any = None,
    baseline: Any = None,
) -> pd.DataFrame:
    """Measure a model. The first row, `all`, is for the whole, and each further one for a slice such as `country=US`.

    Clicks have `log_loss`, `auc`, the `constant_loss` of always predicting those rows' own rate,
    `normalized_entropy` (the first over the last, so below 1 is better than the constant), and
    `calibration` (the predicted rate over the actual one, so 1 is right). A regression has `rmse`,
    `constant_rmse` and `mean_error`, after any `poisson_deviance`. Three or more classes have `accuracy` in place of
    `auc` and `calibration`. The positive class is in `attrs["positive"]`.

    With several labels, the index is the label and the slice, so that `.loc["click"]` is such a table for one. Each
    is measured on the rows that have it.

    Args:
        model: A fitted estimator, or a builder's model.
        X: Any kind of table, sparse rows, or a path, a glob or a folder.
        y: Labels, or the name of their column; several as a table or a list of names. By default the
            column that the model was trained on.
        group: A column such as the user. It adds `group_auc`: the mean AUC within the groups that have both
            classes, each counting by its rows. Standard errors then allow for a group's rows being alike.
        by: One or more columns. Each of their values is a slice, the largest first.
        sample_weight: Weights, or the name of their column. By default the one that the model was trained with.
        baseline: Another model or the path of one, such as the one in production. It adds its figures on the same
            rows, as in `baseline_auc`; the model's less the baseline's, as in `auc_difference`; the paired
            `auc_standard_error` of that; and `clearly_worse`, if the loss is two standard errors higher.

    Returns:
        A frame with a row for each slice, and a column for each figure.
    """
    if has_names(X) and not isinstance(X, pd.DataFrame) and not as_files(X):  # a stream can be read only once
        X = next(chunks_of(X))
    rows, model = _rows_for(model, X), _model_in(model)
    tasks, names = model.tasks, model.target.names
    if not isinstance(group, str | None):
        raise InputError("group must be the name of a column of X.")
    if group and baseline is None and not any(map(_has_auc, tasks)):
        raise InputError(f"An AUC for each {group!r} needs two classes. For the loss of each, use --by or by=.")
    keys = {name: _Keys(name) for name in [*name_list(group), *name_list(by)]}
    scored = _score(model, rows, model.target, y, sample_weight, list(keys.values()))
    old: Sequence[_Scored | None] = [None] * len(scored)
    if baseline is not None:
        baseline = backend.open_model(baseline) if isinstance(baseline, str | PathLike) else baseline
        rows, baseline = _rows_for(baseline, X), _model_in(baseline)
        _check_same_labels(model.target, baseline.target)
        old = _score(baseline, rows, model.target, y, sample_weight, [])

    groups = keys[group].numbers() if group else None
    slices = {f"{name}={value}": rows for name in name_list(by) for value, rows in keys[name].slices()}
    tables = [_table(*both, groups, slices) for both in zip(scored, old, strict=True)]
    table = pd.concat(tables, keys=names, names=["label"]) if names else tables[0]
    table.attrs["positive"] = model.target.by_name([one.positive for one in model.target.each])
    return table


@dataclass(frozen=True)
class _Scored:
    """One label's targets, a model's scores for them, and the rows' weights."""

    task: Task
    targets: np.ndarray
    scores: np.ndarray
    weights: np.ndarray

    def figures(self, rows: np.ndarray | slice, groups: np.ndarray | None) -> dict[str, float]:
        """The metrics of these rows, with those of a constant."""
        some = self.targets[rows], self.scores[rows], self.weights[rows]
        figures = self.task.report(*some) | self.task.beside_constant(*some)
        if groups is not None and _has_auc(self.task):
            figures["group_auc"] = metrics.group_auc(groups, some[0], some[1], some[2] * (groups >= 0))
        return figures

    def influences(self, rows: np.ndarray | slice, groups: np.ndarray | None) -> dict[str, np.ndarray]:
        """For each figure that is compared, the loss first: how far each row moves it."""
        some = self.targets[rows], self.scores[rows], self.weights[rows]
        influences = self.task.influences(*some)
        if groups is not None and _has_auc(self.task):
            influences["group_auc"] = metrics.group_auc_influences(groups, some[0], some[1], some[2] * (groups >= 0))
        return influences


def _table(new: _Scored, old: _Scored | None, groups: np.ndarray | None, slices: dict[str, np.ndarray]) -> pd.DataFrame:
    """One label's figures, for the whole and for each slice that has it."""
    table: dict[str, dict[str, Any]] = {WHOLE: {"rows": 0}}
    has_label = ~np.isnan(new.targets)
    labelled: dict[str, np.ndarray | slice] = {WHOLE: slice(None) if has_label.all() else has_label}  # no copy
    labelled |= {name: rows[has_label[rows]] for name, rows in slices.items()}
    for name, rows in labelled.items():
        if new.weights[rows].any():
            its_groups = None if groups is None else groups[rows]
            table[name] = {"rows": len(new.weights[rows]), **new.figures(rows, its_groups)}
            if old:
                table[name] |= _comparison(table[name], new, old, rows, its_groups)
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("slice")


def _comparison(
    figures: dict[str, Any], new: _Scored, old: _Scored, rows: np.ndarray | slice, groups: np.ndarray | None
) -> dict[str, Any]:
    """The baseline's figures, and the differences with their standard errors."""
    old_figures, old_influences = old.figures(rows, groups), old.influences(rows, groups)
    result: dict[str, Any] = {f"baseline_{name}": one for name, one in old_figures.items() if "constant" not in name}
    for name, influences in new.influences(rows, groups).items():
        result[f"{name}_difference"] = figures[name] - old_figures[name]
        result[f"{name}_standard_error"] = metrics.standard_error(influences - old_influences[name], groups)
    loss = next(iter(old_influences))
    noise = metrics.CLEAR * result[f"{loss}_standard_error"] + 1e-6 * old_figures[loss]  # and float32's rounding
    return result | {"clearly_worse": not result[f"{loss}_difference"] <= noise}


def _score(
    model: Model | Joined, X: Any, columns: Target, y: Any, weights: Any, keys: Sequence["_Keys"]
) -> list[_Scored]:
    """The model's scores beside the targets, for each label. Those are in `columns`, unless others are given."""
    score, parts = model.quick_start_scorer(), []
    for chunk, entries in _chunks_with_entries(model, X):
        targets, row_weights = model.target.read_cells(_label_cells(model, columns, chunk, y, weights))
        parts.append((targets, model.bounded(score(entries)).astype(np.float64), row_weights))
        for column in keys:
            column.add(chunk)
    targets, scores, row_weights = map(np.concatenate, zip(*parts, strict=True))
    if not row_weights.any():
        raise InputError(f"Every row of {chunk.source} has weight zero, or no label.")
    if model.tasks == [CLASSES]:
        return [_Scored(CLASSES, targets, scores, row_weights)]
    each = zip(model.tasks, by_label(targets), by_label(scores), strict=True)
    return [_Scored(task, its_targets, its_scores, row_weights) for task, its_targets, its_scores in each]


def _rows_for(model: Any, X: Any) -> Any:
    """The rows with their columns named as in an estimator's `fit`. For any other model they stay as they are."""
    return model.model_input(X) if hasattr(model, "model_input") else X


def _model_in(model: Any) -> Model | Joined:
    model = getattr(model, "_fitted", model)
    return model if isinstance(model, Model | Joined) else backend.single_model(model)


def _has_auc(task: Task) -> bool:
    return task.predicts_classes and task is not CLASSES


def _check_same_labels(new: Target, old: Target) -> None:
    def in_words(target: Target) -> str:
        if target.is_multi_label:
            return ", ".join(f"{one.label} ({one.task})" for one in target.each)
        return f"the classes {', '.join(target.class_names)}" if len(target.class_names) > 2 else target.task

    if in_words(new) != in_words(old):
        raise InputError(f"The baseline predicts something else: {in_words(old)}, and not {in_words(new)}.")


def _chunks_with_entries(model: Model | Joined, X: Any) -> Iterator[tuple[Chunk, Entries]]:
    """Each chunk with its entries. Rows in memory are encoded whole, since a chunk would hide that they are encoded."""
    if as_files(X):
        return with_entries(chunks_of(X), model.encoder)
    return zip(chunks_of(X), entries_of(X, model.encoder), strict=True)


def _label_cells(model: Model | Joined, columns: Target, chunk: Chunk, y: Any, weights: Any) -> LabelCells:
    """A chunk's labels and weights: the arrays or columns that are given, and otherwise `columns`."""
    if not (columns.weight and isinstance(chunk, Table) and chunk.find(columns.weight)):
        columns = replace(columns, weight=None)
    named, y = named_labels(y, chunk)
    columns = columns.with_columns(named)
    if isinstance(weights, str):
        columns, weights = replace(columns, weight=weights), None
    return columns.found_in(chunk, model.encoder.field_names).cells(chunk, y, weights)


class _Keys:
    """Numbers the values of one column, chunk after chunk. Spellings such as `7` and `7.0` are one value."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._number_of: dict[str | None, int] = {None: -1}
        self._parts: list[np.ndarray] = []

    def add(self, chunk: Chunk) -> None:
        if not isinstance(chunk, Table):
            raise InputError(f"{chunk.source} has no named columns, so it cannot be split by {self._name!r}.")
        cells, known = chunk.cells(chunk.spelling(self._name)), self._number_of
        numbers = [known.setdefault(value, len(known) - 1) for value in tokens(cells.distinct).to_pylist()]
        self._parts.append(np.array(numbers, np.int32)[cells.index])

    def numbers(self) -> np.ndarray:
        """The number of each row's value. A missing value has -1."""
        return np.concatenate(self._parts)

    def slices(self) -> list[tuple[str, np.ndarray]]:
        """Each value and its rows, the commonest first."""
        numbers, values = self.numbers() + 1, [value or MISSING for value in self._number_of]
        counts = np.bincount(numbers, minlength=len(values))
        rows = np.split(np.argsort(numbers, kind="stable"), np.cumsum(counts)[:-1])
        return sorted(zip(values, rows, strict=True), key=lambda one: (-len(one[1]), one[0]))
