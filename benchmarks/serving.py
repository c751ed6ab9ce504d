"""What an export costs to write and to call.

python serving.py rank     `rank` beside `serving_default` on the repeated rows, for kuairand's default FM
python serving.py export   the CPU seconds of `fm-keras export` for criteo's default model

Signatures are called in a session, as TF Serving calls them, but with no server or network.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import FM_KERAS, data_folder, run, show, split

ROWS, HISTORY, CANDIDATES, REPEATS = 40_000, 50, 500, 200
ITEM_COLUMNS = ["video_id", "author_id", "tag", "duration_ms", "upload_type", "music_type"]
AFTER_THE_IMPORT = """
import gc, time
gc.set_threshold(200_000)  # As the command does, which shortens the import.
import tensorflow, keras
print(time.process_time())
from fm_keras.cli import main
main()
"""


def clicks_with_histories() -> tuple[pd.DataFrame, pd.Series]:
    import fm_keras as fk

    x, y = (part[:ROWS] for part in split("kuairand", "train"))
    before = pd.read_csv(data_folder() / "kuairand/histories.csv.gz", dtype={"watch_seq": str})
    before = before.assign(video_id=before["watch_seq"].str.split("|")).explode("video_id")
    before = before[["user_id", "video_id"]].dropna().astype(int)
    before = before.assign(order=np.arange(-len(before), 0), click=1)
    log = x[["user_id", "video_id"]].assign(order=pd.factorize(x["time"], sort=True)[0], click=y)
    log = fk.add_history(pd.concat([log, before]), "user_id", "video_id", "order", where="click")
    return x.assign(history=log["history"].iloc[:ROWS]), y


def rank() -> None:
    import fm_keras as fk
    from fm_keras.serving.saved_model import loaded

    x, y = clicks_with_histories()
    model = fk.FMClassifier(random_state=0, history={"history": "video_id"}, verbose=False).fit(x, y).model_
    items = x[ITEM_COLUMNS].drop_duplicates("video_id")
    context = x.iloc[-1].to_dict() | {"history": "|".join(map(str, items["video_id"][-HISTORY:]))}
    rows = pd.DataFrame(context | items[:CANDIDATES].to_dict("list"))
    repeated = {
        one.name: rows[one.name].to_numpy(float) if one.takes_numbers else as_bytes(rows[one.name])
        for one in model.encoder.columns_
    }
    request = {name: values[None] if name in ITEM_COLUMNS else values[:1] for name, values in repeated.items()}

    with tempfile.TemporaryDirectory() as folder:
        model.export(by_columns := Path(folder, "1"), item_columns=ITEM_COLUMNS)
        fk.Retriever(model, items, "video_id").export(by_ids := Path(folder, "2"))
        with loaded(by_columns) as first, loaded(by_ids) as second:
            calls = {
                "serving_default": lambda: first["serving_default"](repeated),
                "rank": lambda: first["rank"](request),
                "rank by ids": lambda: second["rank"](request | {"video_id": ids}),
            }
            ids, times = as_bytes(rows["video_id"])[None], {name: [] for name in calls}
            for _ in range(REPEATS):  # In turns, so that a busy moment slows them alike.
                for name, call in calls.items():
                    started = clocks()
                    call()
                    times[name].append(clocks() - started)
            errors = [abs(call()["prediction"].ravel() - model.predict(rows)[:, 0]).max() for call in calls.values()]
    wall, cpu = np.median(list(times.values()), axis=1).T
    report = {"ms": wall, "times as fast": wall[0] / wall, "CPU ms": cpu, "times less CPU": cpu[0] / cpu}
    show(pd.DataFrame({"signature": list(calls), **report, "largest error": errors}))


def clocks() -> np.ndarray:
    """Milliseconds on the wall and on all cores."""
    return 1000 * np.array([time.perf_counter(), time.process_time()])


def as_bytes(column: pd.Series) -> np.ndarray:
    return np.array([b"" if pd.isna(value) else str(value).encode() for value in column], object)


def export() -> None:
    """Each run notes its own time after the import, since that varies between processes by more than a second."""
    with tempfile.TemporaryDirectory() as folder:
        model, runs = Path(folder, "model.keras"), []
        run(*FM_KERAS, "train", data_folder() / "criteo/train.csv.gz", "--label", "Label", "--out", model)
        for _ in range(3):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            text = run(sys.executable, "-c", AFTER_THE_IMPORT, "export", model, Path(folder, "serving")).text
            whole, importing = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, float(text.split()[0])
            runs.append({"whole command": whole, "TensorFlow's import": importing, "the export": whole - importing})
    show([pd.DataFrame(runs).median().to_dict()])


if __name__ == "__main__":
    for name in sys.argv[1:] or ["rank", "export"]:
        {"rank": rank, "export": export}[name]()
