"""Several models on one split."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.auto.job import Job
from fm_keras.auto.options import Options
from fm_keras.auto.train import train
from fm_keras.core import metrics
from fm_keras.core.entries import Examples
from fm_keras.core.errors import check_number
from fm_keras.features.base import Encoder
from fm_keras.features.cells import tokens
from fm_keras.features.encoder import FeatureEncoder, name_list
from fm_keras.features.fitting import survey
from fm_keras.features.sparse import SparseEncoder
from fm_keras.features.targets import Target, array_cells
from fm_keras.io.inputs import as_files, chunks_of
from fm_keras.io.table import Table
from fm_keras.models.recipe import find_recipe
from fm_keras.training.feeds import dataset_of

MOST_TEST_ROWS = 500_000


def compare(
    X: Any,
    y: Any = None,
    models: Sequence[str] = ("fm", "ffm", "deepfm"),
    task: str | None = None,
    test_size: float = 0.2,
    encoder: FeatureEncoder | None = None,
    verbose: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Train LR and the given models with their defaults, and measure them on the same held-out rows, best first.

    `calibration` is the mean prediction over the mean label, so 1 is right. `beats_lr` needs a gain
    of two standard errors. The conclusion is printed, and kept in `attrs["verdict"]`.

    Args:
        X: A raw table, a sparse matrix, or a path or glob.
        y: Labels, or the name of their column.
        models: Model names.
        task: `binary` or `regression`. By default the labels tell.
        test_size: The share of rows to measure on, up to 500,000.
        encoder: An unfitted `FeatureEncoder`, to declare roles.
        verbose: Print the conclusion.
        options: Such as `seed`, `threads`, `factors` or `epochs`.
    """
    check_number("test_size", test_size, 1e-6, 0.9)
    names, shared = (
        list(dict.fromkeys(find_recipe(name).name for name in ["lr", *name_list(models)])),
        Options(**options),
    )
    if isinstance(y, str) and isinstance(X, pd.DataFrame):
        label = X.columns[Table.from_frame(X).names.index(Table.from_frame(X).spelling(y))]
        X, y = X.drop(columns=label), X[label]
    fitted: Encoder
    table_encoder = FeatureEncoder(**(encoder or FeatureEncoder(dense_transform="number")).get_params())
    if files := as_files(X):
        X, (fitted, target) = files, survey(files, table_encoder, Target(label=y), task)
    else:
        (X,) = chunks_of(X)
        fitted = (table_encoder if isinstance(X, Table) else SparseEncoder()).fit(X)
        target = Target().inferred(tokens(array_cells("y", y).distinct), task)
    data = dataset_of((X, y, None), fitted, target)
    data, held_out = data.split(
        min(test_size, MOST_TEST_ROWS / data.summary.rows), np.random.default_rng([shared.seed, 1])
    )
    test = Examples.stack(list(held_out.blocks()))

    rows, losses = {}, {}
    for name in names:
        started = time.perf_counter()
        model = train(Job(fitted, target, data, None, replace(shared, model=name))).model
        seconds, scores = time.perf_counter() - started, model.score_entries(test.entries)
        losses[name] = metrics.row_losses(target.logistic, test.targets, scores)
        gains = losses["lr"] - losses[name]
        rows[name] = metrics.report(target.logistic, test.targets, scores, test.weights) | {
            "calibration": metrics.predictions(target.logistic, scores).mean() / (test.targets.mean() or np.nan),
            "parameters": model.count_params(),
            "seconds": seconds,
            "beats_lr": bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains))),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    table = table.sort_values(table.columns[0], kind="stable")
    winners = table.index[table["beats_lr"]].tolist()
    table.attrs["verdict"] = (
        f"Better than LR: {', '.join(winners)}."
        if winners
        else "Nothing beats LR on this data by more than chance. Use LR."
    )
    if verbose:
        print(table.attrs["verdict"])
    return table
