"""Recall and serving: python recall.py exact | million | latency"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_folder, median_seconds, show, split

import fm_keras as fk


def exact() -> None:
    """On ml-100k with side features, the index against `predict` on every pair."""
    users, movies = fk.datasets.read_movielens_sides(data_folder() / "ml-100k")
    (x, y), movies = split("ml-100k", "train"), movies.drop(columns="title")
    for name in ("fm", "ffm"):
        model = fk.FMRegressor(name, random_state=0).fit(x.merge(users, how="left").merge(movies, how="left"), y)
        found = fk.Retriever(model, movies, "movie_id").recommend(users)
        scores = model.model_.predict(users.merge(movies, how="cross")).reshape(len(users), -1)
        theirs = scores[found["query"], pd.Index(movies["movie_id"]).get_indexer(found["item"])]
        agree = np.isclose(theirs.reshape(-1, 10), -np.sort(-scores)[:, :10], atol=1e-5, rtol=0).all(axis=1)
        print(f"{name}: {agree.sum()} of {len(users)} users agree, within {abs(theirs - found['score']).max():.1g}")


def million() -> None:
    """An FM trained on synthetic clicks over a million items, asked one user at a time."""
    rng, count = np.random.default_rng(0), 1_000_000
    sides = {"brand": 5000, "kind": 200}
    items = pd.DataFrame(
        {"item": np.arange(count), **{name: rng.integers(size, size=count) for name, size in sides.items()}}
    )
    log = items.iloc[rng.integers(count, size=4 * count)].assign(user=rng.integers(2000, size=4 * count))
    taste = {name: rng.normal(0, 0.5, (size, 8))[log[name]] for name, size in (sides | {"user": 2000}).items()}
    clicks = rng.logistic(size=len(log)) < (taste["user"] * (taste["brand"] + taste["kind"])).sum(axis=1)
    model = fk.FM(fk.FeatureEncoder(sparse=list(log), min_count=1, verbose=False).fit(log), seed=0)
    model.fit(log, clicks, epochs=3, verbose=0)

    users = pd.DataFrame({"user": np.arange(500)})
    truth = fk.Retriever(model, items, "item").recommend(users)
    everything = items.assign(user=0)
    encoded = model.encoder.transform(everything)
    brute, brute_encoded = (median_seconds(lambda rows=rows: model.predict(rows)) for rows in (everything, encoded))
    print(f"Scoring every item: {brute * 1e3:.0f} ms from raw rows, {brute_encoded * 1e3:.0f} ms from encoded rows")
    rows = []
    for index in ("exact", "ivf"):
        started = time.perf_counter()
        retriever = fk.Retriever(model, items, "item", index)
        built = time.perf_counter() - started
        one, many = (
            median_seconds(lambda some=some, r=retriever: r.recommend(some), 21) / len(some)
            for some in (users[:1], users[:100])
        )
        recall = fk.ranking_metrics(retriever.recommend(users), users, truth)["recall@10"]
        rows.append(
            {
                "index": index,
                "build s": built,
                "found": recall,
                "ms, 1 user": 1e3 * one,
                "speed-up": brute / one,
                "ms a user, of 100": 1e3 * many,
            }
        )
    show(rows)


def latency() -> None:
    """The exported signature, called in this process, on Criteo's 39 raw columns."""
    import tensorflow as tf

    x, _ = split("criteo", "train")
    encoder, rows = fk.FeatureEncoder().fit(x), []
    for build in (fk.FM, fk.FFM, fk.DeepFM):
        with tempfile.TemporaryDirectory() as folder:
            build(encoder).export(Path(folder, "1"))
            loaded = tf.saved_model.load(f"{folder}/1")
        rows.append({"model": build.__name__})
        for count in (1, 500):
            inputs = {
                name: tf.constant(
                    x[name][:count].fillna("").tolist() if name[0] == "C" else x[name][:count].to_numpy(float)
                )
                for name in x
            }
            call = loaded.signatures["serving_default"]
            rows[-1][f"ms, {count} rows"] = 1e3 * median_seconds(lambda call=call, inputs=inputs: call(**inputs), 101)
    show(rows)


if __name__ == "__main__":
    {"exact": exact, "million": million, "latency": latency}[sys.argv[1]]()
