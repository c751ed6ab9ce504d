"""The forms in which users, items and their interactions may come."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from conftest import randomize

import fm_keras as fk

ITEMS = pd.DataFrame({"item": list("abcd"), "kind": list("xxyy")})
USERS = pd.DataFrame({"user": [2, 0, 1], "city": list("ppq")})
SEEN = pd.DataFrame({"user": [0, 1, 2, 2, 9], "item": list("abcda")})
LISTS = SEEN.groupby("user")["item"].agg(list)
EACH_USERS_OWN = [{"c", "d"}, {"a"}, {"b"}]


@pytest.fixture(scope="module")
def retriever():
    encoder = fk.FeatureEncoder(sparse=["user", "item"]).fit(USERS.merge(ITEMS, how="cross"))
    return fk.Retriever(randomize(fk.FM(encoder, factors=2)), ITEMS, "item")


def left_out(retriever, exclude, users=USERS, **options):
    found = retriever.recommend(users, 4, exclude, **options)
    return [set("abcd") - set(found["item"][found["query"] == query]) for query in range(len(users))]


@pytest.fixture(params=["csv", "parquet", "polars", "arrow", "records", "columns"])
def convert(request, tmp_path):
    """Makes another kind of table of a frame, with the columns in reverse."""

    def convert(frame):
        frame, path = frame.iloc[:, ::-1], tmp_path / f"{len(list(tmp_path.iterdir()))}.{request.param}"
        if request.param in ("csv", "parquet"):
            getattr(frame, f"to_{request.param}")(path, index=False)
            return str(path)
        makers = {"polars": pl.DataFrame, "arrow": pa.table, "columns": dict}
        return frame.to_dict("records") if request.param == "records" else makers[request.param](frame.to_dict("list"))

    return convert


def test_every_kind_of_table_gives_the_same_lists_and_figures(retriever, convert):
    expected = retriever.recommend(USERS, 2, SEEN)
    found = fk.Retriever(retriever.model, convert(ITEMS), "item").recommend(convert(USERS), 2, convert(SEEN))
    assert found.to_dict("list") == expected.to_dict("list")
    everything = retriever.recommend(USERS, 3)
    figures = fk.ranking_metrics(convert(everything), convert(USERS), convert(SEEN))
    assert figures == fk.ranking_metrics(everything, USERS, SEEN)
    assert left_out(retriever, convert(expected)) == left_out(retriever, expected)


@pytest.mark.slow
def test_every_kind_of_table_trains_and_is_explained_alike(retriever, convert):
    rows = USERS.merge(ITEMS, how="cross")
    pd.testing.assert_frame_equal(fk.explain(retriever.model, convert(rows)), fk.explain(retriever.model, rows))
    table, labels = fk.sample_negatives(convert(SEEN), convert(ITEMS), "user", "item", seed=0)
    expected, expected_labels = fk.sample_negatives(SEEN, ITEMS, "user", "item", seed=0)
    assert table["item"].tolist() == expected["item"].tolist() and labels.tolist() == expected_labels.tolist()
    model = fk.fit_positives(convert(SEEN), convert(ITEMS), "user", "item", epochs=1, factors=2)
    assert sorted(model.encoder.field_names) == ["item", "kind", "user"]


@pytest.mark.parametrize(
    ("exclude", "user_id"),
    [
        (LISTS, None),
        (LISTS[:3].map(set), None),
        (LISTS.rename_axis(None), "user"),
        (LISTS.to_dict(), "user"),
        (LISTS[:3].to_dict(), "user"),
        (LISTS.reset_index(), None),
        (SEEN.set_index("user")["item"], None),
        (USERS["user"].map(LISTS), None),
        (pl.Series([["c", "d"], ["a"], ["b"]]), None),
        ([["c", "d"], "a", np.array(["b"])], None),
    ],
)
def test_each_user_loses_their_own_items(retriever, exclude, user_id):
    assert left_out(retriever, exclude, user_id=user_id) == EACH_USERS_OWN


def test_one_id_is_left_out_for_all_and_an_empty_list_for_none(retriever):
    assert left_out(retriever, "a") == left_out(retriever, pa.array(["a"])) == [{"a"}] * 3
    for nothing in ([], {}, SEEN[:0], LISTS[:0], [[], [], None]):
        assert left_out(retriever, nothing) == [set()] * 3


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        ("no such.csv", "no such.csv"),
        (LISTS[:3].to_dict(), "row positions, or values of the column 'user'"),
        (LISTS.to_dict(), "user_id"),
        (scipy.sparse.eye(3, 4), "sparse matrix"),
        (len, "is not an item"),
        ({0: {"a": 5}, 1: [], 2: [], "x": []}, "dict is not an item"),
        (SEEN.groupby(["user", "item"]).size(), "reset_index"),
        (pd.DataFrame({"query": [3], "item": ["a"]}), "not a row position"),
    ],
)
def test_an_unknown_or_ambiguous_form_is_refused(retriever, exclude, message):
    with pytest.raises(fk.InputError, match=message):
        retriever.recommend(USERS, 4, exclude)


def test_a_user_without_an_id_loses_nothing(retriever):
    users = pd.DataFrame({"user": [0, None], "city": "p"})
    seen = pd.DataFrame({"user": [0, None, 0], "item": ["a", "b", None]})
    assert left_out(retriever, seen, users) == left_out(retriever, LISTS, users) == [{"a"}, set()]


def test_records_without_any_of_the_users_columns_are_refused(retriever):
    with pytest.raises(fk.InputError, match="no column"):
        retriever.recommend([{"foo": 1}])
