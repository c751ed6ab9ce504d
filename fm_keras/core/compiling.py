"""Compiles functions with Numba, and keeps the machine code on disk where that is possible."""

import re
from collections.abc import Callable
from typing import Any

from llvmlite.binding import get_host_cpu_name
from numba import njit

_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True}  # a wrapper for C would only take time to compile


def compiled(variant: str = "", **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba's `njit`, with a cache. The function lets other threads run.

    Numba keeps one index file for each function name, and two processes that add to it at once can
    mix up their entries. So each `variant` of a function, on each kind of CPU, gets a name of its
    own. For the same reason, always call it with the same types of arguments.
    """

    def compile_function(function: Callable[..., Any]) -> Any:
        function.__qualname__ = re.sub(r"\W+", "_", f"{function.__name__} {variant} {get_host_cpu_name()}")
        try:
            return njit(cache=True, **_OPTIONS, **options)(function)
        except RuntimeError:  # there is no folder that the cache could be written to
            return njit(**_OPTIONS, **options)(function)

    return compile_function
