"""An id is one value, whichever type a file or a reader has given it."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import python, randomize
from serving_tools import serve

import fm_keras as fk
from fm_keras.io.table import Table

pytestmark = pytest.mark.filterwarnings("error::fm_keras.DataWarning")

NUMBERS = np.random.default_rng(0).integers(10**8, 10**9, 60)
IDS = {
    "leading zeros": [f"0{number}" for number in NUMBERS],
    "plus signs": [f"+49{number}" for number in NUMBERS],
    "long fractions": [f"{number}.1695{number % 10**6:06}" for number in NUMBERS],
    "trailing zeros": [f"{number}.10" for number in range(60)],
}


def fitted(rows, **options):
    """As it is after saving."""
    return fk.FeatureEncoder.from_json(fk.FeatureEncoder(**options).fit(rows).to_json())


def codes(encoder, values):
    return encoder.transform({"x": values})["x"].tolist()


@pytest.mark.parametrize("options", [{}, {"hash_buckets": 1000}, {"multi": ["x"]}], ids=str)
@pytest.mark.parametrize("kind", IDS)
def test_ids_that_pandas_reads_as_numbers_are_those_of_the_file(kind, options, tmp_path):
    pd.DataFrame({"x": IDS[kind] * 20}).to_csv(path := tmp_path / "rows.csv", index=False)
    options = options if "multi" in options else {"sparse": ["x"], **options}
    for training in (path, pd.read_csv(path)):
        encoder = fitted(training, **options)
        found = encoder.transform(pd.read_csv(path))
        assert found.equals(encoder.transform(pd.read_csv(path, dtype=str)))
        assert found["x"].astype(str).nunique() > 50


def test_whole_numbers_know_their_padded_spellings():
    encoder = fitted({"x": NUMBERS.repeat(2)})
    assert encoder.columns_[0].role == "integer"
    assert codes(encoder, IDS["leading zeros"]) == codes(encoder, NUMBERS)


def test_a_number_that_fits_several_ids_is_named_and_the_others_still_match():
    encoder = fitted({"x": ["007", "07", "012", "03", "3"]})
    assert codes(encoder, [12]) == codes(encoder, ["012"])
    assert len(set(codes(encoder, ["007", "07", "03", "3"]))) == 4
    for unclear in (7, "7", 3):
        with pytest.warns(fk.DataWarning, match=f"Row 1, column 'x': '?{unclear}'? may stand for several ids"):
            codes(encoder, [type(unclear)(12), unclear])


def test_hashed_ids_that_differ_by_zeros_stay_apart_and_numbers_are_named():
    encoder = fitted({"x": ["007", "07"]}, hash_buckets=1000)
    assert len(set(codes(encoder, ["007", "07"]))) == 2
    with pytest.warns(fk.DataWarning, match="may stand for several ids"):
        codes(encoder, [7])


def test_long_ids_never_match_by_rounding_and_floats_of_them_are_named():
    encoder = fitted({"x": [2**60 + 1, 2**61 + 1]})
    assert codes(encoder, [2**60 + 1, 2**60 + 2]) == [2, 1]
    with pytest.warns(fk.DataWarning, match="a float only 15 digits"):
        codes(encoder, [float(2**60 + 1), np.nan])


def test_more_training_adds_no_second_feature_for_an_id_without_its_zeros():
    def grown(values):
        return fitted({"x": ["007", "012"]}).extended([Table.from_frame(pd.DataFrame({"x": values}))])[0]

    assert grown([7, 12, 9]).columns_[0].vocabulary.tokens == ["007", "012", "9"]
    assert grown(["007", "7"]).columns_[0].vocabulary.tokens == ["007", "012", "7"]


@pytest.mark.slow
def test_the_export_matches_ids_without_their_zeros(tmp_path):
    model = randomize(fk.LR(fitted({"x": IDS["leading zeros"]})))
    model.export(tmp_path / "1")
    expected = model.predict({"x": IDS["leading zeros"]})[:, 0]
    np.testing.assert_allclose(serve(tmp_path / "1", pd.DataFrame({"x": NUMBERS})), expected, atol=1e-6)


def decimals(values, scale=18):
    return pa.array([Decimal(str(value)) for value in values], pa.decimal128(38, scale))


@pytest.mark.parametrize("options", [{"sparse": ["x"]}, {"sparse": ["x"], "hash_buckets": 99}, {"multi": ["x"]}, {}])
@pytest.mark.parametrize("values", [[0, 1, 20, -3], [0, 0.5, 1e-7, 10]])
def test_a_decimal_is_the_number_that_it_stands_for(values, options):
    encoder = fitted(pa.table({"x": decimals(values)}), **options)
    assert not encoder.features()["value"].str.contains("E-|000000000").any()
    for stored in (values, list(map(str, values)), decimals(values, 9), decimals(values).to_pandas()):
        assert codes(encoder, stored) == codes(encoder, decimals(values))


def test_a_day_that_is_declared_a_category_is_one_value_as_text_date_or_timestamp():
    days = pd.date_range("2024-01-01", periods=3)
    spellings = [days, days.date, days.astype(str), days.strftime("%Y-%m-%dT%H:%M:%S")]
    for training in spellings:
        encoder = fitted({"x": training}, sparse=["x"])
        assert [codes(encoder, spelled) for spelled in spellings] == [[2, 3, 4]] * 4


MONTHS = pd.period_range("2024-01", periods=4, freq="M")


@pytest.mark.parametrize("values", [MONTHS, MONTHS.asfreq("D"), MONTHS.insert(0, pd.NaT), pd.interval_range(0, 3)])
def test_periods_and_intervals_are_the_same_in_a_frame_and_in_its_file(values, tmp_path):
    frame = pd.DataFrame({"x": values})
    frame.to_parquet(tmp_path / "rows.parquet")
    assert fitted(tmp_path / "rows.parquet").to_json() == fitted(frame).to_json()


def test_periods_are_known_in_a_process_that_has_never_met_one(tmp_path):
    pd.DataFrame({"x": MONTHS}).to_parquet(tmp_path / "rows.parquet")
    code = "import sys, fm_keras.features.table_encoder as e; print(e.TableEncoder().fit(sys.argv[1]).to_json())"
    assert python(code, tmp_path / "rows.parquet").strip() == fitted(pd.DataFrame({"x": MONTHS})).to_json()


def test_an_encoder_of_format_2_reads_stored_types_and_zeros_as_it_did(tmp_path):
    pd.DataFrame({"month": MONTHS[:2]}).to_parquet(tmp_path / "rows.parquet")
    rows = pq.read_table(tmp_path / "rows.parquet").append_column("size", decimals([0, 0.5]))
    columns = [
        {"role": "integer", "name": "month", "vocabulary": {"tokens": ["648", "649"]}, "buckets": None},
        {"role": "category", "name": "size", "vocabulary": {"tokens": ["0E-18", "0.500000000000000000"]}},
        {"role": "category", "name": "id", "vocabulary": {"tokens": ["007"]}},
    ]
    old = fk.FeatureEncoder.from_json(json.dumps({"kind": "table", "limits": {}, "columns": columns}))
    rows = rows.append_column("id", pa.array(["007", "7"]))
    assert fk.FeatureEncoder.from_json(old.to_json()).transform(rows).to_numpy().tolist() == [[2, 2, 2], [3, 3, 1]]
    assert old.extended([Table.from_arrow(rows)])[0].n_features == old.n_features + 1
