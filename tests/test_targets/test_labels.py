"""Labels stay as they were written, and the positive class is the one that people mean."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from conftest import planted

import fm_keras as fk
from fm_keras.data import cache
from fm_keras.targets.label_cells import array_cells
from fm_keras.targets.labels import LabelCounts
from fm_keras.targets.target import Target

TABLE = planted(400)[0][["a", "b"]]
IS_RARE = ((TABLE["a"] == "a0") & (TABLE["b"] != "b0")).to_numpy()
QUICK = ("--epochs", 5, "--l2", 0.001)


def classifier(**options):
    return fk.FMClassifier(**{"epochs": 10, "l2": 0.001, "random_state": 0, **options})


def labelled(common, rare):
    return TABLE.assign(y=np.where(IS_RARE, rare, common))


def inferred(labels, weights=None, **options):
    counts = LabelCounts()
    counts.add(array_cells("y", labels), np.ones(len(labels)) if weights is None else np.array(weights))
    return Target().inferred(counts, None, **options)


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("clicked", "not clicked"),
        ("click", "no_click"),
        ("clicked", "no-click"),
        ("Spam", "non-spam"),
        ("Fraud", "NotFraud"),
        ("is_bot", "not_bot"),
        ("paid", "unpaid"),
        ("normal", "not normal"),
        ("点击", "未点击"),
        ("已购买", "未购买"),
        ("喜欢", "不喜欢"),
        ("Yes", "no"),
        ("True", "False"),
        ("1", "-1"),
        ("bought", "no"),
    ],
)
def test_a_label_against_its_negation_is_positive_however_common(positive, negative):
    for labels in ([positive] * 3 + [negative], [negative] * 3 + [positive]):
        assert inferred(labels).classes == [negative, positive]


def test_otherwise_the_rarer_label_is_positive():
    assert inferred(["skip", "skip", "buy"]).positive == "buy"
    assert inferred(["skip", "buy", "buy"], weights=[97, 2, 1]).positive == "buy"
    assert inferred([2, 2, 1]).positive == "1"
    assert inferred(["spam", "ham"]).positive == "spam"


def test_other_spellings_are_the_same_label():
    target = inferred(["Ham", "Ham", " HAM", "Spam", "Spam", "spam", "Ham"])
    assert target.classes == ["Ham", "Spam"]
    assert target.read_cells(target.array_cells(["ham", "SPAM "]))[0].tolist() == [0, 1]
    target = inferred(["Yes", "Yes", "1", "No", "No", "false"], positive="no")
    assert target.classes == ["Yes", "No"]
    assert target.read_cells(target.array_cells(["TRUE", "-1.0", "0.25"]))[0].tolist() == [0, 1, 0.75]


@pytest.mark.parametrize(
    ("classes", "labels"), [(None, ["No", "1"]), (["ham", "spam"], ["Ham", "SPAM"]), (["yes", "no"], ["Yes", "no"])]
)
def test_a_target_of_the_first_release_reads_as_it_did(classes, labels):
    saved = {"task": "binary", "classes": classes, "label": "y", "weight": None, "impressions": None}
    assert Target(**saved).read_cells(Target(**saved).array_cells(labels))[0].tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("common", "rare"), [("Spam", "Ham"), (-1, 1), (False, True), ("no", "Yes"), (2, 1)])
def test_labels_from_a_file_come_back_as_pandas_reads_them(tmp_path, common, rare):
    labelled(common, rare).to_csv(path := tmp_path / "f.csv", index=False)
    y = pd.read_csv(path)["y"]
    from_file, from_memory = classifier().fit(path, "y"), classifier().fit(TABLE, y)
    for model in (from_file, from_memory):
        assert model.classes_.tolist() == sorted([common, rare]) and type(model.classes_.tolist()[0]) is type(rare)
        assert model.positive_ == rare and model.model_.class_names == [str(common), str(rare)]
        assert model.score(TABLE, y) == model.score(path, "y") == (model.predict(TABLE) == y).mean() == 1
    rare_column = from_file.predict_proba(TABLE)[:, from_file.classes_.tolist().index(rare)]
    np.testing.assert_allclose(rare_column, from_memory.model_.predict(TABLE)[:, 0], atol=1e-6)


def test_text_labels_in_parquet_stay_text(tmp_path):
    labelled("0", "1").to_parquet(tmp_path / "f.parquet")
    assert classifier().fit(tmp_path / "f.parquet", "y").classes_.tolist() == ["0", "1"]


@pytest.mark.slow
def test_the_saved_model_and_the_export_name_the_classes(tmp_path):
    classifier().fit(labelled("Spam", "Ham"), "y").model_.save(tmp_path / "m.keras")
    fk.load(tmp_path / "m.keras").export(tmp_path / "1")
    example = tf.train.Example()
    for name, value in {"a": b"a0", "b": b"b1"}.items():
        example.features.feature[name].bytes_list.value.append(value)
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    result = loaded.signatures["classify"](tf.constant([example.SerializeToString()]))
    assert result["classes"].numpy()[0, result["scores"].numpy().argmax()] == b"Ham"


def test_the_command_line_names_the_positive_class_and_lets_you_choose(cli):
    labelled("clicked", "not clicked").to_csv("f.csv", index=False)
    assert json.loads(cli("train", "f.csv", *QUICK, "--json"))["positive"] == "clicked"
    scores = pd.read_csv(io.StringIO(cli("predict", "model.keras", "f.csv")))["prediction"]
    assert "Positive class: clicked" in cli.stderr and ((scores < 0.5) == IS_RARE).all()
    assert "positive: clicked" in cli("evaluate", "model.keras", "f.csv")
    assert "scores 'clicked'" in cli("train", "f.csv", "--resume", "model.keras", "--positive", "not clicked", status=2)

    assert "positive: not clicked" in cli("train", "f.csv", *QUICK, "--positive", "Not Clicked")
    scores = pd.read_csv(io.StringIO(cli("predict", "model.keras", "f.csv")))["prediction"]
    assert ((scores > 0.5) == IS_RARE).all()
    assert "'clicked' or 'not clicked'" in cli("train", "f.csv", "--positive", "bought", status=2)
    assert "numbers" in cli("train", "f.csv", "--positive", "clicked", "--task", "regression", status=2)


def test_convert_and_compare_follow_the_positive_class(cli):
    labelled("skip", "buy").to_csv("train.csv", index=False)
    labelled("buy", "skip").to_csv("test.csv", index=False)
    cli("convert", "test.csv", "test.svm", "--like", "train.csv")
    assert "Positive class: buy" in cli.stderr and (fk.read_sparse("test.svm")[1] == ~IS_RARE).all()
    report = json.loads(cli("compare", "train.csv", "--models", "lr", "--epochs", 2, "--positive", "skip", "--json"))
    assert report["positive"] == "skip" and report["models"][0]["auc"] > 0.9


@pytest.mark.parametrize("from_file", [False, True])
def test_class_weights_and_the_negative_rate_follow_the_labels(tmp_path, from_file):
    rows = pd.DataFrame({"ad": list("abc") * 666 + ["a", "b"], "y": np.where(np.arange(2000) % 10 == 0, "buy", "skip")})
    rows.to_csv(tmp_path / "f.csv", index=False)

    def chance_to_buy(**options):
        model = classifier(model="lr", **options).fit(tmp_path / "f.csv" if from_file else rows, "y")
        return model.predict_proba(rows[:1])[0, 0]

    assert chance_to_buy(class_weight={"buy": 3}) == pytest.approx(0.25, abs=0.03)
    assert chance_to_buy(class_weight="balanced") == pytest.approx(0.5, abs=0.04)
    assert chance_to_buy(negative_rate=0.1) == pytest.approx(0.011, abs=0.003)
    assert chance_to_buy(positive="skip") == pytest.approx(0.1, abs=0.02)


def test_down_sampled_rows_of_even_classes_say_which_is_taken_as_negative():
    with pytest.warns(fk.DataWarning, match="negative rate.*'ham'"):
        classifier(negative_rate=0.1).fit(TABLE, ["ham", "spam"] * 200)


def test_more_training_keeps_the_positive_class():
    rows = labelled("skip", "buy")
    model = classifier().partial_fit(rows, "y").partial_fit(rows[IS_RARE][:3], ["BUY"] * 3)
    assert model.positive_ == "buy" and model.score(rows, "y") == 1
    with pytest.raises(fk.InputError, match="'sell' is neither"):
        model.partial_fit(TABLE[:1], ["sell"])


def test_a_builder_refuses_named_labels_and_says_what_to_do():
    feats = fk.process_feat(TABLE)
    with pytest.raises(fk.InputError, match="y == the positive one"):
        fk.FM(feats).fit(feats, labelled("skip", "buy")["y"], verbose=0)


def test_the_calibration_plot_finds_the_positive_column():
    chances = np.where(IS_RARE, 0.9, 0.1)
    ax = fk.plots.calibration(labelled("skip", "buy")["y"], np.column_stack([chances, 1 - chances]))
    assert "'buy'" in ax.get_xlabel() and ax.lines[-1].get_xydata()[-1] == pytest.approx([0.9, 1])


@pytest.mark.parametrize("on_disk", [False, True])
def test_sparse_text_with_three_classes_trains(tmp_path, monkeypatch, on_disk):
    monkeypatch.setattr(cache, "MEMORY_BYTES", 0 if on_disk else cache.MEMORY_BYTES)
    first, second = np.random.default_rng(0).integers(3, size=(2, 600))
    y = np.maximum(first, second) + 1
    lines = [f"{label} {a}:1 {b + 3}:1\n" for label, a, b in zip(y, first, second, strict=True)]
    Path(path := tmp_path / "f.svm").write_text("".join(lines))
    rows, labels = fk.read_sparse(path)
    for model in (classifier().fit(path).partial_fit(path), classifier().fit(rows, labels)):
        assert model.classes_.tolist() == [1, 2, 3] and (model.predict(rows) == y).all()
    assert fk.FMRegressor(epochs=20, l2=0.001, random_state=0).fit(rows, labels).score(rows, labels) > 0.9


def test_three_letters_are_three_classes_and_merged_spellings_are_named():
    assert classifier().fit(TABLE[:3], ["T", "F", "N"]).classes_.tolist() == ["F", "N", "T"]
    with pytest.warns(fk.DataWarning, match="'cat' and 'Cat' are read as one class"):
        model = classifier().fit(TABLE[:5], ["Cat", "Cat", "cat", "Dog", "none"])
    assert model.classes_.tolist() == ["Cat", "Dog", "none"]


@pytest.mark.parametrize(
    "form", [pl.Series, pa.array, lambda v: pa.chunked_array([v]), lambda v: pl.DataFrame({"v": v}), pd.DataFrame]
)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_labels_and_weights_may_be_columns_of_any_library(form):
    y, weights = labelled("skip", "buy")["y"].tolist(), [1, 2, 0, 3] * 100
    expected = classifier().fit(TABLE.assign(y=y, w=weights), "y", "w").predict_proba(TABLE)
    np.testing.assert_array_equal(classifier().fit(TABLE, form(y), form(weights)).predict_proba(TABLE), expected)


@pytest.mark.parametrize("labels", [["home", "away"] * 20, ["home", "draw", "away"], ("home", "home", "away")])
def test_labels_may_be_the_names_of_columns(labels):
    games = pd.DataFrame({"home": ["a", "b"] * 20, "away": ["c", "d"] * 20})[: len(labels)]
    model = fk.FMClassifier("lr", epochs=1, l2=0.01, verbose=False).fit(games, labels)
    assert model.classes_.tolist() == sorted(set(labels))
    assert model.feature_names_in_.tolist() == ["home", "away"]
    assert model.partial_fit(games, labels).score(games, labels) > 0
