"""Text files of any size, compression and encoding, as blocks of whole lines."""

import codecs
from collections.abc import Iterator

from fm_keras.core.errors import InputError
from fm_keras.io.sources import Source

PIECE_BYTES = 256 << 10  # small reads stay in the processor's cache
LONGEST_LINE = 64 << 20
# In this order, since UTF-32's mark starts as UTF-16's does.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def line_blocks(source: Source, encoding: str, size: int) -> Iterator[bytes]:
    """The file as UTF-8, about `size` bytes at a time. Every block ends with a line end."""
    held: list[bytes] = []
    held_bytes = 0
    for piece in _utf8_pieces(source, encoding, min(size, PIECE_BYTES)):
        held_bytes += len(piece)
        end = _after_last_line(piece) if held_bytes >= size else 0
        if end:
            yield b"".join([*held, piece[:end]])
            held, held_bytes = [], len(piece) - end
        held.append(piece[end:])
        if held_bytes > size + LONGEST_LINE:
            raise InputError(f"{source.name} has a line of more than {LONGEST_LINE >> 20} MB.")
    if held_bytes:
        rest = b"".join(held)
        yield rest if rest.endswith(b"\n") else rest + b"\n"


def count_lines(text: bytes) -> int:
    """The number of line ends, each of which is LF, CRLF or CR."""
    returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + returns


def not_text(place: str, encoding: str) -> InputError:
    return InputError(
        f"{place} is not {encoding} text. Name its encoding with --encoding, such as cp1252, gbk or utf-16."
    )


def _after_last_line(text: bytes) -> int:
    if b"\n" in text:
        return text.rfind(b"\n") + 1
    # Old Macs end a line with a lone CR, but the last ones here may have their LF to come.
    return text.rstrip(b"\r").rfind(b"\r") + 1


def _utf8_pieces(source: Source, encoding: str, size: int) -> Iterator[bytes]:
    """The file as UTF-8, in pieces. A byte order mark overrules `encoding`, and is dropped."""
    head = source.head(4)
    mark = next((mark for mark in BYTE_ORDER_MARKS if head.startswith(mark)), b"")
    try:
        codec = codecs.lookup(BYTE_ORDER_MARKS.get(mark, encoding))
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known encoding.") from None
    with source.open() as stream:
        stream.read(len(mark))
        pieces = iter(lambda: stream.read(size), b"")
        if codec.name in ("utf-8", "utf-8-sig"):
            yield from pieces
            return
        try:
            yield from (text.encode() for text in codecs.iterdecode(pieces, codec.name))
        except UnicodeError:
            raise not_text(source.name, codec.name) from None
