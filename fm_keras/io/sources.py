"""Which files a path, a glob, a folder or a pipe stands for, and their bytes."""

from __future__ import annotations

import atexit
import glob
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.io.atomic import PathLike, local_path, naming_full_disk

STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0")
COMPRESSION_ENDINGS = (".gz", ".gzip", ".bz2", ".zst", ".zstd", ".lz4", ".xz", ".zip")
# A pipe has no ending, so a compression is known by its first bytes.
COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK\x03\x04",
}
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # a workbook is a zip file too
NOT_DATA = re.compile(r"[._].*|~\$.*|.*_\$folder\$|(readme|licen[sc]e)(\..*)?|thumbs\.db|desktop\.ini", re.IGNORECASE)
PARTITION = re.compile(r"([^.=][^=]*)=(.*)")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Partitions = dict[str, str | None]
_copies_of_pipes: dict[Any, Path] = {}


@dataclass(frozen=True)
class Source:
    """One local file."""

    path: Path
    name: str  # what messages call it
    partitions: Partitions = field(default_factory=dict)  # from folders such as `country=US` that split the table
    outer_partitions: Partitions = field(default_factory=dict)  # from such folders above all that was asked for

    @property
    def compression(self) -> str | None:
        with self.path.open("rb") as file:
            head = file.read(10)
        found = next((name for name, start in COMPRESSIONS.items() if re.match(start, head)), None)
        if found == "zip":
            with zipfile.ZipFile(self.path) as archive:
                return None if WORKBOOK_PARTS & set(archive.namelist()) else found
        return found

    @property
    def content_name(self) -> Path:
        """The name whose ending tells the format: the file's own, or that of the table in a zip file."""
        if self.compression != "zip":
            return self.path
        with zipfile.ZipFile(self.path) as archive:
            return Path(self._only_member(archive).filename)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The unpacked bytes, as a stream."""
        compression = self.compression
        if compression == "zip":
            with zipfile.ZipFile(self.path) as archive, archive.open(self._only_member(archive)) as stream:
                yield stream
        else:
            with lzma.open(self.path) if compression == "xz" else pa.input_stream(self.path, compression) as stream:
                yield stream

    def open_seekable(self) -> pa.NativeFile:
        """The unpacked bytes as a file with random access, which Parquet and Feather need."""
        if self.compression is None:
            return pa.OSFile(str(self.path))
        with self.open() as stream:
            return arrow_reader(stream.read())

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def _only_member(self, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
        members = [item for item in archive.infolist() if not item.is_dir() and _is_data(Path(item.filename))]
        if len(members) != 1:
            shown = ", ".join(member.filename for member in members[:5])
            raise InputError(f"{self.name} holds {len(members)} files ({shown}). Unpack it, and name the table.")
        if members[0].flag_bits & 1:
            raise InputError(f"{self.name} has a password. Unpack it first.")
        return members[0]


def find_sources(patterns: Sequence[PathLike]) -> list[Source]:
    """The files of each pattern in turn. Empty files beside others are parts without rows, and are left out."""
    if not patterns:
        raise InputError("The list of files is empty.")
    found: list[tuple[Path, str]] = []
    roots: list[Path] = []
    for pattern in patterns:
        path = local_path(pattern)
        if str(path) in STANDARD_INPUT:
            found.append((_copy_of_standard_input(), "stdin"))
        elif path.is_fifo() or path.is_char_device():
            found.append((_copy_of_pipe(path), str(path)))
        else:
            root, files = _matches(path)
            found += [(file, str(file)) for file in files]
            roots.append(root)
    found = [(path, name) for path, name in found if path.stat().st_size] or found[:1]
    shared_depth = len(Path(os.path.commonpath([root.absolute() for root in roots])).parts) if roots else 0
    return [_with_partitions(path, name, shared_depth) for path, name in found]


def arrow_reader(data: bytes) -> pa.BufferReader:
    """A reader of a copy that Arrow owns. Its threads abort the process if they free Python's bytes at exit."""
    copy = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(copy).write(data)
    return pa.BufferReader(copy)


def _with_partitions(path: Path, name: str, shared_depth: int) -> Source:
    folders = path.absolute().parent.parts
    return Source(path, name, _partitions(folders[shared_depth:]), _partitions(folders[:shared_depth]))


def _partitions(folders: Sequence[str]) -> Partitions:
    pairs = [match.groups() for match in map(PARTITION.fullmatch, folders) if match]
    return {unquote(key): None if value == NULL_PARTITION else unquote(value) for key, value in pairs}


def _matches(pattern: Path) -> tuple[Path, list[Path]]:
    """The folder that holds all that the pattern matches, and the matching files in natural order."""
    if pattern.is_file():
        return pattern.parent, [pattern]
    if pattern.is_dir():
        root, files = pattern, _files_in(pattern)
        if not files:
            raise InputError(f"The folder {pattern} holds no data files.")
    else:
        root = Path(*takewhile(lambda part: not re.search(r"[*?\[]", part), pattern.parts))
        files = _files_by_glob(pattern, root)
        if not files:
            raise InputError(f"No file matches {pattern}")
    return root, sorted(set(files), key=_natural_order)


def _files_in(folder: Path) -> list[Path]:
    for log, kind in (("_delta_log", "Delta Lake"), (".hoodie", "Hudi")):
        if (folder / log).is_dir():
            raise InputError(f"{folder} is a {kind} table, whose files hold deleted rows too. Export it as Parquet.")
    files = []
    for path in folder.iterdir():
        if _is_data(Path(path.name)):
            files += _files_in(path) if path.is_dir() else [path]
    return files


def _files_by_glob(pattern: Path, root: Path) -> list[Path]:
    matches = [Path(match) for match in glob.glob(str(pattern), recursive=True)]
    wanted = [path for path in matches if _is_data(path.relative_to(root).parent) and not path.name.startswith("~$")]
    takes_any_ending = pattern.name.endswith("*")
    if takes_any_ending and not NOT_DATA.fullmatch(pattern.name):  # `*.csv` asks for `_old.csv`, but `*` does not
        wanted = [path for path in wanted if _is_data(Path(path.name))]
    files = [path for path in wanted if path.is_file()]
    folders = [path for path in wanted if path.is_dir()]
    if takes_any_ending and files:  # `logs/*` does not ask for `logs/old/`, but does for `logs/day=1/`
        folders = [folder for folder in folders if PARTITION.fullmatch(folder.name)]
    return files + [file for folder in folders for file in _files_in(folder)]


def _is_data(relative: Path) -> bool:
    """False for hidden files, markers such as `_SUCCESS`, and all that lies in such folders."""
    return all(PARTITION.fullmatch(part) or not NOT_DATA.fullmatch(part) for part in relative.parts)


def _natural_order(path: Path) -> tuple[list[list[Any]], str]:
    """A key by which `part-2` comes before `part-10`."""
    pieces = [re.split(r"(\d+)", part) for part in path.parts]
    return [[int(piece) if piece.isdecimal() else piece for piece in part] for part in pieces], str(path)


def _copy_of_standard_input() -> Path:
    if sys.stdin not in _copies_of_pipes:
        _copies_of_pipes[sys.stdin] = _spool(sys.stdin.buffer, "")
    return _copies_of_pipes[sys.stdin]


def _copy_of_pipe(path: Path) -> Path:
    """A file with a pipe's bytes. A pipe that is asked for again and has no new writer gives the same file."""
    status = path.stat()
    key = (status.st_dev, status.st_ino)
    is_known = key in _copies_of_pipes
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK if is_known else os.O_RDONLY), "rb") as pipe:
        os.set_blocking(pipe.fileno(), True)
        if not is_known or pipe.peek(1):
            _copies_of_pipes[key] = _spool(pipe, "".join(path.suffixes))
    return _copies_of_pipes[key]


def _spool(stream: IO[bytes], ending: str) -> Path:
    """A temporary file with the stream's bytes, which lasts until the program ends."""
    with tempfile.NamedTemporaryFile(prefix="fm-keras-", suffix=ending, delete=False) as file:
        path = Path(file.name)
        atexit.register(path.unlink, missing_ok=True)
        with naming_full_disk(path):
            shutil.copyfileobj(stream, file)
    return path
