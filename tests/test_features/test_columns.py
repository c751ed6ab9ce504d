"""How real columns are read: lists, vectors, times, odd cells, spellings, and columns that carry nothing."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import python

import fm_keras as fk
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.table import Table

pytestmark = pytest.mark.filterwarnings("error::fm_keras.DataWarning")

ROWS = 600
TIMESTAMPS = pd.Timestamp("2024-03-10") + pd.to_timedelta(np.random.default_rng(0).integers(8 * 86400, size=ROWS), "s")
UNIX = TIMESTAMPS.as_unit("s").astype("int64").to_numpy()


def fitted(values, name="x", **options):
    """As it is after saving."""
    return fk.FeatureEncoder.from_json(fk.FeatureEncoder(**options).fit(pd.DataFrame({name: values})).to_json())


def role(values, name="x", **options):
    return fitted(values, name, **options).columns_[0].role


def ids(encoder, values):
    return encoder.entries(pd.DataFrame({encoder.field_names[0]: values})).ids.tolist()


def meanings(encoder, values):
    return encoder.features()["value"][ids(encoder, values)].tolist()


def id_lists(separator, low=101, high=130):
    rng = np.random.default_rng(0)
    return [separator.join(map(str, rng.choice(np.arange(low, high), rng.integers(1, 5), False))) for _ in range(ROWS)]


VECTORS = np.random.default_rng(0).normal(size=(ROWS, 8)).round(4)


@pytest.mark.parametrize(
    "spell",
    [list, tuple, np.array, lambda row: str(row.tolist()), str, lambda row: "|".join(map(str, row))],
    ids=["list", "tuple", "array", "json", "numpy text", "bars"],
)
def test_a_vector_has_the_entries_that_its_columns_would(spell):
    frame, columns = pd.DataFrame({"x": [spell(row) for row in VECTORS]}), pd.DataFrame(VECTORS)
    encoder = fitted(frame["x"])
    assert encoder.describe().loc["x"].tolist() == ["vector", fk.FeatureEncoder().fit(columns).n_features + 1]
    expected = fk.FeatureEncoder().fit(columns).entries(columns).values.reshape(ROWS, 8, 2)[:, :, 1]
    np.testing.assert_allclose(encoder.entries(frame).values.reshape(ROWS, -1)[:, 1:9], expected, atol=1e-5)
    assert encoder.entries(encoder.transform(frame)).ids.tolist() == ids(encoder, frame["x"])


def test_a_vector_may_be_missing_but_not_of_another_length():
    encoder = fitted([None] * 300 + VECTORS.tolist())
    assert ids(encoder, [None, []]) == ids(encoder, ["", "NA"]) == ids(encoder, [[np.nan] * 8, [None] * 8])
    with pytest.raises(fk.InputError, match="Row 1, column 'x'.*not a vector of 8 numbers"):
        ids(encoder, [[0.5] * 8, [0.5] * 7])


@pytest.mark.parametrize("separator", ["^", " ", ",", ", ", ";", "/", "#", "\x02", "-"])
def test_a_list_separator_is_found_and_stored(separator):
    expected = ids(fitted(id_lists("|")), id_lists("|"))
    assert ids(fitted(id_lists(separator), multi=["x"]), id_lists(separator)) == expected


@pytest.mark.parametrize("values", [id_lists(",", 1, 20), id_lists(","), id_lists(" "), id_lists("^")])
def test_lists_of_ids_need_no_declaring(values):
    assert role(values) == "tags"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([f"{n**3:,}" for n in range(1, 300, 3)] * 2, "integer"),
        ([f"{n / 4}".replace(".", ",") for n in range(50)], "number"),
        ([f"555 {100 + n} {4000 + 7 * n}" for n in range(50)], "category"),
        (["Paris, France", "Lyon, France", "Rome, Italy"], "category"),
        ([[1, 5, 7], [5, 7, 9]], "tags"),
        (["10.15.37", "11.14.02", "12.13.14"], "category"),
        (["1", "2", "3", "4+"] * 20, "category"),
        (["1", "2", "3"] * 300 + ["1,2", "1,2,3"] * 60, "category"),
    ],
)
def test_what_only_resembles_another_role_keeps_its_own(values, expected):
    assert role(values) == expected


def test_a_given_separator_is_the_only_one():
    encoder = fitted(["Tools, Home::Art", "a|b"], list_separators={"X": "::"})
    assert meanings(encoder, ["Art::Tools, Home", ["a|b"]]) == ["Art", "Tools, Home", "a|b"]
    assert meanings(fitted(["New York|Rome", "San Jose"], multi=["x"]), ["New York"]) == ["New York"]


def test_nested_lists_give_their_items():
    nested = [["Books", "Art"], ["Gifts"]]
    for values in ([nested], [str(nested)], ['[["Books","Art"],["Gifts"]]'], pa.array([nested]).to_pandas()):
        assert meanings(fitted(values), values) == ["Art", "Books", "Gifts"]
    assert fk.FeatureEncoder().fit(pa.table({"x": [nested]})).to_json() == fitted([nested]).to_json()


@pytest.mark.parametrize(
    "spelled",
    [
        UNIX,
        UNIX * 1000,
        UNIX * 10**9,
        UNIX + 0.25,
        UNIX.astype(str),
        TIMESTAMPS.strftime("%Y%m%d%H%M%S").astype("int64"),
        TIMESTAMPS.strftime("%y%m%d%H").astype("int64"),
        TIMESTAMPS.strftime("%m/%d/%y %I:%M %p"),
        TIMESTAMPS.strftime("%d.%m.%y %H:%M"),
        TIMESTAMPS.strftime("%y/%m/%d %H:%M"),
        TIMESTAMPS.strftime("%a, %d %b %Y %H:%M:%S GMT"),
        TIMESTAMPS.tz_localize("UTC").tz_convert("Asia/Shanghai"),
        TIMESTAMPS.tz_localize("UTC").tz_convert("America/St_Johns").astype(str),
    ],
)
def test_the_same_instants_are_read_alike_in_any_zone_or_spelling(spelled):
    from_text, from_spelled = fitted(TIMESTAMPS.astype(str)), fitted(spelled, "time")
    expected = ids(from_text, TIMESTAMPS)
    assert ids(from_spelled, spelled) == ids(from_text, spelled) == expected
    assert ids(from_spelled, TIMESTAMPS.tz_localize("UTC")) == ids(from_spelled, UNIX * 10**6) == expected


def test_days_written_as_digits_are_dates():
    days = pd.date_range("2024-01-01", periods=45).repeat(3)
    digits = days.strftime("%Y%m%d").astype(int)
    assert ids(fitted(digits, "day"), digits) == ids(fitted(days), days)


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).integers(1_500_000_000, 1_700_000_000, 100),
        np.random.default_rng(0).integers(2_012_000_000, 9_899_999_999, 100),
        np.random.default_rng(0).integers(10**7, 10**8, 100),
        np.arange(20240101, 20240301),
        np.arange(14102100, 14102120),
    ],
)
def test_ids_that_look_like_times_keep_their_own_features(values):
    assert role(values.repeat(6)) == "integer"


def test_a_name_or_a_declaration_settles_whether_numbers_are_times():
    repeated = UNIX[:100].repeat(6)
    assert role(repeated, "created_at") == role(repeated, roles={"x": "date"}) == "date"
    assert role(UNIX[:90], "user_id") == role(UNIX, roles={"x": "integer"}) == "integer"


@pytest.mark.parametrize("name", ["revenue", "price_cents", "x", "revenue_last_year", "lifetime_value", "day_sales"])
def test_amounts_of_the_size_of_unix_times_are_amounts(name):
    amounts = np.random.default_rng(0).integers(900_000_000, 2_000_000_000, ROWS)
    assert role(amounts, name) == role(amounts * 1000, name) == "integer"
    assert role(amounts + 0.5, name) == "number"


def test_a_column_that_is_named_as_the_time_orders_the_rows_whatever_its_role():
    rows = pd.DataFrame({"x": UNIX * 10**9, "kind": ["a", "b"] * 300, "click": [0, 1] * 300})
    labelled, encoder = LabelledRows(rows, "click"), TableEncoder(ignore=["x", "click"]).fit(rows)
    np.testing.assert_allclose(labelled.times("x", encoder), rows["x"])


VISITORS = [f"{number}.1695000000" for number in np.random.default_rng(0).integers(10**8, 2 * 10**9, 100)] * 6


@pytest.mark.parametrize(
    ("values", "name", "expected"),
    [
        (VISITORS, "user_pseudo_id", "category"),
        (VISITORS, "x", "category"),
        (np.array(VISITORS, float), "user_pseudo_id", "category"),
        (np.array(VISITORS, float), "visitor", "category"),
        ([250.01, 401.9, 428.0] * 9, "diagnosis_code", "category"),
        (np.array(VISITORS, float), "revenue", "number"),
        ([0.5, 1.25, 3.0] * 9, "uv_index", "number"),
        ([0.5, 1.25, 3.0] * 9, "cost_per_user", "number"),
    ],
)
def test_ids_with_a_dot_are_categories_and_measurements_are_not(values, name, expected):
    assert role(values, name) == expected


ITEMS = np.random.default_rng(0).integers(1, 40, ROWS)
HISTORIES = [ITEMS[row : row + 1 + row % 5].tolist() for row in range(ROWS)]


def history_entries(training, scored):
    encoder = fk.FeatureEncoder(history={"past": "item"}).fit({"item": ITEMS, "past": training})
    grown = fk.FeatureEncoder.from_json(encoder.to_json()).extended(
        [Table.from_frame(pd.DataFrame({"item": ITEMS, "past": scored}))]
    )
    entries = grown[0].entries({"item": ITEMS, "past": scored})
    return entries.ids.tolist(), entries.values.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("filler", [0, -1, 9999, "<pad>"])
@pytest.mark.parametrize("form", [list, lambda items: "|".join(map(str, items))], ids=["lists", "text"])
@pytest.mark.parametrize("at_start", [False, True])
def test_padding_is_no_item_of_a_history(filler, form, at_start):
    fills = [[filler] * (200 - len(items)) for items in HISTORIES]
    padded = [form(fill + items if at_start else items + fill) for fill, items in zip(fills, HISTORIES, strict=True)]
    assert history_entries(padded, padded) == history_entries(HISTORIES, HISTORIES)


def test_zeros_are_padding_even_if_training_had_none():
    assert history_entries(HISTORIES, [items + [0] * 200 for items in HISTORIES]) == history_entries(
        HISTORIES, HISTORIES
    )


def test_an_item_that_fills_the_histories_stays_an_item_and_is_named():
    padded = [items + [7] * 50 for items in HISTORIES]
    with pytest.warns(fk.DataWarning, match="'7' fills most of the history 'past'"):
        assert len(history_entries(padded, padded)[0]) > 50 * ROWS


def test_a_history_keeps_the_zeros_that_its_item_column_has_lost():
    as_text = ["|".join(f"{item:04}" for item in items) for items in HISTORIES]
    assert history_entries(as_text, as_text) == history_entries(HISTORIES, HISTORIES)


def test_a_two_digit_year_is_read_rightly_or_refused():
    assert ids(fitted(TIMESTAMPS), ["24/03/17", "24/03/18"]) == ids(fitted(TIMESTAMPS), ["2024-03-17", "2024-03-18"])
    with pytest.raises(fk.InputError, match="Row 0, column 'x': '24/03/17' could have the year"):
        ids(fitted(pd.date_range("2015", "2025", freq="MS")), ["24/03/17"])


@pytest.mark.parametrize("value", ["2024-02-30", "2024-01-31T23:30:00 PST", "2024-01-31 25:00"])
def test_an_impossible_time_or_an_unknown_zone_is_refused(value):
    with pytest.raises(fk.InputError, match="Row 1, column 'x'.*is not a date"):
        ids(fitted(TIMESTAMPS), ["2024-01-31", value])


@pytest.mark.parametrize(
    "values",
    [np.arange(ROWS) % 50, np.arange(ROWS) / 7, [f"{n},5" for n in range(ROWS)], TIMESTAMPS, UNIX],
    ids=["counts", "numbers", "decimal commas", "dates", "unix"],
)
@pytest.mark.parametrize("word", ["unknown", "about 3"])
def test_an_odd_cell_is_missing_and_is_named_once(values, word):
    clean = [str(value) for value in values]
    with pytest.warns(fk.DataWarning, match=f"Column 't'.* 1 of 601 cells.*'{word}'") as said:
        encoder = fitted([word, *clean], "t")
    assert len(said) == 1
    assert ids(encoder, [word, *clean]) == ids(fitted([None, *clean], "t"), [None, *clean])


def test_percentages_are_numbers():
    encoder = fitted(["6.18%", "12 %", "-0.5%", "NA"])
    np.testing.assert_allclose(encoder.transform({"x": ["6.18%", "0.12"]})["x"], [0.0618, 0.12])


@pytest.mark.parametrize("options", [{}, {"hash_buckets": 10_000}, {"multi": ["x"]}])
def test_text_that_only_looks_different_is_the_known_value(options):
    known = ["Café", "China", "Việt", "7", "한국"]
    encoder = fitted(known, **options)
    variants = ["Cafe\u0301\u00a0", "ＣＨＩＮＡ", "\ufeffvie\u0302\u0323t", "７.0", "\u1112\u1161\u11ab국"]
    assert ids(encoder, variants) == ids(encoder, known) == ids(encoder, variants * 300)[:5]
    assert len(set(ids(encoder, known))) == 5
    assert len(set(ids(fitted(["aB", "Ab", "c"], **options), ["aB", "Ab", "ａB", "AB"]))) == 3


def test_spellings_of_one_value_are_counted_together_and_shown_as_most_often_written():
    encoder = fitted(["Café", "Café", "Cafe\u0301", "Tea", "Tea\u00a0"], min_count=2)
    assert encoder.features()["value"].tolist()[2:] == ["Café", "Tea"]
    grown, _ = encoder.extended([Table.from_frame(pd.DataFrame({"x": ["CAFÉ", "CAFÉ", "Milk", "MILK"]}))])
    assert grown.features()["value"].tolist()[2:] == ["Café", "Tea", "MILK"]


USELESS = pd.DataFrame(
    {
        "request": [f"r{n}" for n in range(ROWS)],
        "n": np.random.default_rng(0).permutation(ROWS),
        "same": "a",
        "empty": None,
        "amount": np.arange(ROWS) ** 2,
        "coupon": [f"c{n}" if n % 2 else None for n in range(ROWS)],
        "when": TIMESTAMPS,
    }
)


@pytest.mark.parametrize("options", [{}, {"hash_buckets": 64}])
def test_columns_that_carry_nothing_are_dropped_named_and_not_demanded(options):
    with pytest.warns(
        fk.DataWarning, match="'request' has a different.*'n' has.*'same' has the same.*'empty' is empty"
    ):
        encoder = fk.FeatureEncoder.from_json(fk.FeatureEncoder(**options).fit(USELESS).to_json())
    assert encoder.dropped_ == ["request", "n", "same", "empty"]
    assert list(encoder.transform(USELESS.drop(columns=encoder.dropped_))) == ["amount", "coupon", "when"]
    with pytest.warns(fk.DataWarning, match="Column 'same' carried nothing in the first fit"):
        encoder.extended([Table.from_frame(USELESS.assign(same=["a", "b"] * 300))])


def test_columns_are_kept_if_declared_or_if_the_rows_are_too_few_to_tell():
    assert fk.FeatureEncoder(sparse=list(USELESS)).fit(USELESS).dropped_ == []
    assert fk.FeatureEncoder(drop_uninformative=False).fit(USELESS).dropped_ == []
    assert fk.FeatureEncoder().fit(USELESS[:50]).dropped_ == []
    assert fk.FeatureEncoder(min_count=1).fit(USELESS[["request", "when"]]).dropped_ == []
    with pytest.warns(fk.DataWarning, match="No column carries anything"):
        assert fk.FeatureEncoder().fit(USELESS[["request"]]).field_names == ["request"]


def test_uuids_and_raw_bytes_are_categories():
    keys = [uuid.UUID(int=2**127 + n) for n in range(3)]
    raw = [key.bytes for key in keys]
    encoder = fitted([str(key) for key in keys])
    for column in (pa.array(raw, pa.uuid()), pa.array(raw, pa.binary(16)), pa.array([[one] for one in raw])):
        assert encoder.entries(pa.table({"x": column})).ids.tolist() == ids(encoder, keys) == [2, 3, 4]
    assert meanings(fitted([b"\xff\x00", b"text"]), [b"text", b"\xff\x00"]) == ["text", "ff00"]


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame])
def test_lists_of_structs_are_refused_by_column(make):
    with pytest.raises(fk.InputError, match="Column 'events' holds"):
        fk.FeatureEncoder().fit(make({"events": [[{"item": 1}], []]}))


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_a_foreign_frame_is_never_taken_for_codes(make):
    columns = {"user": [3, 2, 2], "item": [1, 1, 2]}
    encoder = fk.FeatureEncoder().fit(make(columns))
    swapped = make({"item": columns["item"], "user": columns["user"]})
    assert encoder.entries(swapped).ids.tolist() == encoder.entries(pd.DataFrame(columns)).ids.tolist()


def test_one_record_and_a_large_table_on_threads_are_read_alike(ads):
    rows = ads.assign(n=np.arange(len(ads)) % 90, code=["007", "7.0", " x", "True", "-0", ""] * 500)
    large = pd.concat([rows] * 4)
    encoder = fk.FeatureEncoder().fit(large)
    whole = encoder.entries(large).to_matrix(encoder.n_features)
    for position, record in enumerate(rows[:12].to_dict("records")):
        assert (encoder.entries(record).to_matrix(encoder.n_features) != whole[[position]]).nnz == 0


@pytest.mark.slow
def test_the_plain_encoder_needs_no_scikit_learn_and_becomes_a_transformer(ads):
    code = "import sys; from fm_keras.features.table_encoder import *; rows = [{'a': 'x'}]; "
    code += "Encoder.from_json(TableEncoder().fit(rows).to_json()).entries(rows); print('sklearn' in sys.modules)"
    assert python(code).strip() == "False"
    transformer = fk.FeatureEncoder.of(TableEncoder(buckets=4).fit(ads))
    assert transformer.get_params()["buckets"] == 4
    assert transformer.transform(ads).equals(fk.FeatureEncoder(buckets=4).fit_transform(ads))
