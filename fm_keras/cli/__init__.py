"""The `fm-keras` command. Each command imports what it needs when it runs, so `--help` answers at once."""

import os
import sys

import typer

from fm_keras.cli import models, recall, tables, training
from fm_keras.errors import DivergenceError, InputError

app = typer.Typer(
    help="Factorization machines: a raw table goes in, one servable model comes out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    training.train,
    models.predict,
    models.evaluate,
    models.export,
    training.compare,
    recall.recommend,
    tables.convert,
):
    app.command()(command)
app.command("import")(models.import_model)


def main() -> None:
    """Results go to stdout and progress to stderr. A user's mistake is one message and exit status 2."""
    try:
        app(prog_name="fm-keras")
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, DivergenceError, OSError, ImportError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
