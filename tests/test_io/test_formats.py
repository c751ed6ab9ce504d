"""Every format, compression, folder and pipe gives the same table."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import os
import threading
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import fm_keras as fk
from fm_keras.io import json_lines
from fm_keras.io.inputs import as_table

CSV = "id,city\n007,Köln\n8,Bonn\n".encode()
TABLE = {"id": ["007", "8"], "city": ["Köln", "Bonn"]}
FRAME = pd.DataFrame(TABLE)
LARGE_ID = 1234567890123456789

pytestmark = pytest.mark.filterwarnings("error::fm_keras.core.warnings.DataWarning")


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="data.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return to_file


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


SAME_TABLE = {
    "a.CSV.GZ": gzip.compress(CSV[:12]) + gzip.compress(CSV[12:]),
    "a.csv.bz2": bz2.compress(CSV),
    "a.csv.xz": lzma.compress(CSV),
    "a.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "pzstd.csv.zst": b"\x50\x2a\x4d\x18\x04\0\0\0size" + pa.compress(CSV, "zstd", asbytes=True),
    "a.zip": zipped({"export/a.csv": CSV, "__MACOSX/._a.csv": b"x", "README.txt": b"x"}),
    "b.zip": zipped({"a.parquet": FRAME.to_parquet()}),
    "a.txt": CSV.decode().replace(",", "\t").encode("utf-16"),
    "a.jsonl": FRAME.to_json(orient="records", lines=True).encode(),
    "a.ndjson.gz": gzip.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "a.json": FRAME.to_json(orient="records", indent=2).encode(),
    "a.Feather": saved(FRAME.to_feather),
    "a.parquet": FRAME.to_parquet(),
    "a.xlsx": saved(lambda file: FRAME.to_excel(file, index=False)),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_format_gives_the_same_table_from_a_file_and_from_standard_input(name, write, monkeypatch):
    assert fk.read_table(write(SAME_TABLE[name], name)).to_dict("list") == TABLE
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SAME_TABLE[name])))
    assert fk.read_table("-").to_dict("list") == fk.read_table("/dev/stdin").to_dict("list") == TABLE


@pytest.mark.parametrize("name", [name for name in SAME_TABLE if name not in ("a.txt", "a.CSV.GZ")])
def test_a_file_that_is_cut_short_is_refused(name, write):
    with pytest.raises(fk.InputError, match=name):
        fk.read_table(write(SAME_TABLE[name][:-9], name))


@pytest.mark.filterwarnings("ignore:Feather V1")
@pytest.mark.parametrize("name", ["a.feather", "dump"])
def test_the_first_feather_format_is_read(name, write):
    content = saved(lambda file: FRAME.to_feather(file, version=1))
    assert fk.read_table(write(content, name)).to_dict("list") == TABLE


def test_sparse_columns_of_a_frame_are_read_as_dense_ones():
    dense = pd.get_dummies(FRAME).assign(price=[1.5, float("nan")])
    sparse = pd.get_dummies(FRAME, sparse=True).assign(price=pd.arrays.SparseArray(dense["price"]))
    encoder = fk.FeatureEncoder().fit(dense)
    for table in (sparse, dict(sparse)):
        assert fk.FeatureEncoder().fit(table).transform(table).equals(encoder.transform(dense))
    assert isinstance(sparse["price"].dtype, pd.SparseDtype)


@pytest.mark.parametrize("text", ["1 | New York | 3\n0 | Bonn | 4\n", "1,10:30,11:45\n0,9:15,9:50\n"])
def test_a_table_with_given_names_is_not_taken_for_sparse_text(text, write):
    assert fk.read_table(write(text), names=["y", "a", "b"]).shape == (2, 3)


def test_a_named_pipe_is_read_once_for_all_who_ask(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[CSV])
    writer.start()
    assert fk.read_table(tmp_path / "pipe").to_dict("list") == TABLE
    writer.join()
    assert fk.read_table(tmp_path / "pipe").to_dict("list") == TABLE


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.SVM.GZ", gzip.compress(b"1 3:1\n0 4:1", mtime=0)),
        ("a.libsvm.xz", lzma.compress(b"1 3:1\r0 4:1\r")),
        ("a.zip", zipped({"a.svm": "1 3:1\n0 4:1\n".encode("utf-16")})),
    ],
    ids=["gzip", "xz", "zip"],
)
def test_sparse_text_is_unpacked_too(name, content, write):
    assert fk.read_sparse(write(content, name))[1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.avro", b"a,b", r"\.avro files are not read"),
        ("a.tar.gz", gzip.compress(CSV, mtime=0), r"\.tar files are not read"),
        ("dump", b"SQLite format 3\0", "SQLite files are not read"),
        ("a.txt", b"<?xml version='1.0'?><a>1,2</a>", "XML or HTML files are not read"),
        ("a.txt", b"1 3:1 4:1\n0 5:0.5\n", "--format libsvm"),
        ("a.txt", b"1,3:1,4:1\n0,5:0.5,6:1\n", "--format libsvm"),
        ("a.csv", b"1\t0:3:1\t1:4:1\n0\t0:5:0.5\n", "--format libffm"),
        ("a.vw.gz", gzip.compress(b"1 | a", mtime=0), "Vowpal Wabbit"),
        ("a.txt", b"1 |user u1 |ad a7 price:0.5\n-1 2.0 'tag|user u2 |ad a8\n", "Vowpal Wabbit"),
        ("a.txt", b"0 | price:.23 sqft:.25\n1 | price:.18\n", "Vowpal Wabbit"),
        ("a.zip", zipped({"a.csv": CSV, "b.csv": CSV}), r"2 files \(a.csv, b.csv\)"),
        ("a.jsonl", b'{"a": 1}\n\n{"a": \n', "line 3 is not valid JSON"),
        ("a.json", FRAME.to_json().encode(), 'orient="records"'),
        ("a.csv", b"a,b\n1,x\n2,K\xf6ln\n", "line 3 is not utf-8 text"),
    ],
)
def test_what_is_not_read_is_refused_by_its_name(name, content, message, write):
    with pytest.raises(fk.InputError, match=message):
        fk.read_table(write(content, name))


@pytest.mark.parametrize("large", [LARGE_ID, 2**64 - 1])
@pytest.mark.parametrize("block_bytes", [10, 10_000])
def test_json_ids_and_dates_stay_as_written(large, block_bytes, write, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", block_bytes)
    records = [{"id": large, "at": "2024-01-31T23:30:00+08:00"}, {"at": "2024-02-01"}, {"id": 7, "at": "2024-02-02"}]
    path = write("\n\n".join(map(json.dumps, records)), "a.jsonl")
    frame = fk.read_table(path)
    assert frame["id"].dropna().tolist() == [large, 7]
    assert frame["at"].tolist() == [record["at"] for record in records]
    assert as_table(path).locate(2).endswith("line 5")


def test_json_keys_are_matched_as_headers_are(write):
    path = write('{"user id": 1}\n{"USER_ID": "b"}\n', "a.jsonl")
    assert fk.read_table(path).to_dict("list") == {"user id": [1, "b"]}


def test_a_sheet_is_read_as_its_csv_file_is(write):
    rows = [["Report"], [], [None, "id", "price", "at"], [None, 7, 0.00001, datetime.datetime(2024, 1, 31, 9, 30)]]
    rows += [[], [None, "007", 2, datetime.datetime(2024, 2, 1)]]
    path = write(workbook(Cover=[["Exported today"]], March=rows), "a.xlsx")
    expected = {"id": ["7", "007"], "price": ["0.00001", "2"], "at": ["2024-01-31 09:30:00", "2024-02-01 00:00:00"]}
    assert fk.read_table(path).to_dict("list") == expected
    with pytest.warns(fk.DataWarning, match="sheet 'March', row 5: an empty row"):
        assert len(as_table(path, with_empty_rows=True)) == 3


def test_a_sheet_is_chosen_by_its_name(write):
    path = write(workbook(One=[["a"], [1]], Two=[["b"], [2]]), "a.xlsx")
    assert fk.read_table(path, sheet="two").to_dict("list") == {"b": ["2"]}
    with pytest.warns(fk.DataWarning, match="only the sheet 'One'.*--sheet"):
        assert list(fk.read_table(path)) == ["a"]
    with pytest.raises(fk.InputError, match="no sheet 'Three'.*One, Two"):
        fk.read_table(path, sheet="Three")


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("1::0075148::5\n2::8::4\n", "::"),
        ("1 0075148 5\n2 8 4\n", "space"),
        (" 1  0075148 5\n 2        8 4\n", "whitespace"),
    ],
)
def test_other_separators_are_named_and_can_be_given(text, separator, write):
    for names in (None, ["a", "b", "c"]):
        with pytest.raises(fk.InputError, match=f"--separator '?{separator}"):
            fk.read_table(write(text), names=names)
    assert fk.read_table(write(text), names=["a", "b", "c"], separator=separator)["b"].tolist() == ["0075148", "8"]


def test_a_long_separator_may_stand_in_a_quoted_cell(write):
    assert fk.read_table(write('a::b\n"x::y"::1:2\n'), separator="::").to_dict("list") == {"a": ["x::y"], "b": ["1:2"]}


@pytest.mark.parametrize(
    "text", ["1,u1,0.5\n0,u2,0.7\n", "u1,i7\nu2,i8\n", "no,red\nyes,blue\nno,green\n", "1,1\n0,2\n"]
)
def test_a_file_without_a_header_leads_to_names(text, write):
    with pytest.raises(fk.InputError, match="--names"):
        as_table(write(text)).require(["user"])


@pytest.mark.parametrize("text", [CSV, "y,C1\n1,a7\n", "0,1,2\n5,6,7\n", ",a\n0,5\n1,6\n"])
def test_a_header_gets_no_advice(text, write):
    assert as_table(write(text)).header_advice() == ""


def test_parts_are_read_in_natural_order(write, tmp_path):
    for part in range(12):
        write(f"{'n' if part % 2 else 'N'}\n{part}\n", f"part-{part}.csv")
    write("", "part-12.csv")
    for pattern in (tmp_path, tmp_path / "part-*"):
        assert fk.read_table(pattern).to_dict("list") == {"N": [str(part) for part in range(12)]}


@pytest.mark.parametrize("pattern", ["", "*", "**", "*/*.parquet", "**/*"])
def test_a_partitioned_folder_gives_the_whole_table(pattern, write, tmp_path):
    frame = pd.DataFrame({"key": ["a", "b", "c"], "x": [1, 2, 3], "shop": ["007", "A/B é", None]})
    frame.set_index("key").to_parquet(tmp_path / "seed=1", partition_cols=["shop"])
    for marker in ("_SUCCESS", "_metadata", "shop=007/.part.crc", "_temporary/0.parquet"):
        write("x", f"seed=1/{marker}")
    read = fk.read_table(tmp_path / "seed=1" / pattern)
    pd.testing.assert_frame_equal(read, frame, check_like=True)


def test_small_parts_are_one_chunk_whose_rows_still_name_their_file(write, tmp_path):
    for day in (1, 2):
        write(FRAME.to_parquet(), f"day={day}/part.parquet")
    (chunk,) = fk.Files(tmp_path).chunks()
    assert chunk.locate(3).endswith("day=2/part.parquet, row 2")


def test_parts_may_each_have_their_own_categories(write, tmp_path):
    values = [f"v{number}" for number in range(200)]
    for part in (0, 1):
        write(pd.DataFrame({"c": values[part::2]}, dtype="category").to_parquet(), f"{part}.parquet")
    cells = as_table(tmp_path).cells("c")
    assert cells.distinct.take(cells.index).to_pylist() == values[0::2] + values[1::2]


def test_one_partition_gives_its_value_to_whoever_asks(write):
    table = as_table(write(CSV, "day=7/part-0.csv").parent)
    assert table.names == ["id", "city"]
    assert table.raw("day").to_pylist() == ["7", "7"]


def test_a_folder_that_is_no_single_table_is_refused(write, tmp_path):
    write(CSV)
    write(FRAME.to_parquet(), "data.parquet")
    with pytest.raises(fk.InputError, match="different formats: csv, parquet"):
        fk.read_table(tmp_path)
    write("{}", "_delta_log/0.json")
    with pytest.raises(fk.InputError, match="Delta Lake"):
        fk.read_table(tmp_path)


@pytest.mark.parametrize("format", ["parquet", "feather"])
def test_read_table_keeps_types_ids_and_a_named_index(format, tmp_path):
    frame = pd.DataFrame(
        {
            "id": pd.array([*range(LARGE_ID, LARGE_ID + 20), None], "Int64"),
            "at": pd.date_range("2024-01-31", periods=21, tz="Asia/Shanghai"),
            "kind": pd.Categorical(["a", "b", None] * 7),
            "tags": [["a", "b"]] * 21,
        }
    ).rename_axis("row")
    getattr(frame, f"to_{format}")(tmp_path / f"a.{format}")
    pd.testing.assert_frame_equal(fk.read_table(tmp_path / f"a.{format}"), frame.reset_index(), check_like=True)


def test_parts_of_different_types_lose_no_id(write, tmp_path):
    write(pd.DataFrame({"id": [LARGE_ID]}).to_parquet(), "0.parquet")
    write(pd.DataFrame({"id": [7.0]}).to_parquet(), "1.parquet")
    assert fk.read_table(tmp_path)["id"].tolist() == [str(LARGE_ID), "7"]
