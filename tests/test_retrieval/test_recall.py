import numpy as np
import pandas as pd
import pytest
from conftest import randomize
from scipy.special import logit

import fm_keras as fk

ITEM_COLUMNS, USER_COLUMNS = ["ad", "ad_type", "tags", "price"], ["user", "country", "day"]
EXACT = {
    "lr": fk.LR,
    "fm": fk.FM,
    "ffm": fk.FFM,
    "grouped": lambda encoder, **o: fk.FFM(
        encoder, field_groups={"mixed": ["user", "ad"], "item": ["tags", "price"]}, **o
    ),
    "bilinear": fk.BilinearFFM,
    "fwfm": fk.FwFM,
    "fmfm": fk.FmFM,
}


@pytest.fixture(scope="module")
def world(ads):
    """Item columns lie among the user's, so that either side is the left of some pair."""
    encoder = fk.FeatureEncoder().fit(ads[["user", "ad", "country", "tags", "day", "price", "ad_type"]])
    return encoder, ads[USER_COLUMNS][:8], ads[ITEM_COLUMNS].drop_duplicates("ad")


@pytest.fixture(scope="module")
def retriever(world):
    return fk.Retriever(randomize(fk.FM(world[0]), spread=0.1), world[2], "ad")


def set_weights(model, bias=0.0, **by_value):
    """Each keyword is a value with its linear weight and its one-factor vector."""
    pairs = np.array([by_value.get(value, (0, 0)) for value in model.encoder.features()["value"]], "float32")
    model.set_weights([pairs[:, :1], np.array([bias]), pairs[:, 1:], *model.get_weights()[3:]])
    return model


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
def test_ranks_and_scores_equal_brute_force(name, world):
    encoder, users, items = world
    model = randomize(EXACT[name](encoder, task="regression" if name == "fwfm" else "binary"), spread=0.1)
    if model.network.scale:
        model.network.scale.factor.assign(4)
    found = fk.Retriever(model, items, item_id="ad").recommend(users, k=5)
    everything = model.predict(users.merge(items, how="cross")).reshape(len(users), -1)
    assert list(found) == ["query", "item", "rank", "score"] and found["rank"].tolist() == [1, 2, 3, 4, 5] * len(users)
    assert found["item"].tolist() == items["ad"].to_numpy()[np.argsort(-everything)[:, :5]].ravel().tolist()
    np.testing.assert_allclose(found["score"], -np.sort(-everything)[:, :5].ravel(), atol=1e-5)


def test_average_pooling_ranks_in_reverse():
    user = pd.DataFrame({"user": ["u"]})
    items = pd.DataFrame({"id": list("ABC"), "parts": [["a"], ["b"], ["c", "d"]]})
    model = fk.FM(fk.FeatureEncoder(ignore=["id"]).fit(items.assign(user="u")), factors=1, task="regression")
    c = (0, 0.4 * 2**0.5)  # each of two tags has the value 1 / sqrt(2)
    set_weights(model, u=(0, 1), a=(0, 0.5), b=(1, 0.2), c=c, d=c)
    exact = fk.Retriever(model, items, "id").recommend(user)
    assert exact["item"].tolist() == list("BCA") and exact["score"].tolist() == pytest.approx([1.2, 0.96, 0.5])
    assert fk.Retriever(model, items, "id", pooling="average").recommend(user)["item"].tolist() == list("ACB")


@pytest.mark.parametrize("build", [fk.DeepFM, fk.AFM, fk.HOFM, fk.Poly2, fk.LSPLM])
def test_other_models_are_refused_with_the_reason(build, world):
    with pytest.raises(fk.InputError, match="no dot product"):
        fk.Retriever(build(world[0]), world[2], "ad")


def test_every_form_of_exclude(retriever, world):
    users = world[1]
    best = retriever.recommend(users, 60)
    seen, expected = best.query("rank <= 40"), best.query("40 < rank <= 43")["item"].tolist()
    history = pd.DataFrame({"user": users["user"].to_numpy()[seen["query"]], "ad": seen["item"]})
    lists = seen.groupby("query")["item"].agg(list)
    for exclude in (seen, history, lists.tolist(), lists.to_dict()):
        assert retriever.recommend(users, 3, exclude)["item"].tolist() == expected
    assert set(retriever.recommend(users, 5, exclude=world[2]["ad"][1:])["item"]) == {world[2]["ad"].iloc[0]}
    with pytest.raises(fk.InputError, match="user_id"):
        retriever.recommend(users, 3, history.assign(day="Weekday"))


def test_new_items_similar_items_and_saving(retriever, world, tmp_path):
    _, users, items = world
    retriever.save(tmp_path / "ads.index")
    retriever.model.save(tmp_path / "model.keras")
    loaded = fk.Retriever.load(tmp_path / "ads.index", fk.load(tmp_path / "model.keras"))
    pd.testing.assert_frame_equal(loaded.recommend(users), retriever.recommend(users))

    new = pd.DataFrame({"ad": ["new", "twin"], "ad_type": "Game", "tags": "sale|video", "price": 9.5})
    loaded.add(new)
    score = loaded.recommend(users[:1], 99).query("item == 'new'")["score"].item()
    assert score == pytest.approx(retriever.model.predict(users[:1].merge(new[:1], how="cross")).item(), abs=1e-6)
    assert loaded.similar("new", 1)[["item", "score"]].to_numpy().tolist() == [["twin", pytest.approx(1)]]
    with pytest.raises(fk.InputError, match="already in the index"):
        loaded.add(new)
    with pytest.raises(fk.InputError, match="different model"):
        fk.Retriever.load(tmp_path / "ads.index", fk.FM(world[0]))
    loaded.model.fit(users.merge(items, how="cross"), np.arange(480) % 2, verbose=0)
    with pytest.raises(fk.InputError, match="trained after"):
        loaded.recommend(users)


@pytest.mark.parametrize("index", ["ivf", "hnsw"])
def test_approximate_indexes_find_nearly_all(index):
    users, items = pd.DataFrame({"user": [f"u{i}" for i in range(50)]}), pd.DataFrame({"item": np.arange(4000)})
    encoder = fk.FeatureEncoder(sparse=["item"], min_count=1).fit(items.assign(user=np.tile(users["user"], 80)))
    model = randomize(fk.FM(encoder, factors=4))
    found, exact = (fk.Retriever(model, items, "item", kind).recommend(users) for kind in (index, "exact"))
    assert fk.ranking_metrics(found, users, exact)["recall@10"] > 0.95


def test_negatives_are_never_positives():
    positives, items = (
        pd.DataFrame({"user": ["u1", "u1", "u2"], "item": ["i1", "i2", "i1"]}),
        pd.DataFrame({"item": ["i1", "i2", "i3"]}),
    )
    table, labels = fk.sample_negatives(positives, items, "user", "item", negatives=50, seed=0)
    assert set(map(tuple, table[labels == 0].to_numpy())) == {("u1", "i3"), ("u2", "i2"), ("u2", "i3")}
    assert table[labels == 1].equals(positives)
    model = fk.fit_positives(positives, items, "user", "item", seed=0)
    assert fk.Retriever(model, items, "item").recommend(positives[["user"]][:1], exclude=positives)[
        "item"
    ].tolist() == ["i3"]


@pytest.mark.parametrize("factors", [2, 128])
def test_positives_alone_reveal_two_tastes(factors):
    rng = np.random.default_rng(0)
    user = rng.integers(60, size=900)
    log = pd.DataFrame({"user": user, "item": 2 * rng.integers(15, size=900) + user % 2}).drop_duplicates()
    train, test, items, users = (
        log[:-100],
        log[-100:],
        pd.DataFrame({"item": range(30)}),
        pd.DataFrame({"user": range(60)}),
    )
    found = fk.Retriever(
        fk.fit_positives(train, items, "user", "item", factors=factors, seed=0), items, "item"
    ).recommend(users, 10, train)
    assert fk.ranking_metrics(found, users, test)["recall@10"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("factors", [8, 128])
def test_items_without_interactions_are_placed_by_their_topic_for_old_and_new_users(factors):
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"item": range(68), "topic": [f"t{i % 4}" for i in range(68)]})
    user = rng.integers(200, size=1200)
    log = pd.DataFrame({"user": user, "likes": user % 4, "item": 4 * rng.integers(15, size=1200) + user % 4})
    retriever = fk.Retriever(fk.fit_positives(log, items, "user", "item", factors=factors, seed=0), items, "item")
    for ids in (np.arange(40), np.arange(1000, 1040)):
        found = retriever.recommend(pd.DataFrame({"user": ids, "likes": ids % 4}), k=68)
        new_in_topic = found[(found["item"] >= 60) & (found["item"] % 4 == found["query"] % 4)]
        assert new_in_topic["rank"].max() <= 17  # the items of one topic


@pytest.mark.parametrize("unit", [1, 1e6])
def test_the_item_that_a_user_plays_most_ranks_first(unit):
    rng = np.random.default_rng(0)
    liked = np.array([rng.choice(30, 4, replace=False) for _ in range(60)])
    plays = np.tile([20, 1, 1, 2], 60) * unit
    log = pd.DataFrame({"user": np.repeat(range(60), 4), "item": liked.ravel(), "plays": plays})
    items = pd.DataFrame({"item": range(30)})
    model = fk.fit_positives(log, items, "user", "item", weight="plays", seed=0)
    assert model.encoder.field_names == ["user", "item"]
    best = fk.Retriever(model, items, "item").recommend(pd.DataFrame({"user": range(60)}), k=1)["item"]
    assert (best == liked[:, 0]).mean() > 0.9
    for fault in (-1, np.nan):
        with pytest.raises(fk.InputError, match=r"'plays'.*not a weight"):
            fk.fit_positives(log.assign(plays=fault), items, "user", "item", weight="plays")


def test_ranking_metrics_by_hand():
    found = pd.DataFrame({"query": [0, 0, 0, 1, 1], "item": list("abcab"), "rank": [1, 2, 3, 1, 2]})
    result = fk.ranking_metrics(found, pd.DataFrame({"user": [1, 2, 3]}), [["b", "c"], ["a"], []], k=2)
    second = 1 / np.log2(3)
    assert result == pytest.approx({"recall@2": 0.75, "ndcg@2": (second / (1 + second) + 1) / 2})


def test_a_column_gets_its_own_effect_and_half_of_each_pair():
    row = pd.DataFrame({"left": ["a"], "right": ["b"]})
    model = set_weights(fk.FM(fk.process_feat(row, [], ["left", "right"]), factors=1), 0.5, a=(1, 2), b=(2, 2))
    assert fk.explain(model, row).iloc[0].to_dict() == {"bias": 0.5, "left": 3, "right": 4}
    assert fk.explain(model, row, pairs=True).iloc[0].to_dict() == {
        "bias": 0.5,
        "left": 1,
        "right": 2,
        "left × right": 4,
    }


@pytest.mark.parametrize("build", [*EXACT.values(), fk.Poly2])
def test_contributions_equal_what_leaving_columns_out_shows(build, world, ads):
    model, rows = randomize(build(world[0]), spread=0.1), ads[100:130]
    parts, entries = fk.explain(model, rows, pairs=True), model.encoder.entries(rows)
    for table in (parts, fk.explain(model, rows)):
        np.testing.assert_allclose(table.sum(axis=1), logit(model.predict(rows)[:, 0]), atol=1e-4)

    def score(*fields):
        return model.score_entries(entries.where(np.isin(entries.fields, fields)))

    np.testing.assert_allclose(parts["tags"], score(3) - score(), atol=1e-5)
    np.testing.assert_allclose(parts["tags × price"], score(3, 5) - score(3) - score(5) + score(), atol=1e-5)


def test_deep_models_cannot_be_explained(world, ads):
    with pytest.raises(fk.InputError, match="not a sum"):
        fk.explain(fk.DeepFM(world[0]), ads)


def test_plots_show_the_numbers(world, ads):
    model = fk.FM(world[0], seed=0)
    history = model.fit(ads, ads["click"], epochs=3, validation_split=0.2, verbose=0)
    bars = [bar.get_width() for bar in fk.plots.prediction(model, ads).patches]
    assert sum(bars) == pytest.approx(fk.explain(model, ads[:1]).iloc[0, 1:].sum())
    assert fk.plots.pair_strength(model, ads).images[0].get_array()[0, 1] == pytest.approx(
        fk.explain(model, ads, True)["user × ad"].std(ddof=0)
    )
    assert fk.plots.learning_curve(history).lines[1].get_ydata().tolist() == history.history["val_loss"]
    assert np.mean(fk.plots.calibration(ads["click"], model.predict(ads)).lines[1].get_ydata()) == pytest.approx(
        ads["click"].mean()
    )


@pytest.mark.parametrize("option", [{"l2": 0.01}, {"learning_rate": 0.1}, {"use_linear": False}])
def test_an_option_that_the_softmax_cannot_honour_is_refused(option):
    log, items = pd.DataFrame({"user": [1, 1, 2], "item": [1, 2, 1]}), {"item": [1, 2, 3]}
    with pytest.raises(fk.InputError, match=f"no use for {next(iter(option))}.*negatives=16"):
        fk.fit_positives(log, items, "user", "item", **option)


def test_the_advice_on_options_works_and_none_is_no_option():
    log, items = pd.DataFrame({"user": [1, 1, 2], "item": [1, 2, 1]}), {"item": [1, 2, 3]}
    model = fk.fit_positives(log, items, "user", "item", negatives=16, epochs=1, l2=0.01)
    assert model.settings.penalty.l2 == 0.01
    usual, same = (fk.fit_positives(log, items, "user", "item", seed=0, **more) for more in ({}, {"l2": None}))
    np.testing.assert_array_equal(usual.predict(log, verbose=0), same.predict(log, verbose=0))
