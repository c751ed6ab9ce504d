"""CSV and TSV files as people save them. Every cell is read as text, so `007` stays `007`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fm_keras.core.errors import InputError
from fm_keras.io.table import Table, unique_names

SEPARATORS = (",", "\t", ";", "|")
SAMPLE_LINES = 200
BLOCK_BYTES = 4 << 20  # Arrow reads 32 blocks ahead
CHUNK_ROWS = 100_000
TOTAL = r"(?i)((grand )?totals?|sum|summe|合计|总计):?"


@dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str
    separator: str
    names: Sequence[str]
    lines_to_skip: int

    def records(self, skip: int) -> Iterator[tuple[int, list[str]]]:
        """The data rows after the first `skip`, each with its line number. This is slow."""
        return islice(self._records(), skip, None)

    def locate(self, rows_before: int, row: int) -> str:
        return f"{self.path}, line {next(self.records(rows_before + row))[0]}"

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        lines = islice(_lines(self.path, self.encoding), self.lines_to_skip, None)
        reader, line = csv.reader(lines, delimiter=self.separator), self.lines_to_skip + 1
        try:
            for record in reader:
                if _filled(record) and len(record) != len(self.names):
                    raise InputError(
                        f"{self.path}, line {line}: {len(record)} cells separated by {self.separator!r}, "
                        f"but there are {len(self.names)} columns."
                    )
                if _filled(record):
                    yield line, record
                line = self.lines_to_skip + reader.line_num + 1
        except csv.Error:
            raise InputError(f"{self.path}, line {line}: a cell is too long, or a quote is never closed.") from None


def read_delimited(path: Path, encoding: str, names: Sequence[str] | None) -> Iterator[Table]:
    """The file in chunks. `names` are the columns of a file that has no header."""
    layout, done, last_row = find_layout(path, encoding, names), 0, []
    for arrays in _chunks(layout):
        columns = {name: array for name, array in zip(layout.names, arrays, strict=True) if name}
        yield Table(columns, len(arrays[0]), str(path), partial(layout.locate, done), packed=True)
        done, last_row = done + len(arrays[0]), [array[-1].as_py().strip() for array in arrays]
    if "" in last_row and re.fullmatch(TOTAL, next(filter(None, last_row))):
        raise InputError(f"{layout.locate(done, -1)} holds totals, not a row of data. Remove it.")


def find_layout(path: Path, encoding: str, names: Sequence[str] | None) -> Layout:
    """Find the separator, and the header below any title, from the first lines.

    The separator is the one that splits most lines into the same number of cells.
    """
    lines = list(islice(_lines(path, encoding), SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise _not_text(path, encoding)
    splits = {separator: _split(lines, separator) for separator in SEPARATORS}
    shapes = {separator: _commonest_width(records) for separator, records in splits.items()}
    separator = max(SEPARATORS, key=shapes.__getitem__)
    agreeing, width = shapes[separator]
    if not splits[","]:
        raise InputError(f"{path} is empty.")
    if agreeing < len(splits[separator]) / 4:
        separator, width = ",", 1
    if names is not None:
        end, first = splits[separator][0]
        is_header = [cell.strip().casefold() for cell in first] == [name.casefold() for name in names]
        return Layout(path, encoding, separator, unique_names(names, "--names"), end if is_header else 0)
    for end, record in splits[separator]:
        if _filled(record) > width / 2 and (len(record) == width or width > 3):
            header = [name.strip() for name in record]
            unique_names([name for name in header if name], str(path))
            return Layout(path, encoding, separator, header, end)
    raise InputError(f"{path} has no header line. Give the column names with --names.")


def _chunks(layout: Layout) -> Iterator[list[pa.DictionaryArray]]:
    """The rows that are not blank. Arrow reads as far as the file is tidy UTF-8, and Python reads the rest.

    Arrow could call Python to skip a line or to decode, but from threads that abort the process if it exits early.
    """
    done = 0
    with suppress(pa.ArrowInvalid):
        if layout.encoding.lower() in ("utf-8", "utf8", "utf-8-sig"):
            for chunk in _arrow_chunks(layout):
                arrays = [pc.dictionary_encode(column.combine_chunks()) for column in chunk.columns]
                if (blank := _blank_rows(arrays, len(chunk))).any():
                    arrays = [array.filter(pa.array(~blank)) for array in arrays]
                if len(arrays[0]):
                    yield arrays
                done += len(arrays[0])
            return
    rest = (record for _, record in layout.records(done))
    while records := list(islice(rest, CHUNK_ROWS // 5)):
        yield [pc.dictionary_encode(pa.array(cells, pa.string())) for cells in zip(*records, strict=True)]


def _arrow_chunks(layout: Layout) -> Iterator[pa.Table]:
    numbered = [str(i) for i in range(len(layout.names))]
    reading = pa.csv.ReadOptions(column_names=numbered, skip_rows=layout.lines_to_skip, block_size=BLOCK_BYTES)
    parsing = pa.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True)
    as_text = pa.csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string()))
    batches: list[pa.RecordBatch] = []
    with pa.csv.open_csv(layout.path, reading, parsing, as_text) as reader:
        for batch in reader:
            batches.append(batch)
            if sum(map(len, batches)) >= CHUNK_ROWS or len(batches) == 16:
                yield pa.Table.from_batches(batches)
                batches = []
    if batches:
        yield pa.Table.from_batches(batches)


def _blank_rows(columns: Iterable[pa.DictionaryArray], rows: int) -> np.ndarray:
    blank = np.ones(rows, bool)
    for column in columns:
        if blank.any():
            is_empty = pc.equal(pc.utf8_trim_whitespace(column.dictionary), "").to_numpy(zero_copy_only=False)
            blank &= is_empty[column.indices.to_numpy()]
    return blank


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as stream:
            yield from (line.removeprefix("\ufeff") for line in stream)
    except UnicodeError:
        raise _not_text(path, encoding) from None
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known encoding.") from None


def _not_text(path: Path, encoding: str) -> InputError:
    return InputError(
        f"{path} is not {encoding} text. Name its encoding with --encoding, such as cp1252, gbk or utf-16."
    )


def _split(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """The records that are not blank, each with the number of its last line."""
    reader = csv.reader(lines, delimiter=separator)
    try:
        return [(reader.line_num, record) for record in reader if _filled(record)]
    except csv.Error:  # a cell longer than the csv module allows
        return [(end, line.split(separator)) for end, line in enumerate(lines, 1) if line.strip()]


def _commonest_width(records: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """How many records have the commonest number of cells above one, and that number."""
    widths = Counter(len(record) for _, record in records if len(record) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _filled(record: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in record)
