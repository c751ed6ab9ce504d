"""Writes a table as libsvm or libffm text."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.entries import Entries
from fm_keras.features.encoders.base import Encoder
from fm_keras.io.atomic import PathLike, atomic
from fm_keras.io.files import Chunk
from fm_keras.targets.target import Target


def write_sparse_text(
    path: PathLike, chunks: Iterable[Chunk], encoder: Encoder, target: Target, has_fields: bool
) -> int:
    """Write the chunks' entries, after any label, and return the number of rows. The positive class is 1."""
    rows = 0
    with atomic(path) as draft, pa.output_stream(draft) as file:
        for chunk in chunks:
            lines = _words(encoder.entries(chunk), has_fields)
            if target.label:
                labels = pa.array(target.read(chunk)[0], pa.float64()).cast(pa.string())
                lines = pc.binary_join_element_wise(labels, lines, " ")
            file.write("\n".join([*lines.to_pylist(), ""]).encode())
            rows += len(chunk)
    return rows


def _words(entries: Entries, has_fields: bool) -> pa.Array:
    parts = [entries.ids, entries.all_values()]
    if has_fields:
        parts.insert(0, entries.fields)
    words = pc.binary_join_element_wise(*(pa.array(part).cast(pa.string()) for part in parts), ":")
    return pc.binary_join(pa.ListArray.from_arrays(entries.indptr.astype(np.int32), words), " ")
