"""How much memory there is, arrays that start on a cache line, and giving back what is no longer used."""

import ctypes
import math
import platform
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

CACHE_LINE_BYTES = 64
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller, which cgroup v2 leaves empty


def machine_memory() -> int:
    """The machine's bytes of memory, or the lower limit of a container or a scheduler's job."""
    import psutil

    limits = [path.read_text().strip() for path in _limit_files() if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def _limit_files() -> Iterator[Path]:
    """Where Linux may hold a limit for this process: in its control group, and in each group above that."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller in LIMIT_FILES:
            group = Path(name.lstrip("/"))
            yield from (CGROUPS / controller / folder / LIMIT_FILES[controller] for folder in (group, *group.parents))


def release_freed_memory() -> None:
    """Give the allocators' free lists back to the system. Reading files leaves hundreds of MB in them."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, and share their last line with nothing else."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 2 * CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A copy of the array that starts on a cache line."""
    copy = aligned_zeros(*array.shape, dtype=array.dtype)
    copy[...] = array
    return copy


def aligned(array: np.ndarray) -> np.ndarray:
    """The array itself if it starts on a cache line, or else a copy that does."""
    return array if array.ctypes.data % CACHE_LINE_BYTES == 0 else aligned_copy(array)
