"""How delimited text splits into records and cells, and how that is found from a file's first lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from fm_keras.core.errors import InputError
from fm_keras.io.headers import SAMPLE_RECORDS, commonest_width, count_filled, is_number

USUAL_SEPARATORS = (",", "\t", ";", "|")
# These are named in messages, but never guessed.
RARE_SEPARATORS = ("::", "\x01")
SPACES = (" ", "whitespace")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "\\s+": "whitespace", "\\x01": "\x01", "\\001": "\x01"}
STAND_IN = b"\x1f"  # ASCII's unit separator, in place of one that is longer than the single byte that Arrow takes
ESCAPED_QUOTE = b"\x1e"  # ASCII's record separator, in place of a quote that is no part of the quoting
# Files of these formats have no header, and may seem to be tables. Each pattern matches one of their lines.
OTHER_FORMATS = {
    rb"[-+.\d]+([\s,]+\d+:[-+.\de]+)+[\s,]*": "It looks like libsvm text. Say so with --format libsvm.",
    rb"[-+.\d]+([\s,]+\d+:\d+:[-+.\de]+)+[\s,]*": "It looks like libffm text. Say so with --format libffm.",
    rb"([-+.\d]+ [^|,;\t]*)?\|\S* .*[^|\s]\s*": (
        "It looks like Vowpal Wabbit text, which is not read. Save the rows as a table, or as libsvm or libffm text."
    ),
}
# `(?>(?:...)*)` never gives back what it matched. So should `(?:...)*+`, but it is faulty before Python 3.11.5.
_IN_QUOTES = rb'(?>(?:[^"]++|"")*)'


@dataclass(frozen=True)
class Dialect:
    """A separator, and whether cells may be quoted.

    A quote counts only at the start of a cell. As Arrow has it, text after the closing quote joins the cell.
    With `escaped_quotes`, a backslash escapes a quote or a backslash. Arrow's own escape character would also take
    the backslashes out of an unquoted path, which Spark writes as it is.
    """

    separator: str
    quoting: bool
    escaped_quotes: bool

    @property
    def byte(self) -> bytes:
        """The separator in `prepared` text."""
        if self.separator == "whitespace":
            return b" "
        encoded = self.separator.encode()
        return encoded if len(encoded) == 1 else STAND_IN

    @cached_property
    def stand_ins(self) -> dict[str, str]:
        """The characters in the cells of `prepared` text that stand for something else."""
        separator = {STAND_IN.decode(): self.separator} if self.byte == STAND_IN else {}
        return separator | ({ESCAPED_QUOTE.decode(): '"'} if self.escaped_quotes else {})

    def prepared(self, text: bytes) -> bytes:
        """These whole lines with a separator of one byte and without escapes, as Arrow can parse them."""
        if self.escaped_quotes:
            text = b"\\".join(part.replace(b'\\"', ESCAPED_QUOTE) for part in text.split(b"\\\\"))
        if b"\r" in text:  # Python's csv module ends its lines so on Windows, unless it is told otherwise
            text = text.replace(b"\r\r\n", b"\r\n")
        if self.separator == "whitespace":
            return b"\n".join(b" ".join(line.split()) for line in text.splitlines()) + b"\n"
        return text.replace(self.separator.encode(), STAND_IN) if self.byte == STAND_IN else text

    def records(self, text: bytes) -> Iterator[bytes]:
        """Each record with its line end, up to one whose quote is never closed."""
        position = 0
        while match := self._record.match(text, position):
            yield match[0]
            position = match.end()

    def cells(self, record: bytes) -> list[str]:
        """The text of each cell of one record, without its quotes."""
        if b'"' not in record and not self.escaped_quotes:
            return record.rstrip(b"\r\n").decode(errors="replace").split(self.byte.decode())
        written = self._cell.findall(self.byte + record)
        cells = [quoted.replace(b'""', b'"') + plain for quoted, plain in written]
        originals = str.maketrans(self.stand_ins)
        return [cell.decode(errors="replace").translate(originals) for cell in cells]

    def needs_escapes(self, record: bytes) -> bool:
        """Whether a quoted cell has a backslash before a quote, and makes sense only if that is an escape."""
        if not self.quoting or self.escaped_quotes or b'\\"' not in record or self.is_well_quoted(record):
            return False
        return any(rest and b'\\"' in quoted + b'"' for quoted, rest in self._cell.findall(self.byte + record))

    def is_well_quoted(self, record: bytes) -> bool:
        """Whether a CSV writer could have made the record: no quote stands outside a quoted cell."""
        return self._well_quoted_record.fullmatch(record) is not None

    def quotes_all_text(self, record: bytes) -> bool:
        """Whether only numbers, times and truth values stand outside quotes."""
        plain = [plain for _, plain in self._cell.findall(self.byte + record)]
        return all(re.fullmatch(rb"(?i)[-+.:\d etz]*|na|true|false", cell) for cell in plain)

    @property
    def spelled(self) -> str:
        """The separator as it stands inside a quoted cell."""
        return " " if self.separator == "whitespace" else self.separator

    @cached_property
    def _cell(self) -> re.Pattern[bytes]:
        quoted = rb'(?>(?:"(' + _IN_QUOTES + rb')")?)' if self.quoting else rb"()"
        return self._compiled(rb"SEP" + quoted + rb"([^SEP\r\n]*+)")

    @cached_property
    def _record(self) -> re.Pattern[bytes]:
        cell = rb'(?:"' + _IN_QUOTES + rb'"|(?!"))[^SEP\r\n]*+' if self.quoting else rb"[^SEP\r\n]*+"
        return self._compiled(cell + rb"(?>(?:SEP" + cell + rb")*)(?:\r\n|\n|\r)")

    @cached_property
    def _well_quoted_record(self) -> re.Pattern[bytes]:
        cell = rb'(?:"' + _IN_QUOTES + rb'"|[^"SEP\r\n]*+)'
        return self._compiled(cell + rb"(?>(?:SEP" + cell + rb")*)(?:\r\n|\n|\r)")

    def _compiled(self, pattern: bytes) -> re.Pattern[bytes]:
        return re.compile(pattern.replace(b"SEP", re.escape(self.byte)))


def first_records(sample: bytes, dialect: Dialect) -> list[bytes]:
    """The first records of a sample. A line whose quote never closes counts as one, to be refused when it is read."""
    text = dialect.prepared(sample)
    records = list(islice(dialect.records(text), SAMPLE_RECORDS))
    rest = text[sum(map(len, records)) :]
    return records + rest.splitlines(keepends=True)[: SAMPLE_RECORDS - len(records)]


def find_dialect(sample: bytes, separator: str | None, quoting: bool, escaped_quotes: bool) -> tuple[Dialect, int]:
    """The dialect and the number of columns. The separator is the one that splits most lines into equally many."""
    if separator is not None and (not separator or re.search(r'["\r\n]', separator)):
        raise InputError(f"--separator cannot be {separator!r}. Give what stands between two cells, such as ';'.")
    if separator is None:
        candidates = [one for one in USUAL_SEPARATORS if one == "," or one.encode() in sample]
    else:
        candidates = [SEPARATOR_NAMES.get(separator.lower(), separator)]
    dialects = [Dialect(one, quoting, escaped_quotes) for one in candidates]
    splits = {dialect: _split(sample, dialect) for dialect in dialects}
    best = max(splits, key=lambda dialect: commonest_width(splits[dialect]))
    agreeing, width = commonest_width(splits[best])
    if agreeing < len(splits[best]) / 4:
        return dialects[0], 1
    return best, width


def other_reading(sample: bytes, dialect: Dialect, width: int, has_names: bool) -> tuple[str, bool]:
    """Advice for a file that seems to be in another format or to have another separator, and whether that is sure."""
    lines = [line for line in sample.splitlines()[:SAMPLE_RECORDS] if line.strip()]
    for pattern, advice in OTHER_FORMATS.items():
        if (width == 1 or not has_names) and all(re.fullmatch(pattern, line) for line in lines):
            return advice, True
    for separator in RARE_SEPARATORS + (SPACES if width == 1 else ()):
        if separator in RARE_SEPARATORS and not all(separator.encode() in line for line in lines):
            continue
        records = _split(sample, replace(dialect, separator=separator))
        agreeing, _ = commonest_width(records)
        if records and agreeing == len(records):
            shown = {" ": "space", "whitespace": "whitespace"}.get(separator, repr(separator))
            is_sure = separator in RARE_SEPARATORS or _all_numbers(records[1:] or records)
            return f"Its cells seem to be separated by {shown}. Say so with --separator {shown}.", is_sure
    return "", False


def _split(sample: bytes, dialect: Dialect) -> list[list[str]]:
    return [cells for cells in map(dialect.cells, first_records(sample, dialect)) if count_filled(cells)]


def _all_numbers(records: Sequence[Sequence[str]]) -> bool:
    return all(is_number(cell) for record in records for cell in record)
