"""A `Retriever` gives the model's own predictions, whichever sides the model's crosses lie on."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from serving_tools import serve

import fm_keras as fk
from fm_keras.retrieval import index as approximate
from fm_keras.retrieval import ranking, vectors

must_not_warn = pytest.mark.filterwarnings("error:The vectors leave out")

ONE_SIDED = [("country", "device"), ("kind", "price:4")]
SPANNING = [
    ("country", "kind"),
    ("device", "kind"),
    ("user", "item"),
    ("age:4", "price"),
    ("country", "kind", "price:2"),
    ("kind", "device", "age:2", "price:4"),
]
CROSSES = {"one-sided": ONE_SIDED, "spanning": SPANNING, "both": SPANNING[:3] + ONE_SIDED + SPANNING[3:]}


def made_up_log(rows=6000):
    """Users, items, a log of their pairs, and each pair's score, which has both cells and vectors."""
    rng = np.random.default_rng(0)
    country, device, kind = rng.integers(4, size=30), rng.integers(3, size=30), rng.integers(5, size=40)
    users = pd.DataFrame({"user": [f"u{i}" for i in range(30)], "age": rng.uniform(18, 80, 30)})
    users = users.assign(country=[f"c{i}" for i in country], device=[f"d{i}" for i in device])
    items = pd.DataFrame({"item": [f"i{i}" for i in range(40)], "price": rng.uniform(1, 99, 40)})
    items = items.assign(kind=[f"k{i}" for i in kind])
    user, item = rng.integers(30, size=rows), rng.integers(40, size=rows)
    log = pd.concat([users.take(user).reset_index(drop=True), items.take(item).reset_index(drop=True)], axis=1)
    scores = rng.normal(size=(4, 5))[country[user], kind[item]] + rng.normal(size=(4, 3))[country[user], device[user]]
    scores += rng.normal(size=30)[user] * rng.normal(size=40)[item] + ((log["age"] > 50) & (log["price"] > 50))
    return users, items, log, scores.to_numpy()


KNOWN_USERS, KNOWN_ITEMS, LOG, SCORES = made_up_log()
CLICKS = (np.random.default_rng(1).random(len(LOG)) < expit(SCORES)).astype(int)
NEW_USERS = {"user": ["new", "u1", None], "age": [30, np.nan, 500], "country": ["c1", "new", None], "device": "d0"}
NEW_ITEMS = {"item": ["new", "odd", "bare"], "price": [20, 1e4, np.nan], "kind": ["k1", "new", None]}
USERS = pd.concat([KNOWN_USERS[:12], pd.DataFrame(NEW_USERS)], ignore_index=True)
ITEMS = pd.concat([KNOWN_ITEMS, pd.DataFrame(NEW_ITEMS)], ignore_index=True)


def with_vectors(estimator):
    """The Keras model, with random vectors, since the fit may have dropped its own."""
    model = estimator.model_
    weights = model.get_weights()
    weights[2] = np.random.default_rng(0).normal(0, 0.1, weights[2].shape)
    model.set_weights(weights)
    model.state.chosen = model.state.chosen | {"linear_share": 0.0}
    return model


def fitted(crosses, name="fm"):
    return with_vectors(fk.FMClassifier(name, factors=4, crosses=crosses, random_state=0).fit(LOG, CLICKS))


@pytest.fixture(scope="module")
def model():
    return fitted(CROSSES["both"])


@pytest.fixture(scope="module")
def one_sided():
    return fitted(ONE_SIDED)


def all_predictions(model, users=USERS, items=ITEMS):
    predict = (lambda rows: model.predict_proba(rows)[:, 1]) if hasattr(model, "predict_proba") else model.predict
    return predict(users.merge(items, how="cross")).reshape(len(users), len(items))


def assert_exact(retriever, model, k=None, exclude=None):
    """Each score is the model's for that pair, and each list has the best scores that are not excluded."""
    expected, k = all_predictions(model), k or len(ITEMS)
    for query, left_out in enumerate(exclude or []):
        expected[query, ITEMS["item"].isin(left_out)] = -np.inf
    found = retriever.recommend(USERS, k, exclude)
    of_pairs = expected[found["query"], pd.Index(ITEMS["item"]).get_indexer(found["item"])]
    best = -np.sort(-expected)[:, :k]
    np.testing.assert_allclose(found["score"], of_pairs, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(found["score"], best[best > -np.inf], rtol=1e-5, atol=1e-6)
    assert found["rank"].tolist() == ((best > -np.inf).nonzero()[1] + 1).tolist()
    assert not found.duplicated(["query", "item"]).any()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sides"), [("fm", "one-sided"), ("fm", "spanning"), ("ffm", "both")])
@must_not_warn
def test_every_pair_has_the_models_score(name, sides):
    model = fitted(CROSSES[sides], name)
    assert (np.abs(model.cross_terms(model.encoder.entries(LOG))).max(axis=1) > 1e-3).all()
    assert_exact(fk.Retriever(model, ITEMS, "item"), model)


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (fk.FMClassifier("lr"), CLICKS),
        (fk.FMRegressor("fm", factors=4), 300 * SCORES + 5000),
        (fk.FMRegressor("fm", factors=4, loss="poisson"), np.random.default_rng(0).poisson(np.exp(SCORES / 3))),
    ],
    ids=["lr", "regression", "poisson"],
)
def test_estimators_of_every_link_stay_exact(estimator, labels):
    estimator.set_params(crosses=CROSSES["both"], random_state=0).fit(LOG, labels)
    assert_exact(fk.Retriever(estimator, ITEMS, "item"), estimator)


def test_a_default_model_is_exact_with_the_crosses_that_it_finds_and_after_an_update():
    estimator = fk.FMClassifier(random_state=0).fit(LOG[:5000], CLICKS[:5000])
    assert any(0 < len(set(columns) & set(ITEMS)) < len(columns) for columns in estimator.crosses_["columns"])
    before = copy.deepcopy(estimator)
    retriever = fk.Retriever(estimator, ITEMS, "item")
    assert_exact(retriever, estimator)
    estimator.partial_fit(LOG[5000:].replace({"item": {"i0": "new"}}), CLICKS[5000:])
    assert_exact(fk.Retriever(estimator, ITEMS, "item"), estimator)
    assert_exact(retriever, before)


@pytest.mark.parametrize("index", ["exact", "hnsw"])
@must_not_warn
def test_exclusions_hold_in_batches_of_any_size(index, model, monkeypatch):
    monkeypatch.setattr(ranking, "SCORES_PER_TILE", 100)
    monkeypatch.setattr(approximate, "PAIRS_PER_BATCH", 100)
    monkeypatch.setattr(vectors, "ROWS_PER_BATCH", 7)
    retriever = fk.Retriever(model, ITEMS, "item", index)
    assert retriever.recommend(USERS[:0]).empty
    best_first = ITEMS["item"].to_numpy()[np.argsort(-all_predictions(model))]
    assert_exact(retriever, model, 5, [list(best[: 4 * query]) for query, best in enumerate(best_first)])


@pytest.mark.parametrize("index", ["exact", "hnsw"])
@must_not_warn
def test_candidates_get_the_models_own_probabilities(index, model):
    retriever = fk.Retriever(model, ITEMS[:30], "item", index)
    retriever.recommend(USERS, candidates=["i1"])
    retriever.add(ITEMS[30:])
    expected, ids = pd.DataFrame(all_predictions(model), columns=ITEMS["item"]), ITEMS["item"].tolist()
    shared, own = ids[::-2], [ids[query::3] for query in range(len(USERS))]
    for users, candidates, by_query in (
        (USERS.iloc[0].to_dict(), shared, [shared]),
        (USERS, shared, [shared] * len(USERS)),
        (USERS, own, own),
    ):
        found = retriever.recommend(users, 99, exclude=["bare"], candidates=candidates)
        for query, some in enumerate(by_query):
            listed, best = found[found["query"] == query], expected.loc[query, some].drop("bare", errors="ignore")
            assert sorted(listed["item"]) == sorted(best.index) and listed["score"].is_monotonic_decreasing
            np.testing.assert_allclose(listed["score"], best[listed["item"]], atol=1e-6)


def test_the_command_ranks_the_candidates_in_a_file(model, cli):
    model.save("model.keras")
    USERS[:2].to_csv("users.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    command = ["recommend", "model.keras", "--users", "users.csv", "--items", "items.csv", "--item-id", "item"]
    pairs = pd.DataFrame({"user": ["u1", "u0", "u1"], "item": ["i5", "i7", "i9"]})
    for candidates, expected in ((pairs, [{"i7"}, {"i5", "i9"}]), (pairs[["item"]], [{"i5", "i7", "i9"}] * 2)):
        candidates.to_csv("candidates.csv", index=False)
        cli(*command, "--candidates", "candidates.csv", "--out", "o")
        assert pd.read_csv("o").groupby("query")["item"].agg(set).tolist() == expected
    cli(*command, "--candidates", "candidates.csv", "--out", "candidates.csv", status=2)


@pytest.mark.parametrize("index", ["exact", "hnsw"])
def test_items_are_added_before_and_after_saving(index, model, tmp_path):
    retriever = fk.Retriever(model, ITEMS[:10], "item", index)
    retriever.recommend(USERS)
    retriever.add(ITEMS[10:30])
    with pytest.raises(fk.InputError, match="already in the index"):
        retriever.add(ITEMS[29:])
    retriever.save(tmp_path / "items.index")
    model.save(tmp_path / "model.keras")
    loaded = fk.Retriever.load(tmp_path / "items.index", fk.load(tmp_path / "model.keras"))
    for one in (retriever, loaded):
        one.add(ITEMS[30:])
        assert_exact(one, model)


def test_an_index_refuses_a_model_that_differs_only_in_its_cells(model, tmp_path):
    fk.Retriever(model, ITEMS, "item").save(tmp_path / "items.index")
    model.save(tmp_path / "model.keras")
    other = fk.load(tmp_path / "model.keras")
    other.set_cells(replace(other.state.cells, weights=2 * other.state.cells.weights))
    with pytest.raises(fk.InputError, match="different model"):
        fk.Retriever.load(tmp_path / "items.index", other)


@pytest.mark.parametrize("index", ["ivf", "hnsw"])
@must_not_warn
def test_an_approximate_index_scores_its_finds_again_and_says_if_it_misses_many(index, model, monkeypatch):
    rng = np.random.default_rng(0)
    many = pd.DataFrame({"item": rng.choice(KNOWN_ITEMS["item"], 2400), "price": rng.uniform(1, 99, 2400)})
    many = many.assign(kind=rng.choice(KNOWN_ITEMS["kind"], 2400), number=range(2400))
    expected = all_predictions(model, items=many)
    monkeypatch.setattr(approximate, "FEWEST_FINDS", 2300)
    found = fk.Retriever(model, many, "number", index).recommend(USERS)
    np.testing.assert_allclose(found["score"], expected[found["query"], found["item"]], atol=1e-6)
    assert np.isclose(found["score"], -np.sort(-expected)[:, :10].ravel(), atol=1e-6).mean() > 0.8

    monkeypatch.setattr(approximate, "FEWEST_FINDS", 1)
    retriever = fk.Retriever(model, many, "number", index)
    with pytest.warns(fk.DataWarning, match=r"found only \d+% .* index='exact'.* crosses=False"):
        found = retriever.recommend(USERS)
    np.testing.assert_allclose(found["score"], expected[found["query"], found["item"]], atol=1e-6)
    assert retriever.recommend(USERS).equals(found)  # It warns only once.


@pytest.mark.slow
@must_not_warn
def test_plain_vectors_hold_the_crosses_of_one_side(one_sided, tmp_path):
    retriever = fk.Retriever(one_sided, ITEMS, "item")
    queries, predictions = retriever.query_vectors(USERS), all_predictions(one_sided).astype(float)
    rest = np.log(predictions / (1 - predictions)) - queries @ retriever.item_vectors.T
    assert np.ptp(rest, axis=1).max() < 1e-4
    retriever.export(tmp_path / "1")
    np.testing.assert_allclose(serve(tmp_path / "1", USERS, "query"), queries, atol=1e-5)
    assert len(retriever.similar("i1", 3)) == 3 and len(fk.embeddings(one_sided, "user"))


def test_plain_vectors_come_with_a_warning_if_they_leave_crosses_out(model):
    retriever = fk.Retriever(model, ITEMS, "item")
    for call in (lambda: retriever.query_vectors(USERS), lambda: retriever.similar("i1")):
        with pytest.warns(
            fk.DataWarning, match="country × kind, device × kind, user × item and 3 more.* crosses=False"
        ):
            call()
    with pytest.warns(fk.DataWarning, match="crosses user × item, so .* crosses=False"):
        fk.embeddings(model, "user")


@must_not_warn
def test_average_pooling_leaves_the_crosses_out_as_asked(model):
    retriever = fk.Retriever(model, ITEMS, "item", pooling="average")
    products = retriever.query_vectors(USERS) @ retriever.item_vectors.T
    np.testing.assert_allclose(retriever.recommend(USERS, 1)["score"], products.max(axis=1), atol=1e-6)


def test_vectors_that_the_fit_dropped_come_with_a_warning():
    noise = np.random.default_rng(0).integers(2, size=1000)
    estimator = fk.FMClassifier("fm", factors=4, random_state=0).fit(LOG[:1000], noise)
    for call in (lambda: fk.Retriever(estimator, ITEMS, "item").similar("i1"), lambda: fk.embeddings(estimator)):
        with pytest.warns(fk.DataWarning, match="dropped this model's vectors"):
            call()


@pytest.mark.slow
def test_the_commands_recommend_exactly_and_warn_of_the_query_signature(model, cli):
    model.save("model.keras")
    USERS.to_csv("users.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    cli("recommend", "model.keras", "--users", "users.csv", "--items", "items.csv", "--item-id", "item", "--out", "o")
    np.testing.assert_allclose(pd.read_csv("o")["score"], -np.sort(-all_predictions(model))[:, :10].ravel(), atol=1e-5)
    cli("export", "model.keras", "serving", "--item-columns", "item,price,kind")
    assert "'query' again with 'serving_default'" in cli.stderr and "--no-crosses" in cli.stderr
