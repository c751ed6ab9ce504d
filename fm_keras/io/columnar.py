"""Parquet and Feather files, whose columns keep their types."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from fm_keras.io.sources import Source
from fm_keras.io.table import CHUNK_ROWS, Table


def read_parquet(source: Source) -> Iterator[Table]:
    """Yield the rows of a Parquet file in chunks."""
    from pyarrow.parquet import ParquetFile

    with source.open_seekable() as stream:
        file = ParquetFile(stream, pre_buffer=False)
        index = _counting_index(file.schema_arrow)
        # The parts of a partitioned table each carry the whole table's range, which says nothing of their own rows.
        index = {name: values for name, values in index.items() if len(values) == file.metadata.num_rows}
        yield from _tables(source, file.iter_batches(CHUNK_ROWS), index)


def read_feather(source: Source) -> Iterator[Table]:
    """Yield the rows of an Arrow file or stream in chunks. The first Feather format is read whole."""
    with source.open_seekable() as stream:
        if source.head(4) == b"FEA1":
            from pyarrow.feather import read_table

            yield from _tables(source, read_table(stream).to_batches(CHUNK_ROWS), {})
            return
        if source.head(6) != b"ARROW1":
            yield from _tables(source, pa.ipc.open_stream(stream), {})
            return
        file = pa.ipc.open_file(stream)
        index = _counting_index(file.schema)
        if index:
            rows = sum(len(file.get_batch(number)) for number in range(file.num_record_batches))
            index = {name: values for name, values in index.items() if len(values) == rows}
        yield from _tables(source, map(file.get_batch, range(file.num_record_batches)), index)


def _counting_index(schema: pa.Schema) -> dict[str, range]:
    """A named pandas index that counts in even steps. It is stored as a range in the metadata, not as a column."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None and index["name"] not in schema.names:
            return {str(index["name"]): range(index["start"], index["stop"], index["step"])}
    return {}


def _tables(source: Source, batches: Iterable[pa.RecordBatch], index: dict[str, range]) -> Iterator[Table]:
    def locate(rows_before: int, row: int) -> str:
        return f"{source.name}, row {rows_before + row + 1}"

    done = 0
    for chunk in filter(len, batches):
        for name, values in index.items():
            own = values[done : done + len(chunk)]
            chunk = chunk.append_column(name, pa.array(np.arange(own.start, own.stop, own.step)))
        yield Table.from_arrow(chunk, source.name, partial(locate, done))
        done += len(chunk)
