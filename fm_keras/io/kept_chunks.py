"""Keeps the chunks of a first pass, so that later passes parse nothing."""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.table import Table

Chunk = Table | SparseRows

KEPT_BYTES = 256 << 20  # chunks beyond this go to disk
SHARE_OF_FREE_DISK = 0.2  # the rest is left for the encoded rows, which take a few times as much


class KeptChunks:
    """Chunks in memory, or once they are too many, in a temporary file that has no name and so cannot stay behind.

    Args:
        may_spill: Whether the chunks can be pickled, and take longer to parse than to read back.

    Attributes:
        is_whole: False once it has given up for want of room.
    """

    def __init__(self, may_spill: bool) -> None:
        self._may_spill, self._bytes, self.is_whole = may_spill, 0, True
        self._held: list[Chunk] = []
        self._file: IO[bytes] | None = None
        self._starts: list[int] = []

    def add(self, chunk: Chunk) -> None:
        if not self.is_whole:
            return
        self._held.append(chunk)
        self._bytes += chunk.nbytes
        if self._bytes > KEPT_BYTES:
            self.is_whole = self._may_spill and self._spill()
            self._held.clear()

    def read(self, keep: bool) -> Iterator[Chunk]:
        """The chunks in order. Without `keep`, each one in memory is let go as it is read."""
        for start in self._starts:
            assert self._file
            self._file.seek(start)
            yield pickle.load(self._file)
        yield from self._held if keep else (self._held.pop(0) for _ in range(len(self._held)))

    def _spill(self) -> bool:
        """Move the held chunks to the file, and return whether there was room."""
        with suppress(OSError):
            if self._bytes <= SHARE_OF_FREE_DISK * (shutil.disk_usage(tempfile.gettempdir()).free + self._bytes):
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="fm-keras-")  # noqa: SIM115
                    weakref.finalize(self, _discard, self._file)
                for chunk in self._held:
                    self._starts.append(self._file.tell())
                    pickle.dump(chunk, self._file, protocol=5)
                self._file.flush()
                return True
        if self._file:
            _discard(self._file)
        return False


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing fails to write the last bytes
        file.close()
