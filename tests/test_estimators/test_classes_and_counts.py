"""Targets beyond two classes and the squared error: several classes, and the Poisson loss."""

import copy
import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from serving_tools import serve
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance

import fm_keras as fk

KINDS = np.array(["bike", "bus", "car", "walk"])


def trips(rows=3000, seed=0):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(5)
    town, job = rng.integers(6, size=(2, rows))
    chances = softmax(effects.normal(size=(6, 4))[town] + effects.normal(size=(6, 6, 4))[town, job], axis=1)
    kinds = KINDS[(rng.random((rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)]
    return pd.DataFrame({"town": town, "job": job, "trip": np.arange(rows) % 50}).map("v{}".format), kinds


@pytest.fixture(scope="module")
def classifier():
    return fk.FMClassifier(random_state=0).fit(*trips())


def test_the_reports_are_about_all_classes_together(classifier):
    table, y = trips(seed=1)
    loss = log_loss(y, classifier.predict_proba(table))
    assert classifier.held_out_["model"] == pytest.approx(loss, abs=0.07)
    assert fk.evaluate(classifier, table, y)["log_loss"].item() == pytest.approx(loss, abs=1e-5)
    assert copy.deepcopy(classifier).partial_fit(table, y).new_rows_["before"] == pytest.approx(loss, abs=0.01)


def test_the_chosen_settings_give_the_same_model_of_every_class(classifier):
    table, y = trips()
    again = fk.FMClassifier(random_state=0, **json.loads(json.dumps(classifier.chosen_))).fit(table, y)
    np.testing.assert_array_equal(again.predict_proba(table), classifier.predict_proba(table))


@pytest.mark.slow
@pytest.mark.parametrize("are_words", [True, False])
def test_the_commands_take_several_classes(cli, are_words):
    table, y = trips()
    y, task = (y, []) if are_words else (np.searchsorted(KINDS, y), ["--task", "classes"])
    table.assign(label=y).to_csv("f.csv", index=False)
    printed = cli("train", "f.csv", *task)
    assert "4 classes" in cli.stderr
    loss = json.loads(cli("evaluate", "model.keras", "f.csv", "--json"))["log_loss"]
    assert loss == pytest.approx(log_loss(y, fk.FMClassifier.load("model.keras").predict_proba(table)), abs=1e-5)

    (settings,) = [line for line in printed.splitlines() if line.startswith("settings: ")]
    cli("train", "f.csv", *task, "--out", "again.keras", *shlex.split(settings)[1:])
    assert json.loads(cli("evaluate", "again.keras", "f.csv", "--json"))["log_loss"] == pytest.approx(loss, abs=1e-4)
    assert json.loads(cli("train", "f.csv", *task, "--resume", "model.keras", "--json"))["new_rows"]["kept"]
    assert "Better than LR: fm" in cli("compare", "f.csv", *task, "--models", "fm")


def claims(rows=6000, seed=0):
    """Counts, each with its exposure."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(5)
    region, car = rng.integers(8, size=(2, rows))
    rates, years = (
        np.exp(effects.normal(0, 0.7, (2, 8))[[[0], [1]], [region, car]].sum(axis=0)),
        rng.uniform(0.1, 2, rows),
    )
    return pd.DataFrame({"region": region, "car": car}).map("v{}".format), rng.poisson(rates * years), years


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lr", "fm", "ffm"])
def test_a_rate_with_its_exposure_is_learnt_as_by_a_poisson_regression(model):
    table, counts, years = claims()
    ours = fk.FMRegressor(model, loss="poisson", random_state=0).fit(table, counts / years, years).predict(table)
    one_hot = pd.get_dummies(table)
    theirs = PoissonRegressor(alpha=1e-4, max_iter=1000).fit(one_hot, counts / years, years).predict(one_hot)
    np.testing.assert_allclose(ours, theirs, rtol=0.12)  # ours has a prior, which lifts the lowest rates


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_amounts_are_learnt_in_any_unit(unit):
    table, counts, _ = claims()
    plain, scaled = (fk.FMRegressor(loss="poisson", random_state=0).fit(table, counts * one) for one in (1, unit))
    np.testing.assert_allclose(scaled.predict(table) / unit, plain.predict(table), rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fm", "deepfm"])
def test_a_poisson_model_is_evaluated_saved_served_and_updated(model, tmp_path):
    (table, counts, _), (new, new_counts, _) = claims(2000), claims(2000, seed=1)
    fitted = fk.FMRegressor(model, loss="poisson", linear_share=0, epochs=1, random_state=0).fit(table, counts)
    expected = fitted.predict(new)
    assert expected.min() > 0 and expected.mean() == pytest.approx(new_counts.mean(), rel=0.1)
    deviance = fk.evaluate(fitted, new, new_counts)["poisson_deviance"].item()
    assert deviance == pytest.approx(mean_poisson_deviance(new_counts, expected), rel=1e-4)
    fitted.save(tmp_path / "m.keras")
    fitted.model_.export(tmp_path / "1")
    again = fk.FMRegressor.load(tmp_path / "m.keras")
    for scores in (again.predict(new), serve(tmp_path / "1", new)):
        np.testing.assert_allclose(scores, expected, rtol=1e-4)
    assert again.partial_fit(new, new_counts).new_rows_["after"] < deviance


def test_the_poisson_loss_refuses_negative_targets_and_classes():
    table, counts, _ = claims(200)
    with pytest.raises(fk.InputError, match="labels of 0 or more"):
        fk.FMRegressor(loss="poisson").fit(table, counts - 1)
    with pytest.raises(fk.InputError, match="loss is for FMRegressor"):
        fk.FMClassifier(loss="poisson").fit(table, counts > 0)
