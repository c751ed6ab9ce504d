"""Encoded frames: telling them from raw ones, checking their codes, and turning codes into entries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Entries, offsets
from fm_keras.core.errors import InputError
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.columns import Category, Column, Log, Number, Tags, Vector
from fm_keras.features.encoders.history import History
from fm_keras.features.parsing import lists
from fm_keras.io.inputs import as_frame, is_records
from fm_keras.io.table import Table

# So many rows turn from columns into entries within the processor's cache. A power of two would halve the speed,
# since all columns would then compete for the same cache sets.
BLOCK_ROWS = 4000
CODE_TYPE = np.uint32  # rare in raw data, so it also tells codes from raw ids


class Stamp(str):
    """An encoded frame's mark in `attrs`: the fingerprint of its encoder, and the encoder itself."""

    KEY = "fm_keras.encoder"
    encoder: Encoder

    @staticmethod
    def of(fingerprint: str, encoder: Encoder) -> Stamp:
        stamp = Stamp(fingerprint)
        stamp.encoder = encoder
        return stamp

    def __deepcopy__(self, memo: Any) -> Stamp:
        return self  # pandas copies `attrs` in almost every operation


def holds_codes(rows: Any, table: Table, columns: Sequence[Column], fingerprint: str) -> bool:
    """Whether `rows`, which have names, are encoded. A frame says so by its stamp, and a dict by its values."""
    if isinstance(rows, Table) or is_records(rows):
        return False
    if isinstance(rows, Mapping):  # what `tf.data` makes of a frame
        if all(column.n_codes is None for column in columns):  # of these, only logarithms differ from raw values
            return any(isinstance(column, Log) for column in columns)
        return _looks_encoded(table, columns)
    stamp = rows.attrs.get(Stamp.KEY) if isinstance(rows, pd.DataFrame) else None
    if stamp is not None and stamp != fingerprint:
        raise InputError(
            "This frame was made by another encoder, so its codes mean other things. "
            "Call process_feat once; for new rows use model.encoder.transform(raw_rows)."
        )
    if stamp is None and _looks_encoded(table, columns):
        raise InputError(
            "This frame looks encoded, but no longer says by which encoder, as happens after a merge or a CSV file. "
            "Pass model.encoder.transform(raw_rows), or frame.to_numpy() if the codes are this model's."
        )
    return stamp is not None


def read_codes(rows: Any, columns: Sequence[Column]) -> list[Any]:
    """Each column's codes in an encoded frame or array. A code that the column cannot have is refused."""
    if not isinstance(rows, Table):
        frame = as_frame(rows)
        if frame.shape[1] != len(columns):
            raise InputError(f"The array has {frame.shape[1]} columns, but the model has {len(columns)}.")
        rows = Table.from_frame(frame.set_axis([column.name for column in columns], axis=1))
    return [_checked(rows, column) for column in columns]


def as_frame_column(column: Column, codes: Any) -> np.ndarray:
    """A column's codes as an encoded frame holds them."""
    if isinstance(column, Tags | Vector):
        return pd.Series(codes.tolist(), dtype=object).to_numpy()
    if column.n_codes is not None and column.n_codes <= np.iinfo(CODE_TYPE).max:
        return codes.astype(CODE_TYPE)
    return codes


def assemble(
    all_columns: Sequence[Column], codes: Sequence[Any], first_ids: np.ndarray, fields: Sequence[int]
) -> Entries:
    """The entries of the given fields, from the codes of each. `first_ids` has the first feature id of all fields."""
    columns, names = [all_columns[field] for field in fields], [column.name for column in all_columns]
    fixed = [each for each in zip(fields, columns, codes, strict=True) if not isinstance(each[1], Tags)]
    parts = [_of_fixed_width(fixed, first_ids)] if fixed else []
    for field, column, tags in zip(fields, columns, codes, strict=True):
        if isinstance(column, History):
            parts.append(column.entries(tags, field, first_ids[field], first_ids[names.index(column.of)]))
        elif isinstance(column, Tags):
            lengths, ids = pc.list_value_length(tags).to_numpy(), tags.flatten().to_numpy() + first_ids[field]
            values = 1 / np.sqrt(np.repeat(lengths, lengths))
            parts.append(Entries(offsets(lengths), np.full(len(ids), field), ids, values))
    return parts[0] if len(parts) == 1 else Entries.join(parts)


def _of_fixed_width(columns: Sequence[tuple[int, Column, np.ndarray]], first_ids: np.ndarray) -> Entries:
    """The entries of columns that give every row equally many. Each comes with its field and its codes."""

    def expanded(start: int) -> list[tuple[int, Any, Any]]:
        part = slice(start, start + BLOCK_ROWS)
        return [(field, *entry) for field, column, codes in columns for entry in column.expand(codes[part])]

    def fill(start: int) -> None:
        part = slice(start, start + BLOCK_ROWS)
        by_slot, values = np.empty(ids[part].shape[::-1], np.int32), None if all_values is None else all_values[part]
        if values is not None:
            values[:] = 1
        for slot, (_, its_ids, its_values) in enumerate(expanded(start) if start else first):
            by_slot[slot] = its_ids
            if values is not None and its_values is not None:
                values[:, slot] = its_values
        np.add(by_slot.T, shifts, out=ids[part])
        fields[part] = layout

    rows, first = len(columns[0][2]), expanded(0)
    layout = np.array([field for field, _, _ in first], np.int16)
    shifts, shape = first_ids[layout].astype(np.int32), (rows, len(layout))
    fields, ids = _pooled(shape, np.int16), _pooled(shape, np.int32)
    all_values = _pooled(shape, np.float32) if any(values is not None for _, _, values in first) else None
    fill(0)
    if rows > BLOCK_ROWS:
        in_parallel(fill, range(BLOCK_ROWS, rows, BLOCK_ROWS))
    flat_values = None if all_values is None else all_values.ravel()
    return Entries(np.arange(0, ids.size + 1, len(layout)), fields.ravel(), ids.ravel(), flat_values)


def _pooled(shape: tuple[int, int], dtype: type) -> np.ndarray:
    """An empty array from Arrow's pool, which reuses the last chunk's memory where `malloc` would get new pages."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(shape[0] * shape[1] * np.dtype(dtype).itemsize))


def _checked(table: Table, column: Column) -> Any:
    if isinstance(column, Vector):
        return lists.vectors(table.cells(column.name), column.width)
    problem = f"is not a code of column {column.name!r}. Encode raw rows with model.encoder.transform(rows)."
    try:
        if isinstance(column, Tags):
            tags = pa.array(table.raw(column.name), pa.large_list(pa.int64())).fill_null([0])
            values = tags.flatten().to_numpy()
        else:
            values = np.asarray(table.raw(column.name))
            values = values if values.dtype.kind in "iuf" else values.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"Text {problem}") from None
    if column.n_codes is None:
        is_bad = np.isinf(values) if isinstance(column, Number) else ~np.isfinite(values)
    else:
        is_bad = ~((values >= 0) & (values < column.n_codes) & (values == np.floor(values)))
    if is_bad.any():
        where = "A list" if isinstance(column, Tags) else table.locate(int(is_bad.argmax()))
        raise InputError(f"{where}: {values[is_bad.argmax()]} {problem}")
    if isinstance(column, Tags):
        return tags
    return values if column.n_codes is None else values.astype(np.int64)


def _looks_encoded(table: Table, columns: Sequence[Column]) -> bool:
    """Whether all coded columns hold valid codes, which as raw values would be mostly unknown or of the codes' type."""
    suspect = False
    for column in columns:
        if column.n_codes is None or isinstance(column, Tags) or table.find(column.name) is None:
            continue
        cells = table.cells(column.name)
        if cells.holds_lists or not pa.types.is_integer(cells.distinct.type) or cells.distinct.null_count:
            return False
        values = cells.distinct.to_numpy()
        if not ((values >= 0) & (values < column.n_codes)).all():
            return False
        known = column.vocabulary.tokens[:100] if type(column) is Category else []
        # polars counts in the codes' type, so only in pandas is that type a sign.
        has_code_type = values.dtype == CODE_TYPE and isinstance(table.raw(column.name), pd.Series)
        suspect |= has_code_type or (bool(known) and not any(token.isdigit() for token in known))
    return suspect and len(table) > 0
