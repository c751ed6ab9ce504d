"""Several labels at once: a model for each, or MMoE and ESMM, which share their vectors."""

import io
import json

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from conftest import python, randomize
from scipy.special import expit
from serving_tools import request, serve_in_c, signatures
from sklearn.metrics import log_loss, roc_auc_score

import fm_keras as fk
from fm_keras.data import cache

LABELS = ["click", "buy"]
QUICK = {"l2": 0.01, "epochs": 2, "random_state": 0}


def shop(rows=900, seed=0):
    """A click needs two columns to agree. Of the clicks, those at a low price become purchases."""
    rng = np.random.default_rng(seed)
    a, b, price = rng.integers(4, size=(3, rows))
    table = pd.DataFrame({"a": a, "b": b, "price": price}).map("v{}".format)
    click = rng.random(rows) < np.where(a % 2 == b % 2, 0.8, 0.1)
    buy = click & (rng.random(rows) < np.where(price < 2, 0.7, 0.05))
    return table, pd.DataFrame({"click": click, "buy": buy}).astype(int)


X, Y = shop()
TEST_X, TEST_Y = shop(3000, seed=1)
GAPS = Y.astype(float).mask(np.random.default_rng(2).random(Y.shape) < 0.25)
FEATS = fk.process_feat(X)


@pytest.fixture(scope="module", params=["fm", "mmoe", "esmm"])
def fitted(request):
    return fk.FMClassifier(request.param, random_state=0).fit(X, GAPS)


@pytest.mark.slow
def test_each_label_is_learnt_and_calibrated_though_a_quarter_is_missing(fitted):
    chances = fitted.predict_proba(TEST_X)
    assert chances.shape == (3000, 2) and fitted.labels_ == LABELS
    assert roc_auc_score(TEST_Y["click"], chances[:, 0]) > 0.82 and roc_auc_score(TEST_Y["buy"], chances[:, 1]) > 0.85
    np.testing.assert_allclose(fitted.predict_proba(X).mean(axis=0), GAPS.mean(), rtol=0.06)
    np.testing.assert_array_equal(fitted.predict(TEST_X), chances > 0.5)
    assert fitted.score(TEST_X, TEST_Y) == ((chances > 0.5) == TEST_Y).all(axis=1).mean()


def test_the_reports_have_an_entry_for_each_label(fitted):
    assert list(fitted.held_out_) == LABELS == fitted.history_.index.unique("label").tolist()
    for label, chances in zip(LABELS, fitted.predict_proba(TEST_X).T, strict=True):
        on_new_rows = pytest.approx(log_loss(TEST_Y[label], chances), abs=0.1)  # a few hundred rows validate it
        assert fitted.held_out_[label]["constant"] > fitted.held_out_[label]["model"] == on_new_rows
    assert fitted.feature_importances_.sum() == pytest.approx(1)


def test_evaluate_measures_each_label_on_the_rows_that_have_it(fitted):
    table, chances = fk.evaluate(fitted, X, GAPS[["buy", "click"]], by="price", group="a"), fitted.predict_proba(X)
    for position, label in enumerate(LABELS):
        known = GAPS[label].notna()
        whole = table.loc[label].loc["all"]
        assert whole["rows"] == known.sum() == table.loc[label]["rows"][1:].sum()
        assert whole["log_loss"] == pytest.approx(log_loss(Y[label][known], chances[known, position]), abs=1e-5)
    pd.testing.assert_frame_equal(fk.evaluate(fitted, X.join(GAPS), by="price", group="a"), table)


@pytest.mark.slow
def test_one_file_and_one_export_give_an_output_named_for_each_label(fitted, loader, tmp_path):
    rows, expected = X[:20], fitted.predict_proba(X[:20])
    fitted.save(tmp_path / "model.keras")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "model.keras").predict(rows), expected, atol=1e-6)
    folder = tmp_path / "1"
    fk.load(tmp_path / "model.keras").export(folder)
    assert set(signatures(folder)["serving_default"].outputs) == set(LABELS)
    assert json.loads((folder / "assets.extra/labels.json").read_text())["buy"] == {"task": "binary", "positive": "1"}
    served = serve_in_c(loader, folder, request(folder, rows), output="buy")
    np.testing.assert_allclose(served, expected[:, 1], atol=1e-5)

    example, loaded = tf.train.Example(), tf.saved_model.load(str(folder))
    for name, value in rows.iloc[0].items():
        example.features.feature[name].bytes_list.value.append(value.encode())
    answer = loaded.signatures["regress_click"](inputs=tf.constant([example.SerializeToString()]))
    np.testing.assert_allclose(answer["outputs"], [[expected[0, 0]]], atol=1e-5)


@pytest.mark.slow
def test_more_training_takes_new_values_and_a_label_that_is_not_known_yet(fitted, tmp_path):
    fitted.save(tmp_path / "model.keras")
    later = fk.FMClassifier()
    later.model_ = fk.load(tmp_path / "model.keras")
    later.partial_fit(TEST_X[:300].replace({"a": {"v0": "new"}}), TEST_Y[:300].assign(buy=np.nan))
    assert later.new_rows_["click"]["after"] < later.new_rows_["click"]["before"] and later.new_rows_["buy"] is None
    assert roc_auc_score(TEST_Y["buy"], later.model_.predict(TEST_X)[:, 1]) > 0.8


def test_what_needs_one_label_says_so(fitted):
    with pytest.raises(fk.InputError, match="one label, not click, buy"):
        fk.explain(fitted, X[:2])
    for wrong, message in [(Y["click"], "a column for each"), (Y.set_axis(["click", "b"], axis=1), "not click, b")]:
        with pytest.raises(fk.InputError, match=message):
            fitted.partial_fit(X, wrong)


def test_a_labels_own_model_is_the_one_that_its_rows_alone_would_give():
    together, known = fk.FMClassifier(random_state=0).fit(X, GAPS), GAPS["buy"].notna()
    alone = fk.FMClassifier(random_state=0).fit(X[known], GAPS["buy"][known])
    assert together.chosen_["buy"]["crosses"] == alone.chosen_["crosses"]
    np.testing.assert_allclose(together.predict_proba(X)[:, 1], alone.predict_proba(X)[:, 1], atol=0.03)


@pytest.mark.slow
def test_the_chosen_settings_give_a_shared_model_again():
    first = fk.FMClassifier("mmoe", random_state=0).fit(X[:400], Y[:400])
    again = fk.FMClassifier("mmoe", random_state=0, **first.chosen_).fit(X[:400], Y[:400])
    np.testing.assert_allclose(again.predict_proba(X), first.predict_proba(X), atol=1e-6)


def test_with_a_linear_share_of_one_each_label_is_its_linear_model():
    shared = fk.FMClassifier("mmoe", linear_share=1, **QUICK | {"l2": None}).fit(X, Y)
    linear = fk.FMClassifier("lr", random_state=0).fit(X, Y)
    np.testing.assert_allclose(shared.predict_proba(X), linear.predict_proba(X), atol=0.03)


@pytest.mark.parametrize("form", ["array", "lists", "dict", "polars", "names", "inside", "csv", "on disk"])
def test_every_form_of_the_labels_gives_the_same_model(form, tmp_path, monkeypatch):
    expected = fk.FMClassifier(shuffle=False, **QUICK).fit(X, GAPS).predict_proba(X)
    X.join(GAPS).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(cache, "MEMORY_BYTES", 1000 if form == "on disk" else cache.MEMORY_BYTES)
    rows, labels = {
        "array": (X, GAPS.to_numpy()),
        "lists": (X, GAPS.to_numpy().tolist()),
        "dict": (X, GAPS.to_dict("list")),
        "polars": (pl.from_pandas(X), pl.from_pandas(GAPS)),
        "names": (X.join(GAPS), LABELS),
        "inside": (X.join(GAPS), GAPS),
    }.get(form, (tmp_path / "log.csv", LABELS))
    model = fk.FMClassifier(shuffle=False, **QUICK).fit(rows, labels)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    assert model.labels_ == (["label_0", "label_1"] if form in ("array", "lists") else LABELS)


def test_on_disk_a_late_label_is_judged_by_the_newest_rows_that_have_it(tmp_path, monkeypatch):
    rows, labels = shop(8000)
    times = pd.date_range("2024-01-01", periods=len(rows), freq="min")
    rows.join(labels.assign(buy=labels["buy"][:5000])).assign(time=times).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(cache, "MEMORY_BYTES", 1000)
    losses = fk.FMClassifier("lr", random_state=0).fit(tmp_path / "log.csv", LABELS).held_out_["buy"]
    assert losses["model"] < 0.95 * losses["constant"]


def test_labels_keep_their_spelling_and_name_their_positive_class():
    words = pd.DataFrame({"click": Y["click"].map({0: "no", 1: "yes"}), "end": Y["buy"].map({0: "left", 1: "paid"})})
    model = fk.FMClassifier(positive={"end": "left"}, **QUICK).fit(X, words.mask(GAPS.isna().to_numpy()))
    assert model.positive_ == ["yes", "left"] and [list(one) for one in model.classes_][1] == ["left", "paid"]
    assert model.predict_proba(X)[:, 1].mean() > 0.7
    np.testing.assert_array_equal(model.predict(X)[:, 1] == "left", model.predict_proba(X)[:, 1] > 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fm", "mmoe"])
def test_a_regressor_predicts_numbers_of_any_size_side_by_side(name):
    is_cheap = X["price"] < "v2"
    y = pd.DataFrame({"stars": 2 + 2.0 * (X["a"] == "v1"), "cents": 5e4 - 3e4 * is_cheap}).mask(GAPS.isna().to_numpy())
    y += np.random.default_rng(0).normal(0, [0.3, 5000], y.shape)
    model = fk.FMRegressor(name, random_state=0).fit(X, y)
    assert model.predict(X).shape == (900, 2) and model.score(X, y) > 0.85
    np.testing.assert_allclose(fk.evaluate(model, X, y)["rmse"], [0.3, 5000], rtol=0.15)


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, Y.assign(buy=0), "'buy' has only one class"),
        ({}, Y.assign(buy=np.nan), "'buy' is missing in every row"),
        ({}, Y.assign(buy=X["a"]), "'buy' has more than two classes"),
        ({}, Y[:10], "900 rows, but y has 10"),
        ({}, ["a", "nothing"], "no column 'nothing'"),
        ({}, ["a", "A"], "named twice"),
        ({"class_weight": "balanced"}, Y, "class_weight needs a single label"),
        ({"negative_rate": 0.5}, Y, "negative_rate needs a single label"),
        ({"positive": {"sale": 1}}, Y, "'sale', which is none of the labels"),
    ],
)
def test_bad_labels_are_refused_by_name(options, labels, message):
    with pytest.raises(fk.InputError, match=message):
        fk.FMClassifier(**options).fit(X, labels)


def test_a_column_that_gives_one_label_away_is_named():
    with pytest.warns(fk.DataWarning, match="'receipt' gives the label away"):
        fk.FMClassifier(**QUICK).fit(X.assign(receipt=Y["buy"].map({0: "none", 1: "sent"})), GAPS)


# ---- ESMM ----


def test_esmm_refuses_a_purchase_without_a_click_and_names_the_row(cli):
    wrong = Y.copy()
    wrong.loc[41] = 0, 1
    with pytest.raises(fk.InputError, match="Row 41 has 'buy' without 'click'"):
        fk.FMClassifier("esmm").fit(X, wrong)
    X.join(wrong).to_csv("log.csv", index=False)
    assert "line 43 has 'buy' without" in cli("train", "log.csv", "--label", "click,buy", "--model", "esmm", status=2)


def test_esmm_multiplies_the_chance_of_each_step_by_those_before():
    model = randomize(fk.ESMM(FEATS, labels=["click", "cart", "buy"], hidden=[4]))
    (funnel,) = (layer for layer in model.layers if isinstance(layer, fk.layers.Funnel))
    steps = keras.Model(model.input, funnel.input)(model.encoder.entries(FEATS).padded())
    np.testing.assert_allclose(model.predict(FEATS), expit(steps).cumprod(axis=1), rtol=1e-4)


@pytest.mark.slow
def test_esmm_reads_a_purchase_that_is_empty_wherever_there_was_no_click_as_none():
    models = [fk.FMClassifier("esmm", **QUICK).fit(X, y) for y in (Y, Y.assign(buy=Y["buy"].where(Y["click"] == 1)))]
    np.testing.assert_array_equal(*(model.predict_proba(X) for model in models))


# ---- In Keras ----


@pytest.mark.slow
def test_a_builder_trains_on_mixed_tasks_and_reports_each_label(tmp_path):
    y = pd.DataFrame({"click": GAPS["click"], "watch time": 300.0 + 200 * (X["price"] < "v2")})
    model = fk.MMoE(FEATS, labels={"click": "binary", "watch time": "regression"}, seed=0)
    history = model.fit(FEATS, y, batch_size=32, epochs=4, validation_split=0.2, verbose=0).history
    assert history["val_click_auc"][-1] > 0.8 and history["val_watch_time_rmse"][-1] < 30

    predictions, known = model.predict(FEATS), y["click"].notna()
    click_losses = log_loss(y["click"][known], predictions[known, 0], normalize=False)
    errors = (predictions[:, 1] - y["watch time"]) / model.scaling.unit[1]
    logs = model.evaluate(FEATS, y, verbose=0, return_dict=True)
    assert logs["loss"] == pytest.approx((click_losses + (errors**2).sum()) / len(y), rel=1e-4)
    assert logs["click_auc"] == pytest.approx(roc_auc_score(y["click"][known], predictions[known, 0]), abs=2e-3)

    model.save(tmp_path / "model.keras")
    assert fk.load(tmp_path / "model.keras").evaluate(FEATS, y, verbose=0, return_dict=True) == pytest.approx(logs)


@pytest.mark.slow
def test_a_missing_label_leaves_its_own_weights_alone():
    model = fk.MMoE(FEATS, labels=LABELS, l2=0, seed=0)
    batches = tf.data.Dataset.from_tensor_slices((X.to_dict("list"), Y.assign(buy=np.nan).to_numpy())).batch(100)
    model.fit(batches, verbose=0)
    assert np.any(model.get_layer("linear").kernel.numpy() != 0, axis=0).tolist() == [True, False]
    model.compile("adam", "binary_crossentropy")
    with pytest.raises(fk.InputError, match="Use fk.LabelLosses"):
        model.fit(FEATS, GAPS)


def test_a_builder_that_does_not_share_says_what_does():
    with pytest.raises(fk.InputError, match="Use MMoE or ESMM, or an estimator"):
        fk.DeepFM(FEATS, labels=LABELS)


# ---- On the command line ----


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ffm", "mmoe"])
def test_the_commands_take_a_click_and_a_number_side_by_side(cli, name):
    log = X.assign(click=GAPS["click"].map({0: "no", 1: "yes"}), spent=Y["buy"] * 20.5 + np.arange(len(X)) % 3)
    log.to_csv("log.csv", index=False)
    trained = json.loads(cli("train", "log.csv", "--label", "click,spent", "--model", name, "--json"))["labels"]
    assert [(one["task"], one["positive"]) for one in trained.values()] == [("binary", "yes"), ("regression", None)]

    scores = pd.read_csv(io.StringIO(cli("predict", "model.keras", "log.csv", "--keep", "a")))
    assert list(scores) == ["a", "prediction_click", "prediction_spent"] and "class of click: yes" in cli.stderr
    np.testing.assert_allclose(scores.iloc[:, 1:], fk.load("model.keras").predict(X), atol=1e-4)
    report = json.loads(cli("evaluate", "model.keras", "log.csv", "--by", "price", "--json"))["labels"]
    assert report["spent"]["rmse"] == pytest.approx(((scores["prediction_spent"] - log["spent"]) ** 2).mean() ** 0.5)
    assert report["click"]["rows"] == log["click"].notna().sum() and len(report["click"]["slices"]) == 4
    assert "spent" in cli("evaluate", "model.keras", "log.csv") and "click,spent" in cli("inspect", "model.keras")
    assert cli("train", "log.csv", "--resume", "model.keras").count("On the new rows") == 2
    assert "labels are click, spent, not a" in cli("evaluate", "model.keras", "log.csv", "--label", "a", status=2)


def test_a_label_may_have_a_comma_in_its_name(cli):
    X.assign(**{"click, or not": Y["click"]}).to_csv("log.csv", index=False)
    assert "task: binary" in cli("train", "log.csv", "--label", "click, or not", "--epochs", 1, "--l2", 0.01)


@pytest.mark.slow
def test_a_model_for_each_label_needs_no_tensorflow(tmp_path):
    X.join(Y).to_csv(tmp_path / "log.csv", index=False)
    code = """
import sys, fm_keras as fk
from fm_keras import backend
fk.FMClassifier(epochs=1, l2=0.01).fit("log.csv", ["click", "buy"]).save("model.keras")
print(len(fk.evaluate(backend.open_model("model.keras"), "log.csv")), "tensorflow" in sys.modules)
"""
    assert python(code, cwd=tmp_path) == "2 False\n"
