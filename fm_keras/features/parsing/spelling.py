"""One spelling for text that only looks different: accents composed or not, full-width letters, odd spaces, case.

Each character is replaced on its own, and then accents are put in order. So the export needs only two tables.
"""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"  # a soft hyphen, spaces without width and direction marks
LAST_CHANGED = 0x2FFFF  # Unicode has no other forms, cases or accents beyond this


def plain_character(character: str, lower: bool) -> str:
    """A character's compatibility decomposition (NFKD), or nothing if it is invisible."""
    if character in INVISIBLE:
        return ""
    plain = unicodedata.normalize("NFKD", character)
    return unicodedata.normalize("NFKD", plain.casefold()) if lower else plain


class _Replacements(dict[int, str]):
    """A table for `str.translate`, filled as characters occur."""

    def __init__(self, lower: bool) -> None:
        self._lower = lower

    def __missing__(self, code: int) -> str:
        self[code] = plain_character(chr(code), self._lower)
        return self[code]


_REPLACEMENTS = {lower: _Replacements(lower) for lower in (False, True)}


def plain_text(text: str, lower: bool = False) -> str:
    """The one spelling of a text, and with `lower` of all its letter cases too.

    >>> plain_text("Ｃａｆé", lower=True) == "cafe\u0301"
    True
    """
    return unicodedata.normalize("NFD", text.translate(_REPLACEMENTS[lower]))


def all_bytes(text: pa.Array) -> bytes:
    """The bytes of all values end to end: a quick way to see what none holds."""
    characters, bounds = text.buffers()[-1], byte_bounds(text)
    return memoryview(characters)[bounds[0] : bounds[-1]].tobytes() if characters else b""


def byte_bounds(text: pa.Array) -> np.ndarray:
    """Where each value starts in the array's buffer, and where the last one ends."""
    kind = np.dtype(np.int64 if pa.types.is_large_string(text.type) else np.int32)
    if not len(text):
        return np.zeros(1, kind)
    return np.frombuffer(text.buffers()[1], kind, len(text) + 1, text.offset * kind.itemsize)


def plain_forms(text: pa.Array, lower: bool = False) -> pa.Array:
    """`plain_text` of every value. Where that changes nothing, as is usual, the very same array."""
    raw = all_bytes(text)
    if raw.isascii():
        return pc.ascii_lower(text) if lower and raw != raw.lower() else text
    return pa.array([value and plain_text(value, lower) for value in text.to_pylist()], pa.string())
