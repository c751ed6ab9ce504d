"""`Recommender` with its defaults, ranking the whole catalogue.

python recommender.py ours [SETS]   its test scores beside popularity's, and the time of a fit
python recommender.py als [SETS]    `implicit`'s ALS, the best of 12 settings on held-out events, and that time
python recommender.py positives     `fit_positives` on ml-1m
python recommender.py growth [growing]  the time of a fit on a synthetic log, and on ten times its events
"""

import sys
import time

import numpy as np
import pandas as pd
import scipy.sparse
from common import data_folder, show

import fm_keras as fk
from fm_keras.retrieval.evaluation import recall_and_ndcg
from fm_keras.retrieval.ranking import ScoreMatrix, best_items

RANKS = {"beauty": 10, "ml-1m-next": 10, "gowalla": 20, "ml-1m": 10}
GRID = [{"factors": k, "regularization": l2, "alpha": a} for k in (32, 64, 128) for l2 in (10, 40) for a in (1, 3)]
SPARSE_GRID = [settings | {"alpha": settings["alpha"] * 10} for settings in GRID]  # few events need more weight


def read(name: str, part: str) -> pd.DataFrame | None:
    path = data_folder() / name / f"{part}.csv.gz"
    return pd.read_csv(path).rename(columns={"user_id": "user", "movie_id": "item"}) if path.exists() else None


def ours(name: str, with_items: bool = True) -> dict[str, object]:
    train, items = read(name, "train"), read(name, "items") if with_items else None
    started = time.perf_counter()
    recommender = fk.Recommender(time="position" if "position" in train else None, random_state=0).fit(train, items)
    seconds = time.perf_counter() - started
    model, popularity = recommender.evaluate(read(name, "test"), RANKS[name], read(name, "valid")).to_numpy()
    print(name, recommender.chosen_, recommender.held_out_, file=sys.stderr)
    scores = dict(
        zip(("recall", "ndcg", "coverage", "popular recall", "popular ndcg"), [*model, *popularity[:2]], strict=True)
    )
    return {"data": name, "attributes": items is not None, **scores, "seconds": seconds}


def als(name: str) -> dict[str, object]:
    """It cannot use the order. The validation events, where a set has them, are trained on."""
    from implicit.als import AlternatingLeastSquares

    train, test = pd.concat([read(name, "train"), read(name, "valid")]), read(name, "test")
    shape = [int(max(train[column].max(), test[column].max())) + 1 for column in ("user", "item")]

    def scores(settings: dict[str, int], rows: pd.DataFrame, held: pd.DataFrame) -> tuple[float, float]:
        matrix = scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), (rows["user"], rows["item"])), shape)
        model = AlternatingLeastSquares(random_state=0, **settings)
        model.fit(matrix, show_progress=False)
        users, queries = np.unique(held["user"], return_inverse=True)
        ranking = best_items(ScoreMatrix(model.user_factors[users], model.item_factors), RANKS[name], matrix[users])
        return recall_and_ndcg(ranking, queries, held["item"].to_numpy(), RANKS[name])

    rng, started = np.random.default_rng(0), time.perf_counter()
    is_held = (rng.random(len(train)) < 0.1) & train["user"].isin(rng.permutation(shape[0])[:5000]).to_numpy()
    grid = GRID if name.startswith("ml-1m") else SPARSE_GRID
    tuned = max(grid, key=lambda settings: scores(settings, train[~is_held], train[is_held])[1])
    seconds, (recall, ndcg) = time.perf_counter() - started, scores(tuned, train, test)
    return {"data": name, "recall": recall, "ndcg": ndcg, "seconds": seconds, **tuned}


def positives() -> None:
    train, test = (read("ml-1m", part)[["user", "item"]] for part in ("train", "test"))
    users, items = (train[[name]].drop_duplicates() for name in train)
    started = time.perf_counter()
    model = fk.fit_positives(train, items, "user", "item", seed=0)
    rows = [{"seconds": time.perf_counter() - started, "pooling": pooling} for pooling in ("exact", "average")]
    for row in rows:
        found = fk.Retriever(model, items, "item", pooling=row["pooling"]).recommend(users, exclude=train)
        row |= fk.ranking_metrics(found, users, test)
    show(rows)


def growth(catalogue: str = "fixed") -> None:
    """The users grow with the events, and in a `growing` catalogue the items too."""
    seconds = []
    for events in (5000, 100_000, 1_000_000):  # the first warms up
        rng = np.random.default_rng(0)
        users = rng.integers(events // 20, size=events)
        items = (users % 50 + 50 * rng.zipf(1.3, events)) % (events // 50 if catalogue == "growing" else 2000)
        log, started = pd.DataFrame({"user": users, "item": items, "ts": np.arange(events)}), time.perf_counter()
        fk.Recommender(time="ts", random_state=0).fit(log)
        seconds.append(time.perf_counter() - started)
    print(f"{seconds[1]:.1f} s and {seconds[2]:.1f} s: {seconds[2] / seconds[1]:.1f} times")


def main(what: str, *names: str) -> None:
    if what == "ours":
        without_attributes = [ours("beauty", with_items=False)] if "beauty" in (names or RANKS) else []
        show([*without_attributes, *map(ours, names or RANKS)])
    elif what == "als":
        show([als(name) for name in names or RANKS])
    else:
        {"positives": positives, "growth": growth}[what](*names)


if __name__ == "__main__":
    main(*sys.argv[1:])
