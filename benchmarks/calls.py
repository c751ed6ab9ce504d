"""Every public call and command, on a small and a large input, each beside a peer or a floor.

python calls.py CLICKS python     the calls: cold, which is the first in a new process, and warm
python calls.py CLICKS commands   the commands, each a new process
python calls.py CLICKS compiling  the first default fit after installing, which compiles the kernels

A floor is work that the call cannot avoid, done by a well-known library.
"""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from common import FM_KERAS, run, seconds, show

SIZES, REPEATS = (2_000, 100_000), 3
Work = Callable[[], object]
Case = tuple[str, Work, str, Work]  # our call and its peer or floor, each with its name


def write_inputs(clicks: Path, rows: int) -> None:
    """Write two days of clicks and a log of events, each of so many rows."""
    for day in ("train", "valid"):
        with (clicks / f"{day}.csv").open() as lines:
            Path(f"{day}.csv").write_text("".join(islice(lines, rows + 1)))
    rng = np.random.default_rng(0)
    users = rng.integers(rows // 20, size=rows)
    items = (users % 10 * 7 + rng.zipf(1.2, rows)) % (rows // 20)
    pd.DataFrame({"user": users, "item": items, "time": 1_700_000_000 + rng.permutation(rows)}).to_csv(
        "events.csv", index=False
    )


def click_cases() -> Iterator[Case]:
    import lightgbm
    from sklearn.metrics import log_loss, roc_auc_score

    import fm_keras as fk

    x, new = pd.read_csv("train.csv"), pd.read_csv("valid.csv")
    y, new_y = x.pop("Label"), new.pop("Label")
    ours, trees = fk.FMClassifier(random_state=0), lightgbm.LGBMClassifier(random_state=0, verbose=-1)

    def for_trees(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))

    def evaluate_trees() -> object:
        chances = trees.predict_proba(for_trees(new))[:, 1]
        return log_loss(new_y, chances), roc_auc_score(new_y, chances)

    def save_as_many_bytes() -> None:
        import tensorflow as tf

        module = tf.Module()
        module.table = tf.Variable(tf.zeros(Path("model.keras").stat().st_size // 4))
        look_up = tf.function(lambda ids: tf.gather(module.table, ids), input_signature=[tf.TensorSpec(None, "int32")])
        tf.saved_model.save(module, "floor", look_up)
        tf.saved_model.load("floor")

    yield "fit", lambda: ours.fit(x, y), "LightGBM, 100 trees", lambda: trees.fit(for_trees(x), y)
    yield "predict", lambda: ours.predict_proba(new), "LightGBM", lambda: trees.predict_proba(for_trees(new))
    yield "evaluate", lambda: fk.evaluate(ours, new, new_y), "LightGBM, scikit-learn", evaluate_trees
    yield (
        "explain a twentieth",
        lambda: fk.explain(ours, new[::20]),
        "LightGBM's SHAP",
        lambda: trees.predict(for_trees(new[::20]), pred_contrib=True),
    )
    yield "save", lambda: ours.save("model.keras"), "LightGBM", lambda: trees.booster_.save_model("trees.txt")
    yield (
        "load",
        lambda: fk.FMClassifier.load("model.keras"),
        "LightGBM",
        lambda: lightgbm.Booster(model_file="trees.txt"),
    )
    yield (
        "load, partial_fit",
        lambda: fk.FMClassifier.load("model.keras").partial_fit(new, new_y),
        "LightGBM, 100 more trees",
        lambda: lightgbm.LGBMClassifier(verbose=-1).fit(for_trees(new), new_y, init_model="trees.txt"),
    )
    versions = count(1)
    yield (
        "export",
        lambda: ours.model_.export(f"serving/{next(versions)}"),
        "Floor: save and load one table",
        save_as_many_bytes,
    )


def event_cases() -> Iterator[Case]:
    import fm_keras as fk

    events, recommender = pd.read_csv("events.csv"), fk.Recommender(epochs=2, random_state=0)
    users, rng = events["user"].unique(), np.random.default_rng(0)
    user_vectors, item_vectors = (
        rng.random((events[side].nunique(), recommender.factors), np.float32) for side in ("user", "item")
    )

    def histories_by_pandas() -> object:
        return events.sort_values("time").groupby("user")["item"].transform(lambda items: earlier(items.tolist()))

    def earlier(items: list[int]) -> list[str]:
        return ["|".join(map(str, items[max(place - 50, 0) : place])) for place in range(len(items))]

    yield "add_history", lambda: fk.add_history(events), "pandas", histories_by_pandas
    recommender.fit(events)
    yield (
        "recommend",
        lambda: recommender.recommend(users),
        "Floor: a product and a partition",
        lambda: np.argpartition(user_vectors @ item_vectors.T, -10, axis=1),
    )


def time_calls(clicks: Path, rows: int) -> list[dict[str, object]]:
    """The clicks come last, since their export imports TensorFlow."""
    warnings.simplefilter("ignore")
    results: list[dict[str, object]] = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs(clicks, rows)
        for cases in (event_cases, click_cases):
            for name, ours, beside, other in cases():
                (cold, _), *turns = [(seconds(ours), seconds(other)) for _ in range(REPEATS + 1)]
                warm, theirs = map(median, zip(*turns, strict=True))
                figures = {"cold": cold, "warm": warm, "beside": beside, "its warm": theirs, "speed": theirs / warm}
                results.append({"call": name, "rows": rows, **figures})
    return results


def python(clicks: Path) -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for rows in SIZES:
            show(pool.submit(time_calls, clicks, rows).result())


def commands(clicks: Path) -> None:
    """The floor of a command is a process that reads its file with pandas, or for `export` one that imports Keras."""
    read = "import pandas; pandas.read_csv('{}.csv', engine='pyarrow')"
    lines = {
        "train train.csv --label Label --seed 0": read.format("train"),
        "train valid.csv --resume model.keras --out next.keras": read.format("valid"),
        "predict model.keras valid.csv": read.format("valid"),
        "evaluate model.keras valid.csv": read.format("valid"),
        "explain model.keras valid.csv": read.format("valid"),
        "inspect model.keras": "import pandas",
        "convert train.csv train.ffm --label Label": read.format("train"),
        "export model.keras serving": "import keras",
        "train events.csv --task recommend --epochs 2 --out rec.keras": read.format("events"),
        "recommend rec.keras --users events.csv": read.format("events"),
    }
    for rows in SIZES:
        results = []
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_inputs(clicks, rows)
            for line, floor in lines.items():
                both = [*FM_KERAS, *line.split()], [sys.executable, "-c", floor]
                ours, least = np.median([[run(*one).seconds for one in both] for _ in range(REPEATS)], axis=0)
                results.append({"command": line, "rows": rows, "seconds": ours, "floor": least})
        show(results)


def compiling(_: Path) -> None:
    fit = [sys.executable, "-c", "import fm_keras as fk; fk.FMClassifier().fit(fk.datasets.load_ads(), 'click')"]
    turns = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["NUMBA_CACHE_DIR"] = cache
            turns.append({"the first process": run(*fit).seconds, "the next": run(*fit).seconds})
    show([pd.DataFrame(turns).median().to_dict()])


if __name__ == "__main__":
    {"python": python, "commands": commands, "compiling": compiling}[sys.argv[2]](Path(sys.argv[1]).resolve())
