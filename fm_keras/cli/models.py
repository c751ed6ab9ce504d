"""`predict`, `evaluate`, `export` and `import`."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fm_keras.cli import common as c
from fm_keras.core.errors import InputError


def predict(
    model: c.ModelFile,
    files: c.DataFiles,
    out: c.OutFile = None,
    format: c.Format = None,
    names: c.Names = "",
    encoding: c.Encoding = "utf-8",
    threads: c.Threads = 1,
) -> None:
    """Write a CSV file with one prediction for each input row, in order."""
    data = c.open_files(files, format, names, encoding, threads)
    c.check_not_input(out, model, *data.paths)
    loaded = c.load_model(model, threads)
    header = [f"prediction_{name}" for name in loaded.class_names] if len(loaded.class_names) > 2 else ["prediction"]
    with c.output(out) as file:
        for number, predictions in enumerate(loaded.predict_chunks(data)):
            rows = predictions.astype("float32").astype(str).tolist()
            csv.writer(file, lineterminator="\n").writerows([header, *rows] if number == 0 else rows)


def evaluate(
    model: c.ModelFile,
    files: c.DataFiles,
    label: Annotated[
        str | None, Option(metavar="COL", help="By default the one that the model was trained on.")
    ] = None,
    format: c.Format = None,
    names: c.Names = "",
    encoding: c.Encoding = "utf-8",
    threads: c.Threads = 1,
    as_json: c.Json = False,
) -> None:
    """Print log loss and AUC, or RMSE. Weights and impressions count if the model was trained with them."""
    data = c.open_files(files, format, names, encoding, threads)
    loaded = c.load_model(model, threads)
    c.check_single(loaded)
    import numpy as np

    from fm_keras.core import metrics

    target, score, parts = loaded.settings.target, loaded.scorer(), []
    target = replace(target, label=label or target.label)
    for chunk in data.chunks():
        columns = replace(target.found_in(chunk), weight=target.weight and chunk.find(target.weight))
        parts.append(np.array([*columns.read(chunk), score(loaded.encoder.entries(chunk))], np.float32))
    targets, weights, scores = np.concatenate(parts, axis=1)
    if not weights.any():
        raise InputError(f"Every row of {data.name} has weight zero.")
    c.print_result({"rows": len(targets), **metrics.report(target.logistic, targets, scores, weights)}, as_json)


def export(
    model: c.ModelFile,
    folder: Annotated[Path, Argument(metavar="DIR", help="TF Serving's base path for this model.")],
    item_columns: Annotated[
        str, Option(metavar="A,B", help="Adds the signature 'query', over the other columns.")
    ] = "",
) -> None:
    """Write a SavedModel to the next numbered folder in DIR, and print its path."""
    loaded = c.load_model(model)
    from fm_keras.recall.vectors import Sides, fields_named
    from fm_keras.serving import export as serving

    query = Sides(loaded, fields_named(loaded, c.split(item_columns)), "exact").signature() if item_columns else None
    version = serving.next_version(folder)
    serving.export(loaded, version, query)
    print(version)


def import_model(
    file: Annotated[Path, Argument(metavar="FILE", help="A model of libffm, xLearn or libFM.")],
    out: Annotated[Path, Option(metavar="FILE")] = Path("model.keras"),
    task: Annotated[str | None, Option(metavar="binary|regression", help="Needed for libFM.")] = None,
    normalize: Annotated[bool, Option("--norm/--no-norm", help="As xLearn was told.")] = True,
) -> None:
    """Turn another tool's model into a .keras file."""
    c.check_not_input(out, file)
    c.start_tensorflow()
    from fm_keras.models import importing

    importing.import_model(file, task, normalize).save(out)
    print(out)
