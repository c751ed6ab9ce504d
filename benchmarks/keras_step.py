"""The TensorFlow path.

python keras_step.py CLICKS tables    its step against the size of the table
python keras_step.py CLICKS deepctr   DeepFM beside DeepCTR's

DeepCTR asks the network for its version on import, so run that under `unshare -n`.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from common import epoch_seconds, show

BATCH, FACTORS, HIDDEN, ROWS = 1024, 16, (128, 64), 1024 * 100
ROUNDS = 20


@cache
def load(clicks: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first rows' ids by field, their labels, and the first id of each field."""
    import fm_keras as fk

    rows, labels = fk.read_sparse(f"{clicks}/train.ffm", progress=False)
    ids = fk.SparseEncoder().fit(rows).entries(rows).ids.reshape(len(labels), -1)
    return ids[:ROWS], labels[:ROWS], np.append(ids.min(axis=0), ids.max() + 1)


def ours(clicks: str, name: str, stretch: int = 1) -> tuple[Any, Any]:
    """A model and its data. `stretch` spreads the ids over a table that many times larger."""
    import fm_keras as fk
    from fm_keras.core.entries import Entries, Examples
    from fm_keras.data.dataset import InMemory

    ids, labels, starts = load(clicks)
    width, fields = int(starts[-1]) * stretch, ids.shape[1]
    options = {"hidden": HIDDEN, "dropout": 0, "batch_norm": False} if name == "DeepFM" else {}
    model = getattr(fk, name)(fk.MatrixEncoder(width, fields), factors=FACTORS, seed=0, **options)
    entries = Entries(np.arange(ROWS + 1) * fields, np.tile(np.arange(fields), ROWS), ids.ravel() * stretch)
    return model, InMemory(Examples(entries, labels, np.ones(ROWS)), width)


def step_seconds(clicks: str, name: str, stretch: int, optimizer: str | None) -> float:
    model, data = ours(clicks, name, stretch)
    if optimizer:
        model.compile(optimizer, "binary_crossentropy")
    model.fit(data, batch_size=BATCH, epochs=6, verbose=0)
    return float(np.median(model.epoch_seconds[1:])) * BATCH / ROWS


@cache
def deepctr(clicks: str) -> tuple[Any, dict[str, np.ndarray], np.ndarray]:
    from deepctr.feature_column import SparseFeat
    from deepctr.models import DeepFM

    ids, labels, starts = load(clicks)
    columns = [SparseFeat(f"f{i}", int(size), FACTORS) for i, size in enumerate(np.diff(starts))]
    model = DeepFM(columns, columns, dnn_hidden_units=HIDDEN)
    model.compile("adam", "binary_crossentropy")
    return model, {f"f{i}": ids[:, i] - starts[i] for i in range(ids.shape[1])}, labels


def deepctr_epoch_seconds(clicks: str) -> float:
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    return epoch_seconds(*deepctr(clicks), batch_size=BATCH)


def tables(clicks: str) -> None:
    rows = []
    for name, optimizer in (("FM", "adagrad"), ("FM", "adam"), ("DeepFM", None)):
        small, large = (step_seconds(clicks, name, stretch, optimizer) for stretch in (1, 10))
        rows.append(
            {
                "model": name,
                "optimizer": optimizer or "adam",
                "ms": 1e3 * small,
                "ms, 10x table": 1e3 * large,
                "ratio": large / small,
            }
        )
    show(rows)


def beside_deepctr(clicks: str) -> None:
    """In turns, since a virtual machine's speed drifts. DeepCTR needs the older Keras, and so a process of its own."""
    model, data = ours(clicks, "DeepFM")
    rounds = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_process:
        for _ in range(ROUNDS + 1):
            own = epoch_seconds(model, data, batch_size=BATCH)
            theirs = other_process.submit(deepctr_epoch_seconds, clicks).result()
            rounds.append({"rows a second": ROWS / own, "DeepCTR's": ROWS / theirs, "ratio": theirs / own})
    after_tracing = pd.DataFrame(rounds[1:])
    show(after_tracing.agg(["median", "min", "max"]).reset_index(names=""))


if __name__ == "__main__":
    {"tables": tables, "deepctr": beside_deepctr}[sys.argv[2]](sys.argv[1])
