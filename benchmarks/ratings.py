"""`FMRegressor` with its defaults, beside libFM's and myFM's Gibbs samplers.

python ratings.py ours     test RMSE as the mean of three seeds, the cover of 90% intervals, and the median time
python ratings.py peers    the same rows, once each, two at a time
python ratings.py sweeps   the time of a sweep beside myFM's
"""

import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import scipy.sparse
from common import data_folder, need, run, show
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import root_mean_squared_error

import fm_keras as fk
from fm_keras.training.gibbs_engine import SWEEPS_IN_EPOCH

IDS = ["user_id", "movie_id"]
WORKS = [("ml-1m", "ids"), ("ml-100k", "ids"), *(("ml-100k-u1", columns) for columns in ("ids", "all", "implicit"))]


def read(data: str, columns: str) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.Series]:
    train, test = (pd.read_csv(data_folder() / data / f"{part}.csv.gz") for part in ("train", "test"))
    names = IDS if columns == "ids" else train.columns.drop("rating")
    return train[names], train["rating"], test[names], test["rating"]


def ours(data: str, columns: str) -> dict[str, object]:
    x, y, test, test_y = read(data, columns)
    runs = []
    for seed in range(3):
        started = time.perf_counter()
        model = fk.FMRegressor(implicit=IDS if columns == "implicit" else None, random_state=seed).fit(x, y)
        seconds, (means, stddevs) = time.perf_counter() - started, model.predict(test, return_std=True)
        runs.append([root_mean_squared_error(test_y, means), (abs(means - test_y) < 1.645 * stddevs).mean(), seconds])
    rmse, cover, _ = np.mean(runs, axis=0)
    return {"data": data, "columns": columns, "rmse": rmse, "cover": cover, "seconds": np.median(runs, axis=0)[2]}


def one_hot(rows: pd.DataFrame) -> list[scipy.sparse.csr_matrix]:
    """A matrix for each column. The time is its day, and genres are split."""
    blocks = []
    for name, column in rows.items():
        if name == "genres":
            blocks.append(scipy.sparse.csr_matrix(column.str.get_dummies("|"), dtype=float))
        else:
            codes = pd.factorize(column // 86400 if name == "timestamp" else column, use_na_sentinel=False)[0]
            blocks.append(scipy.sparse.csr_matrix((np.ones(len(codes)), codes, np.arange(len(codes) + 1))))
    return blocks


def myfm_rmse(data: str, columns: str, k: int = 10, sweeps: int = 300, callback: Callable | None = None) -> float:
    """With a prior for each column. The user's and the movie's columns are relation blocks, if there are several."""
    import myfm

    x, y, test, test_y = read(data, columns)
    rows, parts = pd.concat([x, test], ignore_index=True), (slice(len(x)), slice(len(x), None))
    blocks = dict(zip(rows, one_hot(rows), strict=True))
    sides = (
        [] if columns == "ids" else [["user_id", "age", "gender", "occupation", "zip"], ["movie_id", "year", "genres"]]
    )
    plain = [block for name, block in blocks.items() if not any(name in side for side in sides)]
    groups, relations = [block.shape[1] for block in plain], []
    for side, other in zip(sides, IDS[::-1], strict=False):
        ids = blocks[side[0]].indices
        own = [blocks[name][np.unique(ids, return_index=True)[1]] for name in side]
        if columns == "implicit":
            met = blocks[side[0]][parts[0]].T @ blocks[other][parts[0]]
            own.append(met.multiply(np.maximum(met.sum(axis=1).A, 1) ** -0.5))
        groups += [block.shape[1] for block in own]
        relations.append([myfm.RelationBlock(ids[part], scipy.sparse.hstack(own, "csr")) for part in parts])
    matrix, model = scipy.sparse.hstack(plain, "csr"), myfm.MyFMRegressor(rank=k)
    on_train, on_test = ([pair[number] for pair in relations] for number in range(2))
    model.fit(matrix[parts[0]], y.to_numpy(float), on_train, n_iter=sweeps, group_shapes=groups, callback=callback)
    return root_mean_squared_error(test_y, model.predict(matrix[parts[1]], on_test).clip(1, 5))


def libfm_rmse(data: str, columns: str) -> float:
    """k=32, 100 samples, and a prior for each column."""
    x, y, test, test_y = read(data, columns)
    blocks = one_hot(pd.concat([x, test]))
    matrix = scipy.sparse.hstack(blocks, "csr")
    with tempfile.TemporaryDirectory() as folder:
        dump_svmlight_file(matrix[: len(x)], y, f"{folder}/train")
        dump_svmlight_file(matrix[len(x) :], test_y, f"{folder}/test")
        np.savetxt(f"{folder}/groups", np.repeat(range(len(blocks)), [block.shape[1] for block in blocks]), "%d")
        options = "-task r -dim 1,1,32 -iter 100 -method mcmc -init_stdev 0.1 -meta groups -train train -test test"
        return float(re.findall(r"Test=([\d.]+)", run("libFM", *options.split(), cwd=Path(folder)).text)[-1])


def peer(work: tuple[str, str, str]) -> dict[str, object]:
    (tool, data, columns), started = work, time.perf_counter()
    rmse = {"libFM": libfm_rmse, "myFM": myfm_rmse}[tool](data, columns)
    return {"tool": tool, "data": data, "columns": columns, "rmse": rmse, "seconds": time.perf_counter() - started}


def sweeps(data: str, columns: str, k: int = 10) -> dict[str, object]:
    """Ours is the time in which each of two chains makes a sweep, with keeping the samples. myFM has one thread."""
    x, y, _, _ = read(data, columns)
    implicit = IDS if columns == "implicit" else None
    model = fk.FMRegressor(solver="gibbs", implicit=implicit, factors=k, epochs=7, linear_share=0, threads=2).fit(x, y)
    mine, times = model.history_["seconds"][2:].median() / SWEEPS_IN_EPOCH, []

    def note(*_: object) -> tuple[bool, None]:
        times.append(time.perf_counter())
        return False, None

    myfm_rmse(data, columns, k, sweeps=12, callback=note)
    theirs = median(np.diff(times))
    return {"data": data, "columns": columns, "ms": 1e3 * mine, "myFM ms": 1e3 * theirs, "ratio": theirs / mine}


def main(what: str) -> None:
    if what == "peers":
        need("libFM")
        works = [("libFM", *work) for work in WORKS[:3]] + [("myFM", *work) for work in WORKS[1:]]
        with ProcessPoolExecutor(2) as pool:
            show(list(pool.map(peer, works)))
    else:
        show([{"ours": ours, "sweeps": sweeps}[what](*work) for work in WORKS])


if __name__ == "__main__":
    main(sys.argv[1])
