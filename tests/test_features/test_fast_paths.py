"""Each shortcut in reading and encoding gives what the general way does."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fm_keras.features.encoders import coding, frames
from fm_keras.features.encoders.coding import Buckets, Vocabulary
from fm_keras.features.parsing import bare_forms, dates
from fm_keras.features.parsing.values import tokens
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.cells import Cells

SPELLINGS = ["", " ", "7", " 7", "007", "+7", "7.0", "7.50", "1e3", "-0", "True", "TRUE", "Tr", "a b", "é", "0a", None]


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def some(rng, values, most):
    return [values[i] for i in rng.integers(len(values), size=rng.integers(most + 1))]


def test_numbers_get_the_codes_of_their_tokens(rng):
    known = ["0", "7", "-3", "012", "05", "005", "+9", "4.50", "1e2", "x", "999999999999999", str(2**53)]
    whole = [0, 7, -3, 12, 5, 9, 100, 8, 10**15 - 1, 10**15, 2**53, 2**53 + 1, -(2**63), None]
    shortcuts = 0
    for _ in range(200):
        vocabulary = Vocabulary(list(set(some(rng, known, 12))), matches_bare_forms=bool(rng.integers(2)))
        floats = some(rng, [*whole[:8], None, 4.5, -0.0, np.nan, np.inf, 1e20], 4)
        for values in (pa.array(some(rng, whole, 4), pa.int64()), pa.array(floats, pa.float32())):
            if (codes := vocabulary.number_codes(values)) is not None:
                shortcuts += 1
                assert codes.tolist() == vocabulary.codes(tokens(values)).tolist(), (vocabulary, values)
    assert shortcuts > 100


def test_python_reads_times_as_arrow_does(rng, monkeypatch):
    days = ["2024-02-29", "2023-02-29", "1969-12-31", "0001-01-01", "0000-01-01", "9999-12-31", "2024-13-01"]
    clocks = ["", " 09", " 09:30", "T23:59:59", "T23:59:60", " 24:00", "T00:00:00.999999999", " 09:61"]
    zones = ["", "", "Z", "+05:30", "-23:59", "+24:00", "+01:75"]
    calendar = dates.Calendar([0, 2**31])
    for _ in range(150):
        text = pa.array([None, "".join(rng.choice(part) for part in (days, clocks, zones))])
        monkeypatch.setattr(dates, "PYTHON_TIMES", 10)
        quick = dates.read_times(text, None, calendar)
        monkeypatch.setattr(dates, "PYTHON_TIMES", 0)
        np.testing.assert_equal(quick[:4], dates.read_times(text, None, calendar)[:4], str(text))


def test_a_token_does_not_depend_on_its_neighbours(rng, monkeypatch):
    token = dict(zip(SPELLINGS, [None, None, "7", "7", "007", "+7", "7", "7.50", "1e3", "-0", "true"], strict=False))
    token["TRUE"] = "true"
    for _ in range(100):
        values = some(rng, some(rng, SPELLINGS, 3) or [""], 60)
        text = tokens(pa.array(["True ", *values], pa.string())[1:])
        text.validate(full=True)
        assert text.to_pylist() == [token.get(value, value) for value in values]
        monkeypatch.setattr(bare_forms, "PYTHON_MATCHES", 100)
        quick = bare_forms.bare_forms(text)
        monkeypatch.setattr(bare_forms, "PYTHON_MATCHES", 0)
        assert quick.equals(bare_forms.bare_forms(text))


def test_hashes_follow_their_definition(rng):
    def code(token):
        terms = [(byte + 1) * int(coding.HASH_FACTORS[i % 256]) for i, byte in enumerate(token.encode())]
        return coding.RESERVED + sum(terms) % coding.HASH_PRIME % 1000

    for _ in range(30):
        values = some(rng, ["a", "é" * 400, "0a1b2c3d", "字", None], 9)
        codes = Vocabulary(hash_buckets=1000).codes(pa.array(["x", *values], pa.string())[1:])
        assert codes.tolist() == [code(value) if value else coding.MISSING for value in values]


def test_the_ends_of_the_number_line_have_buckets():
    numbers = np.array([-np.inf, 1, 1.5, 2, 3, np.inf, np.nan])
    assert Buckets([1.0, 2.0]).codes(numbers).tolist() == [1, 1, 2, 2, 3, 3, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64", "Int64", "Float64", "boolean", "string", "int64[pyarrow]"])
def test_a_series_gives_the_cells_of_its_arrow_array(rng, dtype):
    series = pd.Series(some(rng, [0, 1, None], 20) + [1], dtype=object).astype(dtype)[::-1]
    cells = Cells.of("x", series)
    assert cells.distinct.take(cells.index).to_pylist() == pa.array(series, from_pandas=True).to_pylist()


def test_blocks_of_rows_do_not_change_the_entries(rng, monkeypatch):
    frame = pd.DataFrame({"a": rng.integers(90, size=300), "b": rng.normal(size=300), "c": rng.choice([*"xy"], 300)})
    encoder = TableEncoder().fit(frame)
    whole = encoder.entries(frame)
    monkeypatch.setattr(frames, "BLOCK_ROWS", 7)
    np.testing.assert_equal(encoder.entries(frame).padded(), whole.padded())


def test_a_dict_and_arrow_find_the_same_codes(rng, monkeypatch):
    vocabulary = Vocabulary([f"0{number}" for number in range(100)], matches_bare_forms=True)
    for _ in range(30):
        text = pa.array(some(rng, [*SPELLINGS, "07", "099", "99"], 80), pa.string())
        monkeypatch.setattr(coding, "DICT_LOOKUPS", 100)
        quick = vocabulary.codes(text)
        monkeypatch.setattr(coding, "DICT_LOOKUPS", 0)
        assert quick.tolist() == vocabulary.codes(text).tolist()
