"""What a history column is worth.

python histories.py planted    a click that depends on the item being in the history
python histories.py beauty     DIN beside DeepCTR's, on each next item against one drawn at random
python histories.py kuairand   the default FM without and with each user's earlier clicks

DeepCTR asks the network for its version on import, so run `beauty` under `unshare -n`.
"""

import json
import os
import sys

import numpy as np
import pandas as pd
from common import data_folder, epoch_seconds, run, show, split
from sklearn.metrics import roc_auc_score

HISTORY, LENGTH, BATCH, FACTORS = {"history": "item"}, 20, 1024, 32


def planted() -> None:
    import fm_keras as fk

    rng, count, rows = np.random.default_rng(0), 300, 36_000
    histories = rng.integers(count, size=(rows, 10))
    items = np.where(
        rng.random(rows) < 0.5, histories[range(rows), rng.integers(10, size=rows)], rng.integers(count, size=rows)
    )
    is_in = (histories == items[:, None]).any(axis=1)
    x, y = pd.DataFrame({"item": items, "history": histories.tolist()}), rng.random(rows) < np.where(is_in, 0.8, 0.2)
    scores = {"the rule": is_in[16_000:]}
    for name in ("fm", "ffm", "din"):
        model = fk.FMClassifier(name, history=HISTORY, random_state=0).fit(x[:16_000], y[:16_000])
        scores[name] = model.predict_proba(x[16_000:])[:, 1]
    show([{"model": name, "auc": roc_auc_score(y[16_000:], some)} for name, some in scores.items()])


def beauty_rows() -> list[pd.DataFrame]:
    """Training, validation and test rows. Items count from 1."""
    parts = [pd.read_csv(data_folder() / f"beauty/{part}.csv.gz") for part in ("train", "valid", "test")]
    log = pd.concat(parts, keys=range(3), names=["part"]).reset_index("part").sort_values(["user", "position"])
    items, positions = log["item"].tolist(), log["position"].tolist()
    log["history"] = [items[row - min(position, LENGTH) : row] for row, position in enumerate(positions)]
    log, rng = log[log["position"] > 0].assign(y=1), np.random.default_rng(0)
    rows = pd.concat([log, log.assign(item=rng.integers(1, max(items) + 1, len(log)), y=0)], ignore_index=True)
    return [rows.loc[rows["part"] == part, ["item", "history", "y"]] for part in range(3)]


def our_din() -> dict[str, float]:
    import fm_keras as fk

    train, valid, test = beauty_rows()
    model = fk.FMClassifier("din", history=HISTORY, batch_size=BATCH, random_state=0).fit(
        train, "y", validation_data=valid
    )
    return {
        "auc": roc_auc_score(test["y"], model.predict_proba(test)[:, 1]),
        "epoch": model.history_["seconds"][1:].median(),
    }


def deepctr_din() -> dict[str, float]:
    """Its defaults, with vectors as long as ours, until the validation loss rises."""
    from deepctr.feature_column import SparseFeat, VarLenSparseFeat
    from deepctr.models import DIN

    def inputs(rows: pd.DataFrame) -> dict[str, np.ndarray]:
        padded = np.array([history + [0] * (LENGTH - len(history)) for history in rows["history"]])
        return {"item": rows["item"].to_numpy(), "hist_item": padded, "length": (padded > 0).sum(axis=1)}

    train, valid, test = ((inputs(rows), rows["y"].to_numpy()) for rows in beauty_rows())
    size = int(max(part[0]["item"].max() for part in (train, valid, test))) + 1
    history = VarLenSparseFeat(
        SparseFeat("hist_item", size, FACTORS, embedding_name="item"), LENGTH, length_name="length"
    )
    model = DIN([SparseFeat("item", size, FACTORS), history], ["item"])
    model.compile("adam", "binary_crossentropy")
    seconds, best, auc = [], np.inf, np.nan
    while True:
        seconds.append(epoch_seconds(model, *train, batch_size=BATCH))
        loss = model.evaluate(*valid, batch_size=8192, verbose=0)
        if loss > best:
            return {"auc": auc, "epoch": float(np.median(seconds[1:]))}
        best, auc = loss, roc_auc_score(test[1], model.predict(test[0], batch_size=8192))


def beauty() -> None:
    ours = our_din()
    os.environ["TF_USE_LEGACY_KERAS"] = "1"  # DeepCTR needs the older Keras, and so a process of its own
    theirs = json.loads(run(sys.executable, __file__, "deepctr").text.splitlines()[-1])
    show([{"model": "fm_keras", **ours}, {"model": "DeepCTR", **theirs}])


def kuairand() -> None:
    """A test row's history ends with the training rows, whose clicks are known."""
    import fm_keras as fk

    (x, y), (test, test_y) = split("kuairand", "train"), split("kuairand", "test")
    before = pd.read_csv(data_folder() / "kuairand/histories.csv.gz", dtype={"watch_seq": str}).dropna(
        subset="watch_seq"
    )
    before = before.assign(video_id=before["watch_seq"].str.split("|")).explode("video_id")
    before = before[["user_id", "video_id"]].astype(int).assign(order=np.arange(-len(before), 0), click=1)
    rows = pd.concat([x, test], ignore_index=True)
    log = rows[["user_id", "video_id"]].assign(order=pd.factorize(rows["time"], sort=True)[0], click=y)
    log = fk.add_history(pd.concat([log, before]).fillna(0), "user_id", "video_id", "order", where="click")
    rows["history"] = log["history"].iloc[: len(rows)]
    reports = []
    for options in ({"ignore": ["history"]}, {"history": {"history": "video_id"}}):
        model = fk.FMClassifier(random_state=0, **options).fit(rows[: len(x)], y)
        reports.append({"history": "history" in options, **fk.evaluate(model, rows[len(x) :], test_y).loc["all"]})
    show(reports)


if __name__ == "__main__":
    works = {"planted": planted, "beauty": beauty, "kuairand": kuairand}
    works.get(sys.argv[1], lambda: print(json.dumps(deepctr_din())))()
