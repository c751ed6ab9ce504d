"""What a small job costs: python startup.py CLICKS [REPEATS]"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

import pandas as pd
from common import FM_KERAS, median_seconds, run, show, split

SMALL_ROWS = 4000
IMPORT_KERAS = "import sys; sys.modules['jax'] = None; import keras"  # Keras would load JAX too, where it is installed


def small_file(clicks: Path, folder: Path, repeats: int) -> None:
    """`predict` with an FFM that has seen 100,000 rows."""
    with (clicks / "valid.csv").open() as lines:
        (folder / "small.csv").write_text("".join(islice(lines, SMALL_ROWS + 1)))
    run(*FM_KERAS, "train", clicks / "valid.csv", "--model", "ffm", "--epochs", 1, "--l2", 0.01, cwd=folder)
    commands = {
        "predict": [*FM_KERAS, "predict", "model.keras", "small.csv"],
        "import keras": [sys.executable, "-c", IMPORT_KERAS],
    }
    rows = []
    for _ in range(repeats):
        for name, command in commands.items():
            done = run(*command, cwd=folder)
            rows.append({"run": name, "seconds": done.seconds, "GB": done.peak_gb})
    table = pd.DataFrame(rows).groupby("run", sort=False).median()
    show(table.reset_index())
    print(f"predict takes {table['seconds']['predict'] / table['seconds']['import keras']:.2f}x the time of the import")


def one_row() -> None:
    """One of Criteo's rows of 39 raw columns, as a dict."""
    import fm_keras as fk

    x, y = split("criteo", "train")
    classifier = fk.FMClassifier(epochs=1, l2=0.01, random_state=0).fit(x, y)
    records, model = x[:1].to_dict("records"), classifier.model_
    ways = {
        "the estimator": lambda: classifier.predict_proba(records),
        "the Keras model": lambda: model.predict(records, verbose=0),
    }
    show([{"one row through": name, "ms": 1000 * median_seconds(way, 200)} for name, way in ways.items()])


def main(clicks: Path, repeats: int = 5) -> None:
    with tempfile.TemporaryDirectory() as folder:
        small_file(clicks, Path(folder), repeats)
    one_row()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
