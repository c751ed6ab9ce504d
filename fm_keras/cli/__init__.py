"""The `fm-keras` command. Each command imports what it needs when it runs, so `--help` answers at once."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from tqdm import tqdm

from fm_keras.cli import models, recall, reports, tables, training
from fm_keras.cli.groups import with_groups_spelled_out
from fm_keras.cli.help import SectionedCommand, Version
from fm_keras.core import banners
from fm_keras.core.errors import DivergenceError, InputError
from fm_keras.core.warnings import DataWarning

# Each command, with its line in `fm-keras --help`.
COMMANDS: dict[str, tuple[Callable[..., None], str]] = {
    "train": (training.train, "Train a model and save it."),
    "predict": (models.predict, "Write a prediction for each row."),
    "evaluate": (reports.evaluate, "Measure a model on rows with labels."),
    "inspect": (reports.inspect, "Show a model's settings and columns."),
    "explain": (reports.explain, "Write each column's part of each row's score."),
    "export": (models.export, "Write a SavedModel for TF Serving."),
    "compare": (training.compare, "Train several models on one split, and compare them."),
    "recommend": (recall.recommend, "Write the best items for each user or query."),
    "convert": (tables.convert, "Write a table as libffm or libsvm text."),
    "import": (models.import_model, "Turn a model of libffm, xLearn or libFM into a .keras file."),
}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, (command, summary) in COMMANDS.items():
    app.command(name, cls=SectionedCommand, short_help=summary)(with_groups_spelled_out(command))


@app.callback()
def _before_any_command(version: Version = False) -> None:
    """Factorization machines: a raw table goes in, one servable model comes out."""


def main() -> None:
    """Run a command. Results go to stdout and progress to stderr, and a user's mistake is one message and status 2."""
    # Python's search for garbage among the libraries' million objects would add a second to a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    banners.hide()
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8, as in a file, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with _warnings_as_lines():
            app(prog_name="fm-keras")
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, DivergenceError, OSError, ImportError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


@contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """Print each `DataWarning` once, without Python's file and line. Files that are read twice would repeat theirs."""
    show_other, shown = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *rest: Any, **options: Any) -> None:
        if not issubclass(category, DataWarning):
            show_other(message, category, *rest, **options)
        elif str(message) not in shown:
            shown.add(str(message))
            tqdm.write(f"Warning: {message}", file=sys.stderr)  # above any progress bar

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield
