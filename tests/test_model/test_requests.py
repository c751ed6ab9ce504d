"""A ranking request with `context=` scores as its repeated rows do, and in silence."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from conftest import randomize

import fm_keras as fk
from fm_keras.diagnostics import drift

pytestmark = pytest.mark.filterwarnings("error::fm_keras.DataWarning")

ADS = fk.add_history(fk.datasets.load_ads()[:3000], "user", "ad", time=False)
X, Y = ADS.drop(columns="click"), ADS["click"]
SHARED, HISTORY = ["user", "country", "day", "history"], {"history": "ad"}
CONTEXT, CANDIDATES = X[SHARED].iloc[-1].to_dict(), X.drop(columns=SHARED)[:200]
CROSSES = [("country", "day"), ("country", "ad_type"), ("ad_type", "price"), ("user", "day", "ad_type")]


def repeated(context, candidates=CANDIDATES):
    return candidates.assign(**{name: [value] * len(candidates) for name, value in context.items()})


@pytest.fixture(scope="module")
def clf():
    return fk.FMClassifier(history=HISTORY, crosses=CROSSES, linear_share=0, random_state=0).fit(X, Y)


def test_candidates_score_as_their_whole_rows_with_crosses_on_either_side_and_across(clf):
    expected = clf.predict_proba(repeated(CONTEXT))
    for context in (CONTEXT, pd.Series(CONTEXT), X[SHARED][-1:]):
        np.testing.assert_allclose(clf.predict_proba(CANDIDATES, context=context), expected, atol=1e-6)
    assert (clf.predict(CANDIDATES, context=CONTEXT) == clf.predict(repeated(CONTEXT))).all()
    assert clf.predict_proba(CANDIDATES[:0], context=CONTEXT).shape == (0, 2)


@pytest.mark.parametrize(
    "build",
    [
        fk.LR,
        fk.FM,
        lambda encoder: fk.FFM(encoder, field_groups={"mixed": ["user", "ad", "history"]}, task="regression"),
        fk.FwFM,
        fk.FmFM,
        fk.BilinearFFM,
        fk.Poly2,
        fk.DIN,
    ],
)
@pytest.mark.slow
def test_every_kind_of_model_takes_a_context_of_any_columns(build):
    model, rng = randomize(build(fk.FeatureEncoder(history=HISTORY).fit(X)), spread=0.1), np.random.default_rng(0)
    for _ in range(5):
        shared = list(rng.choice(X.columns, rng.integers(1, X.shape[1]), replace=False))
        context, candidates = X[shared].iloc[rng.integers(len(X))].to_dict(), X.drop(columns=shared)[-20:]
        expected = model.predict(repeated(context, candidates))
        np.testing.assert_allclose(model.predict(candidates, context=context), expected, atol=1e-5)


def test_several_classes_and_a_scaled_regression_take_a_context():
    rows, context = X.drop(columns="history")[:900], {name: CONTEXT[name] for name in SHARED[:3]}
    options = {"l2": 0.01, "epochs": 2, "random_state": 0}
    classes = fk.FMClassifier(**options).fit(rows, np.arange(900) % 3)
    expected = classes.predict_proba(repeated(context))
    np.testing.assert_allclose(classes.predict_proba(CANDIDATES, context=context), expected, atol=1e-6)
    amounts = fk.FMRegressor(**options).fit(rows, 1e7 + 30 * np.random.default_rng(0).normal(size=900))
    expected = amounts.predict(repeated(context))
    np.testing.assert_allclose(amounts.predict(CANDIDATES, context=context), expected, atol=1e-3, rtol=0)


def test_a_new_user_needs_no_history_and_is_no_drift(clf):
    newcomer = CONTEXT | {"user": "somebody new", "history": []}
    expected = clf.predict_proba(repeated(newcomer))
    del newcomer["history"]
    np.testing.assert_allclose(clf.predict_proba(CANDIDATES, context=newcomer), expected, atol=1e-6)


def test_a_fault_among_the_candidates_is_named_at_every_call(clf):
    for _ in range(2):
        clf.predict_proba(CANDIDATES, context=CONTEXT)
        with pytest.warns(fk.DataWarning, match="'price' does not look like its training data: 100% of its values"):
            clf.predict_proba(CANDIDATES.assign(price=None), context=CONTEXT)
    with pytest.warns(fk.DataWarning, match="'ad' and 'ad_type' seem swapped"):
        clf.predict_proba(CANDIDATES.rename(columns={"ad": "ad_type", "ad_type": "ad"}), context=CONTEXT)


def test_only_columns_that_have_moved_get_a_closer_look(clf, monkeypatch):
    clf.predict_proba(X[2000:2500]), clf.predict_proba(CANDIDATES, context=CONTEXT)
    monkeypatch.setattr(drift, "ColumnSample", lambda column, text: pytest.fail(column.name))
    clf.predict_proba(X[2000:2500])
    clf.predict_proba(CANDIDATES, context=CONTEXT | {"user": "another"})
    clf.predict_proba(repeated(CONTEXT | {"user": "another"}))


@pytest.mark.parametrize(
    ("candidates", "context", "problem"),
    [
        (X[:5], CONTEXT, "'user' is in both"),
        (CANDIDATES.drop(columns="price"), CONTEXT, "Neither the context nor the candidates have the column 'price'"),
        (CANDIDATES, X[SHARED][:2], "must be one row"),
        (CANDIDATES, {"weather": "rain"}, "none of the model's columns"),
        (pd.DataFrame({"other": [1]}), X.iloc[0], "nothing tells the candidates apart"),
    ],
)
def test_an_unclear_request_is_refused(clf, candidates, context, problem):
    with pytest.raises(fk.InputError, match=problem):
        clf.predict_proba(candidates, context=context)


def test_the_command_takes_a_context_file(clf, cli, tmp_path):
    clf.save("model.keras"), CANDIDATES.to_csv("candidates.csv", index=False)
    (tmp_path / "context.json").write_text(json.dumps(CONTEXT, indent=2))
    scores = pd.read_csv(io.StringIO(cli("predict", "model.keras", "candidates.csv", "--context", "context.json")))
    np.testing.assert_allclose(scores["prediction"], clf.predict_proba(repeated(CONTEXT))[:, 1], atol=1e-6)
