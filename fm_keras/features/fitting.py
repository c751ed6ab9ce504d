"""The first pass over training files."""

from collections.abc import Iterator

import pyarrow as pa

from fm_keras.features.base import Encoder
from fm_keras.features.cells import tokens
from fm_keras.features.encoder import FeatureEncoder, name_list
from fm_keras.features.sparse import SparseEncoder
from fm_keras.features.targets import Target
from fm_keras.io.files import Chunk, Files


def survey(files: Files, table_encoder: FeatureEncoder, target: Target, task: str | None) -> tuple[Encoder, Target]:
    """Fit an encoder, and find the task and the classes, in one pass. Without a label column, a usual name is tried."""
    encoder: FeatureEncoder | SparseEncoder = SparseEncoder() if files.is_sparse else table_encoder
    if not files.is_sparse:
        target = target if target.label else target.found_in(files.first())
        table_encoder.set_params(ignore=name_list(table_encoder.ignore) + target.columns)
    labels = [pa.array([], pa.string())]

    def chunks() -> Iterator[Chunk]:
        for chunk in files.chunks(keep=True):
            labels[0] = pa.concat_arrays([labels[0], tokens(target.label_cells(chunk).distinct)]).unique()[:10_000]
            yield chunk

    return encoder.fit_chunks(chunks()), target.inferred(labels[0], task)
