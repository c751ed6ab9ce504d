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
from fm_keras.data.cache import encode_training_rows
from fm_keras.features.encoder import FeatureEncoder
from fm_keras.features.fitting import LabelledRows
from fm_keras.features.table_encoder import name_list
from fm_keras.features.targets import notice_unsure_negatives
from fm_keras.models.recipe import find_recipe

MOST_TEST_ROWS = 500_000


def compare(
    X: Any,
    y: Any = None,
    models: Sequence[str] = ("fm", "ffm", "deepfm"),
    task: str | None = None,
    test_size: float = 0.2,
    encoder: FeatureEncoder | None = None,
    verbose: bool = True,
    positive: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Train LR and the given models with their defaults, and measure them on the same held-out rows, best first.

    `calibration` is the mean prediction over the mean label, so 1 is right. `beats_lr` needs a gain
    of two standard errors. The conclusion is printed, and kept in `attrs["verdict"]`; the
    positive class is in `attrs["positive"]`.

    Args:
        X: Any kind of raw table, sparse rows, or a path, a glob or a folder.
        y: Labels, or the name of their column.
        models: Model names.
        task: `binary` or `regression`. By default the labels tell.
        test_size: The share of rows to measure on, up to 500,000.
        encoder: An unfitted `FeatureEncoder`, to declare roles.
        verbose: Print the conclusion.
        positive: Which of two labels is the event. By default the labels tell.
        options: Such as `seed`, `threads`, `factors` or `epochs`.
    """
    check_number("test_size", test_size, 1e-6, 0.9)
    names = list(dict.fromkeys(find_recipe(name).name for name in ["lr", *name_list(models)]))
    shared, labelled = Options(**options), LabelledRows(X, y)
    table_encoder = FeatureEncoder(**(encoder or FeatureEncoder(dense_transform="number")).get_params())
    fitted, counts = labelled.survey(table_encoder)
    target = labelled.columns.inferred(counts, task, positive)
    if shared.negative_rate != 1 and positive is None:
        notice_unsure_negatives(target, counts)
    data = encode_training_rows(labelled, fitted, target)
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
    table.attrs["positive"] = target.positive
    if verbose:
        if target.positive is not None:
            print(f"Positive class: {target.positive}")
        print(table.attrs["verdict"])
    return table
