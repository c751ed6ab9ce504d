"""Builds histories from a log."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.entries import offsets
from fm_keras.core.errors import InputError, check_number
from fm_keras.core.warnings import warn
from fm_keras.features.events.ids import anonymous_rows, empty_vocabulary, id_numbers
from fm_keras.features.events.timestamps import TimeColumn, earlier_ends, has_order, time_column
from fm_keras.features.parsing.values import is_null, tokens
from fm_keras.features.table_encoder import name_list
from fm_keras.io.cells import Cells
from fm_keras.io.inputs import as_frame
from fm_keras.io.table import Table
from fm_keras.targets.labels import LabelCounts, positive_by_name, yes_or_no
from fm_keras.targets.target import MISSING_LABEL, Target


def add_history(
    log: Any,
    user: str = "user",
    item: str = "item",
    time: str | bool | None = None,
    length: int = 50,
    *,
    where: str | None = None,
    sides: Sequence[str] | None = None,
    name: str = "history",
) -> pd.DataFrame:
    """Give each row of a log the list of its user's earlier items, oldest first.

    A row never sees its own event, a later one, or one of the same time. A row without a user has an empty history.

    Args:
        log: Any kind of table, or files.
        user: The column that names a user.
        item: The column that names an item.
        time: A column of dates or numbers. By default a date column is found. Without one, or with False, the rows
            must be in the order of time.
        length: The most items in a history.
        where: A column of two labels, such as the click. Only the rows of the positive one enter a history.
        sides: Further columns of the item. Each gets a history too, such as `history_genre`, item for item.
        name: The new column's name.

    Returns:
        A copy of the log as a pandas frame, with a column of lists for the items and one for each of `sides`.
    """
    check_number("length", length, 1, whole=True)
    frame = as_frame(log, with_empty_rows=True)
    table = Table.from_frame(frame)
    sources = {name: item} | {f"{name}_{side}": side for side in name_list(sides)}
    for new in sources:
        if table.find(new):
            raise InputError(f"The log already has a column {new!r}. Drop it, or choose another name.")

    users, items = _user_numbers(table.cells(user)), table.cells(item)
    times = np.arange(len(table))
    if column := time_column(table, time, user, item):
        cells = table.cells(column)
        timestamps = TimeColumn.fit(cells).timestamps(cells)
        times = times if time is None and _rows_tell_more(users, timestamps) else timestamps
    counts = (users >= 0) & ~is_null(tokens(items.distinct))[items.index]
    if where:
        counts &= _positive_rows(table, where)
    order = np.lexsort((times, users))
    users, before = users[order], offsets(counts[order])  # how many events count before each place

    ends, starts = np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    ends[order] = before[earlier_ends(users, times[order])]
    starts[order] = before[np.searchsorted(users, users)]
    spans = list(zip(np.maximum(starts, ends - length).tolist(), ends.tolist(), strict=True))

    histories = {}
    for new, source in sources.items():
        values = table.series(source).iloc[order[counts[order]]].tolist()
        histories[new] = pd.Series([values[start:end] for start, end in spans], frame.index, object)
    return frame.assign(**histories)


def _user_numbers(users: Cells) -> np.ndarray:
    """A number for each row, which is the same for the same user, and -1 for none."""
    (numbers,) = id_numbers(empty_vocabulary([users]), [users])
    return np.where(anonymous_rows(users), -1, numbers)


def _rows_tell_more(users: np.ndarray, timestamps: np.ndarray) -> bool:
    """Whether each user's rows are oldest first, by times that are too coarse to tell most of them apart."""
    by_user = np.argsort(users, kind="stable")[(users < 0).sum() :]
    users, timestamps = users[by_user], timestamps[by_user]
    goes_back = (users[1:] == users[:-1]) & (timestamps[1:] < timestamps[:-1])
    return not goes_back.any() and not has_order(users, timestamps)


def _positive_rows(table: Table, column: str) -> np.ndarray:
    """A mask of the rows whose label is the positive one, as an estimator would choose it."""
    target, counts, cells = Target(label=column), LabelCounts(), table.cells(column)
    counts.add(cells, np.ones(len(table)))
    texts = [label.text for label in counts.labels()]
    cells.refuse(target.is_missing(cells), MISSING_LABEL)
    try:
        if len(texts) == 2 and None in map(yes_or_no, texts):
            target = target.inferred(counts, "binary")
        is_positive = target.read(table)[0] > 0
    except InputError:
        raise InputError(
            f"where needs two labels, such as 1 and 0, but column {column!r} has "
            f"{', '.join(map(repr, texts[:6]))}. Give a column that is true where an event counts."
        ) from None
    if target.classes and not positive_by_name(*target.classes):
        warn(f"Rows enter a history where {column!r} is {target.positive!r}, the rarer label. To choose, give 1 and 0.")
    return is_positive
