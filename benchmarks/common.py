"""What the benchmarks share."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("USER", "benchmark")  # xLearn stops without it

FM_KERAS = [sys.executable, "-m", "fm_keras"]
LABELS = {"criteo": "Label", "frappe": "label", "kuairand": "is_click", "ml-100k": "rating", "ml-1m": "rating"}
UNUSED = ["timestamp", "long_view", "is_like"]


@dataclass(frozen=True)
class Finished:
    text: str
    seconds: float
    peak_gb: float


def run(*command: object, cwd: Path | None = None) -> Finished:
    """Run a command, and measure it. Its stdout comes back without colours."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, cwd=cwd)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        out.seek(0), err.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{out.read()}{err.read()}")
        return Finished(re.sub(r"\x1b\[\d+m", "", out.read()), seconds, usage.ru_maxrss * 1024 / 1e9)


def need(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        sys.exit(f"Skipped: not on PATH: {', '.join(missing)}")


def data_folder() -> Path:
    return Path(os.environ.get("FM_KERAS_DATA") or sys.exit("Skipped: FM_KERAS_DATA is not set."))


def split(name: str, part: str) -> tuple[pd.DataFrame, pd.Series]:
    """Ratings are predicted from user and movie alone, and kuairand's clicks without its other labels."""
    types = {f"C{i}": str for i in range(1, 27)}
    table = pd.read_csv(data_folder() / name / f"{part}.csv.gz", dtype=types).drop(columns=UNUSED, errors="ignore")
    return table.drop(columns=LABELS[name]), table[LABELS[name]]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """After one run to warm up."""
    work()
    return median(seconds(work) for _ in range(repeats))


def epoch_seconds(model: Any, *data: Any, batch_size: int) -> float:
    """Trains a Keras model for one epoch. The rest of `fit` is not timed: DeepCTR's sometimes idles for seconds."""
    import tensorflow as tf

    times = []

    def note_time(*_: Any) -> None:
        times.append(time.perf_counter())

    clock = tf.keras.callbacks.LambdaCallback(on_epoch_begin=note_time, on_epoch_end=note_time)
    model.fit(*data, batch_size=batch_size, callbacks=[clock], verbose=0)
    return times[1] - times[0]


def show(rows: Sequence[dict[str, object]] | pd.DataFrame) -> None:
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4f}".format), end="\n\n", flush=True)
