"""Options that several commands have, and their way of reading and writing."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Argument, Option

from fm_keras.core.errors import InputError
from fm_keras.io.atomic import atomic, local_path

if TYPE_CHECKING:
    from fm_keras.model.base import Model
    from fm_keras.model.joined import Joined

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .keras file.")]
DataFiles = Annotated[
    list[str],
    Argument(metavar="FILE...", help="Tables, or libsvm or libffm text: files, a glob, a folder, or - for stdin."),
]
Label = Annotated[str | None, Option(metavar="COL", help="The label column.")]
Task = Annotated[
    str | None,
    Option(metavar="binary|classes|regression", help="By default the labels tell. `train` also takes recommend."),
]
Positive = Annotated[
    str | None, Option(metavar="LABEL", help="The class to score. By default 1 or yes, x against not x, or the rarer.")
]
Threads = Annotated[
    int | None,
    Option(
        min=1,
        metavar="N",
        help="By default all cores, and the same result. Two or more also share the solver's steps.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Keep = Annotated[str, Option(metavar="A,B", help="Columns to copy to the start of each row, such as ids.")]
KeepSeen = Annotated[bool, Option("--keep-seen", help="For a recommender: also list what a user has had.")]
ListLength = Annotated[
    int | None, Option("-k", "--k", min=1, help="For a recommender: items in a list; by default 10.")
]
OutFile = Annotated[Path | None, Option(metavar="FILE", help="Write here instead of to stdout.")]


def split(names: str) -> list[str]:
    """The names in a list that commas separate."""
    return [name.strip() for name in names.split(",") if name.strip()]


def labels(option: str | None, files: Any) -> str | list[str] | None:
    """The column or columns that `--label` names. `A,B` is two, unless there is one of that very name."""
    if option is None or "," not in option or (not files.is_sparse and files.first().find(option)):
        return option
    return split(option)


def refuse_options(what: str, **options: Any) -> None:
    """Raise for the first of these options that is set, since it cannot be used with `what`. None is ever ignored."""
    for name, value in options.items():
        if value:
            raise InputError(f"--{name.replace('_', '-')} cannot be used with {what}.")


def say(message: str) -> None:
    print(message, file=sys.stderr)


def say_positive_class(model: "Model | Joined") -> None:
    for one in model.target.each:
        if one.positive is not None:
            say(f"Positive class{f' of {one.label}' if model.target.is_multi_label else ''}: {one.positive}")


def open_model(path: Path) -> "Model | Joined":
    """A saved model to score with, on plain arrays if it can be."""
    from fm_keras import backend

    return backend.open_model(path)


def limit_threads(threads: int | None) -> AbstractContextManager[None]:
    from fm_keras.core.cores import using_threads

    return using_threads(threads)


def check_output(out: Path | None, *inputs: Path) -> None:
    """Refuse an output that is a URL, or a file that the command reads."""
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
    """Print JSON, in which what is undefined is null, or else a line for each plain value."""
    if as_json:
        print(json.dumps(_without_nan(result)))
        return
    for name, value in result.items():
        if isinstance(value, dict):
            print(f"{name}: " + ", ".join(f"{key} {_short(inner)}" for key, inner in value.items()))
        elif value is not None and not isinstance(value, list):
            print(f"{name}: {_short(value)}")


def print_table(table: Any) -> None:
    """Print a frame without its index, with four decimals, and with a blank for what is undefined."""
    print(table.to_string(index=False, float_format="{:.4f}".format, na_rep=""))


def records(table: Any) -> list[dict[str, Any]]:
    """A frame's rows as plain data, with None for what is undefined."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def _without_nan(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _without_nan(inner) for name, inner in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


def _short(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)
