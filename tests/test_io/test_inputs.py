"""Every kind of table in memory comes through one door, and every output goes to a local path."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from conftest import randomize

import fm_keras as fk
from fm_keras.io.atomic import atomic, check_writable
from fm_keras.io.inputs import as_frame, as_table, has_names

LARGE_ID = 1234567890123456789
COLUMNS = {"item": [LARGE_ID, LARGE_ID + 1, None], "user": ["a", "b", "a"]}


class ArrowStream:
    """A table of a library that nobody here has heard of."""

    def __init__(self, columns):
        self.__arrow_c_stream__ = pl.DataFrame(columns).__arrow_c_stream__


KINDS = {
    "polars": pl.DataFrame,
    "polars categories": lambda columns: pl.DataFrame(columns).cast({"user": pl.Categorical}),
    "lazy polars": pl.LazyFrame,
    "dict of polars series": lambda columns: pl.DataFrame(columns).to_dict(),
    "Arrow table": pa.table,
    "Arrow batch": pa.record_batch,
    "Arrow reader": lambda columns: pa.table(columns).to_reader(),
    "Arrow dataset": lambda columns: pyarrow.dataset.dataset(pa.table(columns)),
    "Arrow stream": ArrowStream,
    "dict of lists": dict,
    "records": lambda columns: pa.table(columns).to_pylist(),
    "named tuples": lambda columns: list(pd.DataFrame(columns, dtype=object).itertuples(index=False)),
    "structured array": lambda columns: pd.DataFrame(columns, dtype=object).to_records(index=False),
}


@pytest.fixture(scope="module")
def model():
    swapped = pd.DataFrame(COLUMNS, dtype=object)[["user", "item"]]
    return randomize(fk.FM(fk.FeatureEncoder().fit(swapped)))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_is_read_by_its_names(kind, model):
    data = KINDS[kind](COLUMNS)
    assert has_names(data)
    assert as_frame(data)["item"].dropna().tolist() == [LARGE_ID, LARGE_ID + 1]
    assert model.predict(data).tolist() == model.predict(pd.DataFrame(COLUMNS, dtype=object)).tolist()


def test_arrow_data_stays_arrow_and_a_pandas_frame_stays_itself():
    frame = pd.DataFrame(COLUMNS)
    assert as_frame(frame) is frame
    assert isinstance(as_table(pl.DataFrame(COLUMNS)).raw("user"), pa.ChunkedArray)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({1, 2}, "got a set"),
        (io.StringIO("a,b"), r"got a io\.StringIO"),
        (None, "got a NoneType"),
        (pl.Series([1, 2]), r"polars\.Series of shape \(2,\)"),
        ([{"a": 1}, 2], "Row 1 is a int"),
        ({"a": [1], "b": [1, 2]}, "'a' has 1, 'b' has 2"),
    ],
)
def test_what_is_no_table_is_refused_by_its_type(data, message):
    with pytest.raises(fk.InputError, match=message):
        as_table(data)


def test_arrays_have_no_names():
    assert not any(map(has_names, [np.zeros((2, 2)), [[1, 2]], pd.Series([1]), pl.Series([1])]))


def test_records_are_matched_as_a_header_is(model):
    expected = model.predict(pd.DataFrame({"user": ["a", "b"], "item": None})).tolist()
    assert model.predict([{"USER": "a"}, {" user ": "b", "other": 1}]).tolist() == expected
    assert model.predict({"User": "a"}).tolist() == expected[:1]
    with pytest.raises(fk.InputError, match="'user', 'item'.*foo"):
        model.predict([{"foo": 1}])


def test_names_that_differ_only_in_case_stay_apart():
    assert as_table([{"a": 1, "A": 2}, {"A": 3}]).raw("a") == [1, None]
    with pytest.raises(fk.InputError, match="no column 'A'"):
        as_table(pd.DataFrame({"a": [1]})).require(["a", "A"])


@pytest.mark.parametrize("url", ["ram://b/m.keras", Path("ram://b/m.keras")])
def test_a_url_is_refused_and_no_local_folder_is_made(url, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (model.save, model.export, check_writable, fk.read_table):
        with pytest.raises(fk.InputError, match=r"is a URL \(ram://\)"):
            use(url)
    assert not list(tmp_path.iterdir())


def test_drafts_of_killed_runs_are_cleared_and_those_of_live_ones_are_not(tmp_path):
    dying = "import os, sys, fm_keras.io.atomic as a\nwith a.atomic(sys.argv[1]): os._exit(0)"
    with atomic(tmp_path / "live") as live:
        live.write_text("kept")
        subprocess.run([sys.executable, "-c", dying, tmp_path / "1"], check=True)
        assert len(list(tmp_path.glob(".1.*.partial"))) == 1
        with atomic(tmp_path / "2") as draft:
            draft.write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"live": "kept", "2": "new"}
