"""Spreads the work on a table's columns over the cores."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fm_keras.core.cores import cores, thread_pool
from fm_keras.core.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

ROWS_FOR_THREADS = 10_000


def on_each_column(
    work: Callable[[Item], Result], columns: Sequence[Item], rows: int, task: str, verbose: bool
) -> list[Result]:
    """Results and errors keep the columns' order. `task` is the title of the progress bar."""
    if rows < ROWS_FOR_THREADS:
        return [work(column) for column in columns]
    with thread_pool(cores()) as pool:
        return list(progress_bar(task, "columns", pool.map(work, columns), len(columns), verbose))
