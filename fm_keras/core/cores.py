"""Spreads work over the machine's cores. Results come in order, so they never depend on how many there are."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def cores() -> int:
    """How many threads the work at hand may use."""
    return _limit.get() or _machine_cores()


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Within this block, use that many threads rather than one for each core. None changes nothing."""
    token = _limit.set(threads or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """A pool whose tasks start no threads of their own."""
    return ThreadPoolExecutor(threads, initializer=_limit.set, initargs=(1,))


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """A list of `work(item)` for every item, computed on as many threads as may be used."""
    items = list(items)
    threads = min(cores(), len(items))
    if threads <= 1:
        return [work(item) for item in items]
    with thread_pool(threads) as pool:
        return list(pool.map(work, items))


def in_parallel_lazily(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yield `work(item)` for every item of a long stream, running only a few items ahead of the caller."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with thread_pool(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@cache
def _machine_cores() -> int:
    """The cores that this process may run on, or fewer if its container is given the time of only a few."""
    import joblib

    return joblib.cpu_count()
