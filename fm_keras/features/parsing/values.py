"""Reads a column's distinct values as tokens or as numbers. A token is the one spelling of a value.

The patterns are RE2, which both Arrow and TensorFlow run, so the export uses the same ones.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.parsing.spelling import all_bytes, byte_bounds, plain_forms
from fm_keras.io.cells import Cells

WHITESPACE = " \t\n\r\f\v"
# Spellings of one token: 7.0 is 7, and True is true.
TOKEN_REWRITES = ((r"^(0|-?[1-9]\d*)\.0+$", r"\1"), (r"^(True|TRUE)$", "true"), (r"^(False|FALSE)$", "false"))
NEEDS_REWRITE = r"\.0+$|^(True|TRUE|False|FALSE)$"
_SIGNS_OF_REWRITE = (b".0", b"True", b"TRUE", b"False", b"FALSE")
NOT_WHOLE = "<not whole>"

# Arrow compiles a pattern in every call, which takes longer than Python needs to see that a few values are plain.
FEW_VALUES = 32
_PLAIN_TOKEN = re.compile(r"(?!(True|TRUE|False|FALSE|.*\.0+)$)\S(.*\S)?")
_PLAIN_DIGITS = re.compile(r"|0|-?[1-9][0-9]{0,14}")

LARGEST = float(np.finfo(np.float32).max)
MAX_EXACT = 2**53  # whole numbers below this survive as float64
ID_LIKE = r"(?i)^0\d+$|^\d+e\d+$"  # 007 and 1e5 are ids, although they read as numbers
NO_NUMBER = r"(?i)^(na|n/a|#(n/a|div/0!|value!|ref!|num!)|nan|null|none|-|\?|\\n)$"
PLAIN_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
DECIMAL_COMMA = r"(?i)^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[-+]\d+)?$"
THOUSANDS_COMMA = r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$"
DECORATION = r"^[$€£¥]\s?|[\s\x{a0}]?[$€£¥]$|^\+"
NOT_A_NUMBER = "is not a number. If the column holds categories, declare it as sparse."
PLAIN_ADVICE = "Save numbers without thousands marks, and with a decimal point."
SPACED_THOUSANDS = r"^-?[1-9]\d{0,2}([ '’\x{a0}\x{202f}]\d{3})+([.,]\d+)?$"
# Digits with marks and signs around them: meant as one number, whether or not it can be read.
NUMBER_LIKE = r"(?i)^[-+−$€£¥ ]*([\d.,'’ ]*\d\.?(e[-+]?\d+)?|inf|infinity) ?[$€£¥%]?$"


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the values in which the pattern occurs. A missing value never matches."""
    found = pc.match_substring_regex(text, pattern)
    return (found.fill_null(False) if found.null_count else found).to_numpy(zero_copy_only=False)


def is_null(array: pa.Array) -> np.ndarray:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else np.zeros(len(array), bool)


def is_in(array: pa.Array, others: pa.Array) -> np.ndarray:
    return pc.is_in(array, others).to_numpy(zero_copy_only=False)


def is_numeric(array: pa.Array) -> bool:
    kind = array.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def tokens(values: pa.Array) -> pa.Array:
    """The one spelling of each value, or null where it is missing or empty."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if pa.types.is_floating(values.type):
        return number_tokens(values.to_numpy(zero_copy_only=False), otherwise=values.cast(pa.string()))
    if pa.types.is_decimal(values.type):
        digits = pa.array([None if value is None else f"{value:f}" for value in values.to_pylist()], pa.string())
        return pc.replace_substring_regex(digits, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_timestamp(values.type):
        values = pc.local_timestamp(values).cast(pa.timestamp("s"), safe=False)
    text = _as_text(values)
    if _few_and_all(text, _PLAIN_TOKEN):
        return text
    raw = all_bytes(text)
    if any(space in raw for space in WHITESPACE.encode()):
        text = pc.ascii_trim(text, WHITESPACE)
    if any(sign[0] in raw and sign in raw for sign in _SIGNS_OF_REWRITE) and matches(text, NEEDS_REWRITE).any():
        for pattern, replacement in TOKEN_REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return _null_if_empty(text)


def number_tokens(numbers: np.ndarray, otherwise: pa.Array | str) -> pa.Array:
    """The token of each number: digits if it is whole, null for NaN, and else what `otherwise` gives."""
    if len(numbers) <= FEW_VALUES and all(x != x or (x % 1 == 0 and abs(x) < 2**63) for x in numbers.tolist()):
        return pa.array([None if x != x else str(int(x)) for x in numbers.tolist()], pa.string())
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    digits = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(pa.array(is_whole, mask=np.isnan(numbers)), digits, otherwise)


def read_numbers(values: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values as float64, NaN where missing, with masks of the unreadable and of the ambiguous ones.

    Whether a comma marks decimals or thousands is decided by the column as a whole.
    """
    nothing = np.zeros(len(values), bool)
    plain = _plain_numbers(values)
    if plain is not None:
        return plain, nothing, nothing
    text = pc.ascii_trim(values.cast(pa.string()), WHITESPACE)
    missing = matches(text.fill_null(""), f"^$|{NO_NUMBER}")
    readable, ambiguous = matches(text, PLAIN_NUMBER), nothing
    if not (readable | missing).all():
        text, ambiguous = _without_local_marks(text)
        readable = matches(text, PLAIN_NUMBER)
    else:
        dotted = matches(text, r"\.")
        if dotted.sum() > 2 and matches(text, r"^[1-9]\d\d$").any():  # such as 950, 1.020, 1.100
            ambiguous = dotted & matches(text, r"^[1-9]\d?\d?\.\d{3}$|^\d{1,3}$")[readable].all()
    parsed = pc.if_else(readable, pc.ascii_ltrim(text, "+"), None).cast(pa.float64())
    return parsed.to_numpy(zero_copy_only=False), ~(readable | missing), ambiguous


def read_numbers_among_words(values: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Values as float64, percentages too, with masks of the unreadable, the ambiguous and the words, which are NaN."""
    nothing = np.zeros(len(values), bool)
    plain = _plain_numbers(values)
    if plain is not None:
        return plain, nothing, nothing, nothing
    parsed, unreadable, ambiguous = read_numbers(values)
    if not unreadable.any():
        return parsed, unreadable, ambiguous, nothing
    text = pc.ascii_trim(plain_forms(_as_text(values)), WHITESPACE).fill_null("")
    is_number, is_percentage = matches(text, NUMBER_LIKE), matches(text, "%$")
    parsed, unreadable, ambiguous = read_numbers(pc.if_else(is_number, pc.ascii_rtrim(text, " %"), None))
    is_odd = ~is_number & ~matches(text, f"^$|{NO_NUMBER}")
    return np.where(is_percentage, parsed / 100, parsed), unreadable, ambiguous, is_odd


def numbers(cells: Cells, allow_text: bool = False) -> np.ndarray:
    """A column's distinct values as finite numbers, or NaN. Anything else is an error that names its row."""
    parsed, unreadable, ambiguous = read_numbers(cells.distinct)
    if allow_text and unreadable.any():
        unreadable = unreadable & matches(tokens(cells.distinct), r"^[^\pL]*\d[,.%][^\pL]*$")
    _refuse_faults(cells, parsed, unreadable, ambiguous)
    return parsed


def numbers_among_words(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct values as finite numbers or NaN, and a mask of the words, which count as missing."""
    parsed, unreadable, ambiguous, is_odd = read_numbers_among_words(cells.distinct)
    _refuse_faults(cells, parsed, unreadable, ambiguous)
    return parsed, is_odd


def whole_tokens(values: pa.Array, parsed: np.ndarray, keeps_words: bool) -> pa.Array:
    """The tokens of whole numbers. Ids such as `007`, and those too large for a float, keep their spelling."""
    is_text = np.abs(parsed) >= MAX_EXACT
    if not is_numeric(values) and not _few_and_all(_as_text(values), _PLAIN_DIGITS):
        spelled = tokens(values)
        is_text |= matches(spelled, ID_LIKE)
        if keeps_words:
            is_text |= np.isnan(parsed) & ~is_null(spelled) & ~matches(spelled, NO_NUMBER)
    digits = number_tokens(parsed, otherwise=NOT_WHOLE)
    return pc.if_else(is_text, tokens(values), digits) if is_text.any() else digits


def _as_text(values: pa.Array) -> pa.Array:
    return values if pa.types.is_string(values.type) else values.cast(pa.string())


def _null_if_empty(text: pa.Array) -> pa.Array:
    bounds = byte_bounds(text)
    is_given = bounds[1:] > bounds[:-1]
    if text.null_count:
        is_given &= ~is_null(text)
    if np.count_nonzero(is_given) == len(text) - text.null_count:
        return text
    validity = pa.py_buffer(np.packbits(is_given, bitorder="little"))
    return pa.Array.from_buffers(text.type, len(text), [validity, pa.py_buffer(bounds), text.buffers()[2]])


def _few_and_all(text: pa.Array, pattern: re.Pattern[str]) -> bool:
    return len(text) <= FEW_VALUES and all(value is None or pattern.fullmatch(value) for value in text.to_pylist())


def _plain_numbers(values: pa.Array) -> np.ndarray | None:
    """The values as float64, or None if any is text that needs parsing."""
    kind = values.type
    if pa.types.is_string(kind):
        if _few_and_all(values, _PLAIN_DIGITS):
            return np.array([float(value or "nan") for value in values.to_pylist()])
        if all_bytes(values).isdigit():
            return _null_if_empty(values).cast(pa.float64()).to_numpy(zero_copy_only=False)
        return None
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values.to_numpy(zero_copy_only=False).astype(np.float64) if is_numeric(values) else None


def _refuse_faults(cells: Cells, parsed: np.ndarray, unreadable: np.ndarray, ambiguous: np.ndarray) -> None:
    is_infinite = np.abs(parsed) > LARGEST
    if np.count_nonzero(ambiguous | unreadable | is_infinite):
        cells.refuse(ambiguous, f"could have a decimal mark or a thousands mark. {PLAIN_ADVICE}")
        cells.refuse(unreadable, NOT_A_NUMBER)
        cells.refuse(is_infinite, "is not a finite number. Replace inf, or leave it empty.")


def _without_local_marks(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    text = pc.replace_substring_regex(text, DECORATION, "")
    text = pc.if_else(matches(text, SPACED_THOUSANDS), pc.replace_substring_regex(text, r"[^\d.,-]", ""), text)
    has_comma, has_digit = matches(text, r"\d,\d"), matches(text, r"\d")
    as_decimal = matches(text, DECIMAL_COMMA)[has_digit].all()
    as_thousands = matches(text, THOUSANDS_COMMA)[has_digit].all()
    if has_comma.any() and as_thousands:
        text = pc.replace_substring(text, ",", "")
    elif as_decimal and matches(text, r"\d,\d|\.\d+\.").any():
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    return text, has_comma & (as_decimal and as_thousands)
