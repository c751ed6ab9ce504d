"""Paths, globs, folders and pipes, as a stream of chunks."""

from __future__ import annotations

import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.core.progress import progress_bar
from fm_keras.core.warnings import warn
from fm_keras.io.atomic import PathLike, local_path
from fm_keras.io.columnar import read_feather, read_parquet
from fm_keras.io.delimited import TextOptions, read_delimited
from fm_keras.io.formats import SPARSE_FORMATS, format_named, format_of_source
from fm_keras.io.json_lines import read_json
from fm_keras.io.kept_chunks import Chunk, KeptChunks
from fm_keras.io.sources import STANDARD_INPUT, Source, find_sources
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.table import CHUNK_ROWS, Table
from fm_keras.io.workbooks import read_workbook

DAMAGE = (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error, NotImplementedError)


class Files:
    """Data files and how to read them. A plain path or glob will do where the defaults are right.

    Args:
        pattern: A path, a glob such as `logs/*.csv.gz`, a folder, `-` for standard input, or a list of those.
        format: `csv`, `tsv`, `parquet`, `feather`, `jsonl`, `xlsx`, `libsvm`, `libfm` or `libffm`. By default
            the file's ending decides, and an unknown ending means delimited text.
        names: The columns of delimited files and sheets that have no header line.
        encoding: The encoding of text files that do not start with a byte order mark.
        threads: Threads that parse libsvm and libffm text. By default one for each core.
        progress: Show a progress bar when reading takes long.
        separator: What stands between two cells, such as `::`, `tab`, `space`, or `whitespace` for any run of
            spaces and tabs. By default a comma, tab, semicolon or `|` is found.
        quoting: Whether `"` quotes a cell. If not, it is a character like any other.
        sheet: The name of a workbook's sheet. By default the first that holds a table.
        escaped_quotes: Whether a backslash escapes a quote or a backslash, as in Spark's CSV files.
    """

    def __init__(
        self,
        pattern: PathLike | Sequence[PathLike],
        format: str | None = None,
        names: Sequence[str] | None = None,
        encoding: str = "utf-8",
        threads: int | None = None,
        progress: bool = True,
        separator: str | None = None,
        quoting: bool = True,
        sheet: str | None = None,
        escaped_quotes: bool = False,
    ) -> None:
        patterns = [pattern] if isinstance(pattern, str | os.PathLike) else list(pattern)
        self._sources = find_sources(patterns)
        self.paths = [source.path for source in self._sources]
        self.name = ", ".join("stdin" if str(one) in STANDARD_INPUT else str(one) for one in patterns)
        self._formats = [format_named(format) if format else _format_of(source) for source in self._sources]
        self.is_sparse = self._formats[0] in SPARSE_FORMATS
        is_folder = any(local_path(one).is_dir() for one in patterns)
        if len(set(self._formats)) > 1 and (is_folder or set(SPARSE_FORMATS) & set(self._formats)):
            raise InputError(
                f"{self.name} matches files of different formats: {', '.join(sorted(set(self._formats)))}. "
                "Give a glob that picks one, such as 'logs/**/*.parquet'."
            )
        self._text = TextOptions(None if names is None else list(names), encoding, separator, quoting, escaped_quotes)
        self._sheet, self._threads, self.progress = sheet, threads, progress
        self._kept: dict[bool, KeptChunks] = {}  # by `with_empty_rows`
        self._rows: int | None = None

    def identity(self) -> list[Any]:
        """Describe the files and the way to read them, as the key of a cache.

        Returns:
            Plain data that changes whenever a file or an option does.
        """
        stats = [(str(path.resolve()), path.stat()) for path in self.paths]
        files = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
        return [files, self._formats, astuple(self._text), self._sheet]

    def first(self) -> Chunk:
        """Read only the start of the first file that has rows.

        Returns:
            The first chunk, which is a table or sparse rows.
        """
        for chunk in self._kept[False].read(keep=True) if False in self._kept else self._read(with_empty_rows=False):
            return chunk
        raise InputError(f"{self.name} has no data rows.")

    def chunks(self, keep: bool = False, with_empty_rows: bool = False) -> Iterator[Chunk]:
        """Read all rows in order, in bounded memory.

        Args:
            keep: Keep the chunks for the next call: in memory if they are small, and those of text files otherwise
                in a temporary file.
            with_empty_rows: Keep rows whose cells are all empty, but for those at the end of a file.
                Whatever gives one result for each row needs them.

        Returns:
            An iterator over chunks, each a table or sparse rows.
        """
        earlier, rows = self._kept.pop(with_empty_rows, None), 0
        kept = earlier or KeptChunks(may_spill=set(self._formats) <= {"csv", *SPARSE_FORMATS})
        with progress_bar("Reading", "rows", total=self._rows, wanted=self.progress) as bar:
            for chunk in earlier.read(keep) if earlier else self._read(with_empty_rows):
                rows += len(chunk)
                if keep and not earlier:
                    kept.add(chunk)
                yield chunk
                bar.update(len(chunk))
        if not rows:
            raise InputError(f"{self.name} has no data rows.")
        self._kept, self._rows = {with_empty_rows: kept} if keep and kept.is_whole else {}, rows

    def to_table(self, with_empty_rows: bool = False) -> Table:
        """Read all rows of table files into memory, as one chunk.

        Args:
            with_empty_rows: Keep rows whose cells are all empty, but for those at the end of a file.

        Returns:
            A table that names a row in messages by its file and line.
        """
        if self.is_sparse:
            raise InputError(f"{self.name} holds sparse rows, not a table.")
        chunks = self.chunks(with_empty_rows=with_empty_rows)
        return Table.concat([chunk for chunk in chunks if isinstance(chunk, Table)], self.name)

    def to_frame(self, with_empty_rows: bool = False) -> pd.DataFrame:
        """Read all rows of table files into a pandas frame.

        Args:
            with_empty_rows: Keep rows whose cells are all empty, but for those at the end of a file.

        Returns:
            A frame with the columns of all the files.
        """
        return self.to_table(with_empty_rows).to_frame()

    def _read(self, with_empty_rows: bool) -> Iterator[Chunk]:
        chunks = self._read_each_file(with_empty_rows)
        # Text files stay apart, since each may spell its numbers and dates in its own way.
        return _joined(chunks) if set(self._formats) <= {"parquet", "feather"} else chunks

    def _read_each_file(self, with_empty_rows: bool) -> Iterator[Chunk]:
        for source, format in zip(self._sources, self._formats, strict=True):
            with _naming_damage(source):
                if format in SPARSE_FORMATS:
                    from fm_keras.io.sparse_text import read_sparse_text  # which imports Numba

                    yield from read_sparse_text(source, format == "ffm", self._threads)
                else:
                    for table in self._tables(source, format, with_empty_rows):
                        table = table.with_constants(source.partitions)
                        yield table.with_constants(source.outer_partitions, listed=False)

    def _tables(self, source: Source, format: str, with_empty_rows: bool) -> Iterator[Table]:
        if format == "parquet":
            return read_parquet(source)
        if format == "feather":
            return read_feather(source)
        if format == "json":
            return read_json(source, self._text.encoding)
        if format == "workbook":
            return read_workbook(source, self._sheet, self._text.names, with_empty_rows)
        return read_delimited(source, self._text, with_empty_rows)


def read_table(pattern: PathLike | Sequence[PathLike], **options: Any) -> pd.DataFrame:
    """Read table files into a pandas frame, as the command line reads them.

    Args:
        pattern: A path, a glob, a folder, `-` for standard input, or a list of those.
        **options: Arguments of `Files`, such as `separator` or `names`.

    Returns:
        One frame of all rows. Text files and workbooks give text. Parquet, Feather and JSON keep their types.
    """
    table = Files(pattern, **options).to_table()
    if table.header_advice():
        warn(f"{table.source}: {table.header_advice()}")
    return table.to_frame()


def read_sparse(pattern: PathLike | Sequence[PathLike], **options: Any) -> tuple[SparseRows, np.ndarray]:
    """Read libsvm, libFM or libffm files into memory, with their ids as they are written.

    Args:
        pattern: A path, a glob, a folder, `-` for standard input, or a list of those.
        **options: Arguments of `Files`, such as `format`.

    Returns:
        The rows, which a model or a `SparseEncoder` takes, and an array of their labels, with NaN for none.
    """
    files = Files(pattern, **options)
    if not files.is_sparse:
        raise InputError(f"{files.name} does not end in .svm, .libsvm, .libfm or .ffm. Name its format.")
    rows = SparseRows.stack([chunk for chunk in files.chunks() if isinstance(chunk, SparseRows)], files.name)
    return rows, np.asarray(rows.labels)


def _joined(chunks: Iterator[Chunk]) -> Iterator[Table]:
    """Small tables with the same columns, joined. A partitioned folder has thousands, and each chunk has a cost."""
    tables = (chunk for chunk in chunks if isinstance(chunk, Table))
    for _, alike in groupby(tables, key=lambda table: [(name, table.raw(name).type) for name in table.names]):
        held, rows = [], 0
        for table in alike:
            held.append(table)
            rows += len(table)
            if rows >= CHUNK_ROWS // 2:
                yield Table.concat(held, held[0].source)
                held, rows = [], 0
        if held:
            yield Table.concat(held, held[0].source)


def _format_of(source: Source) -> str:
    with _naming_damage(source):
        return format_of_source(source)


@contextmanager
def _naming_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(f"{source.name} cannot be read: {error}") from None
