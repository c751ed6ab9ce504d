"""A file gives exactly one row, and so one score, for each of its rows, in order. Or else an error names the line."""

import csv
import io
import random
import re
import warnings

import pandas as pd
import pytest
from conftest import randomize

import fm_keras as fk
from fm_keras.io import delimited

PLAIN = ["x", "yy", "", "", " ", "é", "12", "a b"]
NEED_QUOTES = ['say "hi"', '"', "a,b;c\td", ",", "\nbelow", "two\nlines", "two\r\nlines", "gap\n\nend\n"]
STRAY = ['"p', '12"', '"', '"a"b', 'a"b']


@pytest.fixture
def write(tmp_path):
    def to_file(text):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return tmp_path / "data.csv"

    return to_file


def rows_of(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fk.DataWarning)
        return fk.Files(path, **options).to_frame(with_empty_rows=True).to_numpy().tolist()


def random_file(rng, stray_share):
    """The text, its separator, and the rows that it stands for. A row that is not empty has its number in one cell."""
    width, separator, ending = rng.randint(2, 5), rng.choice(",\t;"), rng.choice(["\n", "\r\n", "\r"])
    numbered, prefix, quoted_share = rng.randrange(width), rng.choice(["", "id"]), rng.choice([0, 0.2])
    lines, rows = [separator.join("ABCDE"[:width])], []
    for number in range(rng.randint(1, 30)):
        if rng.random() < 0.1:
            lines.append(rng.choice(["", "  "]))
        row = [rng.choice(NEED_QUOTES if rng.random() < quoted_share else PLAIN) for _ in range(width)]
        written = ['"' + cell.replace('"', '""') + '"' if cell in NEED_QUOTES else cell for cell in row]
        if rng.random() < stray_share:
            written[rng.randrange(width)] = rng.choice(STRAY)
        row[numbered] = written[numbered] = f"{prefix}{number}"
        if number and rng.random() < 0.1:
            row = written = [""] * width
        rows.append(row)
        lines.append(separator.join(written))
    while not any(rows[-1]):
        rows.pop()
    return ending.join(lines) + rng.choice(["", ending]), separator, numbered, rows


@pytest.mark.slow
def test_a_written_file_gives_its_rows_whatever_the_block_size(write, monkeypatch):
    for seed in range(200):
        rng = random.Random(seed)
        monkeypatch.setattr(delimited, "BLOCK_BYTES", rng.choice([7, 40, 10_000]))
        text, _, _, rows = random_file(rng, stray_share=0)
        assert rows_of(write(text)) == rows, text


@pytest.mark.slow
def test_stray_quotes_give_every_row_or_an_error_with_the_line(write, monkeypatch):
    outcomes = set()
    for seed in range(400):
        rng = random.Random(seed)
        monkeypatch.setattr(delimited, "BLOCK_BYTES", rng.choice([7, 40, 10_000]))
        text, _, numbered, rows = random_file(rng, stray_share=rng.choice([0.1, 0.4]))
        try:
            read = rows_of(write(text))
        except fk.InputError as error:
            assert re.search(r"data\.csv, line \d+: .*--no-quoting", str(error)), text
            outcomes.add("refused")
        else:
            assert [row[numbered] for row in read] == [row[numbered] for row in rows], text
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("rows", [99, 30_000])
@pytest.mark.parametrize(
    "strays", [{1: '"q'}, {-1: '"q'}, {1: '"p', 4: '12"'}, {1: '"p', 2: '12"'}, {1: '"p', -2: '"q'}]
)
def test_a_stray_quote_is_refused_with_its_line_and_read_without_quoting(strays, rows, write, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 100_000)
    sizes = ["s"] * rows
    for row, cell in strays.items():
        sizes[row] = cell
    path = write("user\tsize\n" + "".join(f"u{row}\t{size}\n" for row, size in enumerate(sizes)))
    with pytest.raises(fk.InputError, match=rf"line {next(iter(strays)) % rows + 2}: a quote.*--no-quoting"):
        fk.read_table(path)
    assert fk.read_table(path, quoting=False)["size"].tolist() == sizes


@pytest.mark.parametrize("text", ['a,"b\n1,2\n3,4"\n5,6\n', '"Title\na,b\n1,2"\nc,d\n3,4\n', 'a,"b\n1,2\n3,4\n'])
def test_a_stray_quote_in_the_header_or_title_is_refused(text, write):
    with pytest.raises(fk.InputError, match="line 1: a quote"):
        fk.read_table(write(text))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("labels", [("0", "1"), ("ham", "spam")])
def test_free_text_with_commas_and_line_breaks_is_read(labels, quoting, write):
    texts = ["Dear Bob\nThanks, Al", "x" * 200_000 + "\nend", *["Hello,\n\nit is\nfine"] * 30]
    rows = [[labels[number % 2], text] for number, text in enumerate(texts)]
    stream = io.StringIO()
    csv.writer(stream, quoting=quoting).writerows([["label", "the\ntext"], *rows])
    assert rows_of(write(stream.getvalue())) == rows


@pytest.mark.parametrize("cell", ["Hello,\nworld", "one, two\nthree", "a\r\n\r\nb"])
def test_a_sentence_over_two_lines_is_one_cell(cell, write):
    assert rows_of(write(f'text,kind\n"{cell}",ham\nx,spam\n')) == [[cell, "ham"], ["x", "spam"]]


def test_among_much_free_text_a_cell_that_looks_like_rows_is_named(write):
    path = write("kind,text\n" + 'ham,"two\nlines"\n' * 20 + 'ham,"red\ngreen,blue"\n')
    with pytest.warns(fk.DataWarning, match="line 42: a quoted cell"):
        assert len(fk.read_table(path)) == 21


def test_an_empty_row_gets_a_score_as_in_a_frame_and_is_named(write):
    frame = pd.DataFrame({"a": ["x", None, "y"], "b": ["p", None, "q"]})
    model = randomize(fk.FM(fk.FeatureEncoder().fit(frame)))
    path = write("a,b\nx,p\n\n,\ny,q\n,\n,\n")
    with pytest.warns(fk.DataWarning, match=r"data\.csv, line 4: an empty row"):
        assert model.predict(path).tolist() == model.predict(frame).tolist()
    assert fk.read_table(path)["a"].tolist() == ["x", "y"]


@pytest.mark.parametrize("text", ['a\nx\n""\ny\n', "a\nx\n\ny\n\n", "a\r\r\nx\r\r\n\r\r\ny\r\r\n", "a\rx\r \ry"])
def test_in_one_column_a_blank_line_is_an_empty_row(text, write):
    assert [cell.strip() for (cell,) in rows_of(write(text))] == ["x", "", "y"]
    assert fk.read_table(write(text))["a"].tolist() == ["x", "y"]


def test_a_repeated_header_is_no_row(write):
    with pytest.warns(fk.DataWarning, match="line 3: the header is repeated"):
        assert fk.read_table(write("\ufeffa,b\n1,x\n" * 2))["a"].tolist() == ["1", "1"]
