"""A column that gives the label away is named, and no other."""

import warnings

import numpy as np
import pandas as pd
import pytest

import fm_keras as fk
from fm_keras.data.cache import encode_rows
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.diagnostics.training_rows import check_training_rows

ROWS = 20_000
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=ROWS)
CLICK, RARE_CLICK = RNG.random(ROWS) < 0.3, RNG.random(ROWS) < 0.002
RATING, PRICE = RNG.integers(1, 6, ROWS), RNG.lognormal(3, 2, ROWS)
KIND = RNG.choice(["cat", "dog", "eel"], ROWS)


def leaks(column, y, task=None):
    rows = LabelledRows(pd.DataFrame({"ad": np.arange(len(y)) % 7, "suspect": column}), y)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        encoder, (counts,) = rows.profile(fk.FeatureEncoder(dense_transform="number"))
        target = rows.columns.inferred(counts, task, allows_several=True)
        data = encode_rows(rows, encoder, target)
        check_training_rows(data, encoder, target)
    return [str(warning.message).split("'")[1] for warning in said if "label away" in str(warning.message)]


LEAKS = {
    "a copy": (CLICK, CLICK),
    "a copy in few rows": (CLICK[:100], CLICK[:100]),
    "a copy with a few slips": (CLICK ^ (NOISE > 2.7), CLICK),
    "a rare click in words": (np.where(RARE_CLICK, "paid", "free"), RARE_CLICK),
    "time spent after a click": (RARE_CLICK * PRICE, RARE_CLICK),
    "the time of the click": (np.where(CLICK, "2024-01-31 09:30", None), CLICK),
    "a rating": (RATING * 20, RATING),
    "a price": (PRICE * 1.2, PRICE),
    "a count": (PRICE.astype(int), PRICE.astype(int)),
    "one of three classes": (KIND, KIND),
}
ORDINARY = {
    "an id with one row each": (np.arange(ROWS).astype(str), CLICK),
    "an id with two rows each": (np.arange(ROWS) // 2, CLICK),
    "an id beside rare clicks": (np.arange(ROWS) // 3, RARE_CLICK),
    "right in 19 rows of 20": (CLICK ^ (NOISE > 1.64), CLICK),
    "true of every rare click, and of as many other rows": (RARE_CLICK | (NOISE > 2.9), RARE_CLICK),
    "close to the rating": (RATING + NOISE / 2, RATING),
    "tells one class of three": (KIND == "cat", KIND),
    "a constant label": (CLICK, np.ones(ROWS) * 2.5),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_named(name):
    assert leaks(*LEAKS[name]) == ["suspect"]


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_column_is_not(name):
    column, y = ORDINARY[name]
    assert leaks(column, y, "regression" if y.dtype.kind == "f" else None) == []


def test_every_front_says_it(cli, ads):
    rows = ads[:500].assign(paid=ads["click"][:500])
    rows.to_csv("f.csv", index=False)
    cli("train", "f.csv", "--epochs", 1, "--l2", 0.01)
    assert "Warning: Column 'paid' gives the label away" in cli.stderr
    with pytest.warns(fk.DataWarning, match="'paid' gives the label away"):
        fk.FMClassifier(epochs=1, l2=0.01).fit(rows, "click")
    with pytest.warns(fk.DataWarning, match="'paid' gives the label away"):
        fk.compare(rows, "click", models=["lr"], epochs=1, l2=0.01, verbose=False)


def test_several_leaks_share_one_warning(ads):
    rows = ads[:500].assign(paid=ads["click"][:500], billed=ads["click"][:500] * 2)
    with pytest.warns(fk.DataWarning, match="'paid', 'billed' gives the label away"):
        fk.FMClassifier(epochs=1, l2=0.01).fit(rows, "click")
