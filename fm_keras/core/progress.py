"""Progress bars, which belong on a terminal or in a notebook and never in a log."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

SECONDS_BEFORE_SHOWING = 2.0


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
