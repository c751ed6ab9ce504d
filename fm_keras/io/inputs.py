"""Takes in raw data of any kind, for every entry point, as `Files`, a table or sparse rows."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa

from fm_keras.core.errors import InputError
from fm_keras.io.arrow_columns import dense, to_series, with_plain_type
from fm_keras.io.files import Chunk, Files
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.io.table import Table

Rows = Files | Chunk  # what any kind of raw data becomes at the door

# A reader gives its rows only once, but `fit` may ask for them again.
_rows_of_reader: WeakKeyDictionary[pa.RecordBatchReader, pa.Table] = WeakKeyDictionary()


def as_rows(data: Any) -> Rows:
    """Raw data of any kind as `Files`, a `Table` or `SparseRows`. Files are not read yet."""
    if isinstance(data, Rows):
        return data
    if isinstance(data, pd.DataFrame):
        return Table.from_frame(data)
    if _is_sparse_matrix(data):
        return SparseRows.from_matrix(data)
    return as_files(data) or _table_in_memory(data)


def as_files(data: Any) -> Files | None:
    """`data` as `Files` if it is that, a path, a glob, a folder or a list of those."""
    if isinstance(data, Files):
        return data
    paths = data if isinstance(data, list | tuple) and data else [data]
    return Files(paths) if all(isinstance(path, str | os.PathLike) for path in paths) else None


def chunks_of(data: Any, keep: bool = False, with_empty_rows: bool = False) -> Iterator[Chunk]:
    """Raw data of any kind, in chunks. What is already in memory is one chunk. The options are `Files.chunks`'s."""
    rows = as_rows(data)
    keep = keep and rows is data  # nobody can ask the `Files` of a plain path again
    yield from rows.chunks(keep, with_empty_rows) if isinstance(rows, Files) else [rows]


def as_table(data: Any, with_empty_rows: bool = False) -> Table:
    """All rows of any kind of table, files included, as one chunk in memory."""
    rows = as_rows(data)
    if isinstance(rows, SparseRows):
        raise _not_a_table(data)
    return rows.to_table(with_empty_rows) if isinstance(rows, Files) else rows


def as_frame(data: Any, with_empty_rows: bool = False) -> pd.DataFrame:
    """Any kind of table, files included, as a pandas frame. A pandas frame without sparse columns is not copied."""
    if isinstance(data, pd.DataFrame):
        return _with_dense_columns(data)
    if files := as_files(data):
        return files.to_frame(with_empty_rows)
    if isinstance(data, SparseRows) or _is_sparse_matrix(data):
        raise _not_a_table(data)
    if isinstance(data, Table) or is_records(data) or _is_one_record(data) or _is_foreign_table(data):
        return as_table(data).to_frame()
    if isinstance(data, Mapping):
        return _frame_of_columns(data)
    if _is_structured(data):
        return _frame_of_columns({name: data[name] for name in data.dtype.names})
    return _frame_of_array(data)


def has_names(data: Any) -> bool:
    """Whether `data` is a table in memory whose columns have names, unlike an array or a matrix."""
    if isinstance(data, Table | pd.DataFrame | Mapping):
        return not _is_sparse_matrix(data)  # one kind of SciPy matrix is a dict
    return is_records(data) or _is_structured(data) or _is_foreign_table(data)


def is_records(data: Any) -> bool:
    """Whether `data` is a list of dicts or of named tuples, one for each row."""
    return isinstance(data, list | tuple) and len(data) > 0 and _is_record(data[0])


def _table_in_memory(data: Any) -> Table:
    if is_records(data) or _is_one_record(data):
        return Table.from_records(_records(data))
    if _is_foreign_table(data):
        return Table.from_arrow(_to_arrow(data))
    table = Table.from_frame(as_frame(data))
    table.is_array = not has_names(data)
    return table


def _not_a_table(data: Any) -> InputError:
    return InputError(f"Expected a table with named columns, got sparse rows ({type(data).__name__}).")


def _is_record(row: Any) -> bool:
    return isinstance(row, Mapping) or hasattr(row, "_asdict")


def _is_one_record(data: Any) -> bool:
    """A dict is one row, unless all of its values are columns."""
    return isinstance(data, Mapping) and not all(map(pd.api.types.is_list_like, data.values()))


def _records(data: Any) -> Sequence[Mapping[Any, Any]]:
    if isinstance(data, Mapping):
        return [data]
    for position, row in enumerate(data):
        if not _is_record(row):
            raise InputError(f"Row {position} is a {type(row).__name__}, but the first row is a record. Give dicts.")
    return [row if isinstance(row, Mapping) else row._asdict() for row in data]


def _is_structured(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.names is not None


def _is_sparse_matrix(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # whoever holds such a matrix has imported this, which takes a while
    return sparse is not None and sparse.issparse(data)


def _is_arrow_dataset(data: Any) -> bool:
    datasets = sys.modules.get("pyarrow.dataset")
    return datasets is not None and isinstance(data, datasets.Dataset | datasets.Scanner)


def _is_foreign_table(data: Any) -> bool:
    """Whether `data` is a table of Arrow, polars or another library than pandas. Nothing is read to find out."""
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray | pa.ChunkedArray | Mapping | list | tuple | str):
        return False
    if isinstance(data, pa.Table | pa.RecordBatch | pa.RecordBatchReader) or _is_arrow_dataset(data):
        return True
    import narwhals

    wrapped = narwhals.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, narwhals.Series):
        return False
    return isinstance(wrapped, narwhals.DataFrame | narwhals.LazyFrame) or hasattr(data, "__arrow_c_stream__")


def _to_arrow(data: Any) -> pa.Table | pa.RecordBatch:
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data
    if isinstance(data, pa.RecordBatchReader):
        if data not in _rows_of_reader:
            _rows_of_reader[data] = data.read_all()
        return _rows_of_reader[data]
    if _is_arrow_dataset(data):
        return data.to_table()
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    try:
        return frame.to_arrow() if isinstance(frame, narwhals.DataFrame) else pa.table(data)
    except pa.ArrowException as error:
        raise InputError(f"This {_type_name(data)} cannot be read as a table: {error}") from None


def _frame_of_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    converted = {name: _column(values) for name, values in columns.items()}
    if len({len(values) for values in converted.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(values)}" for name, values in converted.items())
        raise InputError(f"The columns differ in length: {lengths}. For one row of lists, put the dict in a list.")
    return _with_dense_columns(pd.DataFrame(converted))


def _with_dense_columns(frame: pd.DataFrame) -> pd.DataFrame:
    sparse = [position for position, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.SparseDtype)]
    result = frame.copy(deep=False) if sparse else frame
    for position in sparse:
        result.isetitem(position, dense(frame.iloc[:, position]).array)
    return result


def _column(values: Any) -> Any:
    """A dict's value as pandas takes it. Only what pandas made keeps an index, by which its rows are matched."""
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, Mapping):
        return to_series(list(values.values())).set_axis(list(values))
    if hasattr(values, "__arrow_c_stream__") or isinstance(values, pa.Array):
        arrow = values if isinstance(values, pa.Array) else pa.chunked_array(values)
        return to_series(with_plain_type(arrow)).array
    if not hasattr(values, "__array__"):
        return to_series(list(values)).array
    array = np.asarray(values)
    if array.ndim == 1:
        return array
    return array[:, 0] if array.shape[1:] == (1,) else to_series(list(array)).array


def _frame_of_array(data: Any) -> pd.DataFrame:
    if not isinstance(data, list | tuple) and not hasattr(data, "__array__"):
        raise InputError(
            f"Expected a table, got a {_type_name(data)}. Give a path, a glob or a folder; "
            "a pandas, polars or Arrow table; a dict of columns; a list of dicts; or a two-dimensional array."
        )
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim != 2:
        raise InputError(
            f"Expected a table of rows and columns, got a {_type_name(data)} of shape {array.shape}. Reshape your data."
        )
    return pd.DataFrame(array)


def _type_name(data: Any) -> str:
    package = type(data).__module__.partition(".")[0].lstrip("_")
    return type(data).__name__ if package == "builtins" else f"{package}.{type(data).__name__}"
