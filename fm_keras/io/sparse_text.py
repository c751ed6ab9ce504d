"""A compiled parser for libsvm, libFM (`label id:value ...`) and libffm (`label field:id:value ...`) text."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numba import njit

from fm_keras.core.compiling import compiled
from fm_keras.core.cores import cores, in_parallel_lazily
from fm_keras.core.entries import MAX_FIELDS
from fm_keras.core.errors import InputError
from fm_keras.io.cells import line_of
from fm_keras.io.sources import Source
from fm_keras.io.sparse_rows import ID_BITS, SparseRows
from fm_keras.io.text_blocks import line_blocks

BLOCK_BYTES = 8 << 20
TAB, NEWLINE, RETURN, SPACE, HASH, PLUS, COMMA, MINUS, POINT, ZERO, COLON = b"\t\n\r #+,-.0:"
QID = np.frombuffer(b"qid:", np.uint8)
POWERS_OF_TEN = 10.0 ** np.arange(-300, 301)
MIXER = np.uint64(0x9E3779B97F4A7C15)  # an odd number with well-spread bits: 2^64 over the golden ratio
FLOAT32_MAX = 3.4028235e38  # which still rounds to a finite float32


def read_sparse_text(source: Source, has_fields: bool, threads: int | None = None) -> Iterator[SparseRows]:
    """Yield the file's rows in chunks. Labels are optional; blank lines, `#` comments and `qid:` are skipped.

    Spaces, tabs or, as xLearn allows, commas stand between the words.
    """

    def numbered_blocks() -> Iterator[tuple[np.ndarray, range, int]]:
        first_line = 1
        for text in _blocks(source):
            newlines, colons = _count_marks(text)
            yield text, range(first_line, first_line + newlines), colons
            first_line += newlines

    def parse(block: tuple[np.ndarray, range, int]) -> SparseRows:
        return _parse_block(*block, has_fields, source.name)

    yield from filter(len, in_parallel_lazily(parse, numbered_blocks(), threads or cores()))


def _blocks(source: Source) -> Iterator[np.ndarray]:
    """The file in blocks of whole lines. Each ends with a newline, which is what stops every loop of the parser."""
    for block in line_blocks(source, "utf-8", BLOCK_BYTES):
        if block.find(b"\n") in (-1, len(block) - 1):  # lines that end with a lone CR
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)


def _parse_block(text: np.ndarray, line_numbers: range, most_entries: int, has_fields: bool, path: str) -> SparseRows:
    newlines, first_line = len(line_numbers), line_numbers.start
    indptr, lines, labels = np.zeros(newlines + 1, np.int64), np.empty(newlines, np.int64), np.empty(newlines)
    keys, values = np.empty(most_entries, np.int64), np.empty(most_entries, np.float32)
    rows, fault = _parse(text, has_fields, indptr, lines, labels, keys, values)
    if fault >= 0:
        line = first_line + np.count_nonzero(text[:fault] == NEWLINE)
        word = (text[fault : fault + 60].tobytes().split() or [b""])[0].decode(errors="replace")
        form = "field:id:value" if has_fields else "id:value"
        advice = "If the file is in another format, name it with --format."
        if "|" in word:
            advice = "It looks like Vowpal Wabbit text, which is not read."
        raise InputError(
            f"{path}, line {line}: {word!r} is not a label or {form}, with whole numbers before a finite value. "
            f"{advice}"
        )
    count = indptr[rows]
    distinct, index = _number_keys(keys[:count])
    return SparseRows(
        indptr[: rows + 1],
        distinct,
        index,
        None if (values[:count] == 1).all() else values[:count].copy(),
        has_fields=has_fields,
        labels=labels[:rows],
        source=path,
        locate=partial(line_of, f"{path}, line", first_line + lines[:rows]),
    )


@compiled()
def _count_marks(text: np.ndarray) -> tuple[int, int]:
    """The numbers of newlines and of colons, which are the most rows and entries that there can be."""
    newlines = colons = 0
    for at in range(len(text)):
        newlines += text[at] == NEWLINE
        colons += text[at] == COLON
    return newlines, colons


@compiled()
def _number_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and each key's position among them. It is a hash table that doubles when a quarter full."""
    distinct, index = np.empty(len(keys), np.int64), np.empty(len(keys), np.int32)
    bits, count = 14, 0
    table = np.full(1 << bits, -1, np.int32)
    for entry in range(len(keys)):
        slot = _slot_of(keys[entry], table, distinct, bits)
        if table[slot] >= 0:
            index[entry] = table[slot]
            continue
        distinct[count], table[slot], index[entry] = keys[entry], count, count
        count += 1
        if 4 * count > len(table):
            bits += 1
            table = np.full(1 << bits, -1, np.int32)
            for position in range(count):
                table[_slot_of(distinct[position], table, distinct, bits)] = position
    return distinct[:count].copy(), index


@njit(inline="always")
def _slot_of(key: int, table: np.ndarray, distinct: np.ndarray, bits: int) -> np.uint64:
    """Where the table has this key's position, or else the free slot for it."""
    slot = np.uint64(key) * MIXER >> np.uint64(64 - bits)
    while table[slot] >= 0 and distinct[np.uint64(table[slot])] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@njit(inline="always")
def _byte(text: np.ndarray, at: int) -> int:
    return text[np.uint64(at)]  # an unsigned index skips Numba's test for negative ones


@njit(inline="always")
def _is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@njit(inline="always")
def _ends_word(byte: int) -> bool:
    return byte in (SPACE, NEWLINE, TAB, COMMA, RETURN, HASH)


@njit(inline="always")
def _whole(text: np.ndarray, at: int) -> tuple[int, int]:
    """Up to 18 digits, and the position after them. The number is -1 if there is no digit."""
    number, start = 0, at
    while _is_digit(_byte(text, at)) and at < start + 18:
        number = number * 10 + (_byte(text, at) - ZERO)
        at += 1
    return (number if at > start else -1), at


@njit(forceinline=True)
def _decimal(text: np.ndarray, at: int) -> tuple[float, int]:
    """A word that is a number, and the position after it. The number is NaN for any other word."""
    sign = -1.0 if _byte(text, at) == MINUS else 1.0
    at += _byte(text, at) in (MINUS, PLUS)
    mantissa, exponent, digits, after_point = 0, 0, 0, False
    while _is_digit(_byte(text, at)) or (_byte(text, at) == POINT and not after_point):
        if _byte(text, at) == POINT:
            after_point = True
        elif mantissa < 10**17:
            mantissa, exponent, digits = mantissa * 10 + (_byte(text, at) - ZERO), exponent - after_point, digits + 1
        elif not after_point:
            exponent += 1
        at += 1
    if _byte(text, at) | 32 == ord("e"):
        is_negative = _byte(text, at + 1) == MINUS
        power, at = _whole(text, at + 1 + (_byte(text, at + 1) in (MINUS, PLUS)))
        exponent += -power if is_negative else power
        digits *= power >= 0
    number = sign * mantissa * POWERS_OF_TEN[min(max(exponent, -300), 300) + 300]
    return (number if digits and _ends_word(_byte(text, at)) and abs(number) <= FLOAT32_MAX else np.nan), at


@compiled()
def _parse(
    text: np.ndarray,
    has_fields: bool,
    indptr: np.ndarray,
    lines: np.ndarray,
    labels: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int]:
    """Fill the arrays. Returns the number of rows, and the position of the first bad word or -1."""
    at = rows = count = line = words = 0
    label = np.nan
    while at < len(text):
        start, byte = at, _byte(text, at)
        if byte in (SPACE, TAB, COMMA) or (byte == RETURN and _byte(text, at + 1) in (NEWLINE, RETURN)):
            at += 1
        elif byte == HASH:
            while _byte(text, at) != NEWLINE:
                at += 1
        elif byte == NEWLINE:
            if words:
                labels[rows], lines[rows], indptr[rows + 1] = label, line, count
                rows += 1
            at, line, words, label = at + 1, line + 1, 0, np.nan
        elif byte == QID[0] and at + 4 < len(text) and (text[at : at + 4] == QID).all():
            while not _ends_word(_byte(text, at)):
                at += 1
        else:
            field, (feature, at) = 0, _whole(text, at)
            if _byte(text, at) != COLON:
                label, at = _decimal(text, start)
                if words or np.isnan(label):
                    return rows, start
            else:
                if has_fields:
                    field, (feature, at) = feature, _whole(text, at + 1)
                if _byte(text, at) != COLON or not (0 <= field < MAX_FIELDS and 0 <= feature < 1 << ID_BITS):
                    return rows, start
                if _byte(text, at + 1) == ZERO + 1 and _byte(text, at + 2) in (SPACE, NEWLINE):  # by far the commonest
                    value, at = 1.0, at + 2
                else:
                    value, at = _decimal(text, at + 1)
                if np.isnan(value):
                    return rows, start
                keys[count], values[count] = field << ID_BITS | feature, value
                count += value != 0
            words += 1
    return rows, -1
