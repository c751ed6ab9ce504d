"""`add_history`, the role `history`, and DIN."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import randomize
from hypothesis import given
from hypothesis import strategies as st
from serving_tools import serve
from sklearn.metrics import roc_auc_score

import fm_keras as fk
import fm_keras.models  # noqa: F401  (which registers the layers of every spec for `build`)
from fm_keras.model.specs import SPECS
from fm_keras.tensorflow.builder import build

HISTORY = {"history": "item"}


def seen_again(rows, items=300, seed=0):
    """A click is likely if the item is in the history. That rule alone has an AUC of 0.8."""
    rng = np.random.default_rng(seed)
    histories = rng.integers(items, size=(rows, 10))
    item = np.where(
        rng.random(rows) < 0.5, histories[range(rows), rng.integers(10, size=rows)], rng.integers(items, size=rows)
    )
    y = rng.random(rows) < np.where((histories == item[:, None]).any(axis=1), 0.8, 0.2)
    return pd.DataFrame({"item": item, "history": histories.tolist()}), y


def features_of(encoder, row):
    entries, features = encoder.entries(row), encoder.features()
    own = entries.fields == encoder.field_names.index("history")
    return features.iloc[entries.ids[own]].assign(x=entries.all_values()[own])


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.integers(0, 4), st.booleans())), st.integers(1, 4))
def test_a_row_sees_only_strictly_earlier_events_of_its_user(events, length):
    log = pd.DataFrame(events, columns=["user", "ts", "click"]).assign(item=range(len(events)))
    found = fk.add_history(log.set_axis(log.index[::-1]), time="ts", length=length, where="click")["history"]
    in_order = sorted(enumerate(events), key=lambda pair: pair[1][1])
    for (user, time, _), history in zip(events, found, strict=True):
        earlier = [item for item, (who, when, click) in in_order if user and who == user and when < time and click]
        assert history == earlier[-length:]


def test_times_are_ordered_as_times_and_sides_follow_item_for_item():
    log = pl.DataFrame(
        {"user": [1] * 3, "item": list("abc"), "kind": list("xyz"), "ts": ["13/1/2024", "9/2/2024", "2/1/2024"]}
    )
    found = fk.add_history(log, time="ts", sides=["kind"])
    assert found["history"].tolist() == [["c"], ["c", "a"], []] and found["history_kind"][1] == ["z", "x"]
    with pytest.raises(fk.InputError, match=r"Row 1, column 'ts'.*not a time"):
        fk.add_history(log.to_pandas().assign(ts=[1, None, 2]), time="ts")
    with pytest.raises(fk.InputError, match="already has"):
        fk.add_history(found)


def test_a_history_shares_its_items_features_and_weighs_the_newest_most():
    table = pd.DataFrame({"item": ["a", "b, c"], "history": [["b, c", "only here"], []]})
    encoder = fk.FeatureEncoder(history=HISTORY).fit(table)
    found = features_of(encoder, [{"item": "a", "history": ["only here", "never seen", "b, c", "A"]}])
    assert found["value"].tolist() == ["a", "b, c", "<unknown item>", "only here", "<up to 4 items>"]
    assert found["column"].tolist() == ["item", "item", "history", "item", "history"]
    assert found["x"][:4].is_monotonic_decreasing and (found["x"][:4] ** 2).sum() == pytest.approx(1)
    assert len(features_of(encoder, [{"item": "a", "history": ["a"] * 500}])) == 101


@pytest.mark.parametrize("spell", [str, lambda ids: str(np.array(ids)), lambda ids: "|".join(map(str, ids))])
def test_a_history_reads_the_same_from_a_file_however_it_is_spelled(spell, tmp_path):
    table, _ = seen_again(100, items=20)
    table.assign(history=table["history"].map(spell)).to_csv(tmp_path / "f.csv", index=False)
    from_lists, from_file = (fk.FeatureEncoder(history=HISTORY).fit(rows) for rows in (table, tmp_path / "f.csv"))
    assert from_lists.fingerprint() == from_file.fingerprint()
    assert from_lists.transform(tmp_path / "f.csv").equals(from_file.transform(table))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fm", "din"])
def test_a_click_that_depends_on_the_history_is_learnt(name):
    rows, items = (16_000, 300) if name == "fm" else (4000, 100)
    (table, y), (test, test_y) = seen_again(rows, items), seen_again(8000, items, seed=1)
    options = {} if name == "fm" else {"l2": 1e-5}
    model = fk.FMClassifier(name, history=HISTORY, random_state=0, **options).fit(table, y)
    assert roc_auc_score(test_y, model.predict_proba(test)[:, 1]) > 0.76
    if name == "fm":
        again = fk.FMClassifier(history=HISTORY, random_state=0, **model.chosen_).fit(table, y)
        np.testing.assert_array_equal(again.predict_proba(test), model.predict_proba(test))


def odd_rows():
    table, y = seen_again(200, items=20)
    table = table.assign(item=table["item"].astype(str), history=[list(map(str, ids)) for ids in table["history"]])
    table = table.assign(
        kind="k" + table["item"].str[0], kinds=[[f"k{one[0]}" for one in ids] for ids in table["history"]]
    )
    odd = pd.DataFrame({"item": ["new", "3", "3"], "kind": "k3", "history": [["new", "3"], [], ["1", "2"] * 70]})
    return table, y, pd.concat([table[:5], odd.assign(kinds=[["k3"], [], ["k1", "k2"] * 70])])


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_every_model_scores_a_row_by_its_history_whatever_rows_are_beside_it(name):
    table, _, rows = odd_rows()
    model = randomize(build(SPECS[name], fk.FeatureEncoder(history=HISTORY | {"kinds": "kind"}).fit(table)), spread=0.1)
    scores = model.predict(rows)
    np.testing.assert_allclose(np.vstack([model.predict(rows[:6]), model.predict(rows[6:7])]), scores[:7], atol=1e-5)
    assert model.predict(rows[:1].assign(history=[rows["history"].iloc[0][::-1]])) != scores[0]


@pytest.mark.slow
def test_din_trains_saves_grows_and_exports_with_two_histories(tmp_path):
    table, y, rows = odd_rows()
    model = randomize(
        fk.DIN(fk.FeatureEncoder(history={"kinds": "kind"} | HISTORY).fit(table[table.columns[::-1]])), spread=0.1
    )
    model.fit(table, y, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded, expected = fk.load(tmp_path / "model.keras"), model.predict(rows)
    loaded.export(tmp_path / "1")
    np.testing.assert_allclose(serve(tmp_path / "1", rows), expected[:, 0], atol=1e-5)
    grown = loaded.extended(rows.assign(history=[["later"]] * len(rows)))
    assert "later" in fk.embeddings(grown, "item").index
    np.testing.assert_allclose(grown.predict(rows[:5]), expected[:5], atol=1e-6)


def test_recall_and_explanations_stay_exact_with_a_history():
    table, _ = seen_again(100, items=20)
    model, items = (
        randomize(fk.FM(fk.FeatureEncoder(history=HISTORY).fit(table), task="regression")),
        table[["item"]].drop_duplicates(),
    )
    found = fk.Retriever(model, items, "item").recommend(table[["history"]][:1], k=20)
    rows = found[["item"]].assign(history=[table["history"][0]] * len(found))
    np.testing.assert_allclose(found["score"], model.predict(rows)[:, 0], atol=1e-4)
    np.testing.assert_allclose(found["score"], fk.explain(model, rows).sum(axis=1), atol=1e-4)


def test_a_history_of_other_ids_is_named_at_prediction():
    table, y = seen_again(300, items=20)
    model = fk.FMClassifier(history=HISTORY, epochs=1, l2=0.1).fit(table, y)
    with pytest.warns(fk.DataWarning, match="'history' does not look like"):
        model.predict(table.assign(history=[[f"sku-{one}" for one in ids] for ids in table["history"]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": {"history": "sku"}}, "no column 'sku'"),
        ({"history": HISTORY, "dense": ["item"]}, "two roles"),
        ({"history": HISTORY, "ignore": ["item"]}, "cannot be left out"),
        ({"encoder_options": {"roles": {"history": "history"}}}, "whose values"),
        ({"history": HISTORY, "solver": "gibbs"}, "history column"),
    ],
)
def test_a_history_that_cannot_work_is_refused(options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.FMClassifier(**options).fit(*seen_again(50))


def test_the_command_line_takes_a_history(cli):
    table, y = seen_again(1000, items=30)
    table.assign(click=y).to_parquet("f.parquet")
    cli("train", "f.parquet", "--history", "history=item")
    assert json.loads(cli("evaluate", "model.keras", "f.parquet", "--json"))["auc"] > 0.72


@pytest.mark.filterwarnings("error::fm_keras.DataWarning")
@pytest.mark.parametrize(("yes", "no"), [("clicked", "not clicked"), ("Yes", "no"), (1, -1), ("已点击", "未点击")])
def test_where_is_read_as_labels_are(yes, no):
    log = pd.DataFrame({"user": 1, "item": list("abcd"), "event": [yes, no, yes, yes]})
    assert fk.add_history(log, where="event")["history"][3] == ["a", "c"]


def test_where_says_which_label_it_guessed_and_refuses_more_than_two():
    log = pd.DataFrame({"user": 1, "item": list("abc"), "event": ["view", "buy", "view"]})
    with pytest.warns(fk.DataWarning, match="'buy', the rarer"):
        assert fk.add_history(log, where="event")["history"][2] == ["b"]
    with pytest.raises(fk.InputError, match="where needs two labels"):
        fk.add_history(log.assign(event=["view", "buy", "cart"]), where="event")
