"""Plots, which need the `plot` extra. Each takes an optional `ax` and returns the Matplotlib axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.errors import require
from fm_keras.explanation import explain
from fm_keras.features.targets import Target

RAISES, LOWERS, NEUTRAL = "#c8553d", "#2a6f97", "#8d99ae"


def prediction(model: Any, row: pd.DataFrame, top: int = 12, ax: Any = None) -> Any:
    """The largest contributions, of columns and of pairs, to the score of the frame's first row."""
    parts = explain(model, row[:1], pairs=True).iloc[0]
    effects = parts.iloc[1:].sort_values(key=np.abs, ascending=False)
    shown = (
        pd.concat([effects[:top], pd.Series({"all the rest": effects[top:].sum()})]) if len(effects) > top else effects
    )
    ax = _axes(ax)
    ax.barh(range(len(shown)), shown, color=np.where(shown > 0, RAISES, LOWERS))
    ax.set_yticks(range(len(shown)), _as_text(shown.index))
    ax.invert_yaxis()
    ax.set(xlabel="contribution to the score", title=f"score {parts.sum():.2f}, from a bias of {parts.iloc[0]:.2f}")
    return ax


def pair_strength(model: Any, rows: pd.DataFrame, ax: Any = None) -> Any:
    """How much each pair of columns moves the score: the spread of its contribution over these rows."""
    spreads, names = explain(model, rows, pairs=True).std(ddof=0), getattr(model, "model_", model).encoder.field_names
    grid = np.zeros((len(names), len(names)))
    grid[np.triu_indices(len(names), 1)] = spreads.iloc[1 + len(names) :]
    ax = _axes(ax)
    ax.figure.colorbar(ax.imshow(grid + grid.T, cmap="Blues"), ax=ax, label="standard deviation of the contribution")
    ax.set_xticks(range(len(names)), _as_text(names), rotation=90)
    ax.set_yticks(range(len(names)), _as_text(names))
    return ax


def learning_curve(history: Any, ax: Any = None) -> Any:
    """Loss by epoch, from what `model.fit` returned or from a fitted estimator."""
    table = history.history_ if hasattr(history, "history_") else pd.DataFrame(history.history)
    ax = _axes(ax)
    for names, label, color in (
        ({"loss", "train_loss"}, "training", NEUTRAL),
        ({"val_loss", "valid_loss"}, "held out", RAISES),
    ):
        for name in names & set(table):
            ax.plot(range(1, len(table) + 1), table[name].astype(float), "o-", color=color, label=label, markersize=4)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def calibration(y: Any, probabilities: Any, bins: int = 10, ax: Any = None) -> Any:
    """The observed rate against the predicted one, in bins of equal size. The diagonal is right."""
    targets, predicted = Target().read_arrays(y)[0], np.asarray(probabilities).reshape(len(y), -1)[:, -1]
    groups = np.array_split(np.argsort(predicted), min(bins, len(predicted)))
    expected, observed = ([values[group].mean() for group in groups] for values in (predicted, targets))
    ax = _axes(ax)
    ax.axline((0, 0), slope=1, color=NEUTRAL, linestyle="--")
    ax.plot(expected, observed, "o-", color=LOWERS)
    ax.set(xlabel="predicted rate", ylabel="observed rate")
    return ax


def comparison(table: pd.DataFrame, ax: Any = None) -> Any:
    """The result of `compare`: each model's loss, against LR's."""
    losses = table.iloc[:, 0]
    ax = _axes(ax)
    ax.axvline(losses["lr"], color=NEUTRAL, linestyle="--")
    ax.hlines(range(len(table)), losses, losses["lr"], color=NEUTRAL)
    ax.scatter(losses, range(len(table)), color=np.where(table["beats_lr"], LOWERS, NEUTRAL), zorder=2)
    ax.set_yticks(range(len(table)), [f"{name} ({seconds:.1f} s)" for name, seconds in table["seconds"].items()])
    ax.invert_yaxis()
    ax.set(xlabel=f"{table.columns[0]}, lower is better", title=table.attrs.get("verdict", ""))
    return ax


def _axes(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(figsize=(6.4, 4), layout="constrained")[1]


def _as_text(names: Iterable[Any]) -> list[str]:
    """Matplotlib would read what stands between two dollar signs as a formula."""
    return [str(name).replace("$", r"\$") for name in names]
