"""How much memory there is, arrays that start on a cache line, and giving back what is no longer used."""

import ctypes
import math
import platform
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

CACHE_LINE_BYTES = 64


def machine_memory() -> int:
    """Bytes of memory, or a container's lower limit."""
    import psutil

    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    total = psutil.virtual_memory().total
    return min(total, int(text)) if text.isdigit() else total


def release_freed_memory() -> None:
    """Reading files and filling tables leave hundreds of MB in the allocators' free lists."""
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
    copy = aligned_zeros(*array.shape, dtype=array.dtype)
    copy[...] = array
    return copy


def aligned(array: np.ndarray) -> np.ndarray:
    """The array itself if it starts on a cache line, or else a copy that does."""
    return array if array.ctypes.data % CACHE_LINE_BYTES == 0 else aligned_copy(array)
