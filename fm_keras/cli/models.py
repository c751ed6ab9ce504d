"""The commands `predict`, `export` and `import`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fm_keras.cli import common as c
from fm_keras.cli import recall
from fm_keras.cli.groups import NamedReading, Reading
from fm_keras.core.errors import InputError


def predict(
    model: c.ModelFile,
    files: c.DataFiles,
    *,
    context: Annotated[
        str | None, Option(metavar="FILE", help="One row with the columns that all rows share, such as the user's.")
    ] = None,
    out: c.OutFile = None,
    keep: c.Keep = "",
    score_name: Annotated[str, Option(metavar="NAME", help="The header of the score's column.")] = "prediction",
    std: Annotated[bool, Option("--std", help="Add the standard deviation, for a sampled regression.")] = False,
    reading: NamedReading,
    threads: c.Threads = None,
) -> None:
    """Write a CSV file with one prediction for each input row, in order."""
    from fm_keras.cli import scores

    data = reading.open(files, threads)
    shared = Reading(encoding=reading.encoding).open([context]) if context else None
    c.check_output(out, model, *data.paths, *(shared.paths if shared else ()))
    if not score_name.strip():
        raise InputError("--score-name must not be empty.")
    loaded = c.open_model(model)
    c.say_positive_class(loaded)
    with c.limit_threads(threads), c.output(out) as file:
        file.writelines(scores.csv_parts(loaded, data, c.split(keep), score_name, std, shared))


def export(
    model: c.ModelFile,
    folder: Annotated[Path, Argument(metavar="DIR", help="TF Serving's base path for this model.")],
    item_columns: Annotated[
        str, Option(metavar="A,B", help="The candidates' columns. Adds the signatures 'rank' and 'query'.")
    ] = "",
    k: c.ListLength = None,
    keep_seen: c.KeepSeen = False,
) -> None:
    """Write a SavedModel to the next numbered folder in DIR, and print its path."""
    c.check_output(folder)
    from fm_keras import backend

    if recommender := recall.open_recommender(model):
        c.refuse_options("a recommender", item_columns=item_columns)
        recommender.export(version := _next_version(folder), k or 10, keep_seen)
        print(version)
        return
    c.refuse_options("a model that is no recommender", k=k, keep_seen=keep_seen)
    loaded, version = backend.load_in_keras(model, compile=False), _next_version(folder)
    if item_columns:
        _export_for_ranking(loaded, version, c.split(item_columns))
    else:
        loaded.export(version)
    c.say_positive_class(loaded)
    print(version)


def import_model(
    file: Annotated[Path, Argument(metavar="FILE", help="A model of libffm, xLearn or libFM.")],
    out: Annotated[Path, Option(metavar="FILE")] = Path("model.keras"),
    task: Annotated[str | None, Option(metavar="binary|regression", help="Needed for libFM.")] = None,
    normalize: Annotated[bool, Option("--norm/--no-norm", help="As xLearn was told.")] = True,
    method: Annotated[
        str | None, Option(metavar="sgd|sgda|als|mcmc", help="As libFM was told. Its file does not say.")
    ] = None,
) -> None:
    """Turn another tool's model into a .keras file."""
    c.check_output(out, file)
    from fm_keras.importing import import_arrays

    import_arrays(file, task, normalize, method).save(out)
    print(out)


def _export_for_ranking(model: Any, version: Path, item_columns: list[str]) -> None:
    """Export with the signature `rank`, and with `query` too if a dot product ranks as the model does."""
    from fm_keras import backend
    from fm_keras.retrieval.vectors import Sides
    from fm_keras.serving.sides import item_fields_of

    fields = item_fields_of(model.encoder, item_columns)
    try:
        sides = Sides(backend.single_model(model), fields, "exact")
    except InputError as reason:
        c.say(f"The export has 'rank', but no 'query'. {reason}")
        model.export(version, item_columns=item_columns)
    else:
        sides.export(version)


def _next_version(folder: Path) -> Path:
    from fm_keras.in_keras import next_version

    return next_version(folder)
