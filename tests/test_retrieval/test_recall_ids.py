"""An id is one id however it is written, and keeps its digits and its type through every call, file and export."""

import pickle
import unicodedata
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from conftest import randomize
from recall_tools import walks

import fm_keras as fk
from fm_keras.serving import recommender as serving

pytestmark = pytest.mark.filterwarnings("error::fm_keras.DataWarning")
LARGE = 1_234_567_890_123_456_700
TITLES = ["[REC]", "REC", "Amelie [2001]", "Amelie", "2001", "'71", '"Crocodile" Dundee', "(500) Days", "Alien (1979)"]
TITLES += ["{x}", "Léon", "007", "1.50", "a|b", "Ｗall\u00a0E"]


def log_of(user=int, item=int):
    log = walks(60, 5)
    return log.assign(user=[user(one) for one in log["user"]], item=[item(one) for one in log["item"]])


def fitted(log, **tables):
    return fk.Recommender(time="ts", factors=8, epochs=1, random_state=0).fit(log, **tables)


def catalogue(recommender):
    return recommender.recommend("a stranger", k=999)["item"].tolist()


def reloaded(recommender, folder):
    recommender.save(folder / "rec.keras")
    return fk.load(folder / "rec.keras")


def retriever_of(items, users=("u1", "u2")):
    rows = pd.DataFrame({"user": users}).merge(pd.DataFrame({"item": items}), how="cross")
    encoder = fk.FeatureEncoder(sparse=["user", "item"]).fit(rows)
    return fk.Retriever(randomize(fk.FM(encoder, factors=2)), {"item": items}, "item")


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (np.array([2**63 + 5], np.uint64), [2**63 + 5]),
        ([7.0], [7]),
        (["7"], [7]),
        ([-7, 2**63 + 5], [-7, 2**63 + 5]),
        ([2**70 + 1], [2**70 + 1]),
        ([Decimal("7.000")], [7]),
    ],
)
def test_long_ids_lose_no_digit_when_ids_of_another_type_join_them(new, expected, tmp_path):
    old = [LARGE + item for item in range(50)]
    recommender = fitted(log_of(item=old.__getitem__)).partial_fit(pd.DataFrame({"user": 0, "item": new, "ts": 9}))
    for one in (recommender, reloaded(recommender, tmp_path)):
        assert sorted(catalogue(one)) == sorted(old + expected) and set(map(type, catalogue(one))) == {int}
        assert one.similar(expected + old[:1], k=1)["similar_to"].tolist() == expected + old[:1]

    retriever = retriever_of(old[:3])
    retriever.add(pd.DataFrame({"item": new}))
    retriever.save(tmp_path / "index")
    assert fk.Retriever.load(tmp_path / "index", retriever.model).item_ids.tolist() == old[:3] + expected


def test_a_float_that_has_lost_digits_is_no_id():
    recommender = fitted(log_of(user=LARGE.__add__))
    with pytest.raises(fk.InputError, match="too large to have all its digits"):
        recommender.partial_fit([{"user": float(LARGE), "item": 1, "ts": 9}])
    with pytest.warns(fk.DataWarning, match="several ids"):
        recommender.recommend([float(LARGE)])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [int, np.int32, str, float, np.float32, Decimal, lambda number: UUID(int=number)])
def test_ids_keep_their_type_after_more_training_from_a_csv_and_after_loading(kind, tmp_path):
    recommender = fitted(log_of(item=kind))
    before = log_of(item=kind)["item"].dtype
    log_of(item=lambda item: kind(item + 10)).to_csv(tmp_path / "day.csv", index=False)
    recommender.partial_fit(tmp_path / "day.csv")
    for one in (recommender, reloaded(recommender, tmp_path), pickle.loads(pickle.dumps(recommender))):
        assert set(catalogue(one)) == set(map(kind, range(60))) and len(set(map(type, catalogue(one)))) == 1
        assert one.recommend(0)["item"].dtype == before


@pytest.mark.parametrize("new", ["sku-1", "0777", 7.5])
def test_ids_that_no_one_type_holds_become_text_and_it_says_so(new, tmp_path):
    recommender = fitted(log_of(item=LARGE.__add__))
    with pytest.warns(fk.DataWarning, match="as text"):
        recommender.partial_fit(items={"item": [new]})
    expected = {str(new), *(str(LARGE + item) for item in range(50))}
    assert set(catalogue(recommender)) == set(catalogue(reloaded(recommender, tmp_path))) == expected


@pytest.mark.parametrize("spell", [str.lower, "{}\u00a0".format, lambda text: unicodedata.normalize("NFD", text)])
def test_another_spelling_is_the_same_user_or_item(spell, tmp_path):
    log = log_of("José{}".format, "Café{}".format)
    recommender = reloaded(fitted(log), tmp_path)
    respelled = log.assign(user=log["user"].map(spell), item=log["item"].map(spell))
    lists = recommender.recommend(spell("José1"), allowed=respelled["item"])
    assert lists["item"].equals(recommender.recommend("José1")["item"])
    assert recommender.evaluate(respelled, keep_seen=True).equals(recommender.evaluate(log, keep_seen=True))
    assert recommender.partial_fit(respelled).describe()["users"] == 60

    retriever = retriever_of(["Café1", "Café2"], ["José1", "José2"])
    found = retriever.recommend({"user": ["José1"]}, exclude={"user": [spell("José1")], "item": [spell("Café2")]})
    assert found["item"].tolist() == retriever.similar(spell("Café2"))["item"].tolist() == ["Café1"]


def test_case_counts_where_training_shows_that_it_does(tmp_path):
    recommender = fitted(log_of(lambda user: f"{'aA'[user % 2]}{user // 2}"))
    assert reloaded(recommender, tmp_path).describe()["users"] == 60
    retriever = retriever_of(["x", "y"], ["a", "A"])
    assert len(retriever.recommend({"user": ["a"]}, exclude={"user": ["A"], "item": ["x"]})) == 2
    log = pd.DataFrame({"user": ["é", "e\u0301", "É"], "item": [1, 2, 3]})
    assert fk.add_history(log)["history"].tolist() == [[], [1], []]


@pytest.mark.parametrize("trained_on_text", [True, False])
def test_an_id_with_or_without_its_leading_zeros_is_one_id(trained_on_text, tmp_path):
    log_of("{:05}".format, "{:04}".format).to_csv(tmp_path / "log.csv", index=False)
    forms = [pd.read_csv(tmp_path / "log.csv"), pd.read_csv(tmp_path / "log.csv", dtype=str)]
    own, other = forms[::-1] if trained_on_text else forms
    recommender = reloaded(fitted(own), tmp_path)
    expected = recommender.recommend(own[:9], history=own, allowed=own["item"][:40])
    found = recommender.recommend(other[:9], history=own, allowed=other["item"][:40])
    assert found["item"].equals(expected["item"])
    assert set(catalogue(recommender.partial_fit(other))) == set(own["item"])

    newcomer = [{"user": "0999", "item": 3, "ts": 1}]
    with_zeros, without = (recommender.recommend(user, history=newcomer)["item"] for user in ("0999", 999))
    assert without.equals(with_zeros)
    retriever = retriever_of(["01", "02"], ["007", "008"])
    assert retriever.recommend({"user": ["007"]}, exclude={"user": [7], "item": [1]})["item"].tolist() == ["02"]


def test_a_number_that_fits_several_ids_is_said():
    recommender = fitted(log_of(lambda user: "0" * (1 + user % 2) + str(1 + user // 2)))
    assert recommender.describe()["users"] == 60
    with pytest.warns(fk.DataWarning, match="several ids"):
        recommender.recommend(7)


def test_decimals_and_periods_are_one_value_however_they_are_stored(tmp_path):
    log = log_of(lambda user: Decimal(user).quantize(Decimal("1e-18")), pd.Period("2020-01", "M").__add__)
    log.to_parquet(tmp_path / "log.parquet")
    recommender = reloaded(fitted(tmp_path / "log.parquet"), tmp_path)
    assert recommender.recommend(0)["item"].equals(
        fitted(log_of(item=pd.Period("2020-01", "M").__add__)).recommend(0)["item"]
    )
    assert set(catalogue(recommender.partial_fit(log))) == set(log["item"])


@pytest.mark.parametrize("word", ["NA", "null", "\\N", "(not set)", "Anonymous"])
def test_a_word_for_no_user_pools_no_strangers(word):
    log = pd.concat([log_of(str), log_of(lambda _: word)], ignore_index=True)
    with pytest.warns(fk.DataWarning, match="no user.*300 of 600"):
        assert not any(fk.add_history(log, time="ts")["history"][300:])
    with pytest.warns(fk.DataWarning, match="no user"):
        assert fitted(log).describe()["users"] == 60


def test_one_user_with_most_of_the_rows_is_said():
    with pytest.warns(fk.DataWarning, match="-1 has most of the rows"):
        fk.add_history(log_of(lambda user: user if user < 20 else -1), time="ts")


def test_a_path_stands_for_the_ids_in_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = log_of(lambda user: f"u{user}" if user else "report.csv", "i{}".format)
    recommender = fitted(log)
    log[:7].to_csv("events.csv", index=False)
    for path in ("events.csv", "*.csv", Path("events.csv"), ["events.csv"], str(tmp_path), fk.Files("events.csv")):
        assert recommender.recommend(path, allowed=path, keep_seen=True).equals(
            recommender.recommend(log[:7], allowed=log[:7], keep_seen=True)
        )
        assert recommender.similar(path).equals(recommender.similar(log["item"][:7]))
    assert set(recommender.recommend("report.csv")["user"]) == {"report.csv"}
    with pytest.raises(fk.InputError, match="missing.csv.gz"):
        recommender.recommend("missing.csv.gz")


@pytest.mark.slow
@pytest.mark.parametrize("others", [35, 2000])
def test_the_export_gives_pythons_lists_for_every_id(others, tmp_path):
    names = TITLES + [f"i{item}" for item in range(others)]
    recommender = fitted(log_of(item=names.__getitem__), items={"item": names})
    recommender.export(tmp_path / "1", k=3)
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    histories = [[title] for title in TITLES] + [TITLES, TITLES[7:9], ["LÉON", "7", "wall e"], ["'71", "x", "{x}"]]
    requests = [";".join(history) for history in histories] + ["['i1', 'i2']"]
    served = loaded.signatures["serving_default"](history=tf.constant(requests))
    for history, items in zip([*histories, ["i1", "i2"]], served["items"].numpy(), strict=True):
        events = pd.DataFrame({"user": "new", "item": history, "ts": range(len(history))})
        assert [item.decode() for item in items] == recommender.recommend("new", 3, events)["item"].tolist()


@pytest.mark.slow
def test_the_exports_check_names_an_id_that_it_would_misread(tmp_path, monkeypatch):
    names = [f"i{item}" for item in range(2000)] + ["50%"]
    recommender, plain_tokens = fitted(log_of(item=names.__getitem__), items={"item": names}), serving.text_graph.tokens
    monkeypatch.setattr(
        serving.text_graph, "tokens", lambda text: plain_tokens(tf.strings.regex_replace(text, "%", ""))
    )
    recommender.partial_fit([{"user": 0, "item": "50%", "ts": 9}])
    with pytest.raises(fk.InputError, match="50%"):
        recommender.export(tmp_path / "1")
    assert not (tmp_path / "1").exists()
