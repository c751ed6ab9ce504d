"""Encodes the rows to be scored, and shows them to the drift monitor on the way."""

from collections.abc import Iterable, Iterator
from typing import Any

from fm_keras.core.entries import Entries
from fm_keras.diagnostics.drift import DriftMonitor
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.files import Chunk
from fm_keras.io.inputs import as_files


def entries_to_score(chunks: Iterable[Any], encoder: Encoder) -> Iterator[Entries]:
    """Yield the entries of each chunk of one call. After the last, warn of the columns that have drifted."""
    if not isinstance(encoder, TableEncoder):
        yield from map(encoder.entries, chunks)
        return
    monitor = DriftMonitor(encoder.columns_, encoder.profiles)
    for chunk in chunks:
        yield encoder.entries(chunk, monitor)
    monitor.report()


def entries_of(x: Any, encoder: Encoder) -> Iterator[Entries]:
    """The entries of every row of a table, a matrix or files, in order and a chunk at a time."""
    files = as_files(x)
    return entries_to_score(files.chunks(with_empty_rows=True) if files else [x], encoder)


def with_entries(chunks: Iterable[Chunk], encoder: Encoder) -> Iterator[tuple[Chunk, Entries]]:
    """Yield each chunk with its entries. After the last, warn of the columns that have drifted."""
    current: list[Chunk] = []

    def noted() -> Iterator[Chunk]:
        for chunk in chunks:
            current.append(chunk)
            yield chunk

    for entries in entries_to_score(noted(), encoder):
        yield current.pop(), entries
