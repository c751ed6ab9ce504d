"""Keeps NumPy's matrix products on one thread, so that they round alike on any number of cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit = threading.Lock(), ExitStack()
_blocks = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Within this block BLAS has one thread. That holds for the process, so only the last block to close lifts it."""
    global _blocks
    with _lock:
        if not _blocks:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _blocks += 1
    try:
        yield
    finally:
        with _lock:
            _blocks -= 1
            if not _blocks:
                _limit.close()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
