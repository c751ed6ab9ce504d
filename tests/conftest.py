import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import fm_keras as fk

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # on tiny models, compiling takes all the time
os.environ.setdefault("MPLBACKEND", "Agg")
gc.set_threshold(100_000)  # tracing graphs makes millions of objects, and collecting them less often saves a tenth
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests"  # where the folders format_N stand, with the files that each release wrote


@pytest.fixture(scope="session")
def ads():
    return fk.datasets.load_ads()[:3000]


@pytest.fixture(scope="session")
def feats(ads):
    return fk.process_feat(ads, ["price"], ["user", "country", "day", "ad", "ad_type"], ["tags"])


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("FM_KERAS_DATA")):
        pytest.skip("FM_KERAS_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def loader(tmp_path_factory):
    """A program that opens an export with TF Serving's C++ loader."""
    from serving_tools import build_loader

    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    return build_loader(tmp_path_factory.mktemp("loader"))


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in a scratch folder. Returns stdout, or stderr if it should fail.

    `cli.stderr` is what the last command wrote there.
    """
    from fm_keras.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        monkeypatch.setattr(sys, "argv", ["fm-keras", *map(str, args)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        run.stderr = err
        assert (stop.value.code or 0) == status, err
        return err if status else out

    return run


def python(code, *args, **options):
    """Runs code in a new process, and returns what it printed."""
    done = subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def planted(rows=2000, seed=0):
    """Clicks that depend on whether two columns agree, so that no linear model beats chance."""
    rng = np.random.default_rng(seed)
    a, b = rng.integers(4, size=(2, rows))
    tags = [list(rng.choice(list("xyz"), rng.integers(3), replace=False)) for _ in range(rows)]
    table = pd.DataFrame({"a": [f"a{i}" for i in a], "b": [f"b{i}" for i in b], "tags": tags})
    return table, (a % 2 == b % 2).astype(int)


def randomize(model, seed=0, spread=0.3):
    rng = np.random.default_rng(seed)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, spread, weight.shape))
    return model


def run_daily_job(day, newest, folder):
    """Runs the manual's script on these two frames, beside `live.keras`. Returns its exit status."""
    script = (ROOT / "docs/retraining.md").read_text().split("```sh\n")[1].split("```")[0]
    day.to_csv(folder / "day.csv", index=False)
    newest.to_csv(folder / "newest.csv", index=False)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", "-c", script, "daily.sh", "day.csv", "newest.csv"]
    return subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}).returncode
