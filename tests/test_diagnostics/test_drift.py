"""At prediction, a column that no longer looks like its training data is named, and ordinary data passes quietly."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import fm_keras as fk
from fm_keras.diagnostics.batches import entries_to_score
from fm_keras.features.encoders.base import Encoder
from fm_keras.io.table import Table


def log(rows, seed, start="2024-03-01"):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": [f"u{n}" for n in rng.integers(400, size=rows)],
            "item": [f"i{n}" for n in rng.integers(400, size=rows)],
            "country": rng.choice(["China", "Peru", "Kenya"], rows),
            "clicks": rng.poisson(30, rows),
            "age": rng.integers(40, 80, rows),
            "price": rng.lognormal(size=rows),
            "rate": rng.random(rows) / 10,
            "tags": rng.choice(["a|b", "c", "b|d"], rows),
            "when": pd.Timestamp(start) + pd.to_timedelta(rng.integers(10**6, size=rows), "s"),
        }
    )


NEW = log(400, seed=1)


@pytest.fixture(scope="module", params=[None, 4096], ids=["vocabulary", "hashed"])
def encoder(request):
    return Encoder.from_json(fk.FeatureEncoder(hash_buckets=request.param).fit(log(4000, seed=0)).to_json())


def said(encoder, rows, chunk_rows=150):
    chunks = [Table.from_frame(rows[start : start + chunk_rows]) for start in range(0, len(rows), chunk_rows)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fk.DataWarning)
        list(entries_to_score(chunks, encoder))
    return [str(warning.message) for warning in caught if warning.category is fk.DataWarning]


@pytest.mark.slow
def test_any_two_swapped_headers_are_named(encoder):
    for first, second in combinations(NEW, 2):
        try:
            (message,) = said(encoder, NEW.rename(columns={first: second, second: first}))
            assert f"Columns {first!r} and {second!r} seem swapped" in message
        except fk.InputError as error:
            assert f"column {first!r}" in str(error) or f"column {second!r}" in str(error)


def test_swapped_ids_are_named_although_their_ranges_overlap():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": rng.integers(900, size=9000), "movie": rng.integers(1200, size=9000)})
    (message,) = said(fk.FeatureEncoder().fit(rows[:8000]), rows[8000:].set_axis(["movie", "user"], axis=1))
    assert "seem swapped" in message


@pytest.mark.parametrize("name", list(NEW))
def test_an_emptied_column_is_named_once_for_all_chunks(encoder, name):
    (message,) = said(encoder, NEW.assign(**{name: None}))
    assert f"Column {name!r}" in message and "100% of its values are missing" in message


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"clicks": NEW["clicks"].astype(str) + " pcs"}, "is not a number. Such cells count as missing, in 400 of 400"),
        ({"country": NEW["country"].str[:2]}, "100% of its values were never seen"),
        ({"user": NEW["user"].str[1:]}, "never seen"),
        ({"rate": NEW["rate"] * 100}, "another unit"),
    ],
)
def test_a_column_that_is_written_in_a_new_way_is_named(encoder, change, expected):
    (message,) = said(encoder, NEW.assign(**change))
    assert repr(next(iter(change))) in message and expected in message


@pytest.mark.parametrize(
    "rows",
    [
        NEW,
        log(400, seed=2, start="2026-01-01"),
        NEW.assign(user=[f"u{n + 1000}" for n in range(400)]),
        NEW.assign(user=[f"new-{n}" if n % 10 else "u1" for n in range(400)]),
        NEW.assign(user="stranger", country="Chile", age=99, when=NEW["when"][0]),
        NEW[(NEW["country"] == "Peru") & (NEW["price"] > 1)],
        NEW[:10].assign(price=None),
    ],
    ids=["more", "later", "only new users", "many new users", "one user", "a slice", "too few to tell"],
)
def test_ordinary_rows_pass_quietly(encoder, rows):
    assert said(encoder, rows) == []


def test_training_on_a_part_says_nothing_and_makes_it_ordinary(encoder):
    rows = Table.from_frame(NEW.assign(price=None))
    with warnings.catch_warnings(action="error", category=fk.DataWarning):
        grown, _ = encoder.extended([rows])
        encoder.entries(rows)
    assert said(grown, NEW.assign(price=None)) == []


def test_times_that_lost_their_zone_are_named():
    local = NEW[["when"]].assign(when=NEW["when"].dt.tz_localize("Asia/Shanghai"))
    encoder = fk.FeatureEncoder().fit(local)
    assert said(encoder, local) == []
    (message,) = said(encoder, NEW[["when"]])
    assert "have no zone" in message


@pytest.mark.parametrize("name", ["adult", "beauty", "coupon", "criteo", "frappe", "kuairand", "ml-100k", "ml-100k-u1"])
def test_real_test_splits_pass_quietly(real_data, name):
    encoder = fk.FeatureEncoder(drop_uninformative=False).fit(real_data / name / "train.csv.gz")
    assert said(encoder, fk.read_table(real_data / name / "test.csv.gz"), chunk_rows=10_000) == []
