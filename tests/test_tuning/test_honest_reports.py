"""What held-out rows say of a model holds on new rows, and the defaults do no harm where there is little to learn."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, root_mean_squared_error

import fm_keras as fk


def noise(rows, rng, values=20, columns=5):
    return pd.DataFrame(rng.integers(values, size=(rows, columns))).map("v{}".format)


def test_copies_of_rows_neither_flatter_nor_harm():
    rng = np.random.default_rng(0)
    table = noise(9000, rng, values=300, columns=3).assign(ad=rng.choice(list("abc"), 9000))
    y = rng.random(9000) < table["ad"].map({"a": 0.1, "b": 0.25, "c": 0.4})
    with_copies = rng.permutation(np.append(np.arange(1500), np.arange(750)))
    clean, copied = (fk.FMClassifier(random_state=0).fit(table.iloc[at], y[at]) for at in (range(1500), with_copies))
    losses = [log_loss(y[1500:], model.predict_proba(table[1500:])) for model in (clean, copied)]
    assert losses[1] == pytest.approx(losses[0], abs=0.003) and copied.crosses_.empty
    assert copied.held_out_["model"] > copied.held_out_["constant"] - 0.07


@pytest.mark.slow
def test_on_noise_there_is_no_claim_of_a_gain_and_no_loss(capsys):
    gains, losses = [], []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        table, y = noise(3200, rng), rng.random(3200) < 0.4
        model = fk.FMClassifier(random_state=seed, verbose=True).fit(table[:200], y[:200])
        gains.append(model.held_out_["constant"] - model.held_out_["model"])
        constant = np.full(3000, y[:200].mean())
        losses.append(log_loss(y[200:], model.predict_proba(table[200:])) - log_loss(y[200:], constant))
    assert np.mean(gains) < 0.002 and max(losses) < 0.02
    assert "".join(capsys.readouterr()).count("clearly beats neither") >= 11


def test_a_trend_is_followed_as_well_in_order_as_shuffled():
    rng = np.random.default_rng(0)
    day = np.arange(3140) // 10
    table = pd.DataFrame({"date": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"), "shop": noise(3140, rng)[0]})
    y = 100 + day + rng.normal(0, 10, 3140)
    models = [fk.FMRegressor(random_state=0).fit(table.iloc[at], y[at]) for at in (range(3000), rng.permutation(3000))]
    in_order, shuffled = (root_mean_squared_error(y[3000:], model.predict(table[3000:])) for model in models)
    assert in_order < 1.05 * shuffled < 22


def test_rare_positives_are_learnt_from_ids():
    rng = np.random.default_rng(0)
    codes = rng.integers(60, size=(60_000, 4))
    chances = expit(rng.normal(0, 2, 60)[codes[:, 0]] - 7.5)
    table, y = pd.DataFrame(codes).map("v{}".format), rng.random(60_000) < chances
    predictions = fk.FMClassifier(random_state=0).fit(table[:40_000], y[:40_000]).predict_proba(table[40_000:])
    assert log_loss(y[40_000:], predictions) < 1.08 * log_loss(y[40_000:], chances[40_000:])


def test_a_callback_sees_only_what_its_own_run_measured(ads):
    seen = []
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: seen.append((epoch, dict(logs))))
    fk.FMClassifier(callbacks=[callback], random_state=0).fit(ads, "click")
    assert [epoch for epoch, _ in seen] == list(range(len(seen))) != []
    assert all("loss" in logs and "val_loss" not in logs for _, logs in seen)


@pytest.mark.slow
def test_a_deep_model_that_is_linear_inside_says_so():
    rng = np.random.default_rng(0)
    with pytest.warns(fk.DataWarning, match="network of deepfm gained nothing"):
        model = fk.FMClassifier("deepfm", random_state=0).fit(noise(300, rng), rng.random(300) < 0.4)
    assert model.chosen_["linear_share"] == 1


@pytest.mark.slow
def test_daily_updates_of_ratings_stay_near_a_retrain_while_users_and_items_come_and_go():
    rng = np.random.default_rng(0)
    tastes, traits = rng.normal(0, 0.6, (2, 2000, 3))
    users, items, days = np.arange(300), np.arange(150), []
    for day in range(18):
        users[rng.choice(300, 9, replace=False)] = 300 + 9 * day + np.arange(9)
        items[rng.choice(150, 8, replace=False)] = 150 + 8 * day + np.arange(8)
        user, item = rng.choice(users, 2000), rng.choice(items, 2000)
        rating = 3 + tastes[user, 0] + traits[item, 0] + (tastes[user, 1:] * traits[item, 1:]).sum(axis=1)
        day_rows = pd.DataFrame({"user": user, "item": item}).map("v{}".format)
        days.append(day_rows.assign(rating=rating + rng.normal(0, 0.5, 2000)))
    *known, test = days
    daily = fk.FMRegressor(random_state=0).fit(pd.concat(known[:5]), "rating")
    assert daily.chosen_["solver"] == "gibbs"
    for day in known[5:]:
        daily.partial_fit(day, "rating")
    retrained = fk.FMRegressor(random_state=0).fit(pd.concat(known), "rating")
    update, retrain = (fk.evaluate(model, test)["rmse"].item() for model in (daily, retrained))
    assert update < 1.05 * retrain
