"""What is left of an id after a reader has taken it for a number or a time, as `pandas.read_csv` makes 7 of `007`.

Two ids may share a bare form, so a vocabulary tries it only second. The export uses the same patterns.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.cells import FEW_VALUES, matches

BARE_REWRITES = (
    (r"^\+?0*([0-9]+)$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)[Tt](\d\d:)", r"\1 \2"),
    (r"(\d:\d\d)\.0+$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d) 00:00(:00)?$", r"\1"),
)
REAL_NUMBER = r"^[-+]?[0-9]{1,30}(\.[0-9]{1,40}|(\.[0-9]{1,40})?[eE][-+]?[0-9][0-9]?)$"
SURE_DIGITS = 14  # of a float that was read from text, since parsers round the last ones differently
MAY_CHANGE = r"^[0+][0-9]+$|^[-+0-9][-+0-9]*[.eE][-+.0-9eE]+$|[0-9]:[0-9]"


def bare_forms(tokens: pa.Array) -> pa.Array:
    """The bare form of each token. Where no token can have another, as is usual, the very same array.

    >>> bare_forms(pa.array(["007", "+49301", "1.50", "1e3", "2024-01-31 00:00:00", "0a"])).to_pylist()
    ['7', '49301', '1.5', '1000', '2024-01-31', '0a']
    """
    if len(tokens) <= FEW_VALUES and not any(token and re.search(MAY_CHANGE, token) for token in tokens.to_pylist()):
        return tokens
    may_change = matches(tokens, MAY_CHANGE)
    if not may_change.any():
        return tokens
    bare = tokens.filter(may_change)
    for pattern, replacement in BARE_REWRITES:
        bare = pc.replace_substring_regex(bare, pattern, replacement)
    is_real = matches(bare, REAL_NUMBER)
    rounded = [f"{float(number):.{SURE_DIGITS}g}" for number in bare.filter(is_real).to_pylist()]
    bare = pc.replace_with_mask(bare, is_real, pa.array(rounded, bare.type))
    return pc.replace_with_mask(tokens, may_change, bare)
