"""Real worker processes on 127.0.0.1."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

import fm_keras as fk

pytestmark = pytest.mark.slow

ADS = fk.datasets.load_ads()


@contextmanager
def workers(*arguments, count=2, started=2):
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ
            | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index in range(started)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def finish(processes):
    outputs = [process.communicate(timeout=240) for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return [out for out, _ in outputs]


SCRIPT = """
import json, keras, tensorflow as tf, fm_keras as fk
strategy = tf.distribute.MultiWorkerMirroredStrategy()
index, ads = strategy.cluster_resolver.task_id, fk.datasets.load_ads()[:1001]
results = {}
own = ads[:901] if index else ads[901:]
shards = {"same": (ads, 50), "uneven": (own, 1000), "short": (own, 100)}
for name, (rows, batch_size) in shards.items():
    with strategy.scope():
        model = fk.FwFM(fk.FeatureEncoder(ignore=["click"]).fit(ads), factors=4, seed=index)
        model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=[keras.metrics.AUC()])
        if name == "same":
            model.fit(rows, rows["click"], batch_size, 2, shuffle=False, verbose=0, validation_data=(ads, ads["click"]))
    if name != "same":
        model.fit(rows, rows["click"], batch_size, 2, shuffle=False, verbose=0)
    model.save(f"{name}-{index}.keras")
    results[name] = [model.predict(ads[:50]).tolist(), int(model.optimizer.iterations)]
print(json.dumps(results))
"""


def test_two_workers_take_the_steps_of_one(tmp_path, monkeypatch):
    import keras

    monkeypatch.chdir(tmp_path)
    with workers("-c", SCRIPT) as processes:
        chief, other = map(json.loads, finish(processes))
    assert chief == other and chief["short"][1] == 2 * 10
    assert sorted(path.name for path in tmp_path.iterdir()) == ["same-0.keras", "short-0.keras", "uneven-0.keras"]
    ads = ADS[:1001]
    for name, batch_size in (("same", 100), ("uneven", 1001)):
        alone = fk.FwFM(fk.FeatureEncoder(ignore=["click"]).fit(ads), factors=4, seed=0)
        alone.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
        alone.fit(ads, ads["click"], batch_size, 2, shuffle=False, verbose=0)
        np.testing.assert_allclose(chief[name][0], alone.predict(ads[:50]), atol=1e-4)


@pytest.mark.parametrize("ending", [signal.SIGTERM, "time-out"])
def test_a_lonely_worker_says_whom_it_waits_for_and_can_be_ended(ending, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FM_KERAS_WORKER_TIMEOUT", "2" if ending == "time-out" else "500")
    ADS[:100].to_csv("train.csv", index=False)
    with workers("-m", "fm_keras", "train", "train.csv", started=1) as (worker,):
        message = next(line for line in worker.stderr if "waits" in line)
        own, other = re.findall(r"127\.0\.0\.1:(\d+)", message)
        assert own != other and "port is open" in message
        if ending == "time-out":
            assert f"after 2 seconds of waiting for 127.0.0.1:{other}" in worker.stderr.read()
            assert worker.wait(60) == 2
        else:
            socket.create_connection(("127.0.0.1", int(own))).close()
            worker.send_signal(ending)
            assert worker.wait(60) == -ending


def test_the_command_resumes_after_a_lost_worker(cli):
    ADS[:10_000].to_csv("train.csv", index=False)
    ADS[10_000:].to_csv("valid.csv", index=False)
    train = (
        "train",
        "train.csv",
        "--valid",
        "valid.csv",
        "--epochs",
        12,
        "--l2",
        0.01,
        "--learning-rate",
        0.03,
        "--batch-size",
        64,
        "--json",
    )
    alone = json.loads(cli(*train, "--out", "alone.keras"))
    with workers("-m", "fm_keras", *train) as processes:
        deadline = time.monotonic() + 200
        while not Path(".model.keras.work/checkpoint.npz").exists():
            assert time.monotonic() < deadline and processes[0].poll() is None, processes[0].communicate()
            time.sleep(0.01)
        processes[1].terminate()
        assert processes[1].wait(60) == -signal.SIGTERM
        assert "A worker was lost" in processes[0].communicate(timeout=200)[1] and processes[0].returncode == 2
    assert not Path("model.keras").exists()
    with workers("-m", "fm_keras", *train) as processes:
        chief, other = finish(processes)
    report = json.loads(chief)
    assert other == "" and len(report["epochs"]) == 12 and report["epochs"][0]["seconds"] is None
    assert report["valid_loss"] == pytest.approx(alone["valid_loss"], abs=0.004)
