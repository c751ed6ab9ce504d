"""The command `convert`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fm_keras.cli import common as c
from fm_keras.cli.groups import Columns, NamedReading
from fm_keras.core.errors import InputError


def convert(
    file: Annotated[str, Argument(metavar="FILE", help="A table: a file, a glob, a folder, or - for stdin.")],
    out: Annotated[Path, Argument(metavar="OUT", help="Ends in .ffm, or in .svm, .libsvm or .libfm.")],
    *,
    label: c.Label = None,
    like: Annotated[
        str | None, Option(metavar="TRAIN", help="Number the features as for this table. Use it for test files.")
    ] = None,
    task: c.Task = None,
    positive: c.Positive = None,
    columns: Columns,
    reading: NamedReading,
) -> None:
    """Write a table as libffm or libsvm text."""
    from fm_keras.data.converting import write_sparse_text
    from fm_keras.data.labelled_rows import LabelledRows
    from fm_keras.features.table_encoder import TableEncoder
    from fm_keras.io.formats import format_of

    c.check_output(out)
    data = reading.open([file])
    source = reading.open([like]) if like else data
    if format_of(out) not in ("ffm", "svm") or data.is_sparse or source.is_sparse:
        raise InputError("convert reads a table, and writes a file that ends in .ffm, .svm, .libsvm or .libfm.")
    c.check_output(out, *data.paths, *source.paths)
    table_encoder = TableEncoder(dense_transform="number", **columns.encoder_arguments())
    labelled = LabelledRows(source, label)
    encoder, (counts,) = labelled.profile(table_encoder)
    target = labelled.columns.inferred(counts, task, positive)
    target = replace(target, label=data.first().find(target.label))
    chunks = data.chunks(with_empty_rows=target.label is None)  # lines without labels are there to be scored
    rows = write_sparse_text(out, chunks, encoder, target, has_fields=format_of(out) == "ffm")
    c.say(f"{rows:,} rows, {encoder.n_features:,} features, {encoder.n_fields} fields")
    if target.positive is not None:
        c.say(f"Positive class: {target.positive}, written as 1")
    print(out)
