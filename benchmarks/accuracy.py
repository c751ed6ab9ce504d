"""Test scores with default settings, beyond those of suite.py.

python accuracy.py zoo [NAMES]      every model on frappe and criteo, one seed
python accuracy.py labels [NAMES]   kuairand's three labels at once, and is_like alone, one seed
python accuracy.py daily            kuairand's April, and then five daily updates
python accuracy.py large CLICKS     the whole default command for an FFM, from raw and from prepared text
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import FM_KERAS, data_folder, run, show, split
from sklearn.metrics import log_loss, roc_auc_score

import fm_keras as fk

ZOO = "lr poly2 fm ffm bilinear-ffm fwfm fmfm hofm nfm afm deepfm xdeepfm fibinet ls-plm dcn-v2 autoint finalmlp"
KUAIRAND_LABELS = ["is_click", "long_view", "is_like"]


def measure(data: str, model: str) -> dict[str, object]:
    estimator = fk.FMClassifier(model, random_state=0)
    train, valid, (x, y) = split(data, "train"), split(data, "valid") if data == "frappe" else None, split(data, "test")
    started = time.perf_counter()
    estimator.fit(*train, validation_data=valid)
    row = {"data": data, "model": model, "seconds": time.perf_counter() - started}
    probabilities = estimator.predict_proba(x)[:, 1]
    row |= {"log_loss": log_loss(y, probabilities), "auc": roc_auc_score(y, probabilities)}
    print(row, file=sys.stderr, flush=True)
    return row


def daily(seed: int) -> dict[str, float]:
    (x, y), test = split("kuairand", "train"), split("kuairand", "test")
    days = x["time"].str[:10]
    is_april = days < "2022-05"
    updated = fk.FMClassifier("ffm", random_state=seed).fit(x[is_april], y[is_april])
    started = time.perf_counter()
    for _, rows in x[~is_april].groupby(days):
        updated.partial_fit(rows, y[rows.index])
    seconds, report = time.perf_counter() - started, fk.evaluate(updated, *test).loc["all"]
    return {"seed": seed, "seconds": seconds, "log_loss": report["log_loss"], "calibration": report["calibration"]}


def several_labels(model: str, labels: list[str]) -> pd.DataFrame:
    train, test = (pd.read_csv(data_folder() / f"kuairand/{part}.csv.gz") for part in ("train", "test"))
    estimator = fk.FMClassifier(model, random_state=0).fit(train.drop(columns=KUAIRAND_LABELS), train[labels].squeeze())
    report = fk.evaluate(estimator, test.drop(columns=KUAIRAND_LABELS), test[labels].squeeze())
    return report[["log_loss", "auc", "calibration"]].assign(label=labels, model=model, labels=len(labels))


def large(clicks: Path, ending: str, seed: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        done = run(*FM_KERAS, "train", clicks / f"train.{ending}", "--model", "ffm", "--seed", seed, cwd=Path(folder))
        report = run(*FM_KERAS, "evaluate", "model.keras", clicks / f"valid.{ending}", "--json", cwd=Path(folder))
    return {
        "from": ending,
        "seconds": done.seconds,
        "GB": done.peak_gb,
        "log_loss": json.loads(report.text)["log_loss"],
    }


def main(what: str = "", *names: str) -> None:
    if what == "daily":
        show([daily(seed) for seed in range(3)])
    elif what == "labels":
        for model in names or ("mmoe", "fm", "lr"):
            show(several_labels(model, KUAIRAND_LABELS))
            if model == "mmoe":  # the others train a model for each label anyway
                show(several_labels(model, ["is_like"]))
    elif what == "large":
        show([large(Path(names[0]).resolve(), ending, seed) for ending in ("csv", "ffm") for seed in range(3)])
    elif what == "zoo":
        show([measure("frappe", model) for model in names or ZOO.split()])
        show([measure("criteo", model) for model in names or [*ZOO.split(), "din", "mmoe", "esmm"]])
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
