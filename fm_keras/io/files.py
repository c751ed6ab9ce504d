"""Paths and globs, as a stream of chunks."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from fm_keras.core.errors import InputError
from fm_keras.core.progress import progress_bar
from fm_keras.io.atomic import PathLike
from fm_keras.io.delimited import CHUNK_ROWS, read_delimited
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.sparse_text import read_sparse_text
from fm_keras.io.table import Table, unique_names

Chunk = Table | SparseRows

FORMATS = {"csv": "csv", "tsv": "csv", "parquet": "parquet", "pq": "parquet", "ffm": "ffm", "libffm": "ffm"}
FORMATS |= dict.fromkeys(("svm", "libsvm", "libfm"), "svm")
COMPRESSIONS = (".gz", ".bz2", ".zst")
KEPT_BYTES = 256 << 20  # files whose chunks are smaller than this are read only once


class Files:
    """Data files and how to read them. A plain path or glob will do where the defaults are right.

    Args:
        pattern: A path, a glob such as `logs/*.csv.gz`, or a list of those.
        format: `csv`, `tsv`, `parquet`, `libsvm`, `libfm` or `libffm`. By default the file's
            ending decides, and an unknown ending means delimited text.
        names: The columns of delimited files that have no header line.
        encoding: The text encoding of delimited files.
        threads: Threads that parse libsvm and libffm text.
        progress: Show a progress bar when reading takes long.
    """

    def __init__(
        self,
        pattern: PathLike | Sequence[PathLike],
        format: str | None = None,
        names: Sequence[str] | None = None,
        encoding: str = "utf-8",
        threads: int = 1,
        progress: bool = True,
        separator: str | None = None,
        quoting: bool = True,
        sheet: str | None = None,
    ) -> None:
        patterns = [pattern] if isinstance(pattern, str | os.PathLike) else pattern
        self.paths = [path for one in patterns for path in _matches(Path(one).expanduser())]
        self.name = ", ".join(map(str, patterns))
        if format is not None and format.lower() not in FORMATS:
            raise InputError(f"Unknown format {format!r}. Choose from: {', '.join(FORMATS)}")
        self._formats = [FORMATS[format.lower()] if format else format_of(path) for path in self.paths]
        self.is_sparse = self._formats[0] in ("svm", "ffm")
        if len(set(self._formats)) > 1 and {"svm", "ffm"} & set(self._formats):
            raise InputError(f"{self.name} matches files of different formats: {', '.join(sorted(set(self._formats)))}")
        self._names, self._encoding, self._threads, self.progress = names, encoding, threads, progress
        self._kept: list[Chunk] | None = None
        self._rows: int | None = None

    def identity(self) -> list[Any]:
        """Plain data that changes whenever a file's content or the way to read it does."""
        stats = [(str(path.resolve()), path.stat()) for path in self.paths]
        files = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
        return [files, self._formats, self._names, self._encoding]

    def first(self) -> Chunk:
        for chunk in self._kept or self._read():
            return chunk
        raise InputError(f"{self.name} has no data rows.")

    def chunks(self, keep: bool = False, with_empty_rows: bool = False) -> Iterator[Chunk]:
        """All rows in order. With `keep`, small inputs stay in memory for the next call."""
        if kept := self._kept:
            self._kept = None
            kept.reverse()
        source = (kept.pop() for _ in range(len(kept))) if kept else self._read()
        held: list[Chunk] = []
        size = rows = 0
        with progress_bar("Reading", "rows", total=self._rows, wanted=self.progress) as bar:
            for chunk in source:
                size, rows = size + chunk.nbytes, rows + len(chunk)
                held = [*held, chunk] if keep and size <= KEPT_BYTES else []
                yield chunk
                bar.update(len(chunk))
        if not rows:
            raise InputError(f"{self.name} has no data rows.")
        self._kept, self._rows = held or None, rows

    def to_frame(self, with_empty_rows: bool = False) -> pd.DataFrame:
        return self.to_table(with_empty_rows).to_frame()

    def to_table(self, with_empty_rows: bool = False) -> Table:
        if self.is_sparse:
            raise InputError(f"{self.name} holds sparse rows, not a table.")
        return Table.concat([chunk for chunk in self.chunks() if isinstance(chunk, Table)], self.name)

    def _read(self) -> Iterator[Chunk]:
        for path, format in zip(self.paths, self._formats, strict=True):
            try:
                if format == "csv":
                    yield from read_delimited(path, self._encoding, self._names)
                elif format == "parquet":
                    yield from _read_parquet(path)
                else:
                    yield from read_sparse_text(path, format == "ffm", self._threads)
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"{path} cannot be read: {error}") from None


def read_table(pattern: PathLike | Sequence[PathLike], **options: Any) -> pd.DataFrame:
    """CSV, TSV or Parquet files as one frame, read as the command line reads them."""
    return Files(pattern, **options).to_frame()


def read_sparse(pattern: PathLike | Sequence[PathLike], **options: Any) -> tuple[SparseRows, np.ndarray]:
    """libsvm, libFM or libffm files as rows for a model or a `SparseEncoder`, and their labels (NaN if absent)."""
    files = Files(pattern, **options)
    if not files.is_sparse:
        raise InputError(f"{files.name} does not end in .svm, .libsvm, .libfm or .ffm. Name its format.")
    rows = SparseRows.stack([chunk for chunk in files.chunks() if isinstance(chunk, SparseRows)], files.name)
    return rows, np.asarray(rows.labels)


def format_of(path: Path) -> str:
    endings = [ending.lower() for ending in path.suffixes if ending not in COMPRESSIONS]
    if endings[-1:] in ([".xlsx"], [".xls"], [".zip"]):
        raise InputError(f"{path}: {endings[-1]} files are not read. Save the table as CSV or Parquet.")
    return FORMATS.get(endings[-1][1:], "csv") if endings else "csv"


def _matches(pattern: Path) -> list[Path]:
    if pattern.is_dir():
        raise InputError(f"{pattern} is a folder. Give a file, or a glob such as '{pattern}/*.csv'.")
    paths = [pattern] if pattern.exists() else sorted(map(Path, glob.glob(str(pattern), recursive=True)))
    if not (files := [path for path in paths if path.is_file()]):
        raise InputError(f"No file matches {pattern}")
    return files


def _read_parquet(path: Path) -> Iterator[Table]:
    def locate(rows_before: int, row: int) -> str:
        return f"{path}, row {rows_before + row + 1}"

    done = 0
    with pa.parquet.ParquetFile(path, pre_buffer=False) as file:
        names = [name for name in unique_names(file.schema_arrow.names, str(path)) if "__index_level_" not in name]
        for batch in file.iter_batches(CHUNK_ROWS):
            yield Table({name: batch.column(name) for name in names}, len(batch), str(path), partial(locate, done))
            done += len(batch)
