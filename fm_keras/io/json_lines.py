"""JSON Lines, and JSON files that hold one list of records. Ids and dates stay as they are written."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError
from fm_keras.io.arrow_columns import EXACT_IN_A_FLOAT
from fm_keras.io.sources import Source, arrow_reader
from fm_keras.io.table import Table, folded
from fm_keras.io.text_blocks import line_blocks, not_text

BLOCK_BYTES = 32 << 20
_SPANS_LINES = re.compile(rb"\s*(\[|\{[ \t]*[\r\n])")  # a list, or a brace that is alone on its line


def read_json(source: Source, encoding: str) -> Iterator[Table]:
    """Yield the records of a JSON Lines file in chunks, or at once those of one JSON list or one indented record."""
    blocks = line_blocks(source, encoding, BLOCK_BYTES)
    first = next(blocks, b"")
    if _SPANS_LINES.match(first):
        yield from _read_whole(b"".join([first, *blocks]), source.name, encoding)
        return
    first_line, is_first = 1, True
    for block in chain([first], blocks):
        lines = block.splitlines()
        filled = {number: line for number, line in enumerate(lines, first_line) if line.strip()}
        first_line += len(lines)
        if not filled:
            continue
        if is_first and len(filled) == 1:
            _refuse_whole_table(_record(block, source.name, 1, encoding), source.name)
        is_first = False
        locate = partial(_locate, source.name, list(filled))
        table = _parsed_by_arrow(block)
        if table is not None and len(table) == len(filled):
            yield Table.from_arrow(table, source.name, locate, open_ended=True)
        else:
            records = [_record(line, source.name, number, encoding) for number, line in filled.items()]
            yield Table.from_records(records, source.name, locate)


def _parsed_by_arrow(block: bytes) -> pa.Table | None:
    """The block as a table, or None where Arrow would fail or change a value, as with mixed types or huge ids."""
    from pyarrow import json as arrow_json

    try:
        table = arrow_json.read_json(arrow_reader(block))
        schema = pa.schema([(field.name, _times_as_text(field.type)) for field in table.schema])
        if schema != table.schema:
            table = arrow_json.read_json(arrow_reader(block), parse_options=arrow_json.ParseOptions(schema))
        table.validate(full=True)
    except pa.ArrowException:
        return None
    has_one_spelling = len(set(map(folded, table.column_names))) == table.num_columns
    return table if has_one_spelling and not any(map(_may_be_rounded, table.columns)) else None


def _times_as_text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    if pa.types.is_list(column.type):
        return _may_be_rounded(pc.list_flatten(column))
    return pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= EXACT_IN_A_FLOAT


def _read_whole(text: bytes, name: str, encoding: str) -> Iterator[Table]:
    records = _loads(text, name, 1, encoding)
    if isinstance(records, dict):
        _refuse_whole_table(records, name)
        records = [records]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f'{name}, item {number} is not a record such as {{"user": "u1"}}.')
    if records:
        yield Table.from_records(records, name, lambda row: f"{name}, record {row + 1}")


def _refuse_whole_table(record: dict[str, Any], name: str) -> None:
    """Refuse one object of columns, which pandas saves by default, and which must not pass for one row."""
    if record and all(isinstance(value, dict | list) for value in record.values()):
        raise InputError(
            f"{name} holds one object of lists or objects, not a record for each row. "
            'In pandas, save it with to_json(orient="records", lines=True).'
        )


def _record(text: bytes, name: str, line: int, encoding: str) -> dict[str, Any]:
    record = _loads(text, name, line, encoding)
    if not isinstance(record, dict):
        raise InputError(f'{name}, line {line} is not a record such as {{"user": "u1"}}.')
    return record


def _loads(text: bytes, name: str, first_line: int, encoding: str) -> Any:
    try:
        return json.loads(text.decode())
    except UnicodeError:
        raise not_text(name, encoding) from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {first_line + error.lineno - 1} is not valid JSON ({error.msg}). "
            "The file must have one record on each line, or be one list of records."
        ) from None


def _locate(name: str, lines: Sequence[int], row: int) -> str:
    return f"{name}, line {lines[row]}"
