"""Epochs and whole commands beside libffm and xLearn: python speed.py CLICKS [REPEATS] [THREADS]"""

import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from common import FM_KERAS, need, run, show

EPOCHS = 4
# FFM has the peers' default penalty. They scale each row to length 1, which we match for FM by shorter steps.
SETTINGS = {"ffm": ["--l2", 2e-5], "fm": ["--l2", 0.02, "--learning-rate", 0.005]}


def ours(clicks: Path, ending: str, model: str, k: int, threads: int, folder: Path) -> dict[str, float]:
    options = ["--model", model, "--factors", k, "--epochs", EPOCHS, *SETTINGS[model], "--threads", threads, "--json"]
    done = run(
        *FM_KERAS, "train", clicks / f"train.{ending}", "--valid", clicks / f"valid.{ending}", *options, cwd=folder
    )
    epochs = json.loads(done.text)["epochs"]
    return {
        "epoch": median(e["seconds"] for e in epochs),
        "loss": epochs[-1]["valid_loss"],
        "whole": done.seconds,
        "GB": done.peak_gb,
    }


def libffm(clicks: Path, threads: int, folder: Path) -> dict[str, float]:
    done = run(
        "ffm-train",
        "-k",
        4,
        "-t",
        EPOCHS,
        "-s",
        threads,
        "-p",
        clicks / "valid.ffm",
        clicks / "train.ffm",
        "model",
        cwd=folder,
    )
    table = np.array(re.findall(r"^ +\d+ +[\d.]+ +([\d.]+) +([\d.]+)$", done.text, re.M), float)
    return {
        "epoch": np.median(np.diff(table[:, 1], prepend=0)),
        "loss": table[-1, 0],
        "whole": done.seconds,
        "GB": done.peak_gb,
    }


def xlearn(clicks: Path, ending: str, kind: int, k: int, threads: int, folder: Path) -> dict[str, float]:
    options = ["-s", kind, "-k", k, "-e", EPOCHS, "-nthread", threads, "--dis-es", "--no-bin", "-m", "model"]
    done = run("xlearn_train", clicks / f"train.{ending}", "-v", clicks / f"valid.{ending}", *options, cwd=folder)
    table = np.array(re.findall(r"% +\] +\d+ +[\d.]+ +([\d.]+) +([\d.]+)", done.text), float)
    return {"epoch": np.median(table[:, 1]), "loss": table[-1, 0], "whole": done.seconds, "GB": done.peak_gb}


def main(clicks: Path, repeats: int = 3, threads: int = 2) -> None:
    need("ffm-train", "xlearn_train")
    contestants = {
        "FFM ours": lambda folder: ours(clicks, "ffm", "ffm", 4, threads, folder),
        "FFM ours, raw CSV": lambda folder: ours(clicks, "csv", "ffm", 4, threads, folder),
        "FFM libffm": lambda folder: libffm(clicks, threads, folder),
        "FFM xLearn": lambda folder: xlearn(clicks, "ffm", 2, 4, threads, folder),
        "FM ours": lambda folder: ours(clicks, "svm", "fm", 16, threads, folder),
        "FM xLearn": lambda folder: xlearn(clicks, "svm", 1, 16, threads, folder),
    }
    rows = []
    for _ in range(repeats):
        for name, measure in contestants.items():
            with tempfile.TemporaryDirectory() as folder:  # so that no peer finds its binary cache
                rows.append({"run": name, **measure(Path(folder))})
    table = pd.DataFrame(rows).groupby("run", sort=False).median()
    show(table.reset_index())
    epoch, whole = table["epoch"], table["whole"]
    print(f"FFM epoch: {min(epoch['FFM libffm'], epoch['FFM xLearn']) / epoch['FFM ours']:.1f}x the faster peer")
    print(f"FM epoch: {epoch['FM xLearn'] / epoch['FM ours']:.1f}x xLearn")
    for name, peer in (("FFM ours", "FFM libffm"), ("FM ours", "FM xLearn")):
        memory = table["GB"][name] / table["GB"][peer]
        print(f"Whole command: {whole[peer] / whole[name]:.1f}x {peer}, in {memory:.2f}x its memory")
    print(f"Whole command from raw CSV: {whole['FFM libffm'] / whole['FFM ours, raw CSV']:.1f}x libffm")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
