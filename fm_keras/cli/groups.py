"""Options that come in groups: how to read files, and how to read their columns.

A command takes a group as one argument, and `with_groups_spelled_out` shows it to Typer option by option.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from fm_keras.cli.common import split
from fm_keras.core.errors import InputError

ROLES = "category, integer, number, log, quantile, tags, date or vector"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options for reading files that have a header, or need none."""

    format: Annotated[
        str | None, Option(help="Such as csv, parquet, jsonl, libsvm or libffm. By default the ending tells.")
    ] = None
    encoding: Annotated[str, Option(help="The text encoding of CSV files.")] = "utf-8"
    separator: Annotated[
        str | None,
        Option(metavar="TEXT", help="What separates cells, such as '::', ' ' or '\\t'. By default it is found."),
    ] = None
    quoting: Annotated[
        bool, Option("--quoting/--no-quoting", help='With --no-quoting, " is a character like any other.')
    ] = True
    escaped_quotes: Annotated[
        bool, Option("--escaped-quotes", help='Read \\" as a quote and \\\\ as a backslash, as Spark writes them.')
    ] = False
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None

    def open(self, patterns: list[str], threads: int | None = None) -> Any:
        """The `Files` that these patterns match, read with these options."""
        from fm_keras.io.files import Files

        return Files(
            patterns,
            format=self.format,
            names=self._column_names(),
            encoding=self.encoding,
            threads=threads,
            separator=None if self.separator is None else _with_tabs(self.separator),
            quoting=self.quoting,
            sheet=self.sheet,
            escaped_quotes=self.escaped_quotes,
        )

    def _column_names(self) -> Any:
        return None


@dataclass(frozen=True, kw_only=True)
class NamedReading(Reading):
    """The options for reading files, with `--names`, for a command whose files all have the same columns."""

    names: Annotated[str, Option(metavar="A,B", help="The columns of files without a header, or 'criteo'.")] = ""

    def _column_names(self) -> Any:
        from fm_keras.datasets import CRITEO_COLUMNS

        return CRITEO_COLUMNS if self.names == "criteo" else split(self.names) or None


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The options that declare the columns' roles."""

    dense: Annotated[
        str, Option(metavar="A,B", help="Columns of numbers. Unnamed columns get a role from their values.")
    ] = ""
    sparse: Annotated[str, Option(metavar="C,D", help="Columns of categories.")] = ""
    multi: Annotated[str, Option(metavar="E", help="Columns of tags. Their separator is found.")] = ""
    history: Annotated[
        str, Option(metavar="COL=ITEM,...", help="Columns that list earlier values of another, oldest first.")
    ] = ""
    ignore: Annotated[str, Option(metavar="F", help="Columns to leave out.")] = ""
    roles: Annotated[str, Option(metavar="COL=ROLE,...", help=f"Any role: {ROLES}.")] = ""
    list_separator: Annotated[
        list[str] | None,
        Option(metavar="COL=SEP", help="What separates a column's tags. Give it once for each column."),
    ] = None
    min_count: Annotated[int | None, Option(help="Fold values seen less often into one rare value.")] = None
    hash_buckets: Annotated[int | None, Option(help="Hash each column into this many features.")] = None

    def encoder_arguments(self) -> dict[str, Any]:
        """These options as the arguments of a `TableEncoder`."""
        role_of = _by_column("--roles", split(self.roles), example="zip=category")
        separator_of = _by_column("--list-separator", self.list_separator or [], example="tags=^")
        return {
            **{name: split(getattr(self, name)) for name in ("dense", "sparse", "multi", "ignore")},
            "roles": {column: role.strip().lower() for column, role in role_of.items()},
            "history": _by_column("--history", split(self.history), example="clicked=item") or None,
            "list_separators": {column: _with_tabs(separator) for column, separator in separator_of.items()},
            "min_count": self.min_count,
            "hash_buckets": self.hash_buckets,
        }


def with_groups_spelled_out(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with the fields of each argument that is a dataclass as arguments of their own."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def spelled_out(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field: arguments.pop(field) for field in inspect.signature(group).parameters})
        command(**arguments)

    vars(spelled_out)["__signature__"] = inspect.Signature(parameters)
    spelled_out.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spelled_out


def _by_column(option: str, pairs: list[str], example: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        column, _, value = pair.partition("=")
        if not column.strip() or not value:
            raise InputError(f"{option} takes a column, = and a value, such as {example}, not {pair!r}.")
        if values.setdefault(column.strip(), value) != value:
            raise InputError(f"{option} names the column {column.strip()!r} twice.")
    return values


def _with_tabs(separator: str) -> str:
    """The separator with each backslash and t turned into a tab, which is hard to type in a shell."""
    return separator.replace("\\t", "\t")
