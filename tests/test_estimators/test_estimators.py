import inspect
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from conftest import planted
from scipy.special import expit
from serving_tools import serve
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import fm_keras as fk
from fm_keras.core.tasks import BINARY

TABLE, Y = planted(600)
BY_ROW = "Per-row SGD takes one long step for a weight of 2 and two short ones for a repeated row."
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": BY_ROW,
    "check_sample_weight_equivalence_on_sparse_data": BY_ROW,
}


@pytest.mark.slow
@parametrize_with_checks([fk.FMClassifier(), fk.FMRegressor()], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def classifier(**options):
    return fk.FMClassifier(**{"random_state": 0, **options})


@pytest.mark.parametrize("form", [lambda t: t, lambda t: t[["a", "b"]].to_numpy(), lambda t: t.to_dict("records")])
def test_raw_inputs(form):
    assert classifier().fit(form(TABLE[:500]), Y[:500]).score(form(TABLE[500:]), Y[500:]) == 1


def test_sparse_input_pipeline_grid_search_and_pickle():
    records = TABLE[["a", "b"]].to_dict("records")
    pipeline = make_pipeline(DictVectorizer(), classifier(epochs=10, l2=0.001))
    search = GridSearchCV(pipeline, {"fmclassifier__model": ["lr", "ffm"]}, cv=2).fit(records, Y)
    assert search.best_params_ == {"fmclassifier__model": "ffm"} and search.best_score_ == 1
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict_proba(records), search.predict_proba(records)
    )


def test_integer_ids_integer_counts_and_dates_work_unannounced():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": rng.integers(100, size=6000), "count": rng.lognormal(8, 2, 6000).astype(int)})
    table["day"] = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=6000), "D")
    y = rng.normal(size=100)[table["id"]] + np.log1p(table["count"]) / 2 + 2 * (table["day"].dt.weekday > 4)
    model = fk.FMRegressor(random_state=0).fit(table[:5000], y[:5000])
    assert model.roles_["role"].tolist() == ["integer", "integer", "date"]
    assert model.score(table[5000:], y[5000:]) > 0.97
    assert fk.FMRegressor(epochs=1, l2=0, sparse=["id"], ignore=["day"]).fit(table, y).roles_["role"].tolist() == [
        "category",
        "integer",
    ]


def test_without_interactions_it_is_no_worse_than_logistic_regression():
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=(12_000, 8))
    y = rng.random(len(codes)) < expit(rng.normal(0, 0.3, (8, 20))[np.arange(8), codes].sum(axis=1))
    table = pd.DataFrame(np.char.add("v", codes.astype(str)))
    tuned = GridSearchCV(LogisticRegression(), {"C": np.logspace(-2, 1, 7)}, scoring="neg_log_loss")
    baseline = make_pipeline(OneHotEncoder(), tuned)
    ours, theirs = (
        log_loss(y[4000:], m.fit(table[:4000], y[:4000]).predict_proba(table[4000:])) for m in (classifier(), baseline)
    )
    assert ours < theirs + 0.002


@pytest.mark.slow
@pytest.mark.parametrize(
    "given", [{"l2": 0.125}, {"epochs": 7}, {"l2": 0.125, "epochs": 7, "factors": 3}, {"factors": 3}]
)
@pytest.mark.parametrize("name", ["fm", "fwfm"])
def test_given_settings_are_obeyed_exactly(name, given):
    model = classifier(model=name, **given).fit(TABLE, Y)
    assert given.items() <= model.chosen_.items()
    assert "l2" not in given or model.model_.settings.penalty == fk.Penalty(l2=0.125, linear_l2=0.125)
    assert "epochs" not in given or len(model.history_) == 7


def test_the_search_is_repeatable_with_any_number_of_threads():
    first, second, other = (
        classifier(**o).fit(TABLE, Y).predict_proba(TABLE) for o in ({}, {"threads": 2}, {"random_state": 1})
    )
    assert (first == second).all() and (first != other).any()


@pytest.mark.parametrize(
    "schedule",
    [{"learning_rate_schedule": "invscaling", "power_t": 60}, {"learning_rate_schedule": "optimal", "t0": 1e-9}],
)
def test_schedules_can_stop_learning_after_one_epoch(schedule):
    long, short = (classifier(l2=0, epochs=epochs, **schedule).fit(TABLE, Y).predict_proba(TABLE) for epochs in (4, 1))
    np.testing.assert_allclose(long, short, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "arguments"),
    [(2, ([1, 0], [3, 97])), (1, ([0.03], [100])), (1, ([3], None, [100])), (3, ([1, 0, 1], [3, 97, 0]))],
)
def test_three_clicks_in_a_hundred_predict_that_rate_in_any_form(rows, arguments):
    table = pd.DataFrame({"ad": ["a"] * rows})
    assert classifier().fit(table, *arguments).predict_proba(table)[0, 1] == pytest.approx(0.03, abs=0.004)


def test_a_row_of_weight_zero_has_no_effect():
    junk = pd.concat([TABLE[:50].assign(a="junk"), TABLE])
    weighted = classifier().fit(junk, np.r_[np.ones(50, int), Y], np.r_[np.zeros(50), np.ones(len(Y))])
    np.testing.assert_array_equal(weighted.predict_proba(junk), classifier().fit(TABLE, Y).predict_proba(junk))


def test_balanced_class_weights():
    y = np.random.default_rng(0).random(len(Y)) < 0.1
    assert classifier(class_weight="balanced").fit(TABLE, y).predict_proba(TABLE)[:, 1].mean() == pytest.approx(
        0.5, abs=0.06
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"epochs": 3, "l2": 0.001}, {"model": "fwfm", "epochs": 2, "l2": 0.001}])
def test_down_sampling_is_corrected_in_the_export_too(options, tmp_path):
    rng = np.random.default_rng(0)
    table, y = pd.DataFrame(rng.choice(list("abc"), (60_000, 2)), columns=["u", "v"]), rng.random(60_000) < 0.01
    kept = y | (rng.random(len(y)) < 0.1)
    model = classifier(negative_rate=0.1, **options).fit(table[kept], y[kept])
    assert model.predict_proba(table)[:, 1].mean() == pytest.approx(0.01, rel=0.2)
    model.model_.export(tmp_path / "1")
    assert serve(tmp_path / "1", table[:2000]).mean() == pytest.approx(0.01, rel=0.2)


def slowly_learnt_pairs():
    table, y = planted(2000)
    return table, y, y * (np.random.default_rng(0).random(2000) < 0.1)


def far_rarer_clicks_in_validation():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(30, size=(3000, 2)).astype(str)).add_prefix("c").radd("v")
    chance = expit(2 * rng.normal(size=(30, 2))[table["c0"].str[1:].astype(int)].sum(axis=1))
    return table, rng.random(3000) < chance, rng.random(3000) < chance / 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rate", "make"), [("fm", 0.002, slowly_learnt_pairs), ("fwfm", 0.003, far_rarer_clicks_in_validation)]
)
def test_the_monitored_metric_chooses_the_epoch(name, rate, make):
    """On these rows, loss and AUC are best in different epochs."""
    table, y, valid_y = make()
    valid = table, valid_y
    models = [
        classifier(model=name, monitor=m, l2=0, learning_rate=rate).fit(table, y, validation_data=valid)
        for m in ("auc", "loss")
    ]
    aucs, losses = (
        [score(valid[1], m.predict_proba(table)[:, 1]) for m in models] for score in (roc_auc_score, log_loss)
    )
    assert models[0].chosen_["epochs"] != models[1].chosen_["epochs"]
    assert aucs[0] > aucs[1] and losses[1] < losses[0]


def test_partial_fit_adds_a_user_and_survives_pickling():
    model = classifier().partial_fit(TABLE, Y)
    day2, labels = TABLE.replace({"a": {"a0": "new"}}), Y
    old_vector, twin = fk.embeddings(model, "a").loc["a0"], pickle.loads(pickle.dumps(model))
    for estimator in (model, twin):
        estimator.partial_fit(day2, labels).partial_fit(day2, labels)
    np.testing.assert_array_equal(model.predict_proba(day2), twin.predict_proba(day2))
    assert fk.embeddings(model, "a").loc["a0"].equals(old_vector)
    assert model.score(day2, labels) == model.score(TABLE, Y) == 1


@pytest.mark.parametrize("classes", [[0, 1], [-1, 1], [False, True], ["no", "yes"], [1.0, 2.0]])
def test_any_two_labels_come_back_as_they_were(classes):
    model = classifier(epochs=10, l2=0.001).fit(TABLE, labels := np.array(classes)[Y])
    assert model.classes_.tolist() == classes and (model.predict(TABLE) == labels).all()
    assert (model.predict_proba(TABLE).argmax(axis=1) == Y).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [([1, 1, 1], "one class"), ([0, np.nan, 1], "Row 1.*missing"), (["a", None, "b"], "Row 1.*missing")],
)
def test_one_class_or_a_missing_label_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(TABLE[:3], y)


@pytest.mark.slow
def test_several_classes_make_one_servable_model(tmp_path):
    y = np.where(TABLE["a"] == "a0", "first", np.where(Y, "same", "other"))
    model = classifier(model="ffm").fit(TABLE, y).partial_fit(TABLE, y)
    assert model.score(TABLE, y) == 1
    model.model_.save(tmp_path / "model.keras")
    fk.load(tmp_path / "model.keras").export(tmp_path / "1")
    np.testing.assert_allclose(serve(tmp_path / "1", TABLE), model.predict_proba(TABLE), atol=1e-5)


def test_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    y, scores, weights = rng.integers(2, size=200), rng.integers(-3, 3, 200).astype(float), rng.random(200)
    expected = {
        "log_loss": log_loss(y, expit(scores), sample_weight=weights),
        "auc": roc_auc_score(y, scores, sample_weight=weights),
    }
    assert BINARY.report(y, scores, weights) == pytest.approx(expected)


def test_a_column_that_is_constant_in_the_first_batch_is_kept_for_later_ones():
    model = classifier(epochs=1, l2=0).partial_fit(TABLE.assign(day="Monday"), Y)
    assert "Tuesday" in fk.embeddings(model.partial_fit(TABLE.assign(day="Tuesday"), Y), "day").index


def test_a_schedule_goes_on_from_call_to_call():
    options = {"l2": 0, "learning_rate_schedule": "invscaling"}
    in_one, in_four = classifier(epochs=4, **options).fit(TABLE, Y), classifier(epochs=1, **options)
    for _ in range(4):
        in_four.partial_fit(TABLE, Y)
    np.testing.assert_array_equal(in_four.predict_proba(TABLE), in_one.predict_proba(TABLE))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fm", "fwfm"])
def test_callbacks_see_the_final_training_and_do_not_change_it(name):
    import keras

    seen = []

    class Watch(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            seen.append(self.model.predict(TABLE)[:, 0])

    watched, plain = (classifier(model=name, callbacks=some, crosses=False).fit(TABLE, Y) for some in ([Watch()], None))
    assert len(seen) == plain.chosen_["epochs"]
    np.testing.assert_allclose(watched.predict_proba(TABLE), plain.predict_proba(TABLE), atol=1e-6)
    assert np.corrcoef(seen[-1], plain.predict_proba(TABLE)[:, 1])[0, 1] > 0.999


def test_the_history_has_the_losses_of_the_predictions():
    """The schedule stops all learning after the first epoch, so the second is measured on the final weights."""
    model = classifier(l2=0, epochs=2, learning_rate_schedule="invscaling", power_t=60)
    model.fit(TABLE[:400], Y[:400], validation_data=(TABLE[400:], 1 - Y[400:]))
    chances = model.predict_proba(TABLE)
    expected = log_loss(Y[:400], chances[:400]), log_loss(1 - Y[400:], chances[400:])
    assert tuple(model.history_.loc[2, ["train_loss", "valid_loss"]]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("estimator", [fk.FMClassifier, fk.FMRegressor])
def test_the_help_of_an_estimator_lists_its_arguments_in_order(estimator):
    listed = inspect.getdoc(estimator).partition("\nArgs:\n")[2].partition("\nAttributes:\n")[0]
    assert re.findall(r"^    (\w+):", listed, re.MULTILINE) == list(inspect.signature(estimator).parameters)


def test_a_callback_can_stop_an_estimator_and_restore_its_weights():
    import keras

    stopper = keras.callbacks.EarlyStopping("loss", mode="max", patience=1, restore_best_weights=True)
    stopped = classifier(epochs=9, l2=0, callbacks=[stopper]).fit(TABLE, Y)
    assert len(stopped.history_) == 2
    assert stopped.predict_proba(TABLE).std() < classifier(epochs=2, l2=0).fit(TABLE, Y).predict_proba(TABLE).std()


def test_targets_far_from_zero_are_predicted_as_well_as_those_near_it():
    y = 600 * Y - 300 + np.random.default_rng(0).normal(0, 10, len(Y))
    near, far = (fk.FMRegressor(random_state=0).fit(TABLE, y + shift).predict(TABLE) - shift for shift in (0, 1.7e9))
    assert np.std(far - y) < 1.1 * np.std(near - y) < 30


def test_swapped_columns_are_named_at_prediction(ads, cli):
    swapped = ads.rename(columns={"country": "day", "day": "country"})
    model = classifier(epochs=1, l2=0).fit(ads, "click")
    for predict in (model.predict, model.model_.predict):
        with pytest.warns(fk.DataWarning, match="'country'"):
            predict(swapped)
    model.save("model.keras")
    swapped.to_csv("swapped.csv", index=False)
    for command in (["predict", "--keep", "user"], ["evaluate"]):
        cli(*command, "model.keras", "swapped.csv")
        assert "'country'" in cli.stderr
