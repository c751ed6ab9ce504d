"""One ranking request on kuairand, by the default FM and by CatBoost with its defaults: python ranking.py [CANDIDATES]

Every call has another user and other videos. CatBoost gets the repeated rows ready made, in its quickest form, with
its categories as codes and the time as numbers. We get raw values.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from common import data_folder, show
from suite import Table, fit_catboost

import fm_keras as fk

ITEM = ["video_id", "author_id", "tag", "duration_ms", "upload_type", "music_type"]
REQUESTS = 300


def main(count: int = 500) -> None:
    suite = pd.read_csv(data_folder() / "suite.csv", index_col="name", dtype=str, keep_default_na=False)
    table = Table.read(suite.loc["kuairand"])
    ours = fk.FMClassifier(time=table.time, random_state=0).fit(table.train, table.train_labels)
    trees, coded = fit_catboost(table, table.for_trees[0]), table.for_trees[1].reset_index(drop=True)
    videos = table.test[ITEM].drop_duplicates("video_id")
    retriever, rng = fk.Retriever(ours, videos, "video_id"), np.random.default_rng(0)

    def request() -> dict[str, Callable[[], object]]:
        row, candidates = rng.integers(len(table.test)), videos.sample(count, random_state=rng)
        context, ids = table.test.drop(columns=ITEM).iloc[row].to_dict(), candidates["video_id"].tolist()
        repeated = candidates.assign(**context)
        for_trees = coded.iloc[np.full(count, row)].reset_index(drop=True)
        for_trees[ITEM] = coded[ITEM].iloc[candidates.index].reset_index(drop=True)
        return {
            "CatBoost": lambda: trees.predict_proba(for_trees),
            "repeated rows": lambda: ours.predict_proba(repeated),
            "context=": lambda: ours.predict_proba(candidates, context=context),
            "by id": lambda: retriever.recommend(context, count, candidates=ids),
        }

    times = pd.DataFrame([{name: seconds(call) for name, call in request().items()} for _ in range(REQUESTS)])
    medians = times.median()
    figures = {"ms": 1e3 * medians, "slowest 1%": 1e3 * times.quantile(0.99), "speed": medians["CatBoost"] / medians}
    show(pd.DataFrame(figures).reset_index(names="call"))


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
