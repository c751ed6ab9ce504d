import gzip
import runpy

import pandas as pd
import pytest
from conftest import ROOT

import fm_keras as fk


def test_the_bundled_log_is_what_its_generator_writes():
    made = runpy.run_path(ROOT / "data/make_ads.py")["make_ads"]()
    pd.testing.assert_frame_equal(made, fk.datasets.load_ads().fillna(""))
    assert fk.datasets.load_ratings().pivot(index="user", columns="item").isna().sum().sum() == 1


@pytest.mark.slow
def test_the_shop_log_is_what_its_generator_writes_and_its_history_holds_only_earlier_clicks():
    shop = fk.datasets.load_shop().fillna("")
    pd.testing.assert_frame_equal(runpy.run_path(ROOT / "data/make_shop.py")["make_shop"](), shop)
    again = fk.add_history(shop.drop(columns="history"), "user", "item", time="time", length=5, where="click")
    assert again["history"].map("|".join).tolist() == shop["history"].tolist()


FLAGS = "|0|1|0|0|0|1" + "|0" * 13
LAYOUTS = {
    "100k": {
        "u.data": "1\t2\t5\t86400\n",
        "u.user": "1|30|F|writer|01234\n",
        "u.item": f"2|Café: Two (1999)|01-Jan-1999||url{FLAGS}\n",
    },
    "1m": {
        "ratings.dat": "1::2::5::86400\n",
        "users.dat": "1::F::25::4::01234\n",
        "movies.dat": "2::Café: Two (1999)::Action|Comedy\n",
    },
    "25m": {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,2,5.0,86400\n",
        "movies.csv": "movieId,title,genres\n2,Café: Two (1999),Action|Comedy\n",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_movielens_layouts(layout, tmp_path):
    for name, text in LAYOUTS[layout].items():
        (tmp_path / name).write_text(text, "utf-8" if layout == "25m" else "latin-1")
    ratings, users, movies = fk.datasets.read_movielens(tmp_path)
    row = ratings.merge(users).merge(movies).iloc[0]
    assert row[["rating", "timestamp", "title", "genres", "year"]].tolist() == [
        5,
        pd.Timestamp("1970-01-02"),
        "Café: Two (1999)",
        "Action|Comedy",
        1999,
    ]
    assert row.get("zip", "01234") == "01234"


def test_avazu(tmp_path):
    (tmp_path / "train.gz").write_bytes(
        gzip.compress(b"id,click,hour,site_id\n10000000000000000001,1,14102305,1e345678\n")
    )
    table = fk.datasets.read_avazu(tmp_path / "train.gz")
    assert table.loc["10000000000000000001"].tolist() == [1, pd.Timestamp("2014-10-23 05:00"), "1e345678"]
