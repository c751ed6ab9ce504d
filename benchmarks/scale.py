"""Large logs, several workers and kills.

python scale.py growth CLICKS CLICKS_10M | streaming CLICKS | workers CLICKS | kills CLICKS
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
from common import FM_KERAS, run, show

FIXED = ["--epochs", 2, "--l2", 0.001, "--json"]


def growth(folder: Path, *sizes: Path) -> None:
    rows = []
    for clicks in sizes:
        command = [*FM_KERAS, "train", clicks / "train.csv", "--hash-buckets", 10_000, "--threads", 2, *FIXED]
        runs = [run(*command, cwd=folder) for _ in range(int(os.environ.get("REPEATS", 3)))]
        epoch = median(epoch["seconds"] for done in runs for epoch in json.loads(done.text)["epochs"])
        rows.append(
            {
                "log": clicks.name,
                "seconds": median(d.seconds for d in runs),
                "epoch": epoch,
                "GB": median(d.peak_gb for d in runs),
            }
        )
    show(rows)
    print(f"Time {rows[1]['seconds'] / rows[0]['seconds']:.1f}x, memory {rows[1]['GB'] / rows[0]['GB']:.2f}x")


def streaming(folder: Path, clicks: Path) -> None:
    import fm_keras as fk
    from fm_keras.core.entries import Examples
    from fm_keras.data.cache import OnDisk
    from fm_keras.data.dataset import InMemory

    text_rows, labels = fk.read_sparse(clicks / "train.ffm")
    encoder, rows = fk.SparseEncoder().fit(text_rows), []
    rows_in_memory = Examples(encoder.entries(text_rows), labels, np.ones(len(labels)))
    for build in (fk.FM, fk.FFM):
        sources = {
            "memory": InMemory(rows_in_memory, encoder.n_features),
            "disk": OnDisk.write([rows_in_memory], encoder.n_features),
            "disk, sorted by label": OnDisk.write(
                [rows_in_memory.take(np.argsort(rows_in_memory.targets))], encoder.n_features
            ),
        }
        for name, data in sources.items():
            models = [build(encoder, seed=seed, threads=2) for seed in range(3)]
            for model in models:
                model.fit(data, epochs=4, verbose=0)
            rate = len(rows_in_memory) / median(seconds for model in models for seconds in model.epoch_seconds)
            loss = median(model.evaluate(clicks / "valid.ffm", verbose=0)[0] for model in models)
            rows.append({"model": build.__name__, "rows from": name, "M rows a second": rate / 1e6, "loss": loss})
    show(rows)


def workers(folder: Path, clicks: Path) -> None:
    rows = []
    for model in ("fm", "deepfm"):
        command = [
            *FM_KERAS,
            "train",
            clicks / "train.svm",
            "--valid",
            clicks / "valid.svm",
            "--model",
            model,
            "--factors",
            16,
            *FIXED,
        ]
        for count in (1, 2):
            sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
            cluster = {"worker": [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]}
            for one in sockets:
                one.close()
            configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(count)]
            processes = [
                subprocess.Popen(
                    list(map(str, [*command, "--batch-size", 2048 // count])),
                    env=os.environ | ({"TF_CONFIG": config} if count > 1 else {}),
                    cwd=folder,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
                for config in configs
            ]
            last = json.loads([process.communicate()[0] for process in processes][0])["epochs"][-1]
            rows.append({"model": model, "workers": count, "epoch": last["seconds"], "loss": last["valid_loss"]})
    show(rows)


def kills(folder: Path, clicks: Path) -> None:
    """Each run is killed at a random moment, and then run again to its end. It is long enough to write checkpoints."""
    import fm_keras as fk

    command = list(
        map(str, [*FM_KERAS, "train", clicks / "valid.ffm", "--model", "ffm", "--epochs", 80, "--l2", 0.01, "--json"])
    )
    run(*command, cwd=folder)
    whole, out = run(*command, cwd=folder).seconds, folder / "model.keras"
    expected, rng = fk.load(out).predict(clicks / "valid.ffm"), random.Random(0)
    resumed, worst = 0, 0.0
    for _ in range(20):
        while True:
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            time.sleep(rng.uniform(0.4, 1) * whole)
            with suppress(ProcessLookupError):
                process.kill()
            if process.wait():
                break
        fk.load(out)
        resumed += json.loads(run(*command, cwd=folder).text)["epochs"][0]["seconds"] is None
        worst = max(worst, float(abs(fk.load(out).predict(clicks / "valid.ffm") - expected).max()))
    print(f"20 kills: every rerun finished, {resumed} from a checkpoint; predictions differ by at most {worst:.1g}")
    print("Left behind:", [path.name for path in folder.iterdir()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = {"growth": growth, "streaming": streaming, "workers": workers, "kills": kills}[sys.argv[1]]
        benchmark(Path(scratch), *(Path(name).resolve() for name in sys.argv[2:]))
