"""A new model beside the one in production, on the same rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import fm_keras as fk

ADS = fk.datasets.load_ads()
LATER = ADS[10_000:]


def classifier(rows, **options):
    return fk.FMClassifier(epochs=4, l2=0.01, random_state=0, **options).fit(rows, "click")


@pytest.fixture(scope="module")
def models():
    return classifier(ADS[:8000]), classifier(ADS[:600])


def test_the_difference_and_its_paired_standard_error_equal_the_plain_formula(models):
    new, old = models
    report = fk.evaluate(new, LATER, baseline=old).loc["all"]
    y, (ours, theirs) = LATER["click"], (model.predict_proba(LATER)[:, 1] for model in models)
    differences = np.log(np.where(y, theirs / ours, (1 - theirs) / (1 - ours)))
    assert report["baseline_log_loss"] == pytest.approx(log_loss(y, theirs))
    assert report["log_loss_difference"] == pytest.approx(differences.mean(), rel=1e-4)
    assert report["log_loss_standard_error"] == pytest.approx(differences.std(ddof=1) / len(y) ** 0.5, rel=1e-4)
    assert report["auc_difference"] == pytest.approx(roc_auc_score(y, ours) - roc_auc_score(y, theirs), abs=1e-6)
    assert not report["clearly_worse"] and fk.evaluate(old, LATER, baseline=new)["clearly_worse"].all()
    assert not fk.evaluate(new, LATER, baseline=new, by="country")["clearly_worse"].any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fm_keras.DataWarning")
@pytest.mark.parametrize("label", ["click", "price"])
def test_standard_errors_by_group_equal_the_jackknifes(label, models):
    if label == "price":
        models = [fk.FMRegressor(epochs=epochs, l2=0.01, random_state=0).fit(ADS[:2000], label) for epochs in (1, 9)]
    rows = LATER[:1200].assign(shop=np.arange(1200) // 30, w=np.random.default_rng(0).uniform(0.5, 2, 1200))

    def report(some):
        return fk.evaluate(models[0], some, group="shop", sample_weight="w", baseline=models[1]).loc["all"]

    without_each = pd.DataFrame([report(rows[rows["shop"] != shop]) for shop in range(40)])
    for figure in ["rmse"] if label == "price" else ["log_loss", "auc", "group_auc"]:
        jackknife = without_each[f"{figure}_difference"].std(ddof=0) * 39**0.5
        assert report(rows)[f"{figure}_standard_error"] == pytest.approx(jackknife, rel=0.05)


def test_copies_of_a_row_within_a_group_are_no_further_evidence(models):
    rows = LATER.assign(visit=range(len(LATER)))
    once, thrice = (
        fk.evaluate(models[0], pd.concat([rows] * times), group="visit", baseline=models[1]) for times in (1, 3)
    )
    assert thrice["log_loss_standard_error"].item() == pytest.approx(once["log_loss_standard_error"].item())


def test_a_baseline_may_score_the_other_class_but_not_another_task(models):
    opposite = classifier(ADS[:600], positive=0)
    report = fk.evaluate(models[0], LATER, baseline=opposite).loc["all"]
    assert report["baseline_log_loss"] == pytest.approx(log_loss(LATER["click"], opposite.predict_proba(LATER)))
    with pytest.raises(fk.InputError, match="baseline predicts something else: regression"):
        fk.evaluate(models[0], LATER, baseline=fk.FMRegressor(epochs=1, l2=0).fit(ADS[:600], "click"))


def test_the_command_exits_with_one_only_for_a_clearly_worse_model(models, cli):
    for name, model in zip(["good.keras", "poor.keras"], models, strict=True):
        model.save(name)
    LATER.to_csv("later.csv", index=False)
    report = json.loads(cli("evaluate", "good.keras", "later.csv", "--baseline", "poor.keras", "--json"))
    assert report["log_loss_difference"] < -2 * report["log_loss_standard_error"] and report["clearly_worse"] is False
    assert "clearly_worse: False" in cli("evaluate", "good.keras", "later.csv", "--baseline", "good.keras")
    message = cli("evaluate", "poor.keras", "later.csv", "--baseline", "good.keras", "--group", "user", status=1)
    assert "poor.keras is clearly worse than good.keras" in message


def test_one_worse_label_of_several_stops_the_command(cli):
    log = ADS.assign(cheap=ADS["price"] < ADS["price"].median())
    spoilt = log.assign(cheap=np.random.default_rng(0).permutation(log["cheap"]))
    for name, rows in (("old.keras", log[:600]), ("new.keras", spoilt[:8000])):
        fk.FMClassifier(epochs=4, l2=0.01, random_state=0).fit(rows, ["click", "cheap"]).save(name)
    log[10_000:].to_csv("later.csv", index=False)
    table = fk.evaluate(fk.FMClassifier.load("new.keras"), "later.csv", baseline="old.keras")
    assert table["clearly_worse"].tolist() == [False, True]
    cli("evaluate", "new.keras", "later.csv", "--baseline", "old.keras", status=1)
