"""The layout of `--help`, and `--version`."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import fm_keras

# An option that is not named here, or would be alone in its section, stands first, under "Options".
SECTIONS = {
    "Labels and weights": "task loss positive weight impressions negative_rate",
    "Validation": "valid time no_time monitor",
    "Columns": "dense sparse multi history ignore roles list_separator min_count hash_buckets combine",
    "Hyperparameters": (
        "solver implicit factors epochs l2 learning_rate init_stddev members linear_share crosses no_crosses "
        "blend batch_size model_options"
    ),
    "Users and items": "user item users items",
    "Reading files": "format encoding separator quoting escaped_quotes sheet names",
}
SECTION_OF = {name: section for section, names in SECTIONS.items() for name in names.split()}


class SectionedCommand(TyperCommand):
    """A command whose help lists the options in named sections. Typer does that only through Rich, which is slower."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", "Options", *SECTIONS)}
        parameters = self.get_params(ctx)
        titles = [SECTION_OF.get(str(parameter.name), "Options") for parameter in parameters]
        for parameter, title in zip(parameters, titles, strict=True):
            if parameter.param_type_name == "argument":
                title = "Arguments"
            elif titles.count(title) == 1:
                title = "Options"
            if line := parameter.get_help_record(ctx):
                sections[title].append(line)
        for title, lines in sections.items():
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"fm-keras {fm_keras.__version__}")
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")]
