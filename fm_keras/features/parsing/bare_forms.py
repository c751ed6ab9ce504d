"""What is left of an id after a reader has taken it for a number or a time, as `pandas.read_csv` makes 7 of `007`.

Two ids may share a bare form, so a vocabulary tries it only second. The export uses the same patterns.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.parsing.values import matches

BARE_REWRITES = (
    (r"^\+?0*(\d+)$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)[Tt](\d\d:)", r"\1 \2"),
    (r"(\d:\d\d)\.0+$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d) 00:00(:00)?$", r"\1"),
)
# Before an exponent stand few digits, unlike in a hexadecimal id such as 00012e34.
REAL_NUMBER = r"^[-+]?(\d{1,30}\.\d{1,40}|\d{1,3}(\.\d{1,40})?[eE][-+]?\d\d?)$"
SURE_DIGITS = 14  # of a float that was read from text, since parsers round the last ones differently
MAY_CHANGE = rf"^[0+]\d+$|\d:\d|{REAL_NUMBER}"
PYTHON_MATCHES = 500  # for so many tokens, Python takes no longer than Arrow needs to compile that pattern
_may_change = re.compile(MAY_CHANGE, re.ASCII).search


def bare_forms(tokens: pa.Array) -> pa.Array:
    """The bare form of each token. Where no token can have another, as is usual, the very same array.

    >>> bare_forms(pa.array(["007", "+49301", "1.50", "1e3", "2024-01-31 00:00:00", "0a"])).to_pylist()
    ['7', '49301', '1.5', '1000', '2024-01-31', '0a']
    """
    if len(tokens) <= PYTHON_MATCHES:
        given = tokens.to_pylist()
        bare = [_bare_form(token) if token and _may_change(token) else token for token in given]
        return tokens if bare == given else pa.array(bare, tokens.type)
    may_change = matches(tokens, MAY_CHANGE)
    if not may_change.any():
        return tokens
    bare = list(map(_bare_form, tokens.filter(may_change).to_pylist()))
    return pc.replace_with_mask(tokens, may_change, pa.array(bare, tokens.type))


def _bare_form(token: str) -> str:
    if token.isdigit():  # the usual case, without the cost of a pattern
        return token.lstrip("0") or "0"
    for pattern, replacement in BARE_REWRITES:
        token = re.sub(pattern, replacement, token, flags=re.ASCII)
    return f"{float(token):.{SURE_DIGITS}g}" if re.match(REAL_NUMBER, token, re.ASCII) else token
