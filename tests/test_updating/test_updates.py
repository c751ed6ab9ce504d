"""More training never ruins a model: steps are stable, impossible rows are refused, and a failure changes nothing."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import python, run_daily_job
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from serving_tools import serve
from sklearn.metrics import log_loss, root_mean_squared_error

import fm_keras as fk

ADS = fk.datasets.load_ads()
FIRST, DAY, LATER = ADS[:3000], ADS[3000:5422], ADS[8000:]


def loss(estimator, rows=LATER):
    return log_loss(rows["click"], estimator.predict_proba(rows))


def rare_clicks(rows, seed):
    """About one row in 200 is a click."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(0, 0.5, (3, 40))
    codes = rng.integers(40, size=(rows, 3))
    chances = expit(effects[np.arange(3), codes].sum(axis=1) - 5.75)
    return ("v" + pd.DataFrame(codes, columns=list("abc")).astype(str)), (rng.random(rows) < chances) * 1, chances


def ratings(rows, seed):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(0, 0.6, (2, 50))
    codes = rng.integers(50, size=(rows, 2))
    stars = (3.5 + effects[np.arange(2), codes].sum(axis=1) + rng.normal(0, 0.7, rows)).round().clip(1, 5)
    return ("v" + pd.DataFrame(codes, columns=["user", "item"]).astype(str)), stars


@pytest.fixture(scope="module")
def trained():
    return fk.FMClassifier(random_state=0).fit(FIRST, "click")


@pytest.fixture
def clf(trained):
    return copy.deepcopy(trained)


@pytest.fixture(scope="module")
def rater():
    return fk.FMRegressor(random_state=0).fit(*ratings(2000, seed=1))


@pytest.fixture
def saved(trained, cli):
    trained.save("live.keras")
    LATER.to_csv("later.csv", index=False)
    return Path("live.keras")


WEIGHTS = {
    "all heavy": lambda rng, rows: np.full(rows, 20.0),
    "one very heavy": lambda rng, rows: np.append(1000.0, np.ones(rows - 1)),
    "log-normal": lambda rng, rows: rng.lognormal(0, 2, rows),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", WEIGHTS)
def test_heavy_weights_day_after_day_give_a_similar_model(kind, clf):
    start, rng = loss(clf), np.random.default_rng(0)
    for first in range(3000, 8000, 1000):
        clf.partial_fit(ADS[first : first + 1000], "click", sample_weight=WEIGHTS[kind](rng, 1000))
        assert clf.new_rows_["kept"] and loss(clf) < start + 0.005


@pytest.mark.slow
def test_a_deep_model_stays_as_good_under_heavy_weights_too():
    clf = fk.FMClassifier("deepfm", linear_share=0, random_state=0).fit(FIRST[:999], "click")
    start = loss(clf)
    for first, weights in zip((3000, 4000, 5000), WEIGHTS.values(), strict=True):
        clf.partial_fit(ADS[first : first + 1000], "click", sample_weight=weights(np.random.default_rng(0), 1000))
        assert loss(clf) < start + 0.005


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(1, 1500), st.floats(-12, 12), st.floats(0, 5), st.integers(0, 99))
def test_steps_are_stable_for_any_weights_and_batch_size(trained, rows, log_mean, log_spread, seed):
    rng = np.random.default_rng(seed)
    batch, weights = ADS[3000:8000].sample(rows, random_state=rng), rng.lognormal(log_mean, log_spread, rows)
    assert loss(copy.deepcopy(trained).partial_fit(batch, "click", sample_weight=weights)) < loss(trained) + 0.01


@pytest.mark.filterwarnings("ignore::fm_keras.DataWarning")
@settings(max_examples=15)
@given(st.integers(1, 1000), st.floats(0, 4), st.floats(0, 12), st.sampled_from([-1, 1]), st.integers(0, 99))
def test_a_regression_survives_any_weights_and_a_wild_target(rater, rows, log_spread, log_wild, sign, seed):
    (table, stars), later, updated = ratings(rows, seed + 10), ratings(2000, seed=2), copy.deepcopy(rater)
    stars[0] = sign * 10**log_wild
    try:
        updated.partial_fit(table, stars, np.random.default_rng(seed).lognormal(0, log_spread, rows))
    except fk.InputError as error:
        assert "all but impossible" in str(error)
    before, after = (root_mean_squared_error(later[1], one.predict(later[0])) for one in (rater, updated))
    assert after < 1.05 * before


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"class_weight": {0: 1, 1: 20}}], ids=["plain", "class weights"])
def test_rare_clicks_give_the_same_rate_for_any_batch_size(options):
    (table, y, _), (new, new_y, _), (test, _, chances) = (rare_clicks(20_000, seed) for seed in (1, 2, 3))
    at_once = fk.FMClassifier(random_state=0, **options).fit(table, y)
    in_batches = copy.deepcopy(at_once)
    at_once.partial_fit(new, new_y)
    for first in range(0, len(new), 100):
        in_batches.partial_fit(new[first : first + 100], new_y[first : first + 100])
    rates = [one.predict_proba(test)[:, 1].mean() for one in (at_once, in_batches)]
    assert rates[1] == pytest.approx(rates[0], rel=0.15)
    assert options or rates[1] == pytest.approx(chances.mean(), rel=0.2)


BROKEN = {
    "no clicks": (lambda y: 0 * y, "rate of positives is 0,"),
    "only clicks": (lambda y: 0 * y + 1, "rate of positives is 1,"),
    "shuffled": (np.random.default_rng(0).permutation, "belonged to other rows"),
    "flipped": (lambda y: 1 - y, "all but impossible"),
}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_day_that_the_model_makes_impossible_is_refused_unless_forced(kind, clf, trained):
    broken, message = BROKEN[kind]
    with pytest.raises(fk.InputError, match=f"{message}.*force=True"):
        clf.partial_fit(DAY, broken(DAY["click"].to_numpy()))
    np.testing.assert_array_equal(clf.predict_proba(LATER), trained.predict_proba(LATER))
    assert clf.partial_fit(DAY, broken(DAY["click"].to_numpy()), force=True).new_rows_["kept"]


@pytest.mark.parametrize("broken", [lambda y: 0 * y, lambda y: 100 * y, lambda y: 0 * y + 3, lambda y: y[::-1]])
def test_impossible_ratings_are_refused(broken, rater):
    table, stars = ratings(1000, seed=3)
    with pytest.raises(fk.InputError, match="all but impossible"):
        copy.deepcopy(rater).partial_fit(table, broken(stars))


def test_an_ordinary_change_of_the_rate_is_learnt(clf):
    day = DAY[(DAY["click"] == 0) | (np.arange(len(DAY)) % 2 == 0)]
    clf.partial_fit(day, "click")
    assert clf.predict_proba(day)[:, 1].mean() == pytest.approx(day["click"].mean(), rel=0.1)


def test_the_command_refuses_a_day_without_clicks_and_leaves_the_file(saved, cli):
    DAY.assign(click=0).to_csv("day.csv", index=False)
    before, command = saved.read_bytes(), ["train", "day.csv", "--resume", saved, "--out", saved]
    assert "--force" in cli(*command, status=2) and saved.read_bytes() == before
    cli(*command, "--force")
    assert saved.read_bytes() != before
    assert "--force cannot be used with a new model" in cli("train", "later.csv", "--force", status=2)


def test_the_command_learns_from_heavy_weights_as_from_none(saved, cli, trained):
    DAY.assign(w=100).to_csv("day.csv", index=False)
    cli("train", "day.csv", "--resume", saved, "--out", "heavy.keras", "--weight", "w")
    cli("train", "day.csv", "--resume", saved, "--out", "plain.keras", "--ignore", "w")
    heavy, plain = (loss(fk.FMClassifier.load(f"{name}.keras")) for name in ("heavy", "plain"))
    assert heavy == pytest.approx(plain, abs=1e-5) and heavy < loss(trained)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fm", "deepfm"])
def test_an_update_that_is_worse_than_its_start_is_not_kept(model):
    clf = fk.FMClassifier(model, epochs=2, l2=0.01, random_state=0).fit(FIRST, "click")
    before = clf.predict_proba(LATER)
    with pytest.warns(fk.DataWarning, match="worse on the new rows, so the old model is kept"):
        clf.set_params(learning_rate=30, epochs=1).partial_fit(DAY.replace({"country": {"USA": "Peru"}}), "click")
    assert not clf.new_rows_["kept"] and clf.new_rows_["after"] > clf.new_rows_["before"]
    np.testing.assert_array_equal(clf.predict_proba(LATER), before)


@pytest.mark.slow
def test_validation_rows_show_both_models_and_keep_the_better(saved, cli, trained):
    DAY[:300].to_csv("day.csv", index=False)
    command = ["train", "day.csv", "--resume", saved, "--out", "next.keras", "--valid", "later.csv"]
    overfit = ["--epochs", 200, "--learning-rate", 0.5, "--l2", 0]
    report = json.loads(cli(*command, *overfit, "--json"))
    figures = report["new_rows"]
    assert figures["after"] < figures["before"] and figures["valid_after"] > figures["valid_before"]
    assert report["valid_loss"] == figures["valid_before"] == pytest.approx(loss(trained)) and not figures["kept"]
    assert loss(fk.FMClassifier.load("next.keras")) == loss(trained)
    assert f"validation rows it was {loss(trained):.5g}" in cli(*command, *overfit)

    DAY.to_csv("day.csv", index=False)
    figures = json.loads(cli(*command, "--json"))["new_rows"]
    assert figures["kept"] and figures["valid_after"] == pytest.approx(loss(fk.FMClassifier.load("next.keras")))


def test_the_loss_before_is_the_old_models_own_also_with_new_values(clf):
    day = DAY.assign(user="new " + DAY["user"].astype(str))
    with pytest.warns(fk.DataWarning, match="user"):
        before = loss(clf, day)
    assert clf.partial_fit(day, "click").new_rows_["before"] == pytest.approx(before, abs=1e-6)


def test_a_refused_fit_changes_nothing(clf):
    rows = LATER.drop(columns="click")[:50].to_numpy()
    before, attributes = clf.predict_proba(rows), dict(vars(clf))
    with pytest.raises(fk.InputError, match="only one class"):
        clf.fit(FIRST[FIRST.columns[::-1]].assign(click=1), "click")
    assert vars(clf).keys() == attributes.keys() and all(vars(clf)[name] is attributes[name] for name in attributes)
    np.testing.assert_array_equal(clf.predict_proba(rows), before)

    with pytest.raises(fk.InputError):
        (unfitted := fk.FMRegressor(epochs=0)).fit(FIRST, "price")
    assert vars(unfitted) == vars(fk.FMRegressor(epochs=0))


def test_an_interrupted_update_changes_nothing(clf, trained):
    import keras

    def interrupt(*_):
        raise KeyboardInterrupt

    clf.set_params(callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=interrupt)])
    with pytest.raises(KeyboardInterrupt):
        clf.partial_fit(DAY, "click")
    updated = [one.partial_fit(DAY, "click") for one in (clf.set_params(callbacks=None), copy.deepcopy(trained))]
    np.testing.assert_array_equal(*(one.predict_proba(LATER) for one in updated))


def test_looking_at_the_keras_model_changes_no_later_update(clf, trained):
    assert clf.model_.engine == "compiled"
    day = DAY.replace({"country": {"USA": "Peru"}})
    updated = [one.partial_fit(day, "click") for one in (clf, copy.deepcopy(trained))]
    np.testing.assert_array_equal(*(one.predict_proba(LATER) for one in updated))


@pytest.mark.slow
def test_showing_an_estimator_imports_nothing(trained, tmp_path):
    (tmp_path / "clf.pickle").write_bytes(pickle.dumps(trained))
    code = """
import pickle, sys
clf = pickle.load(open("clf.pickle", "rb"))
print("text/html" in clf._repr_mimebundle_(), "fit" in dir(clf), "tensorflow" in sys.modules)"""
    assert python(code, cwd=tmp_path) == "True True False\n"


@pytest.mark.slow
def test_the_manuals_daily_job_stops_on_a_broken_day_alone(saved, tmp_path):
    days = [ADS[3000:5000].assign(click=0), ADS[5000:7000]]
    assert [run_daily_job(day[:-300], day[-300:], tmp_path) for day in days] == [2, 0]
    assert [path.name for path in (tmp_path / "serving").iterdir()] == ["1"]
    predictions = fk.FMClassifier.load(saved).predict_proba(LATER[:50])[:, 1]
    np.testing.assert_allclose(serve(tmp_path / "serving/1", LATER[:50]), predictions, atol=1e-5)
