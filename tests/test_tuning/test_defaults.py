"""What automatic training does for logs: time, size, priors by column, and daily updates."""

import copy
import json
import shlex

import numpy as np
import pandas as pd
import pytest
from conftest import planted
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fm_keras as fk
from fm_keras.data import cache
from fm_keras.tuning import linear_stage, vectors


def fit(X, y, model="fm", **options):
    return fk.FMClassifier(model, random_state=0, **options).fit(X, y)


def user_log(rows, seed=0, users=1500):
    """Users differ much and have few rows each. The other ids are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.integers(users, size=rows) for name in ("user", "a", "b", "c")})
    logits = np.random.default_rng(99).normal(-0.5, 1.5, users)[table["user"]]
    return "v" + table.astype(str), (rng.random(rows) < expit(logits)).astype(int)


@pytest.fixture(scope="module")
def tuned():
    return fit(*user_log(8000))


def test_each_column_gets_a_prior_of_its_own(tuned):
    shares, (test, y) = tuned.feature_importances_, user_log(8000, seed=1)
    one_prior = fit(*user_log(8000), "lr", l2=fk.Penalty(linear_prior=1))
    assert shares["user"] > 0.8
    assert log_loss(y, tuned.predict_proba(test)) < log_loss(y, one_prior.predict_proba(test)) - 0.02


def test_the_mean_prediction_is_the_mean_label(tuned):
    table, y = user_log(8000)
    assert tuned.predict_proba(table)[:, 1].mean() == pytest.approx(y.mean(), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lr", "fm", "ffm"])
def test_the_chosen_settings_give_the_same_model_with_no_search(model, ads):
    rows, y = ads.drop(columns="click"), ads["click"]
    first = fit(rows, y, model)
    again = fit(rows, y, model, **json.loads(json.dumps(first.chosen_)))
    assert again.held_out_ is None and (again.predict_proba(rows) == first.predict_proba(rows)).all()

    test = fk.datasets.load_ads()[3000:]
    for names in (["l2", "epochs"], ["factors", "l2", "epochs", "learning_rate", "init_stddev"]):
        partly = fit(rows, y, model, **{name: first.chosen_.get(name) for name in names})
        losses = [fk.evaluate(one, test)["log_loss"].item() for one in (partly, first)]
        assert losses[0] == pytest.approx(losses[1], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "label", "given"),
    [
        ("fm", "click", {"l2": 0.01}),
        ("fm", "click", {"l2": 0}),
        ("lr", "click", {"l2": 0.01}),
        ("fm", "ad_type", {"l2": 0.01}),
        ("fm", "click", {"l2": 0.01, "epochs": 2}),
        ("fm", "ad_type", {"l2": 0.01, "epochs": 2}),
    ],
)
def test_the_chosen_settings_give_the_same_model_after_one_number_for_l2(model, label, given, ads):
    first = fit(ads[:800], label, model, **given)
    again = fit(ads[:800], label, model, **json.loads(json.dumps(first.chosen_)))
    np.testing.assert_array_equal(again.predict_proba(ads), first.predict_proba(ads))
    assert again.held_out_ is None and again.chosen_ == first.chosen_


def test_the_printed_settings_give_the_same_model(cli, ads):
    ads.to_csv("f.csv", index=False)
    (printed,) = [line for line in cli("train", "f.csv").splitlines() if line.startswith("settings: ")]
    cli("train", "f.csv", "--out", "again.keras", *shlex.split(printed)[1:])
    assert "Choosing" not in cli.stderr
    losses = [
        json.loads(cli("evaluate", name, "f.csv", "--json"))["log_loss"] for name in ("model.keras", "again.keras")
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


def changing_log(rows=3000):
    """The better ad changes for the newest fifth of the rows."""
    rng = np.random.default_rng(0)
    is_a, is_late = rng.random(rows) < 0.5, np.arange(rows) >= 0.8 * rows
    return pd.DataFrame(
        {
            "ts": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) * 10, "min"),
            "ad": np.where(is_a, "a", "b"),
            "click": (rng.random(rows) < np.where(is_a != is_late, 0.9, 0.1)).astype(int),
        }
    )


def sees_the_change(held_out):
    return held_out["linear"] > 0.65


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arrange", "options", "by_time"),
    [
        (lambda log: log, {}, True),
        (lambda log: log[::-1], {}, True),
        (lambda log: log, {"time": False}, False),
        (lambda log: log.sample(frac=1, random_state=0), {}, False),
        (lambda log: log.sample(frac=1, random_state=0), {"time": "ts"}, True),
        (
            lambda log: log.assign(ts=log.index // 100).sample(frac=1, random_state=0),
            {"time": "TS", "ignore": "ts"},
            True,
        ),
    ],
)
def test_the_newest_rows_are_the_validation_set_where_there_is_a_time(arrange, options, by_time):
    assert sees_the_change(fit(arrange(changing_log()), "click", **options).held_out_) == by_time


def test_compare_measures_on_the_newest_rows():
    losses = [
        fk.compare(changing_log(), models=[], time=time, verbose=False)["log_loss"].item() for time in (None, False)
    ]
    assert losses[0] > 1 and losses[1] < 0.65


def test_later_rows_do_not_inherit_the_last_day():
    log = changing_log(4600)[["ts"]]
    is_last_day = log["ts"] >= "2024-01-31"
    clicks = np.random.default_rng(0).random(len(log)) < np.where(is_last_day, 0.9, 0.2)
    next_week = pd.DataFrame({"ts": pd.date_range("2024-02-05", periods=168, freq="h")})
    assert fit(log, clicks, "lr").predict_proba(next_week)[:, 1].mean() < 0.4


def test_a_time_that_is_none_is_refused(ads):
    with pytest.raises(fk.InputError, match="'country' cannot be the time"):
        fit(ads, "click", time="country")


@pytest.fixture
def large(monkeypatch):
    """Few rows are handled as many are: with a cache on disk, the linear part in blocks, and no search."""
    for name, value in {"MEMORY_BYTES": 1000, "BLOCK_BYTES": 50_000, "RUN_ROWS": 16}.items():
        monkeypatch.setattr(cache, name, value)
    monkeypatch.setattr(linear_stage, "MOST_ROWS", 1500)
    monkeypatch.setattr(vectors, "BUDGET", 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fm", "ffm"])
def test_large_data_gets_members_and_all_its_rows(model, large, cli):
    table, y = planted(4000)
    table[["a", "b"]].assign(y=y).to_csv("f.csv", index=False)
    report = json.loads(cli("train", "f.csv", "--model", model, "--no-crosses", "--json"))
    assert report["settings"]["members"] == 2 and report["held_out"]["model"] < report["held_out"]["linear"] / 3
    assert json.loads(cli("inspect", "model.keras", "--json"))["rows"] == 4000
    assert json.loads(cli("evaluate", "model.keras", "f.csv", "--json"))["calibration"] == pytest.approx(1, abs=0.01)


def test_without_interactions_large_data_does_as_well_on_new_rows_as_logistic_regression(large, tmp_path):
    (table, y), (test, test_y) = user_log(6000, users=300), user_log(8000, seed=1, users=300)
    table.assign(click=y).to_csv(tmp_path / "log.csv", index=False)
    theirs = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression(C=0.3)).fit(table, y)
    ours = fit(tmp_path / "log.csv", "click")
    assert log_loss(test_y, ours.predict_proba(test)) < log_loss(test_y, theirs.predict_proba(test))


def test_large_data_keeps_its_time(large, tmp_path):
    changing_log().to_csv(tmp_path / "sorted.csv", index=False)
    assert sees_the_change(fit(tmp_path / "sorted.csv", "click").held_out_)
    changing_log().sample(frac=1, random_state=0).to_csv(tmp_path / "shuffled.csv", index=False)
    with pytest.raises(fk.InputError, match="not in the order of 'ts'"):
        fit(tmp_path / "shuffled.csv", "click", time="ts")


def test_daily_updates_gain_most_of_what_a_full_retrain_does():
    (table, y), (test, test_y) = user_log(12_000), user_log(8000, seed=1)
    daily = fit(table[:6000], y[:6000], "lr")
    stale = log_loss(test_y, daily.predict_proba(test))
    for start in range(6000, 12_000, 2000):
        day = slice(start, start + 2000)
        before = log_loss(y[day], daily.predict_proba(table[day]))
        daily.partial_fit(table[day], y[day])
        assert daily.new_rows_["before"] == pytest.approx(before, abs=0.005) and daily.new_rows_["after"] < before
        assert daily.predict_proba(table[day])[:, 1].mean() == pytest.approx(y[day].mean(), rel=0.02)
    updated, full = (log_loss(test_y, model.predict_proba(test)) for model in (daily, fit(table, y, "lr")))
    assert stale - updated > 0.55 * (stale - full)


def test_an_update_is_the_same_after_the_keras_model_was_asked_for(tuned):
    plain, through_keras, (table, y) = copy.deepcopy(tuned), copy.deepcopy(tuned), user_log(1000, seed=2)
    assert through_keras.model_.engine == "compiled"
    first, second = (model.partial_fit(table, y).predict_proba(table) for model in (plain, through_keras))
    np.testing.assert_allclose(first, second, atol=0.01)


@pytest.mark.slow
def test_many_real_columns_do_as_well_as_in_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 100))
    y = rng.random(len(x)) < expit(x @ rng.normal(0, 0.15, 100))
    models = fit(x[:2000], y[:2000]), LogisticRegression().fit(x[:2000], y[:2000])
    ours, theirs = (roc_auc_score(y[2000:], model.predict_proba(x[2000:])[:, 1]) for model in models)
    assert ours > theirs - 0.005


@pytest.mark.parametrize("seed", range(3))
def test_very_uneven_weights_do_not_make_it_worse_than_a_constant(seed):
    rng = np.random.default_rng(seed)
    table, y = "v" + pd.DataFrame(rng.integers(50, size=(4500, 6))).astype(str), rng.random(4500) < 0.3
    weights = rng.lognormal(0, 3, 1500)
    model = fk.FMClassifier(random_state=seed).fit(table[:1500], y[:1500], weights)
    constant = np.full(3000, np.average(y[:1500], weights=weights))
    assert log_loss(y[1500:], model.predict_proba(table[1500:])) < log_loss(y[1500:], constant) + 0.02


def test_a_regressor_stays_within_its_targets_and_names_an_outlier():
    ratings = fk.datasets.load_ratings()
    rows, y = ratings[["user", "item"]], ratings["rating"].to_numpy(float)
    regressor = fk.FMRegressor(epochs=30, l2=0, random_state=0).fit(rows, y)
    assert fk.explain(regressor, rows).sum(axis=1).max() > 5 and regressor.predict(rows).max() == 5
    with pytest.warns(fk.DataWarning, match=r"label 1e\+09 is an outlier"):
        fk.FMRegressor(epochs=1, l2=0).fit(rows, np.append(y[1:], 1e9))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_few_rare_clicks_do_not_make_it_worse_than_a_constant(seed):
    """A validation set with a dozen clicks can favour a model that has only learnt noise."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 0.2, (6, 50))
    codes = rng.integers(50, size=(50_000, 6))
    table, chances = "v" + pd.DataFrame(codes).astype(str), expit(effects[np.arange(6), codes].sum(axis=1) - 7)
    y = rng.random(len(table)) < chances
    predictions = fk.FMClassifier("lr", random_state=seed).fit(table, y).predict_proba(table)[:, 1]
    ours, constant = (-np.mean(chances * np.log(p) + (1 - chances) * np.log(1 - p)) for p in (predictions, y.mean()))
    assert ours < 1.005 * constant


def test_numbers_get_more_buckets_from_more_rows():
    sizes = [fk.FeatureEncoder().fit(pd.DataFrame({"x": np.arange(rows) / 7})).n_features for rows in (5000, 270_000)]
    assert sizes[1] - sizes[0] == 16


def test_an_option_that_resuming_cannot_honour_is_refused(cli, ads):
    ads.to_csv("f.csv", index=False)
    cli("train", "f.csv", "--epochs", 1, "--l2", 0.1)
    assert "--time cannot be used with --resume" in cli(
        "train", "f.csv", "--resume", "model.keras", "--time", "price", status=2
    )


def test_more_training_gives_a_feature_to_ids_seen_once_unless_they_are_many(tuned):
    table, y = user_log(1000, seed=2)
    table.loc[0, "user"], table["a"] = "once", [f"new {row}" for row in range(1000)]
    updated = copy.deepcopy(tuned).partial_fit(table, y)
    assert (updated.roles_["features"] - tuned.roles_["features"])["a"] == 0
    assert "once" in fk.embeddings(updated, "user").index
