"""Progress: bars, which belong on a terminal or in a notebook and never in a log, and lines of text."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

SECONDS_BEFORE_SHOWING = 2.0

logger = logging.getLogger("fm_keras")


def progress_bar(
    task: str, unit: str, items: Iterable[Any] | None = None, total: float | None = None, wanted: bool = True
) -> tqdm:
    """A bar on stderr that appears if the work takes long, and clears itself."""
    return tqdm(
        items,
        desc=task,
        total=total,
        unit=f" {unit}",
        unit_scale=unit == "rows",
        delay=SECONDS_BEFORE_SHOWING,
        leave=False,
        disable=not (wanted and _someone_is_watching()),
    )


def _someone_is_watching() -> bool:
    if sys.stderr is None:
        return False
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or sys.stderr.isatty()


class _LinesAboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


@contextmanager
def reporting(verbose: bool) -> Iterator[None]:
    """With `verbose`, show on stderr what the package logs within this block."""
    if not verbose:
        yield
        return
    handler, level, propagated = _LinesAboveBars(), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # or the program's own handlers would show each line again
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagated
