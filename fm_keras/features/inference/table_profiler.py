"""Starts a survey for each column of a table, and gives them its rows, a chunk at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fm_keras.core.errors import InputError
from fm_keras.core.warnings import notice
from fm_keras.features.each_column import on_each_column
from fm_keras.features.encoders.coding import Vocabulary
from fm_keras.features.encoders.columns import Column, Tags
from fm_keras.features.encoders.history import History
from fm_keras.features.inference.profiler import Finding, HistorySurvey, Limits, Survey
from fm_keras.features.parsing.lists import broken_by_splitting, safe_separators
from fm_keras.features.parsing.values import tokens
from fm_keras.io.cells import Cells
from fm_keras.io.table import Table

ReadCells = Callable[[Table, str], Cells]


def survey_chunks(
    chunks: Iterable[Any], start: Callable[[Table], list[Survey]], read: ReadCells, verbose: bool
) -> tuple[list[Survey], int]:
    """The surveys that `start` makes for the first chunk, after all chunks, and the number of rows."""
    surveys: list[Survey] = []
    rows = 0
    for table in chunks:
        if not isinstance(table, Table):
            raise InputError(f"{table.source} holds sparse rows, not a table. Use fk.SparseEncoder for those.")
        if not len(table):
            raise InputError(f"{table.source} has no rows.")
        surveys = surveys or start(table)
        _add_chunk(surveys, table, read, verbose)
        rows += len(table)
    for survey in surveys:
        survey.finish()
    return surveys, rows


def first_surveys(
    table: Table,
    roles: Mapping[str, str | None],
    separators: Mapping[str, str],
    sources: Mapping[str, str],
    limits: Limits,
) -> list[Survey]:
    """For a first fit. `sources` gives each history the column whose ids it holds."""
    surveys = {name: Survey(name, role, limits, separators.get(name)) for name, role in roles.items()}
    for name, source in sources.items():
        ids = tokens(table.cells(source).distinct).drop_null()
        marks = [separators[name]] if name in separators else safe_separators(ids.to_pylist())
        keeps_marks = len(broken_by_splitting(ids, marks)) > 0
        history = History(name, Vocabulary(), separators=marks, keeps_marks=keeps_marks, of=source)
        surveys[name] = HistorySurvey(history, surveys[source], limits, is_new=True)
    return list(surveys.values())


def further_surveys(table: Table, columns: Sequence[Column], dropped: Sequence[str], limits: Limits) -> list[Survey]:
    """For the fitted columns, and then for those of the dropped ones that are there."""
    table.require(column.name for column in columns)
    surveys = {}
    for column in columns:
        keeps_nesting = isinstance(column, Tags) and column.separators is None
        surveys[column.name] = Survey(column.name, column.role, limits, keeps_nesting=keeps_nesting)
    for column in columns:
        if isinstance(column, History):
            surveys[column.name] = HistorySurvey(column, surveys[column.of], limits, is_new=False)
    return [*surveys.values(), *(Survey(name, None, limits) for name in dropped if table.find(name))]


def name_the_uninformative(findings: Sequence[Finding], were_dropped: bool) -> None:
    reasons = [f"{finding.column.name!r} {finding.carries_nothing}" for finding in findings if finding.carries_nothing]
    if not reasons:
        return
    if len(reasons) > 20:
        reasons[20:] = [f"and {len(reasons) - 20} more"]
    shown = "; ".join(reasons)
    if were_dropped:
        notice(f"Columns that carry nothing are left out: {shown}. To keep a column, declare its role.")
    else:
        notice(f"No column carries anything to learn from: {shown}.")


def _add_chunk(surveys: Sequence[Survey], table: Table, read: ReadCells, verbose: bool) -> None:
    on_each_column(lambda survey: survey.add(read(table, survey.name)), surveys, len(table), "Fitting", verbose)
