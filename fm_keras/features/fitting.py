"""The first pass over training files."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from fm_keras.features.base import Encoder
from fm_keras.features.cells import tokens
from fm_keras.features.encoder import FeatureEncoder, name_list
from fm_keras.features.sparse import SparseEncoder
from fm_keras.features.targets import Target
from fm_keras.io.files import Chunk, Files
from fm_keras.io.table import Table

USUAL_LABELS = ("label", "click", "clicked", "target", "rating", "y")


def survey(files: Files, table_encoder: FeatureEncoder, target: Target, task: str | None) -> tuple[Encoder, Target]:
    """Fit an encoder, and find the task and the classes, in one pass. Without a label column, a usual name is tried."""
    encoder: FeatureEncoder | SparseEncoder = SparseEncoder() if files.is_sparse else table_encoder
    if not files.is_sparse:
        if target.label is None and isinstance(first := files.first(), Table):
            found = [name for name in map(first.find, USUAL_LABELS) if name]
            target = replace(target, label=found[0]) if len(found) == 1 else target
        table_encoder.set_params(ignore=name_list(table_encoder.ignore) + target.columns)
    labels = [pa.array([], pa.string())]

    def chunks() -> Iterator[Chunk]:
        for chunk in files.chunks(keep=True):
            labels[0] = pa.concat_arrays([labels[0], tokens(target.label_cells(chunk).distinct)]).unique()[:10_000]
            yield chunk

    return encoder.fit_chunks(chunks()), target.inferred(labels[0], task)
