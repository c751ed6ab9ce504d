"""What a cell means as a token, a number or a list of tags. Each works on a column's distinct values.

The patterns are RE2, which both Arrow and TensorFlow run, so the export uses the same ones.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.io.cells import Cells

WHITESPACE = " \t\n\r\f\v"
# Spellings of one token: 7.0 is 7, and True is true.
TOKEN_REWRITES = ((r"^(0|-?[1-9]\d*)\.0+$", r"\1"), (r"^(True|TRUE)$", "true"), (r"^(False|FALSE)$", "false"))
NEEDS_REWRITE = r"\.0+$|^(True|TRUE|False|FALSE)$"
# Tags are split at | , or ; and may be written as a Python or JSON list.
TAG_BREAK = r"""^\s*\[\s*['"]?|['"]?\s*\]\s*$|['"]?\s*[|,;]\s*['"]?"""

MAX_EXACT = 2**53  # whole numbers below this survive as float64
ID_LIKE = r"(?i)^0\d+$|^\d+e\d+$"  # 007 and 1e5 are ids, although they read as numbers
NO_NUMBER = r"(?i)^(na|n/a|#(n/a|div/0!|value!|ref!|num!)|nan|null|none|-|\?|\\n)$"
PLAIN_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
DECIMAL_COMMA = r"(?i)^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[-+]\d+)?$"
THOUSANDS_COMMA = r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$"
DECORATION = r"^[$€£¥]\s?|[\s\x{a0}]?[$€£¥]$|^\+"
PLAIN_ADVICE = "Save numbers without thousands marks, and with a decimal point."
SPACED_THOUSANDS = r"^-?[1-9]\d{0,2}([ '’\x{a0}\x{202f}]\d{3})+([.,]\d+)?$"


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def is_null(array: pa.Array) -> np.ndarray:
    return array.is_null().to_numpy(zero_copy_only=False)


def is_numeric(array: pa.Array) -> bool:
    return any(test(array.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def tokens(values: pa.Array) -> pa.Array:
    """The one spelling of each value, or null where it is missing or empty."""
    if pa.types.is_floating(values.type):
        return number_tokens(values.to_numpy(zero_copy_only=False), otherwise=values.cast(pa.string()))
    if pa.types.is_timestamp(values.type):
        values = pc.local_timestamp(values).cast(pa.timestamp("s"), safe=False)
    text = pc.ascii_trim(values.cast(pa.string()), WHITESPACE)
    if matches(text, NEEDS_REWRITE).any():
        for pattern, replacement in TOKEN_REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.if_else(pc.equal(text, ""), None, text)


def number_tokens(numbers: np.ndarray, otherwise: pa.Array | str) -> pa.Array:
    """Whole numbers in digits, NaN as null, and the rest from `otherwise`."""
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    digits = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(pa.array(is_whole, mask=np.isnan(numbers)), digits, otherwise)


def tags(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All tags of all values as tokens, and the position of the value that each came from."""
    lists = pc.split_pattern(pc.replace_substring_regex(tokens(values).fill_null(""), TAG_BREAK, "|"), "|")
    flat = tokens(lists.flatten())
    return flat.drop_null(), pc.list_parent_indices(lists).to_numpy()[~is_null(flat)]


def read_numbers(values: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values as float64, NaN where missing, with masks of the unreadable and of the ambiguous ones.

    Whether a comma marks decimals or thousands is decided by the column as a whole.
    """
    nothing = np.zeros(len(values), bool)
    if is_numeric(values) or pa.types.is_boolean(values.type):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), nothing, nothing
    text = pc.ascii_trim(values.cast(pa.string()), WHITESPACE)
    missing = matches(text.fill_null(""), f"^$|{NO_NUMBER}")
    readable, ambiguous = matches(text, PLAIN_NUMBER), nothing
    if not (readable | missing).all():
        text, ambiguous = _without_local_marks(text)
        readable = matches(text, PLAIN_NUMBER)
    elif (dotted := matches(text, r"\.")).sum() > 2 and matches(text, r"^[1-9]\d\d$").any():
        ambiguous = dotted & matches(text, r"^[1-9]\d?\d?\.\d{3}$|^\d{1,3}$")[readable].all()  # 950, 1.020, 1.100
    parsed = pc.if_else(readable, pc.ascii_ltrim(text, "+"), None).cast(pa.float64())
    return parsed.to_numpy(zero_copy_only=False), ~(readable | missing), ambiguous


def numbers(cells: Cells, allow_text: bool = False) -> np.ndarray:
    """A column's distinct values as finite numbers, or NaN. Anything else is an error that names its row."""
    parsed, unreadable, ambiguous = read_numbers(cells.distinct)
    cells.refuse(ambiguous, f"could have a decimal mark or a thousands mark. {PLAIN_ADVICE}")
    if allow_text and unreadable.any():
        unreadable = unreadable & matches(tokens(cells.distinct), r"^[^\pL]*\d[,.%][^\pL]*$")
    cells.refuse(unreadable, "is not a number. If the column holds categories, declare it as sparse.")
    cells.refuse(np.abs(parsed) > np.finfo(np.float32).max, "is not a finite number. Replace inf, or leave it empty.")
    return parsed


def _without_local_marks(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    text = pc.replace_substring_regex(text, DECORATION, "")
    text = pc.if_else(matches(text, SPACED_THOUSANDS), pc.replace_substring_regex(text, r"[^\d.,-]", ""), text)
    has_comma, has_digit = matches(text, r"\d,\d"), matches(text, r"\d")
    as_decimal, as_thousands = (
        matches(text, DECIMAL_COMMA)[has_digit].all(),
        matches(text, THOUSANDS_COMMA)[has_digit].all(),
    )
    if has_comma.any() and as_thousands:
        text = pc.replace_substring(text, ",", "")
    elif as_decimal and matches(text, r"\d,\d|\.\d+\.").any():
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    return text, has_comma & (as_decimal and as_thousands)
