"""The TensorFlow path: its step against table size, and DeepFM beside DeepCTR's. python keras_step.py CLICKS

DeepCTR asks the network for its version on import, so run this under `unshare -n`.
"""

import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
from common import median_seconds, run, show

BATCH, FACTORS, HIDDEN, ROWS = 1024, 16, (128, 64), 1024 * 100


def load(clicks: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first rows' ids by field, their labels, and the first id of each field."""
    import fm_keras as fk

    rows, labels = fk.read_sparse(f"{clicks}/train.ffm", progress=False)
    ids = fk.SparseEncoder().fit(rows).entries(rows).ids.reshape(len(labels), -1)
    return ids[:ROWS], labels[:ROWS], np.append(ids.min(axis=0), ids.max() + 1)


def ours(clicks: str, name: str, stretch: int, optimizer: str | None = None) -> float:
    """Seconds a step. `stretch` spreads the ids over a table that many times larger."""
    import fm_keras as fk
    from fm_keras.core.entries import Entries, Examples
    from fm_keras.data.dataset import InMemory

    ids, labels, starts = load(clicks)
    width, fields = int(starts[-1]) * stretch, ids.shape[1]
    options = {"hidden": HIDDEN, "dropout": 0, "batch_norm": False} if name == "DeepFM" else {}
    model = getattr(fk, name)(fk.MatrixEncoder(width, fields), factors=FACTORS, seed=0, **options)
    if optimizer:
        model.compile(optimizer, "binary_crossentropy")
    entries = Entries(np.arange(ROWS + 1) * fields, np.tile(np.arange(fields), ROWS), ids.ravel() * stretch)
    model.fit(InMemory(Examples(entries, labels, np.ones(ROWS)), width), batch_size=BATCH, epochs=6, verbose=0)
    return float(np.median(model.epoch_seconds[1:])) * BATCH / ROWS


def deepctr(clicks: str) -> float:
    from deepctr.feature_column import SparseFeat
    from deepctr.models import DeepFM

    ids, labels, starts = load(clicks)
    columns = [SparseFeat(f"f{i}", int(size), FACTORS) for i, size in enumerate(np.diff(starts))]
    model = DeepFM(columns, columns, dnn_hidden_units=HIDDEN)
    model.compile("adam", "binary_crossentropy")
    inputs = {f"f{i}": ids[:, i] - starts[i] for i in range(ids.shape[1])}
    return median_seconds(lambda: model.fit(inputs, labels, batch_size=BATCH, verbose=0)) * BATCH / ROWS


def main(clicks: str) -> None:
    rows = []
    for name, optimizer in (("FM", "adagrad"), ("FM", "adam"), ("DeepFM", None)):
        small, large = (ours(clicks, name, stretch, optimizer) for stretch in (1, 10))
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
    if importlib.util.find_spec("deepctr"):  # in a process of its own, since it needs the older Keras
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        theirs = float(run(sys.executable, Path(__file__), clicks, "deepctr").text.split()[-1])
        print(f"DeepFM rows a second: ours {BATCH / small:,.0f}, DeepCTR {BATCH / theirs:,.0f}, {theirs / small:.1f}x")


if __name__ == "__main__":
    print(deepctr(sys.argv[1])) if sys.argv[2:] else main(sys.argv[1])
