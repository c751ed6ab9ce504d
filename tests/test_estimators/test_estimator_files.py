"""A saved or pickled estimator comes back as one, and predicts the same wherever it is asked."""

import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import PINNED, planted, python
from serving_tools import serve
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_predict
from sklearn.utils import get_tags

import fm_keras as fk

TABLE, Y = planted(600)
QUICK = {"epochs": 3, "l2": 0.01, "random_state": 0}
CASES = {
    "tuned": (fk.FMClassifier(random_state=0, positive="no", class_weight={"no": 2}), np.array(["no", "yes"])[Y]),
    "digits as text": (fk.FMClassifier("lr", **QUICK), Y.astype(str)),
    "classes": (fk.FMClassifier("ffm", **QUICK), np.int16(Y + (TABLE["a"] == "a0") * 10)),
    "labels": (fk.FMClassifier(**QUICK), pd.DataFrame({"click": Y == 1, "kind": np.array(["b", "a"])[Y]})),
    "numbers": (fk.FMRegressor(l2=fk.Penalty(prior=1), epochs=3, random_state=0), 1.5 * Y),
    "deep": (fk.FMClassifier("deepfm", model_options={"hidden": [4]}, **QUICK), Y),
}


def outputs(estimator, rows):
    return getattr(estimator, "predict_proba", estimator.predict)(rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_saved_estimator_comes_back_whole_and_goes_on_alike(name, tmp_path):
    estimator, y = CASES[name]
    estimator.fit(TABLE.assign(same="always", tags=TABLE["tags"].str.join("|")), y).save(tmp_path / "model.keras")
    loaded = type(estimator).load(tmp_path / "model.keras")
    assert loaded.get_params() | {"l2": 0} == estimator.get_params() | {"l2": 0}
    assert (loaded.chosen_, loaded.held_out_) == (estimator.chosen_, estimator.held_out_)
    pd.testing.assert_frame_equal(loaded.history_, estimator.history_)
    pd.testing.assert_series_equal(loaded.feature_importances_, estimator.feature_importances_)
    rows = TABLE.assign(same="always", tags="x").replace({"a": {"a1": "new"}}).to_numpy()
    np.testing.assert_array_equal(loaded.predict(rows), estimator.predict(rows), strict=True)
    if name != "deep":  # whose dropout draws anew
        np.testing.assert_array_equal(*(outputs(one.partial_fit(rows, y), rows) for one in (loaded, estimator)))


@pytest.mark.slow
def test_a_model_of_the_command_loads_and_trains_on_without_tensorflow(cli, ads):
    ads.assign(click=ads["click"].map({0: "skip", 1: "Buy"})).to_csv("ads.csv", index=False)
    cli("train", "ads.csv", "--model", "ffm", "--epochs", 2, "--l2", 0.01)
    code = """
import json, sys, fm_keras as fk
clf = fk.FMClassifier.load("model.keras")
scores = clf.predict_proba("ads.csv")[:3, 0].tolist()
is_kept = clf.partial_fit("ads.csv").new_rows_["kept"]
print(json.dumps([scores, clf.model, clf.positive_, is_kept, "keras" in sys.modules]))"""
    scores, *rest = json.loads(python(code))
    assert rest == ["ffm", "Buy", True, False]
    assert scores == pytest.approx(list(map(float, cli("predict", "model.keras", "ads.csv").split()[1:4])), abs=1e-6)
    with pytest.raises(fk.InputError, match=r"task binary, which FMRegressor does not predict"):
        fk.FMRegressor.load("model.keras")


@pytest.mark.parametrize("path", ["format_1/three-classes", "format_1/deepfm", "format_2/by-label", "format_2/sampled"])
def test_files_of_earlier_formats_load_as_estimators_with_their_scores(path):
    path = PINNED / f"{path}.keras"
    expected = np.array(json.loads(path.with_name("predictions.json").read_text())[path.stem])
    kind = fk.FMRegressor if "format_2" in path.parts else fk.FMClassifier
    found = outputs(kind.load(path), path.with_name("rows.csv")).reshape(len(expected), -1)
    np.testing.assert_allclose(found[:, -expected.shape[1] :], expected, atol=1e-5)


def test_a_pickle_names_no_module_but_the_estimators_own():
    pickled = pickle.dumps(fk.FMRegressor(random_state=0).fit(TABLE, Y))
    texts = {argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)}
    assert {text for text in texts if text.startswith("fm_keras")} == {fk.FMRegressor.__module__}


def extremes(labels):
    """Two columns whose effects add up to more than any label, where they first meet."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, size=(2, 1500))
    table = pd.DataFrame({"a": [f"a{i}" for i in a], "b": [f"b{i}" for i in b]})
    is_seen = np.abs(a + b) < 5
    return table[is_seen].assign(y=labels(a + b + rng.normal(0, 0.3, len(a)))[is_seen]), table


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "bounds"),
    [(lambda x: (3 + x).round().clip(1, 5), (1, 5)), (lambda x: (x * 10 + 25).clip(0), (0, np.inf))],
    ids=["stars", "amounts"],
)
def test_python_the_command_and_the_export_give_one_bounded_prediction(labels, bounds, cli):
    seen, rows = extremes(labels)
    regressor = fk.FMRegressor("lr", random_state=0).fit(seen, "y")
    regressor.save("model.keras")
    rows.to_csv("rows.csv", index=False)
    predictions, unbounded = regressor.predict(rows), fk.explain(regressor, rows).sum(axis=1)
    assert unbounded.min() < bounds[0] and unbounded.max() > seen["y"].max()
    np.testing.assert_allclose(predictions, unbounded.clip(*bounds), atol=1e-3)

    exported = Path(cli("export", "model.keras", "serving").strip())
    by_command = np.array(cli("predict", "model.keras", "rows.csv").split()[1:], float)
    for other in (by_command, serve(exported, rows), fk.load("model.keras").predict(rows)[:, 0]):
        np.testing.assert_allclose(other, predictions, rtol=1e-5, atol=1e-5)


def test_later_labels_widen_the_bounds():
    seen, rows = extremes(lambda x: (3 + x).round().clip(1, 5))
    regressor = fk.FMRegressor("lr", random_state=0).fit(seen, "y")
    regressor.partial_fit(extremes(lambda x: (3 + x).round().clip(0, 6))[0], "y")
    assert regressor.target_range_ == (0, 6) == (regressor.predict(rows).min(), regressor.predict(rows).max())


@pytest.mark.parametrize("kind", [fk.FMClassifier, fk.FMRegressor])
@pytest.mark.parametrize("method", ["score", "predict"])
def test_use_before_fit_is_scikit_learns_error(kind, method):
    with pytest.raises(NotFittedError):
        getattr(kind(), method)(*(TABLE, Y)[: 2 if method == "score" else 1])


def test_cross_validation_predicts_the_probabilities_of_several_labels():
    labels, clf = pd.DataFrame({"click": Y, "first": TABLE["a"] == "a0"}).astype(int), fk.FMClassifier(random_state=0)
    chances = cross_val_predict(clf, TABLE, labels, cv=2, method="predict_proba")
    np.testing.assert_array_equal(chances > 0.5, labels)
    assert get_tags(clf).classifier_tags.multi_label and get_tags(fk.FMRegressor()).target_tags.multi_output


def test_a_linear_share_is_honoured_on_few_rows_too():
    mixed, linear, main = (
        fk.FMRegressor(linear_share=share, solver="adagrad", random_state=0).fit(TABLE[:20], Y[:20])
        for share in (0.5, 1, 0)
    )
    assert mixed.chosen_["linear_share"] == 0.5
    scores = [fk.explain(one, TABLE).sum(axis=1) for one in (mixed, linear, main)]
    np.testing.assert_allclose(scores[0], (scores[1] + scores[2]) / 2, atol=0.02)
