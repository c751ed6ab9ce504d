"""The rows to be scored as entries, with the drift monitor looking on."""

from collections.abc import Iterable, Iterator
from typing import Any

from fm_keras.core.entries import Entries
from fm_keras.diagnostics.drift import DriftMonitor
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.files import Chunk
from fm_keras.io.inputs import as_files


def entries_to_score(chunks: Iterable[Any], encoder: Encoder) -> Iterator[Entries]:
    """The entries of all chunks of one call. After the last, it warns of columns that no longer look as in training."""
    if not isinstance(encoder, TableEncoder):
        yield from map(encoder.entries, chunks)
        return
    monitor = DriftMonitor(encoder.columns_, encoder.profiles)
    for chunk in chunks:
        yield encoder.entries(chunk, monitor)
    monitor.report()


def entries_of(x: Any, encoder: Encoder) -> Iterator[Entries]:
    """Every row of a table, a matrix or files, in order and a chunk at a time."""
    files = as_files(x)
    return entries_to_score(files.chunks(with_empty_rows=True) if files else [x], encoder)


def with_entries(chunks: Iterable[Chunk], encoder: Encoder) -> Iterator[tuple[Chunk, Entries]]:
    """Each chunk beside its entries."""
    current: list[Chunk] = []

    def noted() -> Iterator[Chunk]:
        for chunk in chunks:
            current.append(chunk)
            yield chunk

    for entries in entries_to_score(noted(), encoder):
        yield current.pop(), entries
