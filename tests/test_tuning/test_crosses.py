"""Crosses: how they are found, shown, saved, served and trained on."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from serving_tools import request, serve, serve_in_c
from sklearn.metrics import log_loss

import fm_keras as fk


def log(rows=4000, seed=0, cities=5):
    """Clicks with an effect for each city and ad, and one for the young on phones in each city."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(7)
    city, ad, noise = rng.integers(cities, size=rows), rng.integers(6, size=rows), rng.integers(9, size=rows)
    age, on_phone = rng.uniform(18, 78, rows).round(1), rng.random(rows) < 0.5
    logits = effects.normal(0, 1.2, (20, 6))[city, ad] + effects.normal(0, 2, 20)[city] * on_phone * (age < 48)
    table = pd.DataFrame({"city": city, "ad": ad, "noise": noise}).map("v{}".format)
    table = table.assign(age=age, device=np.where(on_phone, "phone", "desk"))
    return table, (rng.random(rows) < expit(logits)).astype(int), expit(logits)


def odd_rows():
    """With new and missing values, and numbers beyond those of training."""
    rows = log(60, seed=3, cities=8)[0]
    rows.loc[:5, "age"], rows.loc[6:9, "age"], rows.loc[8:12, "ad"] = np.nan, 1e6, None
    return rows


@pytest.fixture(scope="module")
def fitted():
    return fk.FMClassifier(random_state=0).fit(*log()[:2])


def columns_of(model):
    return [{name.split(":")[0] for name in names} for names in model.crosses_["columns"]]


def test_the_planted_crosses_are_found_and_no_others(fitted):
    found, (test, y, truth) = columns_of(fitted), log(8000, seed=1)
    assert found[0] == {"city", "ad"} and {"city", "age", "device"} in found
    assert not any("noise" in columns for columns in found)
    assert fitted.crosses_["importance"].is_monotonic_decreasing and fitted.crosses_["evidence"][0] > 100
    assert log_loss(y, fitted.predict_proba(test)) < log_loss(y, truth) + 0.02


def test_lr_takes_crosses_only_if_asked_and_fm_can_be_told_not_to():
    table, y, _ = log()
    assert fk.FMClassifier("lr").fit(table, y).crosses_.empty
    assert fk.FMClassifier(crosses=False).fit(table, y).crosses_.empty
    assert {"city", "ad"} in columns_of(fk.FMClassifier("lr", crosses="auto").fit(table, y))
    assert columns_of(fk.FMClassifier("lr", crosses=[("AD", "age", "noise")]).fit(table, y)) == [{"ad", "age", "noise"}]


@pytest.mark.parametrize("crosses", [[("city", "town")], [("city",)], ["city", "ad"], "all", [("ad", "ad")], 3])
def test_crosses_that_cannot_be_made_are_refused(crosses):
    with pytest.raises(fk.InputError, match="crosses"):
        fk.FMClassifier(crosses=crosses).fit(*log(300)[:2])


def test_an_explanation_names_the_crosses_and_adds_up(fitted):
    parts = fk.explain(fitted, odd_rows())
    np.testing.assert_allclose(expit(parts.sum(axis=1)), fitted.predict_proba(odd_rows())[:, 1], atol=1e-5)
    assert fitted.feature_importances_["noise"] < 0.02 < fitted.feature_importances_["device"]


@pytest.mark.slow
def test_every_form_of_the_model_gives_the_same_scores(fitted, tmp_path, loader):
    rows, model = odd_rows(), copy.deepcopy(fitted)
    expected = model.predict_proba(rows)[:, 1]
    model.save(tmp_path / "m.keras")
    model.model_.export(tmp_path / "1")
    again = fk.FMClassifier.load(tmp_path / "m.keras")
    forms = [
        again.predict_proba(rows)[:, 1],
        pickle.loads(pickle.dumps(model)).predict_proba(rows)[:, 1],
        fk.load(tmp_path / "m.keras").predict(rows)[:, 0],
        np.array([model.predict_proba(rows[row : row + 1])[0, 1] for row in range(len(rows))]),
        serve(tmp_path / "1", rows),
        serve_in_c(loader, tmp_path / "1", request(tmp_path / "1", rows)),
    ]
    for scores in forms:
        np.testing.assert_allclose(scores, expected, atol=1e-5)
    pd.testing.assert_frame_equal(again.crosses_, fitted.crosses_)


def test_an_update_learns_the_cells_of_new_values(fitted):
    (table, y, _), (test, test_y, _) = log(seed=2, cities=10), log(8000, seed=1, cities=10)
    updated = copy.deepcopy(fitted).partial_fit(table, y)
    retrained = fk.FMClassifier(random_state=0).fit(pd.concat([log()[0], table]), np.append(log()[1], y))
    stale, update, retrain = (log_loss(test_y, one.predict_proba(test)) for one in (fitted, updated, retrained))
    assert stale - update > 0.8 * (stale - retrain)


@pytest.mark.slow
def test_a_deep_model_holds_the_crosses_through_its_file_and_its_export(tmp_path):
    options = {"crosses": [("city", "ad")], "linear_share": 0, "epochs": 1, "random_state": 0}
    model, rows = fk.FMClassifier("deepfm", **options).fit(*log()[:2]), odd_rows()
    test, y, _ = log(seed=1)
    deep, linear = (log_loss(y, one.predict_proba(test)) for one in (model, fk.FMClassifier("lr").fit(*log()[:2])))
    assert deep < linear - 0.02
    model.save(tmp_path / "m.keras")
    model.model_.export(tmp_path / "1")
    for scores in (fk.FMClassifier.load(tmp_path / "m.keras").predict_proba(rows)[:, 1], serve(tmp_path / "1", rows)):
        np.testing.assert_allclose(scores, model.predict_proba(rows)[:, 1], atol=1e-5)


def test_the_command_takes_and_shows_crosses(cli):
    table, y, _ = log()
    table.assign(click=y).to_csv("f.csv", index=False)
    for options, expected in [(["--crosses", "city*ad"], 1), (["--no-crosses"], 0)]:
        cli("train", "f.csv", *options)
        assert len(json.loads(cli("inspect", "model.keras", "--json")).get("crosses", [])) == expected
    assert "cannot both" in cli("train", "f.csv", "--crosses", "auto", "--no-crosses", status=2)


def test_outcome_tables_learn_that_a_cell_seen_before_tells_its_label():
    """Each pair of a user and an item always has the same label, as where negatives are drawn at random."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(100, size=(2, 16_000))
    table = pd.DataFrame({"user": user, "item": item, "visit": rng.integers(50, size=16_000)}).map("v{}".format)
    y = (rng.random((100, 100)) < 0.4)[user, item]
    model = fk.FMClassifier(random_state=0).fit(table[:12_000], y[:12_000])
    assert {"user", "item"} in [set(one["of"]) for one in model.chosen_["blend"]["outcomes"]]
    assert log_loss(y[12_000:], model.predict_proba(table[12_000:])) < 0.27
    again = fk.FMClassifier(random_state=0, **json.loads(json.dumps(model.chosen_))).fit(table[:12_000], y[:12_000])
    np.testing.assert_array_equal(again.predict_proba(table), model.predict_proba(table))


def test_a_cross_that_leaves_the_vectors_nothing_is_dropped():
    rng = np.random.default_rng(0)
    user, movie = rng.integers(200, size=(2, 14_000))
    tastes, traits = rng.normal(0, 0.7, (2, 200, 3))
    y = (tastes[user] * traits[movie]).sum(axis=1) + rng.normal(0, 0.4, 14_000)
    table = pd.DataFrame({"user": user, "movie": movie}).map("v{}".format)
    model = fk.FMRegressor(solver="adagrad", random_state=0).fit(table[:11_000], y[:11_000])
    assert model.crosses_.empty and fk.evaluate(model, table[11_000:], y[11_000:])["rmse"].item() < 0.5
