"""The Gibbs sampler, and the estimators that use it."""

import copy
import json
import pickle
import shlex

import numpy as np
import pandas as pd
import pytest
from conftest import planted, python
from hypothesis import given, settings
from hypothesis import strategies as st
from serving_tools import serve
from sklearn.metrics import log_loss, root_mean_squared_error

import fm_keras as fk
from fm_keras.core.entries import Entries
from fm_keras.data.implicit import companions
from fm_keras.solvers.gibbs import plain
from fm_keras.solvers.gibbs.average import Average
from fm_keras.solvers.gibbs.chain import Chain, polya_gamma
from fm_keras.solvers.gibbs.design import Design
from fm_keras.training import checkpoint
from fm_keras.training.gibbs_engine import GibbsEngine

NOISE = 0.5
WORLD = np.random.default_rng(0)
USER_BIAS, ITEM_BIAS = WORLD.normal(0, 0.6, 120), WORLD.normal(0, 0.3, 60)
USER_TASTE, ITEM_TASTE = WORLD.normal(0, 0.6, (120, 2)), WORLD.normal(0, 0.6, (60, 2))


def ratings(rows, seed=1):
    """A table, its labels, and those without their noise."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(120, size=rows), rng.integers(60, size=rows)
    truth = 3 + USER_BIAS[user] + ITEM_BIAS[item] + (USER_TASTE[user] * ITEM_TASTE[item]).sum(axis=1)
    table = pd.DataFrame({"user": [f"u{one}" for one in user], "item": [f"i{one}" for one in item]})
    return table, truth + rng.normal(0, NOISE, rows), truth


TABLE, Y, _ = ratings(4000)
TEST, TEST_Y, TEST_TRUTH = ratings(4000, seed=2)


def fit(X=TABLE, y=Y, **options):
    return fk.FMRegressor(random_state=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def sampled():
    return fit()


def mixed_rows(rng, rows=200):
    """A user with an age, an item with tags, and a real number."""
    user, item = rng.integers(8, size=rows), rng.integers(6, size=rows)
    table = pd.DataFrame({"user": user, "age": user % 3, "item": item, "price": rng.normal(size=rows)})
    table["tags"] = [["a", "b", "c"][: one % 3 + 1] for one in item]
    encoder = fk.FeatureEncoder(sparse=["user", "age", "item"], buckets=2).fit(table)
    return encoder, encoder.entries(table)


@pytest.mark.slow
@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([0, 15]), st.booleans())
def test_a_sweep_draws_what_the_plain_sampler_does(seed, k, is_implicit):
    rng = np.random.default_rng(seed)
    encoder, entries = mixed_rows(rng)
    extras = (companions(entries, encoder, [0, 2]), [0, 2]) if is_implicit else ()
    design = Design(entries, encoder.n_features, *extras)
    families = design.with_companions
    as_families = Entries(families.starts, 0 * families.members, families.members, families.values)
    x = (entries.to_matrix(encoder.n_features) @ as_families.to_matrix(design.n_features)).toarray().astype(float)

    groups = rng.integers(2, size=design.n_features)
    chain = Chain(design, groups, k, 0.0, rng)
    chain.prior_means[:, : k + 1] = rng.normal(0, 0.1, (2, k + 1))
    chain.prior_precisions[:, : k + 1] = rng.uniform(5, 20, (2, k + 1))
    targets, precisions = rng.normal(size=len(x)), rng.uniform(0, 2, len(x))
    noise, expected = (
        rng.standard_normal(chain.parameters.shape, np.float32),
        chain.parameters[:, : k + 1].astype(float),
    )
    for feature in np.concatenate([side.features for side in design.sides]):
        expected[feature] = plain.draw_feature(
            x,
            targets,
            precisions,
            expected,
            feature=feature,
            prior_mean=chain.prior_means[groups[feature], : k + 1],
            prior_precision=chain.prior_precisions[groups[feature], : k + 1],
            noise=noise[feature, : k + 1],
        )

    chain.draw_features(targets - chain.scores(), precisions, noise)
    np.testing.assert_allclose(chain.parameters[:, : k + 1], expected, atol=2e-3)
    folded = plain.scores(entries.to_matrix(encoder.n_features).toarray(), chain.sample().astype(float))
    np.testing.assert_allclose(folded, plain.scores(x, expected), atol=1e-2)


def test_columns_that_depend_on_an_id_are_kept_once_for_each_id():
    encoder, entries = mixed_rows(np.random.default_rng(0))
    design = Design(entries, encoder.n_features)
    columns = [set(encoder.features()["column"][side.features]) for side in design.sides]
    assert columns == [{"user", "age"}, {"item", "tags"}, {"price"}]
    assert [side.n_ids for side in design.sides] == [8, 6, 200]


@pytest.mark.parametrize(("weight", "score"), [(1, 0.01), (1, 3), (4, -1)])
def test_polya_gamma_draws_have_the_known_mean_and_variance(weight, score):
    weights, scores = (np.full(100_000, number, np.float32) for number in (weight, score))
    draws = polya_gamma(weights, scores, np.random.default_rng(0))
    assert draws.mean() == pytest.approx(weight * np.tanh(score / 2) / (2 * score), rel=0.01)
    variance = weight * (np.sinh(score) - score) / (4 * score**3 * np.cosh(score / 2) ** 2)
    assert draws.var() == pytest.approx(variance, rel=0.04)


def test_the_cut_keeps_the_mean_of_the_samples():
    rng = np.random.default_rng(0)
    basis, average = rng.normal(size=(50, 5)), Average(np.arange(1, 51), factors=6, k=2)
    samples = [np.column_stack([rng.normal(size=50), basis @ rng.normal(size=(5, 2))]) for _ in range(40)]
    for sample in samples:
        average.add(1.0, sample)
    bias, linear, vectors = Average.as_one([average])
    x = rng.normal(size=(9, 50))
    expected = np.mean([plain.scores(x, sample) for sample in samples], axis=0)
    assert bias == 1 and vectors.shape == (50, 6)
    np.testing.assert_allclose(plain.scores(x, np.column_stack([linear, vectors])), expected, rtol=1e-3, atol=1e-2)


@pytest.mark.slow
def test_it_recovers_the_planted_weights_and_noise(sampled):
    assert sampled.chosen_["solver"] == "gibbs"
    assert (
        root_mean_squared_error(TEST_TRUTH, sampled.predict(TEST)) < 0.45 * NOISE
    )  # the 540 planted numbers alone leave 0.37
    assert sampled.predict(TEST, return_std=True)[1].mean() == pytest.approx(NOISE, rel=0.12)

    additive = 3 + USER_BIAS[TABLE["user"].str[1:].astype(int)] + np.random.default_rng(0).normal(0, NOISE, len(TABLE))
    users = pd.DataFrame({"user": [f"u{one}" for one in range(120)], "item": "i0"})
    weights = fk.explain(fit(y=additive, model="lr"), users)["user"]
    assert (weights - USER_BIAS).std() == pytest.approx(NOISE / np.sqrt(len(TABLE) / 120), rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "unit"), [(600, 1), (4000, 1000)])
def test_ninety_percent_intervals_cover_about_ninety_percent(rows, unit):
    means, stddevs = fit(TABLE[:rows], unit * Y[:rows]).predict(TEST, return_std=True)
    assert (abs(means - unit * TEST_Y) < 1.645 * stddevs).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1000, 20_000])
def test_labels_without_any_noise_are_fitted_exactly(rows):
    a, b = np.random.default_rng(0).integers(4, size=(2, rows))
    table, y = pd.DataFrame({"a": a, "b": b}).map("v{}".format), 2.0 * (a % 2 == b % 2) + a
    model = fk.FMRegressor(solver="gibbs", linear_share=0, random_state=0).fit(table, y)
    np.testing.assert_allclose(model.predict(table), y, atol=0.01)


def test_it_is_less_sure_of_a_new_user(sampled):
    known, new = (sampled.predict(TEST.assign(user=user), return_std=True)[1].mean() for user in ("u1", "new"))
    assert new > 1.3 * known


@pytest.mark.slow
def test_a_row_of_more_weight_counts_as_more_precise():
    is_noisy = np.arange(len(Y)) % 2 == 0
    y = Y + is_noisy * np.random.default_rng(0).normal(0, 2, len(Y))
    models = [
        fk.FMRegressor(solver="gibbs", random_state=0).fit(TABLE, y, w) for w in (None, np.where(is_noisy, 1, 17))
    ]
    even, weighted = (root_mean_squared_error(TEST_TRUTH, model.predict(TEST)) for model in models)
    assert weighted < 0.7 * even


@pytest.mark.slow
def test_a_seed_gives_the_same_bits_on_any_number_of_cores_and_from_the_chosen_settings(sampled):
    for again in (fit(threads=1), fit(**sampled.chosen_)):
        np.testing.assert_array_equal(again.predict(TEST, return_std=True), sampled.predict(TEST, return_std=True))


@pytest.mark.slow
def test_the_result_is_an_ordinary_model_whose_posterior_samples_survive_saving(sampled, tmp_path):
    rows, (means, stddevs) = TEST[:20], sampled.predict(TEST[:20], return_std=True)
    sampled.save(tmp_path / "first.keras")
    fk.load(tmp_path / "first.keras").save(tmp_path / "second.keras")
    loaded = fk.load(tmp_path / "second.keras")
    np.testing.assert_allclose(np.hstack(loaded.predict(rows, return_std=True)).T, [means, stddevs], atol=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(sampled)).predict(rows, return_std=True)[1], stddevs)
    loaded.export(tmp_path / "1")
    np.testing.assert_allclose(serve(tmp_path / "1", rows), means, atol=1e-4)
    np.testing.assert_allclose(fk.explain(sampled, rows).sum(axis=1), means, atol=1e-4)
    best = fk.Retriever(sampled, TABLE[["item"]].drop_duplicates(), "item").recommend(rows[["user"]], k=1)
    np.testing.assert_allclose(best["score"], loaded.predict(rows.assign(item=best["item"]))[:, 0], atol=1e-4)


def test_it_trains_on_with_new_ids_and_then_has_no_spread(sampled):
    more, y, _ = ratings(2000, seed=3)
    is_new = (more["user"] == "u5").to_numpy()
    updated = copy.deepcopy(sampled).partial_fit(more.assign(user=more["user"].mask(is_new, "new")), y + 2 * is_new)
    before, after = (root_mean_squared_error(TEST_TRUTH, model.predict(TEST)) for model in (sampled, updated))
    assert after < before + 0.02
    assert 1.2 < updated.predict(TEST.assign(user="new")).mean() - (3 + USER_BIAS[5]) < 2.2  # its prior holds it back
    with pytest.raises(fk.InputError, match="not trained further"):
        updated.predict(TEST, return_std=True)


@pytest.mark.slow
def test_implicit_learns_from_which_items_a_user_rated():
    """A user's few ratings are noisy, but their taste also shows in what they chose to rate."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(1000), 5)
    item = 2 * rng.integers(20, size=len(user)) + user % 2
    table, truth = pd.DataFrame({"u": user, "i": item}).astype(str), np.where(user % 2, 1.0, -1.0)
    asked = table.assign(i="new")
    y = truth + rng.normal(0, 2, len(user))
    models = [fit(table, y, sparse=["u", "i"], implicit=pair) for pair in (None, ("u", "i"))]
    without, with_implicit = (root_mean_squared_error(truth, model.predict(asked)) for model in models)
    assert with_implicit < 0.8 * without and models[1].roles_.equals(models[0].roles_)


@pytest.mark.parametrize(
    "options",
    [
        {"l2": 0.01},
        {"epochs": 3},
        {"learning_rate": 0.1},
        {"use_linear": False},
        {"solver": "adagrad"},
        {"model": "ffm"},
    ],
)
def test_settings_of_adagrad_keep_adagrad_which_has_no_spread(options):
    model = fit(TABLE[:100], Y[:100], **options)
    assert model.chosen_["solver"] == "adagrad"
    with pytest.raises(fk.InputError, match="solver 'gibbs'"):
        model.predict(TABLE, return_std=True)


def test_real_numbers_a_time_and_uneven_weights_keep_adagrad():
    rng, rows, y = np.random.default_rng(0), TABLE[:400], Y[:400]
    assert fit(rows, y).chosen_["solver"] == "gibbs"
    models = [
        fit(rows.assign(price=rng.random(400)), y),
        fit(rows.assign(day=np.arange(400) // 40), y, time="day"),
        fk.FMRegressor().fit(rows, y, rng.lognormal(0, 2, 400)),
    ]
    assert {model.chosen_["solver"] for model in models} == {"adagrad"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "gibbs", "l2": 0.1}, "l2, which only"),
        ({"solver": "gibbs", "model": "ffm"}, "for lr and fm"),
        ({"solver": "mcmc"}, "solver must be"),
        ({"implicit": ("user", "item"), "solver": "adagrad"}, "implicit needs"),
        ({"implicit": ("user", "movie")}, "'movie'"),
        ({"implicit": "user"}, "two columns"),
    ],
)
def test_what_the_sampler_cannot_do_is_refused(options, message):
    with pytest.raises(fk.InputError, match=message):
        fit(TABLE[:100], Y[:100], **options)


def test_two_classes_can_be_sampled():
    table, y = planted(1000)
    model = fk.FMClassifier(solver="gibbs", random_state=0).fit(table[:800], y[:800])
    assert log_loss(y[800:], model.predict_proba(table[800:])) < 0.1


@pytest.mark.slow
def test_the_command_samples_resumes_after_a_kill_and_gives_standard_deviations(cli, monkeypatch):
    TABLE[:1000].assign(rating=Y[:1000]).to_csv("f.csv", index=False)
    printed = cli("train", "f.csv", "--implicit", "user,item")
    expected = cli("predict", "model.keras", "f.csv", "--std")
    assert "for a linear model" in printed and expected.startswith("prediction,prediction_std\n")

    (settings_line,) = [line for line in printed.splitlines() if line.startswith("settings: ")]
    command, train = ["train", "f.csv", "--json", *shlex.split(settings_line)[1:]], GibbsEngine.train

    def killed(engine, *arguments):
        if engine.steps == 70:
            raise OSError("killed")
        return train(engine, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(GibbsEngine, "train", killed)
        patch.setattr(checkpoint.Checkpoint, "is_due", lambda *_, **__: True)
        cli(*command, status=2)
    assert json.loads(cli(*command))["epochs"][0]["seconds"] is None
    assert cli("predict", "model.keras", "f.csv", "--std") == expected


@pytest.mark.slow
def test_sampling_and_recommending_import_no_tensorflow():
    python(
        "import sys, fm_keras as fk\n"
        "log = fk.datasets.load_ratings()\n"
        "fk.FMRegressor(solver='gibbs').fit(log, 'rating').predict(log, return_std=True)\n"
        "fk.Recommender().fit(log).recommend(log['user'])\n"
        "assert not {'tensorflow', 'keras', 'faiss'} & set(sys.modules)"
    )
