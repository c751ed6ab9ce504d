import errno
import json
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import PINNED, python, randomize

import fm_keras as fk


@pytest.fixture
def saved(tmp_path):
    feats = fk.process_feat(pd.DataFrame({"city": list("abc"), "odd": ["x\ny", "\u2028", "价格"]}), [], ["city", "odd"])
    model = randomize(fk.FM(feats))
    model.save(tmp_path / "model.keras")
    return model, tmp_path / "model.keras"


def rewrite_config(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    change(config := json.loads(files["config.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


@pytest.mark.slow
def test_a_new_process_scores_reordered_columns(saved):
    model, path = saved
    rows = {"extra": [1, 2, 3], "odd": ["x\ny", "价格", "\u2028"], "city": list("acd")}
    code = "import fm_keras as fk, json, sys, pandas as pd\nmodel = fk.load(sys.argv[1])\n"
    code += "print(model.predict(model.encoder.transform(pd.DataFrame(json.loads(sys.argv[2])))).tolist())"
    assert json.loads(python(code, path, json.dumps(rows))) == model.predict(pd.DataFrame(rows)).tolist()
    with pytest.raises(fk.InputError, match="no column 'city'"):
        fk.load(path).predict(pd.DataFrame(rows).drop(columns="city"))


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-3000] + bytes(2000) + data[-1000:]],
)
def test_a_damaged_file_is_a_clear_error(saved, damage):
    saved[1].write_bytes(damage(saved[1].read_bytes()))
    with pytest.raises(fk.InputError, match=r"model\.keras cannot be loaded: it is damaged"):
        fk.load(saved[1])


def test_a_newer_format_is_refused(saved):
    rewrite_config(saved[1], lambda config: config["config"].update(format_version=99))
    with pytest.raises(fk.InputError, match="newer fm_keras"):
        fk.load(saved[1])


def test_a_file_cannot_name_a_function_to_import(saved):
    foreign = {"module": "math", "class_name": "function", "config": "sqrt", "registered_name": "sqrt"}
    rewrite_config(saved[1], lambda config: config["compile_config"].update(loss=foreign))
    with pytest.raises(fk.InputError, match=r"refers to math\.sqrt"):
        fk.load(saved[1])
    assert fk.load(saved[1], compile=False).count_params() == saved[0].count_params()


def test_a_full_disk_leaves_the_old_file(saved, monkeypatch):
    model, path = saved
    before = path.read_bytes()

    def fail(model, draft):
        draft.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(keras.saving, "save_model", fail)
    with pytest.raises(OSError, match=r"disk is full.*model\.keras"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.parametrize("recompile", [False, True])
def test_new_ids_after_saving_equal_a_run_never_saved(recompile, tmp_path):
    first = pd.DataFrame({"user": list("ab") * 20, "item": list("xxyy") * 10})
    second = pd.DataFrame({"user": list("cb") * 20, "item": list("xxyy") * 10})
    y = np.arange(40) % 2
    model = fk.FFM(fk.process_feat(first, [], ["user", "item"]), seed=0)
    if recompile:
        model.compile("adam", keras.losses.BinaryCrossentropy(), metrics=["accuracy", keras.metrics.AUC()])
    model.fit(first, y, epochs=2, verbose=0)
    model.save(tmp_path / "day1.keras")
    kept, loaded = (start.extended(second) for start in (model, fk.load(tmp_path / "day1.keras")))
    np.testing.assert_array_equal(kept.predict(first), model.predict(first))
    for grown in (kept, loaded):
        grown.fit(second, y, epochs=2, verbose=0)
    assert fk.embeddings(kept).equals(fk.embeddings(loaded))
    users = fk.embeddings(kept, "user")
    assert users.loc["a"].equals(fk.embeddings(model, "user").loc["a"]) and not users.loc["c"].equals(
        users.loc["<rare>"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_models_of_every_format_open_whole_in_a_new_process(name):
    """These files must never be written again: they stand for the ones that users have."""
    folder = PINNED / name
    expected = json.loads((folder / "predictions.json").read_text())
    code = """
import json, pathlib, sys
import fm_keras as fk
folder, results = pathlib.Path(sys.argv[1]), {}
for path in folder.glob("*.keras"):
    model = fk.load(path)
    assert all(int(member.optimizer.iterations) > 0 for member in getattr(model, "members", [model]))
    results[path.stem] = model.predict(folder / ("rows.ffm" if path.stem == "sparse" else "rows.csv")).tolist()
print(json.dumps(results))"""
    results = json.loads(python(code, folder))
    assert set(results) == set(expected)
    for model, predictions in results.items():
        tolerance = max(1e-5, 1e-6 * np.ptp(expected[model]))  # float32's last digits depend on the compiler
        np.testing.assert_allclose(predictions, expected[model], rtol=1e-10, atol=tolerance, err_msg=model)
