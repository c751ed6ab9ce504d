"""Test scores of the estimators with default settings.

python accuracy.py defaults [SETS]  the mean of three seeds on seven data sets
python accuracy.py zoo [NAMES]      every model on frappe and criteo, one seed
python accuracy.py daily            kuairand's April, and then five daily updates
python accuracy.py catboost [SETS]  CatBoost's defaults on the click sets
python accuracy.py libfm            the time of an ml-1m fit beside libFM's MCMC
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import LABELS, need, run, show, split
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import fm_keras as fk

DEFAULTS = [(data, model) for data in ("criteo", "coupon", "frappe") for model in ("fm", "ffm")]
DEFAULTS += [("adult", "fm"), ("kuairand", "fm"), ("kuairand", "ffm"), ("ml-100k", "fm"), ("ml-1m", "fm")]
ZOO = "lr poly2 fm ffm bilinear-ffm fwfm fmfm hofm nfm afm deepfm xdeepfm fibinet ls-plm"


def measure(data: str, model: str, seed: int) -> dict[str, object]:
    is_ratings = LABELS[data] == "rating"
    estimator = (fk.FMRegressor if is_ratings else fk.FMClassifier)(model, random_state=seed)
    train, valid, (x, y) = split(data, "train"), split(data, "valid") if data == "frappe" else None, split(data, "test")
    started = time.perf_counter()
    estimator.fit(*train, validation_data=valid)
    row = {"data": data, "model": model, "seconds": time.perf_counter() - started}
    if is_ratings:
        row["rmse"] = root_mean_squared_error(y, estimator.predict(x))
    else:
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


def catboost(data: str) -> dict[str, object]:
    """Text columns are its categories, and numbers stay as they are."""
    from catboost import CatBoostClassifier

    (x, y), (test_x, test_y) = split(data, "train"), split(data, "test")
    categories = x.select_dtypes(exclude="number").columns.tolist()
    x, test_x = (rows.fillna(dict.fromkeys(categories, "")) for rows in (x, test_x))
    started = time.perf_counter()
    model = CatBoostClassifier(cat_features=categories, verbose=False, allow_writing_files=False).fit(x, y)
    seconds, probabilities = time.perf_counter() - started, model.predict_proba(test_x)[:, 1]
    scores = {"log_loss": log_loss(test_y, probabilities), "auc": roc_auc_score(test_y, probabilities)}
    return {"data": data, "seconds": seconds, **scores}


def libfm() -> None:
    need("libFM")
    with tempfile.TemporaryDirectory() as folder:
        for part in ("train", "test"):
            x, y = split("ml-1m", part)
            np.savetxt(Path(folder, part), np.column_stack([y, x["user_id"], x["movie_id"] + 6041]), "%d %d:1 %d:1")
        np.savetxt(Path(folder, "groups"), np.arange(6041 + 3953) >= 6041, "%d")
        options = [
            "-task",
            "r",
            "-dim",
            "1,1,32",
            "-iter",
            100,
            "-method",
            "mcmc",
            "-init_stdev",
            0.1,
            "-meta",
            "groups",
        ]
        theirs = run("libFM", "-train", "train", "-test", "test", *options, cwd=Path(folder))
    table = pd.DataFrame([measure("ml-1m", "fm", seed) for seed in range(3)])
    show(table)
    ours = table["seconds"].median()
    print(f"libFM {theirs.seconds:.0f} s, {theirs.text.split()[-1]}; ours {ours:.0f} s: {ours / theirs.seconds:.2f}x")


def main(what: str, *names: str) -> None:
    if what == "libfm":
        libfm()
    elif what == "daily":
        show([daily(seed) for seed in range(3)])
    elif what == "catboost":
        show([catboost(data) for data in names or ("criteo", "coupon", "adult")])
    elif what == "zoo":
        show([measure(data, model, 0) for model in names or ZOO.split() for data in ("frappe", "criteo")])
    else:
        table = pd.DataFrame(
            [measure(data, model, seed) for data, model in DEFAULTS if data in (names or LABELS) for seed in range(3)]
        )
        show(table.groupby(["data", "model"], sort=False).mean().reset_index())


if __name__ == "__main__":
    main(*sys.argv[1:])
