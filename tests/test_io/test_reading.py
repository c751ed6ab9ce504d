"""Tables and sparse text, as people save them."""

import gzip
from itertools import combinations

import numpy as np
import pytest
from conftest import randomize
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import fm_keras as fk
from fm_keras.io import delimited, sparse_text
from fm_keras.io.sparse_rows import split_keys

CLEAN = "id,city,price,y\n007,Köln,1.5,1\nNA,,2,0\n"


@pytest.fixture
def write(tmp_path):
    def to_file(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return to_file


@pytest.mark.parametrize(
    "text",
    [CLEAN.replace(",", separator) for separator in ",;\t|"]
    + [CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,,,\n", "\n  \n")]
    + [title + CLEAN for title in ("\ufeff", "Clicks\n", "Clicks, March\n\n", "Report,,,\n,,,\n", "sep=,\n")]
    + [CLEAN.rstrip(), CLEAN.replace("\n", ",\n"), CLEAN.replace("city", " city "), CLEAN.replace("007", '"007"')],
)
def test_table_variants(text, write):
    expected = {"id": ["007", "NA"], "city": ["Köln", ""], "price": ["1.5", "2"], "y": ["1", "0"]}
    assert fk.read_table(write(text)).to_dict("list") == expected


def test_compression_parquet_encodings_and_headerless_files(write, tmp_path):
    clean = fk.read_table(write(CLEAN))
    clean.to_parquet(tmp_path / "data.parquet")
    assert fk.read_table(tmp_path / "data.parquet").equals(clean)
    assert fk.read_table(write(gzip.compress(CLEAN.encode()), "data.csv.gz")).equals(clean)
    assert fk.read_table(write(CLEAN.split("\n", 1)[1]), names=list(clean)).equals(clean)
    for encoding in ("cp1252", "utf-16"):
        assert fk.read_table(write(CLEAN.encode(encoding)), encoding=encoding).equals(clean)
    for encoding in ("cp1252", "utf-16-le"):
        with pytest.raises(fk.InputError, match="--encoding"):
            fk.read_table(write(CLEAN.encode(encoding)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n1,2\n", "line 5: 2 cells"),
        ("a,b,c,d\n1,2\n" + "1,2,3,4\n" * 5, "line 2: 2 cells"),
        (CLEAN + "1,2,3,4,5\n", "line 4: 5 cells"),
        (CLEAN + '1,"2,3,4\n1,2,3,4\n', "line 4"),
        (CLEAN + "Total,,3.5,1\n", "line 4 holds totals"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("", "empty"),
        ("a,b\n", "no data rows"),
    ],
)
def test_faulty_tables_name_the_place(text, message, write):
    with pytest.raises(fk.InputError, match=rf"data\.csv.*{message}"):
        fk.read_table(write(text))


def test_a_bad_cell_is_placed_by_its_line(write):
    model = fk.LR(fk.FeatureEncoder(ignore=["y"]).fit(write(CLEAN)))
    with pytest.warns(fk.DataWarning, match="line 8, column 'price': 'cheap'"):
        model.predict(write("Title\n" + CLEAN + '\n1,"two\nlines",3,0\n1,x,cheap,0\n'))


@pytest.mark.parametrize(
    ("written", "cell"),
    [
        (r'"Screen 27\" wide"', 'Screen 27" wide'),
        (r'"27\""', '27"'),
        (r'"\"a\", \"b\""', '"a", "b"'),
        (r'"{\"path\": \"C:\\\"}"', r'{"path": "C:\"}'),
        ('"two \\"\nlines\\\\"', 'two "\nlines\\'),
    ],
)
@pytest.mark.parametrize("rows", [1, 2])
def test_quotes_escaped_as_by_spark_are_refused_or_read_truly(written, cell, rows, write):
    path = write("y,name,folder\n" + f"1,{written},C:\\new\n" * rows + "0,plain,x\n")
    with pytest.raises(fk.InputError, match="line 2.*--escaped-quotes"):
        fk.read_table(path)
    assert fk.read_table(path, escaped_quotes=True).to_numpy()[:-1].tolist() == [["1", cell, "C:\\new"]] * rows


def test_escaped_quotes_count_in_a_header_too(write):
    path = write('y,"27\\" wide"\n1,2\n')
    with pytest.raises(fk.InputError, match="line 1.*--escaped-quotes"):
        fk.read_table(path)
    assert list(fk.read_table(path, escaped_quotes=True)) == ["y", '27" wide']


def test_a_backslash_before_a_quote_is_plain_text_in_standard_csv(write):
    path = write('a,b\n"C:\\","say \\""hi\\"" now"\n{"a": "\\""},x\n')
    assert fk.read_table(path).to_numpy().tolist() == [["C:\\", r"say \"hi\" now"], [r'{"a": "\""}', "x"]]


def triples(rows):
    fields, ids = split_keys(rows.keys[rows.index])
    values = np.ones(len(ids)) if rows.values is None else rows.values
    flat = list(zip(fields.tolist(), ids.tolist(), values.tolist(), strict=True))
    return [flat[start:end] for start, end in zip(rows.indptr, rows.indptr[1:], strict=False)]


def test_sparse_text_may_have_comments_blank_lines_and_qids(write):
    rows, labels = fk.read_sparse(write("\ufeff# top\r\n+1 3:1\t4:.5 # note\r\n\r\n-1  qid:7 2:1e1\n0", "a.svm"))
    assert triples(rows) == [[(0, 3, 1), (0, 4, 0.5)], [(0, 2, 10)], []]
    assert labels.tolist() == [1, -1, 0]


def test_sparse_text_may_have_commas_between_its_words_as_for_xlearn(write):
    rows, labels = fk.read_sparse(write("1,0:3:1,1:4:0.5\n-1, 0:2:2,\n", "a.ffm"))
    assert triples(rows) == [[(0, 3, 1), (1, 4, 0.5)], [(0, 2, 2)]] and labels.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("line", "message"), [("1 3:0,5", "'5' is not"), ("0,5 3:1", "'5' is not"), ("1 |ad a7", "Vowpal Wabbit")]
)
def test_decimal_commas_and_namespaces_are_no_sparse_text(line, message, write):
    with pytest.raises(fk.InputError, match=message):
        fk.read_sparse(write(line, "a.svm"))


@pytest.mark.parametrize(
    "word", ["user:a:1", "1:2", "1:2:3:4", "1:-2:1", "1:2:nan", "1:2:1e99", "1:2:", "40000:1:1", "5", "1:2:1x"]
)
def test_a_bad_word_names_file_and_line(word, write):
    with pytest.raises(fk.InputError, match=rf"a\.ffm, line 3: '{word}'"):
        fk.read_sparse(write(f"1 0:0:1\n\n1 0:1:1 {word}\n", "a.ffm"))


ENTRY = st.tuples(
    st.integers(0, 500), st.integers(0, 2**40), st.floats(width=32, allow_nan=False, allow_infinity=False).filter(bool)
)


@pytest.mark.slow
@given(rows=st.lists(st.lists(ENTRY, max_size=4), min_size=1, max_size=8), form=st.sampled_from(["r", "e", "f"]))
def test_parser_agrees_with_python(rows, form, tmp_path_factory):
    spell = {"r": repr, "e": "{:.12E}".format, "f": "{:.70f}".format}[form]
    path = tmp_path_factory.getbasetemp() / "fuzz.ffm"
    path.write_text("".join("1 " + " ".join(f"{f}:{j}:{spell(x)}" for f, j, x in row) + "\n" for row in rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_text, "BLOCK_BYTES", 600)
        assert triples(fk.read_sparse(path, threads=2)[0]) == rows


@settings(max_examples=500)
@given(st.text("0123456789:: \t\r\n\n#.,e+-qid\0é", max_size=30), st.booleans())
def test_parser_stays_in_bounds_on_any_bytes(text, has_fields):
    """The parser's plain Python form raises IndexError where the compiled one would overrun."""
    data = np.frombuffer(text.encode() + b"\n", np.uint8)
    lines, colons = text.count("\n") + 1, text.count(":")
    results = []
    for parse in (sparse_text._parse, sparse_text._parse.py_func):
        arrays = [
            np.zeros(lines + 1, int),
            np.zeros(lines, int),
            np.zeros(lines),
            np.zeros(colons, int),
            np.zeros(colons, "float32"),
        ]
        with pytest.MonkeyPatch.context() as patch:
            if parse is not sparse_text._parse:
                patch.setattr(sparse_text, "_byte", lambda text, at: int(text[at]))
                for name in ("_whole", "_decimal", "_is_digit", "_ends_word"):
                    patch.setattr(sparse_text, name, getattr(sparse_text, name).py_func)
            with np.errstate(over="ignore"):
                results.append((parse(data, has_fields, *arrays), arrays[0].tolist(), arrays[3].tolist()))
    assert results[0] == results[1]


@pytest.mark.parametrize("shares_ids", [False, True])
def test_libffm_rows_follow_the_equation(shares_ids, write):
    path = write("1 5:2738:1 13:2738:1 2:1:0.5\n0 5:7:1 5:8:0.25 13:9:1\n0 2:1:1\n", "a.ffm")
    encoder = fk.MatrixEncoder(3000, fields=14) if shares_ids else fk.SparseEncoder().fit(path)
    model, entries = randomize(fk.FFM(encoder)), encoder.entries(fk.read_sparse(path)[0])
    w, b, v = model.get_weights()
    for row, predicted in enumerate(model.predict(path)):
        part = slice(*entries.indptr[row : row + 2])
        own = list(zip(entries.fields[part], entries.ids[part], entries.values[part], strict=True))
        pairs = sum(v[i, g] @ v[j, f] * x * y for (f, i, x), (g, j, y) in combinations(own, 2))
        assert predicted == pytest.approx(expit(b + sum(w[j] * x for _, j, x in own) + pairs), abs=1e-6)


def test_ids_that_restart_in_each_field_get_their_own_weights(write):
    path = write("1 0:0:1 1:1:1\n0 0:1:1 1:0:1\n" * 50, "a.ffm")
    model = fk.LR(fk.SparseEncoder().fit(path), seed=0)
    model.fit(path, epochs=5, verbose=0)
    assert model.encoder.n_features == 4
    assert model.predict(path)[:2, 0] == pytest.approx([1, 0], abs=0.2)


@pytest.mark.parametrize("make", [lambda path: fk.SparseEncoder().fit(path), lambda path: 6])
def test_missing_labels_and_unknown_ids_change_nothing(make, write):
    path = write("1 1:1 5:2\n0 2:1 5:1\n", "train.svm")
    model = randomize(fk.FM(make(path)))
    assert model.predict(write("1:1 5:2 999:1\n2:1 5:1\n", "test.svm")).tolist() == model.predict(path).tolist()
    with pytest.raises(fk.InputError, match=r"test\.svm, line 1.*missing label"):
        model.evaluate(path.with_name("test.svm"))


def test_fields_are_recovered_from_one_hot_blocks(write):
    encoder = fk.SparseEncoder().fit(write("1 0:1 3:1 5:1\n0 2:1 3:1\n0 1:1 4:1 5:1\n", "a.libfm"))
    assert encoder.fields_of(np.arange(6)).tolist() == [0, 0, 0, 1, 1, 2]


def test_an_untidy_line_deep_in_a_file_loses_no_row(write, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    rows = [f"{i},x\n" for i in range(900)]
    path = write("".join(["n,c\n", *rows[:300], ",\n", *rows[300:700], " \n", *rows[700:]]))
    assert fk.read_table(path)["n"].astype(int).tolist() == list(range(900))
