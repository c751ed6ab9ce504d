"""Plots, which need the `plot` extra. Each takes an optional `ax` and returns the Matplotlib axes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.backend import single_model
from fm_keras.core.errors import InputError, require
from fm_keras.explanation import explain
from fm_keras.io.inputs import as_files, as_frame, as_table, has_names, is_records
from fm_keras.targets.label_cells import LabelCells, array_cells
from fm_keras.targets.labels import LabelCounts, is_number, positions_in, yes_or_no
from fm_keras.targets.target import Target

RAISES, LOWERS, NEUTRAL = "#c8553d", "#2a6f97", "#8d99ae"


def prediction(model: Any, row: Any, top: int = 12, ax: Any = None) -> Any:
    """Plot the largest contributions, of columns and of pairs, to one row's score.

    Args:
        model: Any model that `fk.explain` takes.
        row: A table, whose first row is explained.
        top: How many contributions to show. The rest are added up.
        ax: The Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The axes.
    """
    parts = explain(model, _first_row(row), pairs=True).iloc[0]
    effects = parts.iloc[1:].sort_values(key=np.abs, ascending=False)
    shown = effects[:top]
    if len(effects) > top:
        shown = pd.concat([shown, pd.Series({"all the rest": effects[top:].sum()})])
    positive = getattr(model, "model_", model).settings.target.positive
    ax = _axes(ax)
    ax.barh(range(len(shown)), shown, color=np.where(shown > 0, RAISES, LOWERS))
    ax.set_yticks(range(len(shown)), _as_text(shown.index))
    ax.invert_yaxis()
    ax.set_xlabel("contribution to the score" + _of_class(positive))
    ax.set_title(f"score {parts.sum():.2f}, from a bias of {parts.iloc[0]:.2f}")
    return ax


def pair_strength(model: Any, rows: Any, ax: Any = None) -> Any:
    """Plot how much each pair of columns moves the score, as the standard deviation of its contribution.

    Args:
        model: Any model that `fk.explain` takes.
        rows: The rows to measure on.
        ax: The Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The axes.
    """
    stddevs = explain(model, rows, pairs=True).std(ddof=0)
    names = single_model(model).encoder.field_names
    grid = np.zeros((len(names), len(names)))
    grid[np.triu_indices(len(names), 1)] = stddevs.iloc[1 + len(names) :]
    ax = _axes(ax)
    ax.figure.colorbar(ax.imshow(grid + grid.T, cmap="Blues"), ax=ax, label="standard deviation of the contribution")
    ax.set_xticks(range(len(names)), _as_text(names), rotation=90)
    ax.set_yticks(range(len(names)), _as_text(names))
    return ax


def learning_curve(history: Any, ax: Any = None) -> Any:
    """Plot the training and the validation loss by epoch.

    Args:
        history: What `model.fit` returned, or a fitted estimator.
        ax: The Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The axes.
    """
    table = history.history_ if hasattr(history, "history_") else pd.DataFrame(history.history)
    ax = _axes(ax)
    for names, label, color in (
        ({"loss", "train_loss"}, "training", NEUTRAL),
        ({"val_loss", "valid_loss"}, "validation", RAISES),
    ):
        for name in names & set(table):
            losses = pd.Series(table[name].to_numpy(float), range(1, len(table) + 1)).dropna()
            ax.plot(losses.index, losses, "o-", color=color, label=label, markersize=4)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def calibration(y: Any, probabilities: Any, bins: int = 10, ax: Any = None, positive: Any = None) -> Any:
    """Plot a reliability diagram: the observed rate against the predicted one. The diagonal is right.

    Args:
        y: The true labels.
        probabilities: The result of `predict_proba`, or the positive class's probabilities alone.
        bins: The number of points, each of which stands for equally many rows.
        ax: The Matplotlib axes to draw on. By default those of a new figure.
        positive: The positive class. Its probabilities alone need this, unless the labels are such as 0 and 1, or no
            and yes.

    Returns:
        The axes.
    """
    labels, counts = LabelCells(array_cells("y", y)), LabelCounts()
    counts.add(labels.labels, labels.row_weights())
    is_named = not all(yes_or_no(label.text) is not None or _is_rate(label.text) for label in counts.labels())
    target = Target().inferred(counts, "binary", positive) if is_named else Target().with_positive(positive)
    targets = target.read_cells(labels)[0]
    columns = np.asarray(probabilities).reshape(len(targets), -1)
    if is_named and positive is None and columns.shape[1] == 1:
        raise InputError(f"Say whose probabilities these are: pass one of {target.class_names} as positive.")
    first_label = positions_in(target.class_names, [counts.labels()[0].value])[0]
    is_first_positive = first_label == 1 if len(counts.labels()) == 2 else target.positive == "0"
    predicted = columns[:, 0 if is_first_positive else -1]
    groups = np.array_split(np.argsort(predicted), min(bins, len(predicted)))
    expected, observed = ([values[group].mean() for group in groups] for values in (predicted, targets))
    ax = _axes(ax)
    ax.axline((0, 0), slope=1, color=NEUTRAL, linestyle="--")
    ax.plot(expected, observed, "o-", color=LOWERS)
    ax.set(xlabel="predicted rate" + _of_class(target.positive), ylabel="observed rate")
    return ax


def comparison(table: pd.DataFrame, ax: Any = None) -> Any:
    """Plot each model's loss against LR's.

    Args:
        table: The result of `fk.compare`.
        ax: The Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The axes.
    """
    losses = table.iloc[:, 0]
    ax = _axes(ax)
    ax.axvline(losses["lr"], color=NEUTRAL, linestyle="--")
    ax.hlines(range(len(table)), losses, losses["lr"], color=NEUTRAL)
    ax.scatter(losses, range(len(table)), color=np.where(table["beats_lr"], LOWERS, NEUTRAL), zorder=2)
    ax.set_yticks(range(len(table)), [f"{name} ({seconds:.1f} s)" for name, seconds in table["seconds"].items()])
    ax.invert_yaxis()
    ax.set(xlabel=f"{table.columns[0]}, lower is better", title=table.attrs.get("verdict", ""))
    return ax


def _first_row(rows: Any) -> Any:
    if is_records(rows) or not (has_names(rows) or as_files(rows)):
        return rows[:1]
    return as_table(rows) if isinstance(rows, Mapping) else as_frame(rows)[:1]


def _is_rate(text: str) -> bool:
    return is_number(text) and 0 <= float(text) <= 1


def _of_class(positive: str | None) -> str:
    """Words that name the positive class, unless it goes without saying."""
    return "" if positive is None or yes_or_no(positive) else f" of '{_as_text([positive])[0]}'"


def _axes(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(figsize=(6.4, 4), layout="constrained")[1]


def _as_text(names: Iterable[Any]) -> list[str]:
    """The names with their dollar signs escaped, since Matplotlib would read a formula between two."""
    return [str(name).replace("$", r"\$") for name in names]
