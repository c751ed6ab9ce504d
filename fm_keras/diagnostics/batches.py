"""Encodes the rows to be scored, and shows them to the drift monitor on the way."""

from collections.abc import Iterable, Iterator
from typing import Any

from fm_keras.core.entries import Entries
from fm_keras.diagnostics.drift import DriftMonitor
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.requests import Context, Request, whole_rows
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.files import Chunk
from fm_keras.io.inputs import as_files, chunks_of


def entries_to_score(chunks: Iterable[Any], encoder: Encoder) -> Iterator[Entries]:
    """Yield the entries of each chunk of one call. After the last, warn of the columns that have drifted."""
    if not isinstance(encoder, TableEncoder):
        yield from map(encoder.entries, chunks)
        return
    monitor, entries = DriftMonitor(encoder), None
    for chunk in chunks:
        yield (entries := encoder.entries(chunk, monitor))
    if entries is not None:
        monitor.screen(entries)
    monitor.report()


def entries_of(x: Any, encoder: Encoder) -> Iterator[Entries]:
    """The entries of every row of a table, a matrix or files, in order and a chunk at a time."""
    files = as_files(x)
    return entries_to_score(files.chunks(with_empty_rows=True) if files else [x], encoder)


def requests_of(chunks: Iterable[Any], encoder: Encoder, context: Any) -> Iterator[Request]:
    """Yield a request for each chunk of candidates. After the last, warn of their columns that have drifted."""
    shared, request = Context(encoder, context), None
    assert isinstance(encoder, TableEncoder)
    monitor = DriftMonitor(encoder, is_request=True)
    for chunk in chunks:
        yield (request := shared.request(chunk, monitor))
    if request is not None:
        monitor.screen(request.candidates)
    monitor.report()


def rows_to_score(x: Any, encoder: Encoder, context: Any = None) -> Iterator[Entries | Request]:
    """`entries_of`, or with a context the requests in which `x` are the candidates."""
    if context is None:
        return entries_of(x, encoder)
    return requests_of(chunks_of(x, with_empty_rows=True), encoder, context)


def with_entries(chunks: Iterable[Chunk], encoder: Encoder, context: Any = None) -> Iterator[tuple[Chunk, Entries]]:
    """Yield each chunk with its entries, and those of any context. After the last, warn of drifted columns."""
    current: list[Chunk] = []

    def noted() -> Iterator[Chunk]:
        for chunk in chunks:
            current.append(chunk)
            yield chunk

    for rows in entries_to_score(noted(), encoder) if context is None else requests_of(noted(), encoder, context):
        yield current.pop(), whole_rows(rows)
