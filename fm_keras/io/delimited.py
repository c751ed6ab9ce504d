"""CSV and TSV files as people save them. Every cell is read as text, so `007` stays `007`.

Arrow parses a block at once if each of its lines is a row. Any other block is first walked record by record,
which finds the line of every row and of any fault.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fm_keras.core.cores import in_parallel
from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.io.dialect import find_dialect, first_records, other_reading
from fm_keras.io.headers import Header, count_filled, find_header
from fm_keras.io.sources import Source, arrow_reader
from fm_keras.io.stray_quotes import find_stray_quote
from fm_keras.io.table import CHUNK_ROWS, Table
from fm_keras.io.text_blocks import count_lines, line_blocks, not_text
from fm_keras.io.text_rows import TextRows, as_tables

SAMPLE_BYTES = 256 << 10
BLOCK_BYTES = 64 << 20  # the most that is read at a time
THREAD_BYTES = 1 << 20  # what one of Arrow's threads parses at a time
LONGEST_CELL = 16 << 20
QUOTE_ADVICE = "Remove the quote, or pass --no-quoting (quoting=False) if quotes are plain text in this file."
ESCAPE_ADVICE = 'If \\" stands for a quote, as Spark writes it, pass --escaped-quotes (escaped_quotes=True).'


@dataclass(frozen=True)
class TextOptions:
    """The arguments of `Files` that say how to read text."""

    names: Sequence[str] | None
    encoding: str
    separator: str | None
    quoting: bool
    escaped_quotes: bool = False


def read_delimited(source: Source, options: TextOptions, with_empty_rows: bool) -> Iterator[Table]:
    """The rows of a delimited text file, as tables of text of one block each."""
    file = _DelimitedFile(source, options)
    return as_tables(file.blocks(), file.header, source.name, with_empty_rows)


def _quote_advice(text: bytes) -> str:
    return f"{QUOTE_ADVICE} {ESCAPE_ADVICE}" if b'\\"' in text else QUOTE_ADVICE


class _DelimitedFile:
    """A file whose separator and header are found from its first lines."""

    def __init__(self, source: Source, options: TextOptions) -> None:
        self.source, self.encoding = source, options.encoding
        sample = next((text for text in line_blocks(source, options.encoding, SAMPLE_BYTES)), b"")
        if b"\0" in sample:
            line = count_lines(sample.partition(b"\0")[0]) + 1
            raise not_text(f"{source.name}, which has a NUL byte on line {line},", options.encoding)
        self.dialect, width = find_dialect(sample, options.separator, options.quoting, options.escaped_quotes)
        records = first_records(sample, self.dialect)
        cells = [self.dialect.cells(record) for record in records]
        if not any(map(count_filled, cells)) and options.names is None:
            raise InputError(f"{source.name} is empty.")
        self.options_to_check = "--separator" if options.names is None else "--names and --separator"
        self.other_reading = ""
        if options.separator is None and sample.strip():
            self.other_reading, is_sure = other_reading(sample, self.dialect, width, options.names is not None)
            if is_sure and (options.names is None or len(options.names) > 1):
                raise InputError(f"{source.name} cannot be split into columns. {self.other_reading}")
        header = find_header(cells, width, options.names, source.name)
        self.header: Header = replace(header, advice=self.other_reading or header.advice)
        self.width = len(header.names)
        top = records[: header.records_above_data]
        self._check_top(top)
        self.lines_above_data, self.bytes_above_data = count_lines(b"".join(top)), sum(map(len, top))
        # A writer that quotes all text, even the header's, leaves no quote unescaped.
        has_quoted_header = bool(top) and top[-1].startswith(b'"')
        self.trusts_quotes = has_quoted_header and all(map(self.dialect.quotes_all_text, records[len(top) - 1 :]))
        chunk_bytes = len(sample) * CHUNK_ROWS // max(count_lines(sample), 1)
        self.block_bytes = min(max(chunk_bytes, 4 << 20), BLOCK_BYTES)

    def blocks(self) -> Iterator[TextRows]:
        line, to_skip, unclosed = self.lines_above_data + 1, self.bytes_above_data, b""
        for block in line_blocks(self.source, self.encoding, self.block_bytes):
            block = self.dialect.prepared(block)
            text, to_skip = unclosed + block[to_skip:], max(to_skip - len(block), 0)
            if not text:
                continue
            if (result := self._line_by_line(text, line)) is not None:
                (rows, line), unclosed = result, b""
            else:
                rows, line, unclosed = self._record_by_record(text, line)
            yield rows
            if len(unclosed) > LONGEST_CELL:
                break
        if unclosed:
            raise self._fault(line, f"a quote is never closed. {_quote_advice(unclosed)}")

    def _line_by_line(self, text: bytes, first_line: int) -> tuple[TextRows, int] | None:
        """The rows and the number of the next line, if every line is blank or a whole row."""
        has_quotes = self.dialect.quoting and b'"' in text
        try:
            columns = self._parse(text, has_quotes, THREAD_BYTES)
        except pa.ArrowInvalid:
            return None
        count = len(columns[0])
        if has_quotes and (count != count_lines(text) or columns[-1][-1].as_py().endswith(("\n", "\r"))):
            return None
        if has_quotes and b"\\" in text and any(map(self.dialect.needs_escapes, text.splitlines(keepends=True))):
            return None
        rows = TextRows(columns, first_line + np.arange(count))
        if self.width > 1 and rows.are_empty().any():
            rows = rows.where(np.array([bool(line) for line in text.splitlines()]))
        return rows, first_line + count

    def _record_by_record(self, text: bytes, first_line: int) -> tuple[TextRows, int, bytes]:
        """The rows, the number of the next line, and the rest of the text from a record whose quote is still open."""
        records: list[bytes] = []
        lines: list[int] = []
        long: list[int] = []  # the positions of records with several lines
        line, used = first_line, 0
        filler = b' \t\r\n"' if self.dialect.quoting else b" \t\r\n"
        for record in self.dialect.records(text):
            self._check_escapes(record, line)
            spanned = count_lines(record)
            used += len(record)
            if spanned > 1:
                long.append(len(records))
            elif not record.strip(filler + self.dialect.byte) and not count_filled(self.dialect.cells(record)):
                is_row = self.width == 1 or self.dialect.byte in record
                record = self.dialect.byte * (self.width - 1) + b"\n" if is_row else b""
            if record:
                records.append(record)
                lines.append(line)
            line += spanned
        self._check_quotes(records, lines, long)
        return TextRows(self._parse_records(records, lines), np.array(lines, np.int64)), line, text[used:]

    def _check_quotes(self, records: Sequence[bytes], lines: Sequence[int], long: Sequence[int]) -> None:
        if self.trusts_quotes:
            long = [position for position in long if not self.dialect.quotes_all_text(records[position])]
        suspect = find_stray_quote(records, long, self.dialect, self.width)
        if suspect is None:
            return
        line = lines[suspect.position]
        if not suspect.is_chance:
            raise self._swallowing(line, records[suspect.position])
        warn(f"{self.source.name}, line {line}: a quoted cell is read as text, but its lines look like rows.")

    def _parse_records(self, records: Sequence[bytes], lines: Sequence[int]) -> list[pa.DictionaryArray]:
        if not records:
            return [pa.array([], pa.string()).dictionary_encode()] * self.width
        # With one kind of line end, a blank line cannot merge with a CR before it.
        text = b"\n".join(record.rstrip(b"\r\n") for record in records) + b"\n"
        with suppress(pa.ArrowInvalid):
            return self._parse(text, self.dialect.quoting, max(THREAD_BYTES, 2 * max(map(len, records))))
        for record, line in zip(records, lines, strict=True):
            self._check_encoding(record, line)
            if (count := len(self.dialect.cells(record))) != self.width:
                advice = self.other_reading or f"Mend the line, or check {self.options_to_check}."
                if self.dialect.quoting and b'"' in record:
                    advice = f"A quote may be the cause. {_quote_advice(record)}"
                separated = f"{count} cells separated by {self.dialect.separator!r}"
                raise self._fault(line, f"{separated}, but there are {self.width} columns. {advice}")
        raise self._fault(lines[0], "the text from here on cannot be read as a table.")

    def _parse(self, text: bytes, has_quotes: bool, thread_bytes: int) -> list[pa.DictionaryArray]:
        numbered = [str(i) for i in range(self.width)]
        reading = pa.csv.ReadOptions(column_names=numbered, block_size=thread_bytes)
        parsing = pa.csv.ParseOptions(
            delimiter=self.dialect.byte.decode(),
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
        )
        as_text = pa.csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string()), check_utf8=False)
        table = pa.csv.read_csv(arrow_reader(text), reading, parsing, as_text)
        if len(text) < THREAD_BYTES:
            return [self._packed(column) for column in table.columns]
        return in_parallel(self._packed, table.columns)

    def _packed(self, column: pa.ChunkedArray) -> pa.DictionaryArray:
        packed = pc.dictionary_encode(column).combine_chunks()
        values = packed.dictionary
        values.validate(full=True)  # UTF-8 is checked here, once for each distinct value
        for stand_in, original in self.dialect.stand_ins.items():
            values = pc.replace_substring(values, stand_in, original)
        smallest = pa.from_numpy_dtype(np.min_scalar_type(-len(values) - 1))  # which makes kept chunks half as large
        return pa.DictionaryArray.from_arrays(packed.indices.cast(smallest, safe=False), values, safe=False)

    def _check_top(self, records: Sequence[bytes]) -> None:
        """A stray quote in the title or the header must not swallow rows either."""
        line = 1
        for record in records:
            self._check_encoding(record, line)
            self._check_escapes(record, line)
            if not any(self.dialect.records(record)):
                raise self._fault(line, f"a quote is never closed. {_quote_advice(record)}")
            if count_lines(record) > 1:
                broken = [cell for cell in self.dialect.cells(record) if re.search(r"[\r\n]", cell)]
                holds_rows = any(cell.count(self.dialect.spelled) >= self.width - 1 for cell in broken)
                if holds_rows or not self.dialect.is_well_quoted(record):
                    raise self._swallowing(line, record)
            line += count_lines(record)

    def _check_escapes(self, record: bytes, line: int) -> None:
        if self.dialect.needs_escapes(record):
            raise self._fault(line, f"a quoted cell goes on after its closing quote. {ESCAPE_ADVICE}")

    def _check_encoding(self, record: bytes, line: int) -> None:
        try:
            record.decode()
        except UnicodeError:
            raise not_text(f"{self.source.name}, line {line}", self.encoding) from None

    def _swallowing(self, line: int, record: bytes) -> InputError:
        last = line + count_lines(record) - 1
        message = f"a quote is closed only on line {last}, so these lines would become one row. {QUOTE_ADVICE}"
        if self.dialect.is_well_quoted(record):
            message += " If the cell does hold line breaks, save the file with every cell quoted, the header's too."
        return self._fault(line, message)

    def _fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.source.name}, line {line}: {problem}")
