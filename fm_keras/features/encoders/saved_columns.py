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
    """The fitted column that `column_as_data` wrote."""
    arguments = {key: value for key, value in spec.items() if key != "role"}
    return from_data(SAVED_ROLES[spec["role"]], arguments)


def from_data(column_type: type[AnyColumn], spec: Mapping[str, Any]) -> AnyColumn:
    """A column of this type, from what `as_data` made of it."""
    parts = {key: kind(**spec[key]) for key, kind in _PARTS.items() if spec.get(key)}
    return column_type(**{**spec, **parts})


def column_as_data(column: Column) -> dict[str, Any]:
    """A column's role and attributes as plain data. A history's vocabulary is saved with its other column."""
    own = replace(column, vocabulary=Vocabulary()) if isinstance(column, History) else column
    return {"role": column.role, **as_data(own)}


def as_data(value: Any) -> Any:
    """A dataclass as a dict, without the keyword-only fields that have their defaults. No token is copied."""
    if not is_dataclass(value):
        return value
    saved = [field for field in fields(value) if not (field.kw_only and getattr(value, field.name) == field.default)]
    return {field.name: as_data(getattr(value, field.name)) for field in saved}
