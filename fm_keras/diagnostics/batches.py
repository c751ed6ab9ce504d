"""The rows to be scored, as entries."""

from collections.abc import Iterable, Iterator
from typing import Any

from fm_keras.core.entries import Entries
from fm_keras.features.encoders.base import Encoder
from fm_keras.io.files import Chunk
from fm_keras.io.inputs import as_files


def entries_of(x: Any, encoder: Encoder) -> Iterator[Entries]:
    """Every row of a table, a matrix or files, in order and a chunk at a time."""
    files = as_files(x)
    return encoder.entries_to_score(files.chunks(with_empty_rows=True) if files else [x])


def with_entries(chunks: Iterable[Chunk], encoder: Encoder) -> Iterator[tuple[Chunk, Entries]]:
    """Each chunk beside its entries."""
    current: list[Chunk] = []

    def noted() -> Iterator[Chunk]:
        for chunk in chunks:
            current.append(chunk)
            yield chunk

    for entries in encoder.entries_to_score(noted()):
        yield current.pop(), entries
