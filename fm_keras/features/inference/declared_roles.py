"""Checks the roles that a user has declared against a table's columns."""

from collections.abc import Mapping, Sequence

from fm_keras.core.errors import InputError
from fm_keras.features.encoders.columns import ROLES
from fm_keras.features.encoders.history import History
from fm_keras.features.encoders.saved_columns import SAVED_ROLES
from fm_keras.io.table import Table


def checked_roles(
    table: Table,
    declared: Sequence[tuple[str, str]],
    sources: Mapping[str, str],
    ignored: Sequence[str],
    infers_rest: bool,
) -> dict[str, str | None]:
    """The role of each column to be encoded, or None where it is to be inferred.

    `declared` holds names with their roles, and `sources` the column whose values each history lists.
    """
    for name, role in declared:
        if role == History.role:
            raise InputError(
                f"Say whose values the history {name!r} lists: history={{{name!r}: 'item'}}, or --history."
            )
    implied = [(name, History.role) for name in sources] + [(name, "category") for name in sources.values()]
    roles: dict[str, str | None] = {}
    for name, role in [*declared, *implied]:
        if role not in SAVED_ROLES:
            raise InputError(f"Column {name!r} cannot have the role {role!r}. Choose from: {', '.join(ROLES)}")
        if roles.setdefault(table.spelling(str(name)), role) != role:
            raise InputError(f"Column {name!r} is given two roles.")
    if infers_rest:
        roles = {name: roles.get(name) for name in table.names}
    for name in ignored:
        if table.spelling(name) in (*sources, *sources.values()):
            raise InputError(f"Column {name!r} cannot be left out, since `history` names it.")
        roles.pop(table.spelling(name), None)
    if not roles:
        raise InputError(f"{table.source} has no columns to learn from.")
    return roles
