"""How much memory there is, and giving back what is no longer used."""

import ctypes
import platform
from pathlib import Path

import psutil
import pyarrow as pa


def machine_memory() -> int:
    """Bytes of memory, or a container's lower limit."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return min(psutil.virtual_memory().total, int(text) if text.isdigit() else 1 << 62)


def release_freed_memory() -> None:
    """Reading files and filling tables leave hundreds of MB in the allocators' free lists."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
