"""Starts a profiler for each column of a table, and gives them its rows, a chunk at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.features.each_column import on_each_column
from fm_keras.features.encoders.coding import Vocabulary
from fm_keras.features.encoders.columns import Column, Tags
from fm_keras.features.encoders.history import History
from fm_keras.features.inference.fitted_column import FittedColumn
from fm_keras.features.inference.history_profiler import HistoryProfiler
from fm_keras.features.inference.limits import Limits
from fm_keras.features.inference.profiler import ColumnProfiler
from fm_keras.features.parsing.lists import broken_by_splitting, safe_separators
from fm_keras.features.parsing.values import tokens
from fm_keras.io.cells import Cells
from fm_keras.io.table import Table

ReadCells = Callable[[Table, str], Cells]


def profile_chunks(
    chunks: Iterable[Any], start: Callable[[Table], list[ColumnProfiler]], read: ReadCells, verbose: bool
) -> tuple[list[ColumnProfiler], int]:
    """The profilers that `start` makes for the first chunk, once they have seen all chunks, and the number of rows."""
    profilers: list[ColumnProfiler] = []
    rows = 0
    for table in chunks:
        if not isinstance(table, Table):
            raise InputError(f"{table.source} holds sparse rows, not a table. Use fk.SparseEncoder for those.")
        if not len(table):
            raise InputError(f"{table.source} has no rows.")
        profilers = profilers or start(table)
        _add_chunk(profilers, table, read, verbose)
        rows += len(table)
    for profiler in profilers:
        profiler.finish()
    return profilers, rows


def first_profilers(
    table: Table,
    roles: Mapping[str, str | None],
    separators: Mapping[str, str],
    sources: Mapping[str, str],
    limits: Limits,
) -> list[ColumnProfiler]:
    """A profiler for each column of a first fit. `sources` gives each history the column whose ids it holds."""
    profilers = {name: ColumnProfiler(name, role, limits, separators.get(name)) for name, role in roles.items()}
    for name, source in sources.items():
        ids = tokens(table.cells(source).distinct).drop_null()
        marks = [separators[name]] if name in separators else safe_separators(ids.to_pylist())
        keeps_marks = len(broken_by_splitting(ids, marks)) > 0
        history = History(name, Vocabulary(), separators=marks, keeps_marks=keeps_marks, of=source)
        profilers[name] = HistoryProfiler(history, profilers[source], limits, is_new=True)
    return list(profilers.values())


def further_profilers(
    table: Table, columns: Sequence[Column], dropped: Sequence[str], limits: Limits
) -> list[ColumnProfiler]:
    """For more training, a profiler for each fitted column, and then for each dropped one that the table has."""
    table.require(column.name for column in columns)
    profilers = {}
    for column in columns:
        keeps_nesting = isinstance(column, Tags) and column.separators is None
        profilers[column.name] = ColumnProfiler(column.name, column.role, limits, keeps_nesting=keeps_nesting)
    for column in columns:
        if isinstance(column, History):
            profilers[column.name] = HistoryProfiler(column, profilers[column.of], limits, is_new=False)
    return [*profilers.values(), *(ColumnProfiler(name, None, limits) for name in dropped if table.find(name))]


def warn_of_uninformative(all_fitted: Sequence[FittedColumn], were_dropped: bool) -> None:
    """Give one warning that names the columns which carry nothing, if there are any."""
    reasons = [
        f"{fitted.column.name!r} {fitted.why_uninformative}" for fitted in all_fitted if fitted.why_uninformative
    ]
    if not reasons:
        return
    if len(reasons) > 20:
        reasons[20:] = [f"and {len(reasons) - 20} more"]
    shown = "; ".join(reasons)
    if were_dropped:
        warn(f"Columns that carry nothing are left out: {shown}. To keep a column, declare its role.")
    else:
        warn(f"No column carries anything to learn from: {shown}.")


def _add_chunk(profilers: Sequence[ColumnProfiler], table: Table, read: ReadCells, verbose: bool) -> None:
    on_each_column(lambda profiler: profiler.add(read(table, profiler.name)), profilers, len(table), "Fitting", verbose)
