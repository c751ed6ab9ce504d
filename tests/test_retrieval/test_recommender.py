"""`Recommender`, and the sampled softmax under it."""

import io
import json
import pickle
import pickletools
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st
from recall_tools import walks
from serving_tools import serve_in_c
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fm_keras as fk
from fm_keras.retrieval.interactions import Interactions
from fm_keras.solvers.lists import Lists
from fm_keras.solvers.softmax import plain
from fm_keras.solvers.softmax.examples import NextItemExamples, TokenOffsets, TwoTowerHyperparameters, UnorderedExamples
from fm_keras.solvers.softmax.solver import Softmax

ITEMS = pd.DataFrame({"item": range(68), "topic": [f"t{item % 4}" for item in range(68)]})  # the last 8 have no events
USERS = pd.DataFrame({"user": [f"u{user}" for user in range(200)], "likes": [f"t{user % 4}" for user in range(200)]})


def tastes(seed=0):
    """Each user keeps to one topic."""
    rng = np.random.default_rng(seed)
    user = rng.integers(200, size=1200)
    return pd.DataFrame({"user": USERS["user"][user].to_numpy(), "item": 4 * rng.integers(15, size=1200) + user % 4})


@pytest.fixture(scope="module")
def by_taste():
    return fk.Recommender(random_state=0).fit(tastes(), ITEMS, USERS)


@pytest.fixture(scope="module")
def in_order():
    return fk.Recommender(time="ts", random_state=0).fit(walks().query("ts < 7"))


def random_examples(rng, kind, **queries):
    users, items, times = rng.integers(6, size=60), rng.integers(12, size=60), rng.integers(5, size=60)
    events = Interactions(users, items, times * (kind is NextItemExamples), rng.uniform(1, 3, 60)).tidied()[0]
    examples = kind(
        events.as_log(6, kind is NextItemExamples), TokenOffsets(12, 24, 36), TwoTowerHyperparameters(**queries), None
    )
    return events, examples.batch(np.arange(len(examples)), rng)


@settings(max_examples=4)
@given(st.integers(0, 10**6), st.sampled_from([NextItemExamples, UnorderedExamples]))
def test_a_step_follows_the_gradient_of_the_plain_loss(seed, kind):
    rng = np.random.default_rng(seed)
    _, batch = random_examples(rng, kind, length=3, decay=0.8, targets=2, has_users=True, dropout=0.2)
    batch = batch._replace(stands_for=rng.uniform(1, 3, len(batch.negatives)).astype(np.float32))
    features = scipy.sparse.csr_array(
        rng.normal(size=(42, 10)) * (rng.random((42, 10)) < 0.3) + np.eye(10)[np.arange(42) % 10]
    )
    table, direction = rng.normal(size=(2, 10, 64))
    lists, accumulators = Lists.of(features.indptr, features.indices, features.data), np.full(10, 1e12, np.float32)
    solver = Softmax(lists, table.astype(np.float32), accumulators, temperature=0.5)

    assert solver.step(batch, rate=1e4) == pytest.approx(plain.loss(features @ table, batch, 0.5), rel=1e-4)
    above, below = (plain.loss(features @ (table + step * direction), batch, 0.5) for step in (1e-5, -1e-5))
    gradient = (table - solver.table) * 100
    assert (gradient * direction).sum() == pytest.approx((above - below) / 2e-5, rel=1e-2, abs=1e-2)


@given(st.integers(0, 10**6))
def test_no_query_holds_its_own_target_or_a_later_event(seed):
    _, batch = random_examples(np.random.default_rng(seed), UnorderedExamples, length=20, targets=3)
    for tokens, weights, targets, target_weights in zip(*batch[:4], strict=True):
        assert not set(tokens[weights > 0] - 12) & set(targets[target_weights > 0])

    events, batch = random_examples(np.random.default_rng(seed), NextItemExamples, length=60)
    pasts = [
        events.items[(events.users == user) & (events.timestamps < time)]
        for user, time in zip(events.users, events.timestamps, strict=True)
    ]
    found = [(tokens[:-1][weights[:-1] > 0] - 12).tolist() for tokens, weights in zip(*batch[:2], strict=True)]
    assert found == [past[::-1].tolist() for past in pasts if len(past)]


def test_with_times_it_learns_what_comes_next_and_reports_beside_popularity(in_order):
    report = in_order.evaluate(walks().query("ts == 7"), k=1)
    assert list(report) == ["recall@1", "ndcg@1", "coverage@1"]
    assert report["recall@1"]["model"] > 0.95 and report["recall@1"]["popularity"] < 0.1
    assert in_order.held_out_["model"] > 3 * in_order.held_out_["popularity"]


def test_a_new_user_is_served_from_their_events_in_the_order_of_time(in_order):
    history = pd.DataFrame({"user": "new", "item": ["12", "10", "11"], "ts": [9, 7, 8]})
    found = in_order.recommend(["new"], k=60, history=history)
    assert list(found) == ["user", "item", "rank", "score"] and found["item"][0] == 13
    assert found["rank"].tolist() == list(range(1, 48)) and not found["item"].isin([10, 11, 12]).any()


def test_a_visitor_of_whom_nothing_is_known_gets_what_is_popular(by_taste):
    counts = tastes()["item"].value_counts()
    found = by_taste.recommend(["stranger", None], k=5)
    assert found["item"][:5].tolist() == found["item"][5:].tolist() and counts[found["item"]].min() >= counts.iloc[6]


def test_lists_leave_out_what_was_seen_and_keep_to_what_is_allowed(by_taste):
    log, found = tastes(), by_taste.recommend(USERS["user"], k=3)
    assert found.merge(log).empty and (found["item"] % 4 == found["user"].str[1:].astype(int) % 4).mean() > 0.98
    assert not by_taste.recommend(USERS["user"], k=3, keep_seen=True).merge(log).empty
    assert set(by_taste.recommend(["u0", "u0"], k=9, allowed=[1, "2", 3.0])["item"]) == {1, 2, 3}
    assert by_taste.recommend([]).empty and by_taste.recommend("u0", allowed=[]).empty
    with pytest.warns(fk.DataWarning, match="allowed items are not known"):
        by_taste.recommend("u0", allowed=[1, 999])


def test_new_items_and_new_users_are_placed_by_their_side_features(by_taste):
    users = pd.DataFrame({"user": list("abcd"), "likes": ["t0", "t1", "t2", "t3"]})
    found = by_taste.recommend(users["user"], k=17, users=users)
    assert found.groupby("user")["item"].agg(set).tolist() == [set(range(topic, 68, 4)) for topic in range(4)]
    assert (by_taste.similar([0, 61], k=5)["item"] % 4).tolist() == [0] * 5 + [1] * 5


def test_goods_that_are_bought_again_can_be_listed_again():
    user, day = np.divmod(np.arange(3000), 10)
    log = pd.DataFrame({"user": user, "item": user % 40, "day": day})
    recommender = fk.Recommender(time="day", random_state=0).fit(log)
    assert recommender.chosen_["repeats"]
    assert recommender.recommend(range(40), k=1, keep_seen=True)["item"].tolist() == list(range(40))


def test_an_item_with_more_weight_ranks_higher_and_weight_zero_is_no_event():
    user, item = np.divmod(np.arange(800), 8)
    log = pd.DataFrame({"user": user, "item": item + 8 * (user % 2), "plays": np.array([1, 1, 1, 9, 1, 1, 1, 0])[item]})
    recommender = fk.Recommender(weight="plays", random_state=0).fit(log)
    found = recommender.recommend("new", k=99, history=[{"user": "new", "item": 0}])["item"].tolist()
    assert found[0] == 3 and not {7, 15} & set(found)


def test_the_next_day_teaches_new_items_and_keeps_the_old(in_order, tmp_path):
    in_order.save(tmp_path / "rec.keras")
    day = walks(first_item=100, seed=1).eval("user = user + 1000")
    updated = fk.load(tmp_path / "rec.keras").partial_fit(day.query("ts < 7"))
    for log in (day, walks()):
        assert updated.evaluate(log.query("ts == 7"), k=3)["recall@3"]["model"] > 0.9


def test_an_item_can_be_added_without_events_and_moves_no_other(by_taste, tmp_path):
    by_taste.save(tmp_path / "rec")
    grown = fk.load(tmp_path / "rec").partial_fit(items=pd.DataFrame({"item": [70, 71], "topic": ["t2", "fresh"]}))
    assert grown.similar(70, k=1)["item"].item() % 4 == 2
    pd.testing.assert_frame_equal(grown.recommend("u1", allowed=ITEMS), by_taste.recommend("u1"))


def test_a_seed_gives_the_same_bits_on_any_number_of_cores_and_after_saving(in_order, tmp_path):
    fk.Recommender(time="ts", random_state=0, threads=1).fit(walks().query("ts < 7")).save(tmp_path / "rec.keras")
    found = fk.load(tmp_path / "rec.keras").recommend(range(50))
    pd.testing.assert_frame_equal(found, in_order.recommend(range(50)), check_exact=True)
    (tmp_path / "cut.keras").write_bytes((tmp_path / "rec.keras").read_bytes()[:-500])
    with pytest.raises(fk.InputError, match="damaged"):
        fk.load(tmp_path / "cut.keras")


@pytest.mark.slow
def test_the_export_lists_the_same_items_from_a_raw_history(in_order, by_taste, request, tmp_path):
    histories = [[10, 11, 12], [], [3, "unknown", 3, 40], list(range(48))]
    inputs = {"history": ["|".join(map(str, history)) for history in histories], "likes": ["t1", "t2", "", "t0"]}
    events = [
        {"user": user, "item": item, "ts": ts} for user, some in enumerate(histories) for ts, item in enumerate(some)
    ]
    events, names = pd.DataFrame(events).eval("user = user + 9000"), range(9000, 9004)
    for number, recommender in enumerate((by_taste, in_order)):
        folder, own = tmp_path / str(number), {"history": inputs["history"]} if number else inputs
        recommender.export(folder, k=4)
        loaded = tf.saved_model.load(str(folder))
        served = loaded.signatures["serving_default"](**{name: tf.constant(values) for name, values in own.items()})
        users = None if number else pd.DataFrame({"user": names, "likes": inputs["likes"]})
        expected, is_item = recommender.recommend(names, 4, events, users=users), served["items"].numpy() != b""
        np.testing.assert_allclose(served["scores"].numpy()[is_item], expected["score"], atol=1e-5)
        assert served["items"].numpy()[0].astype(int).tolist() == expected["item"][:4].tolist()

    loader = request.getfixturevalue("loader")  # only now, so that the checks above also run without a C compiler
    for output in ("scores", "items"):
        in_c = serve_in_c(loader, folder, {"history": inputs["history"][:1]}, output=output)
        np.testing.assert_allclose(in_c, served[output].numpy()[0].astype(float), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"user": "who"}, {}, "no column 'who'"),
        ({"item": "user"}, {}, "different columns"),
        ({}, {"item": [1, None, 2]}, "Row 1, column 'item'.*not an id"),
        ({"time": "ts"}, {"ts": ["2024-01-01", "soon", "2024-01-02"]}, "Row 1, column 'ts'"),
        ({"weight": "n"}, {"n": [1, -1, 1]}, "not a weight"),
        ({"weight": "n"}, {"n": 0}, "no events"),
        ({}, {"user": [1, 2, 3]}, "No user has two events"),
    ],
)
def test_bad_interactions_are_refused_with_the_cause(options, change, message):
    with pytest.raises(fk.InputError, match=message):
        fk.Recommender(**options).fit(pd.DataFrame({"user": [1, 1, 2], "item": [1, 2, 1]} | change))


def test_what_it_passes_over_is_said(in_order):
    with pytest.warns(fk.DataWarning, match="history are not known"):
        in_order.recommend("new", history=[{"user": "new", "item": "sku-1", "ts": 1}])
    with pytest.warns(fk.DataWarning, match="no order"):
        fk.Recommender(time="day", epochs=1).fit(tastes().assign(day="2024-01-31"))
    with pytest.warns(fk.DataWarning, match="not in the table of items"):
        fk.Recommender(epochs=1).fit(tastes(), ITEMS[5:])


@pytest.mark.slow
def test_the_command_line_trains_recommends_evaluates_and_goes_on(cli):
    log = walks().assign(item=lambda rows: "=" + rows["item"].astype(str))
    for name, rows in {"old": "ts < 6", "new": "ts == 6", "test": "ts == 7"}.items():
        log.query(rows).to_csv(f"{name}.csv", index=False)
    assert json.loads(cli("train", "old.csv", "--task", "recommend", "--time", "ts", "--json"))["events"] == 2400
    found = pd.read_csv(
        io.StringIO(cli("recommend", "model.keras", "--users", "test.csv", "--history", "new.csv", "-k", 1))
    )
    assert (found["item"] == "'" + pd.read_csv("test.csv")["item"]).mean() > 0.95

    pd.DataFrame({"item": ["=7"]}).to_csv("stock.csv", index=False)
    command = ["recommend", "model.keras", "--users", "test.csv", "--candidates", "stock.csv"]
    assert set(pd.read_csv(io.StringIO(cli(*command)))["item"]) == {"'=7"}
    assert "--candidates cannot be used with --items" in cli(*command, "--items", "stock.csv", status=2)

    cli("train", "new.csv", "--resume", "model.keras")
    assert json.loads(cli("inspect", "model.keras", "--json"))["events"] == 2800
    assert json.loads(cli("evaluate", "model.keras", "test.csv", "-k", 1, "--json"))["model"]["recall@1"] > 0.95
    assert cli("export", "model.keras", "serving").strip().endswith("1")
    assert "Use `recommend`" in cli("predict", "model.keras", "test.csv", status=2)
    assert "--l2" in cli("train", "old.csv", "--task", "recommend", "--l2", 1, status=2)


def test_training_leaves_the_threads_of_numpy_as_they_were():
    with threadpoolctl.threadpool_limits(2, "blas"):
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
        before = blas.info()
        fk.Recommender(time="ts", epochs=1).fit(walks())
        assert blas.info() == before


@pytest.mark.parametrize("form", ["table", "lists", "dict", "series", "result"])
def test_each_user_keeps_to_their_own_allowed_items(form):
    recommender = fk.Recommender("who", "what", epochs=1).fit(tastes().set_axis(["who", "what"], axis=1))
    pairs = pd.DataFrame({"who": ["u1", "u2", "u1", "u9"], "what": [1, 2, 3, 4]})
    lists = pairs.groupby("who")["what"].agg(list)
    allowed = {
        "table": pairs,
        "lists": lists.reset_index(),
        "dict": lists.to_dict(),
        "series": lists,
        "result": pairs.set_axis(["user", "item"], axis=1).assign(rank=1),
    }
    found = recommender.recommend(["u2", "u1", "u3"], allowed=allowed[form], keep_seen=True)
    assert found.groupby("user")["item"].agg(set).to_dict() == {"u1": {1, 3}, "u2": {2}}


def test_it_follows_the_conventions_of_scikit_learn(in_order):
    fresh = clone(in_order)
    assert repr(fresh) == "Recommender(random_state=0, time='ts')" and fresh.get_params() == in_order.get_params()
    assert fresh.set_params(factors=8).factors == 8 and not hasattr(fresh, "chosen_")
    for call in (lambda: fresh.recommend(1), lambda: fresh.similar(1), lambda: fresh.evaluate(walks())):
        with pytest.raises(NotFittedError):
            call()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::fm_keras.DataWarning")
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("fault", ["refused", "interrupted", "warned"])
def test_training_that_fails_changes_nothing(in_order, method, fault, monkeypatch):
    recommender, log = pickle.loads(pickle.dumps(in_order)), walks(first_item=20, seed=1)
    step = Softmax.step

    def interrupted(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    if fault == "interrupted":
        monkeypatch.setattr(Softmax, "step", interrupted)
    log = {"refused": log.assign(ts="soon"), "warned": log.assign(ts=0, item=log["item"] + 0.5)}.get(fault, log)
    with pytest.raises((fk.InputError, fk.DataWarning, KeyboardInterrupt)):
        getattr(recommender, method)(log)
    monkeypatch.undo()
    untouched = pickle.loads(pickle.dumps(in_order))
    after, expected = (
        one.partial_fit(walks().query("ts == 7")).recommend(range(9)) for one in (recommender, untouched)
    )
    pd.testing.assert_frame_equal(after, expected, check_exact=True)


def test_a_pickle_names_no_class_but_the_recommender(by_taste):
    data = pickle.dumps(by_taste)
    texts = [argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)]
    assert [text for text in texts if "." in text] == ["fm_keras.retrieval.recommender"]
    again = pickle.loads(data)
    assert again.get_params() == by_taste.get_params() and again.recommend(USERS).equals(by_taste.recommend(USERS))
    assert pickle.loads(pickle.dumps(fk.Recommender(threads=1))).threads == 1


@pytest.mark.slow
def test_a_flipped_bit_in_a_header_is_refused_as_damage_or_changes_nothing(tmp_path):
    recommender, path = fk.Recommender(factors=2, epochs=1).fit(walks(10)), tmp_path / "rec.keras"
    recommender.save(path)
    data, refused = path.read_bytes(), 0
    last_entry, last_array = data.rindex(b"PK\x01\x02"), data.rindex(b"\x93NUMPY")
    for place in [*range(last_entry, last_entry + 46), *range(last_array, last_array + 70), *range(-22, 30)]:
        for bit in (1, 64):
            damaged = bytearray(data)
            damaged[place] ^= bit
            path.write_bytes(damaged)
            try:
                assert fk.load(path).describe() == recommender.describe()
            except fk.InputError as error:
                refused += "damaged" in str(error)
    assert refused > 100


def test_an_array_that_declares_a_huge_shape_is_refused_as_damage(in_order, tmp_path):
    in_order.save(tmp_path / "rec.keras")
    with zipfile.ZipFile(tmp_path / "rec.keras") as good, zipfile.ZipFile(tmp_path / "bad.keras", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(b"(2800,), }" + b" " * 10, b"(28000000000000,), }"))
    with pytest.raises(fk.InputError, match="damaged.*28000000000000"):
        fk.load(tmp_path / "bad.keras")


def test_a_nested_column_of_side_features_can_be_ignored(tmp_path):
    items = tmp_path / "items.parquet"
    ITEMS.assign(details=[{"size": item} for item in range(68)]).to_parquet(items)
    with pytest.raises(fk.InputError, match="ignore it"):
        fk.Recommender(epochs=1).fit(tastes(), items)
    fk.Recommender(epochs=1, ignore=["details"]).fit(tastes(), items).save(tmp_path / "rec.keras")
    assert fk.load(tmp_path / "rec.keras").partial_fit(items=items).describe()["item_columns"] == ["topic"]
    with pytest.raises(fk.InputError, match="No table has the column 'detials'"):
        fk.Recommender(ignore=["detials"]).fit(tastes(), items)


def test_the_command_lines_advice_on_nested_columns_and_on_times_works(cli):
    ITEMS.assign(details=[{"size": item} for item in range(68)]).to_parquet("items.parquet")
    walks().assign(ts=lambda log: 1_700_000_000 + log["ts"]).to_csv("log.csv", index=False)
    train = ["train", "log.csv", "--task", "recommend", "--items", "items.parquet", "--epochs", 1, "--json"]
    assert "ignore it" in cli(*train, status=2)
    assert json.loads(cli(*train, "--ignore", "details"))["settings"]["ordered"]
    assert json.loads(cli(*train, "--resume", "model.keras", "--time", "ts"))["item_columns"] == ["topic"]
    assert not json.loads(cli(*train, "--ignore", "details", "--no-time"))["settings"]["ordered"]
