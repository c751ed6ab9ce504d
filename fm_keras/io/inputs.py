"""The one door for data: every entry point takes its rows through these functions."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from fm_keras.core.errors import InputError
from fm_keras.io.files import Chunk, Files
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.table import Table


def as_files(data: Any) -> Files | None:
    """`data` as `Files` if it is that, a path, a glob or a list of paths."""
    if isinstance(data, Files):
        return data
    paths = data if isinstance(data, list | tuple) and data else [data]
    return Files(paths) if all(isinstance(path, str | os.PathLike) for path in paths) else None


def chunks_of(data: Any, keep: bool = False) -> Iterator[Chunk]:
    """Raw data of any kind, in chunks. What is already in memory is one chunk."""
    if files := as_files(data):
        yield from files.chunks(keep)
    elif isinstance(data, Chunk):
        yield data
    elif scipy.sparse.issparse(data):
        yield SparseRows.from_matrix(data)
    else:
        yield Table.from_frame(as_frame(data))


def as_frame(data: Any) -> pd.DataFrame:
    """A frame from a frame, a dict of columns, one dict, a list of dicts or a two-dimensional array."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        return pd.DataFrame(data if all(map(pd.api.types.is_list_like, data.values())) else [data])
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return pd.DataFrame(data, dtype=object)  # so that a gap does not turn large ids into floats
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim != 2:
        raise InputError(f"Expected a table of rows and columns, got shape {array.shape}. Reshape your data.")
    return pd.DataFrame(array)


def as_table(data: Any) -> Table:
    """All rows of any kind of table, files included, as one chunk in memory."""
    if isinstance(data, Table):
        return data
    files = as_files(data)
    return Table.from_frame(files.to_frame() if files else as_frame(data))


def has_names(data: Any) -> bool:
    """Whether `data` is a table in memory whose columns have names, unlike an array or a matrix."""
    return isinstance(data, Table | pd.DataFrame | Mapping) or is_records(data)


def is_records(data: Any) -> bool:
    """Whether `data` is a list of dicts, one for each row."""
    return isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)
