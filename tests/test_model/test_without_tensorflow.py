"""LR, FM and FFM on plain arrays: without TensorFlow, and with the same file as Keras."""

import json
import pickle
import threading

import keras
import numpy as np
import pytest
from conftest import PINNED, planted, python, randomize

import fm_keras as fk
from fm_keras import backend
from fm_keras.core import cores
from fm_keras.model import arrays as array_model

TABLE, Y = planted(600)


@pytest.mark.slow
def test_the_commands_and_the_estimators_import_neither_tensorflow_nor_keras(ads, tmp_path):
    ads.to_csv(tmp_path / "ads.csv", index=False)
    ads[["ad", "ad_type", "tags", "price"]].drop_duplicates("ad").to_csv(tmp_path / "items.csv", index=False)
    code = """
import contextlib, io, sys
from fm_keras.cli import app
def run(command):
    with contextlib.redirect_stdout(io.StringIO()):
        app(command.split(), standalone_mode=False)
run("train ads.csv --model ffm --epochs 1")
run("train ads.csv --resume model.keras")
run("evaluate model.keras ads.csv")
run("recommend model.keras --users ads.csv --items items.csv --item-id ad")
run("compare ads.csv --models fm --epochs 1")
print("sklearn" in sys.modules)
import fm_keras as fk, pickle
clf = fk.FMClassifier(epochs=1).fit("ads.csv", "day").partial_fit("ads.csv", "day")
pickle.loads(pickle.dumps(clf)).predict("ads.csv")
clf.save("classes.keras")
run("predict classes.keras ads.csv")
fk.explain(fk.FMRegressor(epochs=1).fit("ads.csv", "price"), "ads.csv")
print("tensorflow" in sys.modules, "keras" in sys.modules)"""
    assert python(code, cwd=tmp_path).split() == ["False"] * 3
    code = """
import sys
from fm_keras.cli import app
app("predict model.keras ads.csv --out scores.csv".split(), standalone_mode=False)
print([name for name in ("tensorflow", "numba", "sklearn", "scipy") if name in sys.modules])"""
    assert python(code, cwd=tmp_path) == "[]\n"


ESTIMATORS = {
    "lr": (fk.FMClassifier("lr", use_bias=False), Y),
    "fm": (fk.FMRegressor("fm", use_linear=False), 1e9 + 100 * Y),
    "ffm": (fk.FMClassifier("ffm", model_options={"field_groups": {"g": ["a", "tags"]}}), Y),
    "classes": (fk.FMClassifier("fm"), TABLE["a"].where(Y == 1, "none")),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_keras_opens_what_the_arrays_wrote_and_goes_on_alike(name, tmp_path):
    estimator, y = ESTIMATORS[name]
    estimator.set_params(epochs=2, l2=0.01, random_state=0).fit(TABLE, y).save(tmp_path / "model.keras")
    twin = pickle.loads(pickle.dumps(estimator))
    twin.model_ = keras.saving.load_model(tmp_path / "model.keras")
    for _ in range(2):
        outputs = [getattr(one, "predict_proba", one.predict)(TABLE) for one in (estimator, twin)]
        np.testing.assert_allclose(*outputs, rtol=0, atol=1e-4 if name == "fm" else 1e-6)
        for one in (estimator, twin):
            one.partial_fit(TABLE[:300], y[:300])


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [None, "adam"])
@pytest.mark.parametrize("build", [fk.LR, fk.FFM, lambda _: fk.FM(3, task="regression")])
def test_the_arrays_open_what_keras_wrote(build, optimizer, tmp_path):
    model = randomize(build(fk.process_feat(TABLE)))
    x = np.random.default_rng(0).random((600, 3)) if model.task.name == "regression" else TABLE
    if optimizer:
        model.compile(optimizer, model.loss)
    model.fit(x, Y, verbose=0)
    model.save(tmp_path / "model.keras")
    arrays = backend.open_model(tmp_path / "model.keras")
    assert isinstance(arrays, array_model.ArrayModel)
    np.testing.assert_array_equal(np.concatenate(list(arrays.predict_chunks(x))), model.predict(x))
    # Only Keras can go on with its own optimizers.
    resumed = backend.open_model(tmp_path / "model.keras", for_training=True)
    assert isinstance(resumed, keras.Model) == bool(optimizer)
    resumed.save(tmp_path / "again.keras")
    again = fk.load(tmp_path / "again.keras")
    for ours, theirs in zip(
        again.variables + again.optimizer.variables, model.variables + model.optimizer.variables, strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", ["lr", "fm", "ffm", "hashed-regression", "sparse", "three-classes"])
def test_the_command_scores_files_of_format_1_without_keras(name, cli):
    folder = PINNED / "format_1"
    assert not isinstance(backend.open_model(folder / f"{name}.keras", for_training=True), keras.Model)
    text = cli("predict", folder / f"{name}.keras", folder / ("rows.ffm" if name == "sparse" else "rows.csv"))
    scores = [line.split(",") for line in text.splitlines()[1:]]
    expected = json.loads((folder / "predictions.json").read_text())[name]
    np.testing.assert_allclose(np.array(scores, float), expected, atol=1e-5)


@pytest.mark.slow
def test_an_estimator_that_the_first_release_pickled_keeps_its_scores():
    code = """
import json, pathlib, pickle, sys
folder = pathlib.Path(sys.argv[1])
clf = pickle.loads((folder / "classifier.pickle").read_bytes())
print(json.dumps(clf.partial_fit([{"a": "x"}], [1], sample_weight=[1e-30]).get_params()["callbacks"]))
print(pickle.loads((folder / "classifier.pickle").read_bytes()).predict_proba([{"a": "x"}])[0, 1])"""
    callbacks, score = python(code, PINNED / "format_1_extras").split()
    assert callbacks == "null" and float(score) == pytest.approx(0.1624926, abs=1e-6)


def test_the_keras_model_is_made_once_and_then_is_the_estimators():
    clf = fk.FMClassifier(epochs=3, l2=0.01).fit(TABLE, Y)
    before = clf.predict_proba(TABLE)
    assert clf.model_ is clf.model_ and isinstance(clf.model_.encoder, fk.FeatureEncoder)
    np.testing.assert_array_equal(clf.predict_proba(TABLE), before)
    clf.model_.get_layer("linear").bias.assign([50])
    assert clf.predict(TABLE).all()


def test_a_long_file_moves_from_numpy_to_the_kernel(cli, ads, monkeypatch):
    ads.to_csv("ads.csv", index=False)
    cli("train", "ads.csv", "--model", "ffm", "--epochs", 1, "--l2", 0)
    by_numpy = cli("predict", "model.keras", "ads.csv").split()[1:]
    monkeypatch.setattr(array_model, "MOST_PLAIN_WORK", 0)
    by_kernel = cli("predict", "model.keras", "ads.csv").split()[1:]
    np.testing.assert_allclose(np.array(by_numpy, float), np.array(by_kernel, float), atol=1e-6)


@pytest.mark.slow
def test_a_seed_gives_the_same_bits_on_any_number_of_cores(monkeypatch):
    ads, results = fk.datasets.load_ads(), []
    for count in (1, 5):
        monkeypatch.setattr(cores, "_machine_cores", lambda count=count: count)
        results.append(fk.FMClassifier(factors=8, random_state=0).fit(ads, "click").predict_proba(ads))
    np.testing.assert_array_equal(*results)


def test_threads_can_predict_with_one_estimator_at_once(ads):
    clf = fk.FMClassifier("ffm", epochs=1, l2=0).fit(ads, "click")
    expected, results = clf.predict_proba(ads), []
    threads = [threading.Thread(target=lambda: results.append(clf.predict_proba(ads))) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(results, [expected] * 6)


@pytest.mark.slow
def test_type_checkers_see_the_public_names(tmp_path):
    from mypy import api

    (tmp_path / "use.py").write_text("import fm_keras as fk\nreveal_type(fk.FMClassifier)\nfk.FMClasifier\n")
    report, _, _ = api.run(
        [str(tmp_path / "use.py"), "--cache-dir", str(tmp_path), "--follow-imports", "silent", "--no-site-packages"]
    )
    assert "classifier.FMClassifier" in report and 'has no attribute "FMClasifier"' in report
