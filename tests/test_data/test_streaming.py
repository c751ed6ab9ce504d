"""Files larger than memory, with the limits turned down until the bundled log is one."""

import json
import os
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest

import fm_keras as fk
from fm_keras.core.entries import Entries, Examples, offsets
from fm_keras.data import cache
from fm_keras.features.inference.sketches import Tally
from fm_keras.io import kept_chunks
from fm_keras.targets.target import Target
from fm_keras.training import checkpoint, compiled_engine

ADS = fk.datasets.load_ads()


@pytest.fixture
def small_memory(monkeypatch):
    for name, value in {"MEMORY_BYTES": 1000, "BLOCK_BYTES": 200_000, "RUN_ROWS": 16}.items():
        monkeypatch.setattr(cache, name, value)
    monkeypatch.setattr(kept_chunks, "KEPT_BYTES", 0)


@pytest.fixture
def log(tmp_path):
    """Three files of different formats, sorted by label."""
    rows = ADS[:10_000].sort_values("click")
    rows[:3000].to_csv(tmp_path / "part-0.csv", index=False)
    rows[3000:7000].iloc[:, ::-1].to_csv(tmp_path / "part-1.tsv.gz", sep="\t", index=False)
    rows[7000:].to_parquet(tmp_path / "part-2.parquet")
    return str(tmp_path / "part-*")


def test_the_cache_returns_every_row_once(small_memory):
    rng, parts = np.random.default_rng(0), []
    for number in range(4):
        lengths = rng.integers(5, size=5000)
        values = rng.random(lengths.sum()) if number == 2 else None
        entries = Entries(offsets(lengths), *rng.integers(9, size=(2, lengths.sum())), values)
        parts.append(Examples(entries, np.arange(5000) + 5000 * number, rng.random(5000)))
    data, whole = cache.OnDisk.write(parts, 9), Examples.stack(parts)
    kept, held = data.split(0.1, rng)
    for blocks in (data.blocks(), data.blocks(rng), [*kept.blocks(rng), *held.blocks()]):
        read = Examples.stack(list(blocks))
        read = read.take(np.argsort(read.targets))
        assert (read.entries.to_matrix(9) != whole.entries.to_matrix(9)).nnz == 0 and (
            read.weights == whole.weights
        ).all()
    assert [block.targets.mean() for block in data.blocks(rng)] == pytest.approx([10_000] * 4, rel=0.02)


@pytest.mark.slow
def test_a_sorted_log_on_disk_trains_like_a_shuffled_one_in_memory(log, small_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    encoder, losses = fk.FeatureEncoder(ignore=["click"]).fit(log), []
    for arguments in ((log, "click"), (ADS[:10_000], ADS["click"][:10_000])):
        model = fk.FM(encoder, learning_rate=0.03, seed=0)
        model.fit(*arguments, epochs=6, verbose=0)
        losses.append(model.evaluate(ADS[10_000:], ADS["click"][10_000:], verbose=0)[0])
    assert losses[0] == pytest.approx(losses[1], abs=0.005) and losses[0] < 0.56
    np.testing.assert_array_equal(model.predict(log), model.predict(ADS[:10_000].sort_values("click")))
    assert not list(tmp_path.glob("fm_keras-*"))


@pytest.mark.slow
def test_automatic_training_streams(log, small_memory, cli):
    report = json.loads(cli("train", log, "--json"))
    assert report["valid_loss"] < 0.58
    assert fk.FMClassifier(random_state=0).fit(log, "click").score(ADS[10_000:], ADS["click"][10_000:]) > 0.72


def test_criteos_original_form(cli):
    rows = [[i % 2, *[i] * 12, "", *[f"{i % 2:08x}"] * 26] for i in range(50)]
    Path("train.txt").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    cli("train", "train.txt", "--names", "criteo", "--epochs", 5, "--l2", 0)
    assert json.loads(cli("evaluate", "model.keras", "train.txt", "--names", "criteo", "--json"))["rows"] == 50
    assert fk.datasets.read_criteo("train.txt")[["Label", "C1"]].iloc[1].tolist() == [1, "00000001"]


def test_the_cache_serves_only_the_same_input_settings_and_layout(log, small_memory, tmp_path, monkeypatch):
    def cached(encoder, target):
        cache.encode_files(fk.Files(log), encoder, target, folder=tmp_path / "work")
        (folder,) = (tmp_path / "work").iterdir()
        return folder.name, (folder / "ids").stat().st_mtime_ns

    encoder, target = fk.FeatureEncoder(ignore=["click"]).fit(log), Target(label="click")
    first = cached(encoder, target)
    assert cached(encoder, target) == first
    names = {first[0], cached(fk.FeatureEncoder(ignore=["click", "day"]).fit(log), target)[0]}
    names.add(cached(encoder, Target("regression", label="click"))[0])
    path = tmp_path / "part-0.csv"
    before = path.stat()
    path.write_text(path.read_text().replace("USA", "UAE"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    names.add(cached(encoder, target)[0])
    monkeypatch.setattr(cache, "LAYOUT", cache.LAYOUT + 1)
    assert len(names | {cached(encoder, target)[0]}) == 5


def test_counting_is_bounded_and_keeps_the_frequent():
    import pyarrow as pa

    tally = Tally(capacity=100)
    for chunk in range(50):
        tally.add(pa.array(["common", *(f"{chunk}-{i}" for i in range(99))]), np.ones(100, int))
        assert len(tally.merged()) <= 200
    assert tally.frequent(50).to_pylist() == ["common"]


@pytest.mark.slow
@pytest.mark.parametrize("stop_at", [3, 8, 12, 30])
def test_a_stopped_run_resumes_to_the_same_model(stop_at, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self, ends_epoch: True)
    monkeypatch.setattr(compiled_engine, "WORK_PER_CALL", 512 * 48)
    encoder, train, calls = (
        fk.FeatureEncoder(ignore=["click"]).fit(ADS[:3000]),
        compiled_engine.CompiledEngine.train,
        [],
    )

    def counted(*arguments):
        calls.append(1)
        if len(calls) == limit:
            raise KeyboardInterrupt
        return train(*arguments)

    def fit(folder, l2=0.03):
        calls.clear()
        model, stopper = (
            fk.FM(encoder, l2=l2, learning_rate=0.02, seed=0),
            keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        )
        history = model.fit(
            ADS[:3000],
            ADS["click"][:3000],
            epochs=9,
            validation_split=0.2,
            callbacks=[stopper],
            verbose=0,
            checkpoint=folder,
        )
        return model.predict(ADS[:100]), history.history["val_loss"], len(calls)

    monkeypatch.setattr(compiled_engine.CompiledEngine, "train", counted)
    limit = 0
    expected, losses, all_calls = fit(None)
    limit = stop_at
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path)
    limit = 0
    resumed, resumed_losses, later_calls = fit(tmp_path)
    np.testing.assert_allclose(resumed, expected, atol=1e-6)
    assert resumed_losses == pytest.approx(losses) and all_calls - stop_at < later_calls <= all_calls - stop_at + 2
    assert fit(tmp_path, l2=0.031)[2] == all_calls  # other settings start afresh


@pytest.mark.slow
@pytest.mark.parametrize(("model", "kills"), [("fm", 1), ("fwfm", 2)])  # FwFM trains twice, the first time to validate
def test_a_run_with_averaged_weights_resumes_to_the_same_model(model, kills, small_memory, cli, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self, ends_epoch: True)
    ADS[:3000].to_csv("ads.csv", index=False)
    command = ("train", "ads.csv", "--model", model, "--l2", 0.01, "--learning-rate", 0.005)  # for several epochs
    save, killed = checkpoint.Checkpoint._save, set()

    def save_and_die(self, run):
        save(self, run)
        if run.position.epoch == 1 and run.metric and self._path not in killed:  # a trial has no meter
            killed.add(self._path)
            raise OSError("killed")

    cli(*command, "--out", "undisturbed.keras")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "_save", save_and_die)
        for _ in range(kills):
            cli(*command, status=2)
    assert json.loads(cli(*command, "--json"))["epochs"][0]["seconds"] is None
    assert cli("predict", "model.keras", "ads.csv") == cli("predict", "undisturbed.keras", "ads.csv")


def test_a_checkpoint_of_other_values_is_not_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self, ends_epoch: True)
    first, second = np.random.default_rng(0).random((2, 50, 3))
    y, results = np.arange(50) % 2, []
    for x, folder in ((first, tmp_path), (second, tmp_path), (second, None)):
        model = fk.FM(3, seed=0)
        model.fit(x, y, epochs=3, verbose=0, checkpoint=folder)
        results.append(model.predict(x))
    np.testing.assert_array_equal(results[1], results[2])
