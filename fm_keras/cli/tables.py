"""`convert`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fm_keras.cli import common as c
from fm_keras.core.errors import InputError


def convert(
    file: Annotated[str, Argument(metavar="FILE", help="A CSV, TSV or Parquet table, or a glob.")],
    out: Annotated[Path, Argument(metavar="OUT", help="Ends in .ffm, or in .svm, .libsvm or .libfm.")],
    label: c.Label = None,
    like: Annotated[
        str | None, Option(metavar="TRAIN", help="Number the features as for this table. Use it for test files.")
    ] = None,
    task: c.Task = None,
    dense: c.Dense = "",
    sparse: c.Sparse = "",
    multi: c.Multi = "",
    ignore: c.Ignore = "",
    min_count: c.MinCount = None,
    hash_buckets: c.HashBuckets = None,
    format: c.Format = None,
    names: c.Names = "",
    encoding: c.Encoding = "utf-8",
) -> None:
    """Write a table as libffm or libsvm text."""
    from fm_keras.features.convert import write_sparse_text
    from fm_keras.features.fitting import survey
    from fm_keras.features.targets import Target
    from fm_keras.io.files import format_of

    data = c.open_files([file], format, names, encoding)
    source = c.open_files([like], format, names, encoding) if like else data
    if format_of(out) not in ("ffm", "svm") or data.is_sparse or source.is_sparse:
        raise InputError("convert reads a table, and writes a file that ends in .ffm, .svm, .libsvm or .libfm.")
    c.check_not_input(out, *data.paths, *source.paths)
    encoder, target = survey(
        source, c.table_encoder(dense, sparse, multi, ignore, min_count, hash_buckets), Target(label=label), task
    )
    target = replace(target, label=data.first().find(target.label))
    rows = write_sparse_text(out, data.chunks(), encoder, target, has_fields=format_of(out) == "ffm")
    print(f"{rows:,} rows, {encoder.n_features:,} features, {encoder.n_fields} fields", file=sys.stderr)
    print(out)
