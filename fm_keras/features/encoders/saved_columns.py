"""Fitted columns as the plain data that a saved model holds."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from fm_keras.features.encoders.coding import Buckets, Vocabulary
from fm_keras.features.encoders.columns import ROLES, Column
from fm_keras.features.encoders.history import History
from fm_keras.features.parsing.dates import Calendar

AnyColumn = TypeVar("AnyColumn", bound=Column)

SAVED_ROLES = ROLES | {History.role: History}
_PARTS: dict[str, Any] = {"vocabulary": Vocabulary, "buckets": Buckets, "calendar": Calendar}


def column_from_data(spec: Mapping[str, Any]) -> Column:
    arguments = {key: value for key, value in spec.items() if key != "role"}
    return from_data(SAVED_ROLES[spec["role"]], arguments)


def from_data(column_type: type[AnyColumn], spec: Mapping[str, Any]) -> AnyColumn:
    """The inverse of `as_data`, for a column."""
    parts = {key: kind(**spec[key]) for key, kind in _PARTS.items() if spec.get(key)}
    return column_type(**{**spec, **parts})


def column_as_data(column: Column) -> dict[str, Any]:
    """A history's vocabulary is another column's, and is saved there."""
    own = replace(column, vocabulary=Vocabulary()) if isinstance(column, History) else column
    return {"role": column.role, **as_data(own)}


def as_data(value: Any) -> Any:
    """`dataclasses.asdict` without its slow copy of every token, and without what format 1 left unsaid."""
    if not is_dataclass(value):
        return value
    saved = [field for field in fields(value) if not (field.kw_only and getattr(value, field.name) == field.default)]
    return {field.name: as_data(getattr(value, field.name)) for field in saved}
