"""`evaluate`, `inspect`, `explain`, importances, and what `train` says at its end."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from conftest import planted
from sklearn.metrics import log_loss, roc_auc_score

import fm_keras as fk
from fm_keras.core.metrics import group_auc


@pytest.fixture(scope="module")
def clf(ads):
    return fk.FMClassifier(epochs=3, l2=0.01, random_state=0).fit(ads[:2000], "click")


def test_evaluate_agrees_with_plain_formulas_for_the_whole_and_each_slice(clf, ads):
    rows = ads[2000:].assign(p=lambda rows: clf.predict_proba(rows)[:, 1])
    table = fk.evaluate(clf, rows, group="user", by="country")
    slices = {"all": rows} | {f"country={name}": part for name, part in rows.groupby("country")}
    assert set(table.index) == set(slices) and table["rows"].is_monotonic_decreasing
    for name, part in slices.items():
        y, constant = part["click"], log_loss(part["click"], np.full(len(part), part["click"].mean()))
        users = [own for _, own in part.groupby("user") if own["click"].nunique() == 2]
        expected = {
            "rows": len(part),
            "log_loss": log_loss(y, part["p"]),
            "auc": roc_auc_score(y, part["p"]),
            "constant_loss": constant,
            "normalized_entropy": log_loss(y, part["p"]) / constant,
            "calibration": part["p"].mean() / y.mean(),
            "group_auc": np.average(
                [roc_auc_score(own["click"], own["p"]) for own in users], weights=list(map(len, users))
            ),
        }
        assert table.loc[name].to_dict() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_group_auc_counts_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    groups, y, scores = rng.integers(20, size=100), rng.integers(2, size=100), rng.integers(4, size=100)
    weights = rng.random(100)
    kept = [groups == group for group in range(20) if len(set(y[groups == group])) == 2]
    aucs = [roc_auc_score(y[rows], scores[rows], sample_weight=weights[rows]) for rows in kept]
    expected = np.average(aucs, weights=[weights[rows].sum() for rows in kept])
    assert group_auc(groups, y, scores, weights) == pytest.approx(expected)


def test_evaluate_takes_arrays_builders_and_regressions(feats, ads):
    x = np.random.default_rng(0).normal(size=(300, 2))
    regressor = fk.FMRegressor(epochs=3, l2=0).fit(x, x[:, 0])
    errors = regressor.predict(x) - x[:, 0]
    expected = {"rows": 300, "rmse": (errors**2).mean() ** 0.5, "constant_rmse": x[:, 0].std()}
    expected["mean_error"] = errors.mean()
    assert fk.evaluate(regressor, x, x[:, 0]).loc["all"].to_dict() == pytest.approx(expected, abs=1e-5)
    model = fk.FM(feats, seed=0)
    loss = model.evaluate(feats, ads["click"], verbose=0)[0]
    assert fk.evaluate(model, feats, ads["click"])["log_loss"].item() == pytest.approx(loss, abs=1e-5)
    with pytest.raises(fk.InputError, match="no column 'nation'"):
        fk.evaluate(model, ads, by="nation")


def test_the_commands_report_what_python_does(clf, ads, cli):
    clf.save("m.keras")
    ads[:300].to_csv("f.csv", index=False)
    report = json.loads(cli("evaluate", "m.keras", "f.csv", "--group", "user", "--by", "day", "--json"))
    table = fk.evaluate(clf, ads[:300], group="user", by="day")
    assert report["group_auc"] == pytest.approx(table["group_auc"]["all"])
    assert [one["slice"] for one in report["slices"]] == table.index[1:].tolist()
    assert "day=Weekday" in cli("evaluate", "m.keras", "f.csv", "--by", "day")

    columns = pd.DataFrame(json.loads(cli("inspect", "m.keras", "--json"))["columns"]).set_index("column")
    assert columns["importance"].to_dict() == pytest.approx(clf.feature_importances_.to_dict())
    assert columns["role"].to_dict() == clf.roles_["role"].to_dict()
    assert "importance" in cli("inspect", "m.keras")

    parts = pd.read_csv(io.StringIO(cli("explain", "m.keras", "f.csv", "--keep", "user", "--pairs")))
    assert parts.pop("id:user").tolist() == ads["user"][:300].tolist()
    pd.testing.assert_frame_equal(parts, fk.explain(clf, ads[:300], pairs=True), atol=1e-6, check_dtype=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ffm", "nfm"])
def test_importances_find_the_columns_that_matter_only_together(name):
    table, y = planted()
    model = fk.FMClassifier(name, epochs=8, l2=0.001, ignore="note", random_state=0).fit(table.assign(note="x"), y)
    shares = model.feature_importances_
    assert shares.index.tolist() == ["a", "b", "tags", "note"] and shares.sum() == pytest.approx(1)
    assert min(shares["a"], shares["b"]) > 0.35 and shares["note"] == 0


def test_train_ends_with_a_comparison_in_words(cli):
    table, y = planted(1000)
    table[["a", "b"]].assign(y=y).to_csv("pairs.csv", index=False)
    last_line = cli("train", "pairs.csv").splitlines()[-1]
    assert "for a constant and" in last_line and last_line.endswith("for logistic regression.")
    table[["a", "b"]].assign(y=np.random.default_rng(0).permutation(y)).to_csv("noise.csv", index=False)
    assert "The model clearly beats neither" in cli("train", "noise.csv").splitlines()[-1]
    assert "before training on them" in cli("train", "pairs.csv", "--resume", "model.keras")
