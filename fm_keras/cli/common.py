"""Options that several commands have, and their way of reading and writing."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Option

from fm_keras.core.errors import InputError
from fm_keras.io.atomic import atomic, local_path

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .keras file.")]
DataFiles = Annotated[
    list[str],
    Argument(metavar="FILE...", help="Tables, or libsvm or libffm text: files, a glob, a folder, or - for stdin."),
]
Label = Annotated[str | None, Option(metavar="COL", help="The label column.")]
Task = Annotated[str | None, Option(metavar="binary|regression", help="By default the labels tell.")]
Positive = Annotated[
    str | None, Option(metavar="LABEL", help="The class to score. By default 1 or yes, x against not x, or the rarer.")
]
Dense = Annotated[str, Option(metavar="A,B", help="Columns of numbers. Unnamed columns get a role from their values.")]
Sparse = Annotated[str, Option(metavar="C,D", help="Columns of categories.")]
Multi = Annotated[str, Option(metavar="E", help="Columns of tags. Their separator is found.")]
Ignore = Annotated[str, Option(metavar="F", help="Columns to leave out.")]
Roles = Annotated[
    str,
    Option(metavar="COL=ROLE,...", help="Any role: category, integer, number, log, quantile, tags, date or vector."),
]
ListSeparators = Annotated[
    list[str] | None, Option(metavar="COL=SEP", help="What separates a column's tags. Give it once for each column.")
]
MinCount = Annotated[int | None, Option(help="Fold values seen less often into one rare value.")]
HashBuckets = Annotated[int | None, Option(help="Hash each column into this many features.")]
Format = Annotated[
    str | None, Option(help="Such as csv, parquet, jsonl, libsvm or libffm. By default the ending tells.")
]
Names = Annotated[str, Option(metavar="A,B", help="The columns of files without a header, or 'criteo'.")]
Encoding = Annotated[str, Option(help="The text encoding of CSV files.")]
Separator = Annotated[
    str | None, Option(metavar="TEXT", help="What separates cells, such as '::', ' ' or '\\t'. By default it is found.")
]
Quoting = Annotated[bool, Option("--quoting/--no-quoting", help='With --no-quoting, " is a character like any other.')]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Threads = Annotated[
    int | None,
    Option(
        min=1,
        help="By default all cores, and the same result. Two or more also share the solver's steps.",
    ),
]
Seed = Annotated[int, Option(min=0)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Keep = Annotated[str, Option(metavar="A,B", help="Columns to copy to the start of each row, such as ids.")]
OutFile = Annotated[Path | None, Option(metavar="FILE", help="Write here instead of to stdout.")]


def split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A command's options for reading files."""

    format: str | None
    names: str
    encoding: str
    separator: str | None
    quoting: bool
    sheet: str | None

    def open(self, patterns: list[str], threads: int | None = None) -> Any:
        from fm_keras.datasets import CRITEO_COLUMNS
        from fm_keras.io.files import Files

        return Files(
            patterns,
            format=self.format,
            names=CRITEO_COLUMNS if self.names == "criteo" else split(self.names) or None,
            encoding=self.encoding,
            threads=threads,
            separator=None if self.separator is None else _with_tabs(self.separator),
            quoting=self.quoting,
            sheet=self.sheet,
        )


def table_encoder(
    *,
    dense: str,
    sparse: str,
    multi: str,
    ignore: str,
    roles: str,
    list_separators: list[str] | None,
    min_count: int | None,
    hash_buckets: int | None,
) -> Any:
    from fm_keras.features.table_encoder import TableEncoder

    role_of = _by_column("--roles", split(roles), example="zip=category")
    separator_of = _by_column("--list-separator", list_separators or [], example="tags=^")
    return TableEncoder(
        split(dense),
        split(sparse),
        split(multi),
        ignore=split(ignore),
        roles={column: role.strip().lower() for column, role in role_of.items()},
        list_separators={column: _with_tabs(separator) for column, separator in separator_of.items()},
        dense_transform="number",
        min_count=min_count,
        hash_buckets=hash_buckets,
    )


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
    """A tab is hard to type in a shell."""
    return separator.replace("\\t", "\t")


def say(message: str) -> None:
    print(message, file=sys.stderr)


def say_positive_class(model: Any) -> None:
    if len(model.class_names) == 2:
        say(f"Positive class: {model.class_names[1]}")


def quiet_backend() -> Any:
    """`fm_keras.backend`, set to import TensorFlow without its banners."""
    from fm_keras import backend

    backend.hides_banners = True
    return backend


def limit_threads(threads: int | None) -> AbstractContextManager[None]:
    from fm_keras.core.cores import using_threads

    return using_threads(threads)


def check_output(out: Path | None, *inputs: Path) -> None:
    """Refuse a URL, and a file that the command reads."""
    if out and local_path(out).is_file() and any(local_path(out).samefile(path) for path in inputs if path.exists()):
        raise InputError(f"{out} is an input too, and would be overwritten. Choose another output.")


@contextmanager
def output(path: Path | None) -> Iterator[TextIO]:
    """A file that appears only when it is complete, or stdout."""
    if path is None or str(path) == "-":
        yield sys.stdout
    elif path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with path.open("w", encoding="utf-8") as file:
            yield file
    else:
        with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """JSON, where what is undefined is null; or a line for each plain value."""
    if as_json:
        print(json.dumps({name: None if _is_nan(value) else value for name, value in result.items()}))
        return
    for name, value in result.items():
        if isinstance(value, dict):
            print(f"{name}: " + ", ".join(f"{key} {_short(inner)}" for key, inner in value.items()))
        elif value is not None and not isinstance(value, list):
            print(f"{name}: {_short(value)}")


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _short(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def check_single(model: Any) -> None:
    if hasattr(model, "members"):
        raise InputError("This model has more than two classes. Train and evaluate it with fk.FMClassifier.")
