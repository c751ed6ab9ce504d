"""One ranking request on kuairand, by the default FM and by CatBoost with its defaults: python ranking.py [CANDIDATES]

Every call has another user and other videos. CatBoost gets the repeated rows ready made, with its categories as whole
numbers and the time as numbers, in two forms of which the quicker counts. We get raw values.
"""

import sys
from collections.abc import Callable

import catboost
import numpy as np
import pandas as pd
from common import data_folder, seconds, show
from suite import Table

import fm_keras as fk

ITEM = ["video_id", "author_id", "tag", "duration_ms", "upload_type", "music_type"]
TURNS, REQUESTS = 10, 50  # each kind of call answers so many requests in a row, as a worker does


def main(count: int = 500) -> None:
    suite = pd.read_csv(data_folder() / "suite.csv", index_col="name", dtype=str, keep_default_na=False)
    table = Table.read(suite.loc["kuairand"])
    ours = fk.FMClassifier(time=table.time, random_state=0).fit(table.train, table.train_labels)
    categories = list(table.for_trees[0].select_dtypes("category"))  # in pandas's own type they slow each call down
    train, coded = (rows.astype(dict.fromkeys(categories, int)).reset_index(drop=True) for rows in table.for_trees)
    trees = catboost.CatBoostClassifier(random_seed=0, verbose=False, allow_writing_files=False)
    trees.fit(train, table.train_labels, cat_features=categories)
    videos = table.test[ITEM].drop_duplicates("video_id")
    retriever, rng = fk.Retriever(ours, videos, "video_id"), np.random.default_rng(0)

    def request() -> dict[str, Callable[[], object]]:
        row, candidates = rng.integers(len(table.test)), videos.sample(count, random_state=rng)
        context, ids = table.test.drop(columns=ITEM).iloc[row].to_dict(), candidates["video_id"].tolist()
        repeated = candidates.assign(**context)
        for_trees = coded.iloc[np.full(count, row)].reset_index(drop=True)
        for_trees[ITEM] = coded[ITEM].iloc[candidates.index].reset_index(drop=True)
        array = for_trees.astype(object).to_numpy()
        return {
            "CatBoost, frame": lambda: trees.predict_proba(for_trees),
            "CatBoost, array": lambda: trees.predict_proba(array),
            "repeated rows": lambda: ours.predict_proba(repeated),
            "context=": lambda: ours.predict_proba(candidates, context=context),
            "by id": lambda: retriever.recommend(context, count, candidates=ids),
        }

    def turn() -> pd.DataFrame:
        requests = [request() for _ in range(REQUESTS)]
        return pd.DataFrame({name: [seconds(calls[name]) for calls in requests] for name in requests[0]})

    times = pd.concat([turn() for _ in range(TURNS)])
    medians = times.median()
    peer = medians.filter(like="CatBoost").min()
    figures = {"ms": 1e3 * medians, "slowest 1%": 1e3 * times.quantile(0.99), "speed": peer / medians}
    show(pd.DataFrame(figures).reset_index(names="call"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
