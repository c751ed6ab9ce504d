"""`predict`, `evaluate`, `export` and `import`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fm_keras.cli import common as c
from fm_keras.core.errors import InputError


def predict(
    model: c.ModelFile,
    files: c.DataFiles,
    out: c.OutFile = None,
    keep: Annotated[str, Option(metavar="A,B", help="Columns to copy before the score, such as ids.")] = "",
    score_name: Annotated[str, Option(metavar="NAME", help="The header of the score's column.")] = "prediction",
    format: c.Format = None,
    names: c.Names = "",
    encoding: c.Encoding = "utf-8",
    separator: c.Separator = None,
    quoting: c.Quoting = True,
    sheet: c.Sheet = None,
    threads: c.Threads = 1,
) -> None:
    """Write a CSV file with one prediction for each input row, in order."""
    from fm_keras.cli import scores

    reading = c.Reading(
        format=format, names=names, encoding=encoding, separator=separator, quoting=quoting, sheet=sheet
    )
    data = reading.open(files, threads)
    c.check_output(out, model, *data.paths)
    if not score_name.strip():
        raise InputError("--score-name must not be empty.")
    loaded = c.load_model(model, threads)
    _say_positive_class(loaded)
    with c.output(out) as file:
        file.writelines(scores.csv_parts(loaded, data, c.split(keep), score_name))


def evaluate(
    model: c.ModelFile,
    files: c.DataFiles,
    label: Annotated[
        str | None, Option(metavar="COL", help="By default the one that the model was trained on.")
    ] = None,
    format: c.Format = None,
    names: c.Names = "",
    encoding: c.Encoding = "utf-8",
    separator: c.Separator = None,
    quoting: c.Quoting = True,
    sheet: c.Sheet = None,
    threads: c.Threads = 1,
    as_json: c.Json = False,
) -> None:
    """Print log loss and AUC, or RMSE. Weights and impressions count if the model was trained with them."""
    reading = c.Reading(
        format=format, names=names, encoding=encoding, separator=separator, quoting=quoting, sheet=sheet
    )
    data = reading.open(files, threads)
    loaded = c.load_model(model, threads)
    c.check_single(loaded)
    import numpy as np

    from fm_keras.core import metrics
    from fm_keras.features.labels import yes_or_no

    target = replace(loaded.settings.target, label=label or loaded.settings.target.label)
    score, parts = loaded.scorer(), []
    for chunk in data.chunks():
        has_weights = target.weight and not data.is_sparse and chunk.find(target.weight)
        columns = replace(
            target.found_in(chunk, loaded.encoder.field_names), weight=target.weight if has_weights else None
        )
        parts.append(
            np.array(
                [*columns.read(chunk), score(loaded.encoder.entries(chunk))],
                np.float32 if target.logistic else np.float64,
            )
        )
    targets, weights, scores = np.concatenate(parts, axis=1)
    if not weights.any():
        raise InputError(f"Every row of {data.name} has weight zero.")
    result: dict[str, Any] = {"rows": len(targets), **metrics.report(target.logistic, targets, scores, weights)}
    _say_positive_class(loaded)
    if target.positive is not None and not yes_or_no(target.positive):  # 1 and yes go without saying
        result["positive"] = target.positive
    c.print_result(result, as_json)


def export(
    model: c.ModelFile,
    folder: Annotated[Path, Argument(metavar="DIR", help="TF Serving's base path for this model.")],
    item_columns: Annotated[
        str, Option(metavar="A,B", help="Adds the signature 'query', over the other columns.")
    ] = "",
) -> None:
    """Write a SavedModel to the next numbered folder in DIR, and print its path."""
    c.check_output(folder)
    loaded = c.load_model(model)
    from fm_keras.recall.vectors import Sides, fields_named
    from fm_keras.serving import export as serving

    query = Sides(loaded, fields_named(loaded, c.split(item_columns)), "exact").signature() if item_columns else None
    version = serving.next_version(folder)
    serving.export(loaded, version, query)
    if loaded.class_names != ["0", "1"]:
        _say_positive_class(loaded)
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
    c.start_tensorflow()
    from fm_keras.models import importing

    importing.import_model(file, task, normalize, method=method).save(out)
    print(out)


def _say_positive_class(model: Any) -> None:
    if len(model.class_names) == 2:
        c.say(f"Positive class: {model.class_names[1]}")
