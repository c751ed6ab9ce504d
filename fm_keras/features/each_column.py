"""Spreads the work on a table's columns over the cores."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fm_keras.core.cores import in_parallel
from fm_keras.core.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

ROWS_FOR_THREADS = 10_000  # with fewer, starting the threads takes longer than they save


def on_each_column(
    work: Callable[[Item], Result], columns: Sequence[Item], rows: int, task: str, verbose: bool
) -> list[Result]:
    """The result of `work` for each column, in their order. A large table gets threads, and a bar titled `task`."""
    if rows < ROWS_FOR_THREADS:
        return [work(column) for column in columns]
    with progress_bar(task, "columns", total=len(columns), wanted=verbose) as bar:

        def counted(column: Item) -> Result:
            result = work(column)
            bar.update()
            return result

        return in_parallel(counted, columns)
