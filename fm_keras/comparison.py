"""Compares several models with logistic regression on one split of the rows."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.core.errors import InputError, check_number
from fm_keras.core.progress import logger, reporting
from fm_keras.core.tasks import CLASSES
from fm_keras.data.dataset import InMemory
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.estimators.subproblems import train_each_model
from fm_keras.estimators.trainer import Trainer, automatic_encoder
from fm_keras.features.table_encoder import TableEncoder, name_list
from fm_keras.tuning.options import Options
from fm_keras.tuning.validation import is_clear_gain

MOST_TEST_ROWS = 500_000  # they are held in memory, and more would hardly sharpen a comparison


def compare(
    X: Any,
    y: Any = None,
    models: Sequence[str] = ("fm", "ffm", "deepfm"),
    task: str | None = None,
    test_size: float = 0.2,
    encoder: TableEncoder | None = None,
    verbose: bool = True,
    positive: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Train LR and the given models with their defaults, and measure them on the same test set.

    If the rows have a time, the test set is the newest of them.

    Args:
        X: Any kind of raw table, sparse rows, or a path, a glob or a folder.
        y: Labels, or the name of their column.
        models: Model names.
        task: `binary`, `classes` for more than two, or `regression`. By default the labels tell.
        test_size: The share of the rows to measure on, up to 500,000 rows.
        encoder: An unfitted `FeatureEncoder`, to declare roles.
        verbose: Whether to show the conclusion on stderr.
        positive: Which of two labels is the event. By default the labels tell.
        **options: Arguments for every training, such as `time`, `seed`, `threads`, `factors` or `epochs`.

    Returns:
        A frame with a row for each model, the best first. Its `calibration` is the mean prediction over the mean label,
        so 1 is right, and `beats_lr` needs a gain of two standard errors. The conclusion is in `attrs["verdict"]`, and
        the positive class in `attrs["positive"]`.
    """
    check_number("test_size", test_size, 1e-6, 0.9)
    specs = {spec.name: spec for spec in map(backend.find_spec, ["lr", *name_list(models)])}
    shared, labelled = Options(**options), LabelledRows(X, y)
    if labelled.columns.is_multi_label:
        raise InputError(f"Compare models on one label at a time, not on {', '.join(labelled.columns.names)}.")
    trainer = Trainer(specs["lr"], shared, backend.backend_for(specs["lr"]))
    problem = trainer.profile(labelled, copy.copy(encoder) if encoder else automatic_encoder(shared), task, positive)
    whole = trainer.job(problem)
    test_share = min(test_size, MOST_TEST_ROWS / whole.data.summary.rows)
    data, test_data = whole.data.split(test_share, np.random.default_rng([shared.seed, 1]), whole.newest)
    newest = "last" if whole.newest and isinstance(data, InMemory) else whole.newest  # as its split has turned it
    test = test_data.whole()

    rows, all_scores = {}, {}
    for name, spec in specs.items():
        started = time.perf_counter()
        its_backend = backend.backend_for(spec, needs_keras=bool(shared.callbacks))
        job = replace(whole, spec=spec, data=data, backend=its_backend, newest=newest)
        members = [result.model for result in train_each_model(job)]
        seconds, each = time.perf_counter() - started, [model.score_entries(test.entries) for model in members]
        its_task, scores = (members[0].task, each[0]) if len(members) == 1 else (CLASSES, np.column_stack(each))
        all_scores[name], rows[name] = scores, its_task.report(test.targets, scores, test.weights)
        if len(members) == 1:
            rows[name]["calibration"] = its_task.predictions(scores).mean() / (test.targets.mean() or np.nan)
        rows[name] |= {
            "parameters": sum(model.count_params() for model in members),
            "seconds": seconds,
            "beats_lr": is_clear_gain(its_task, test, all_scores["lr"], scores),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    table = table.sort_values(table.columns[0], kind="stable")
    winners = table.index[table["beats_lr"]].tolist()
    table.attrs["verdict"] = (
        f"Better than LR: {', '.join(winners)}."
        if winners
        else "Nothing beats LR on this data by more than chance. Use LR."
    )
    table.attrs["positive"] = whole.target.positive
    with reporting(verbose):
        if whole.target.positive is not None:
            logger.info(f"Positive class: {whole.target.positive}")
        logger.info(table.attrs["verdict"])
    return table
