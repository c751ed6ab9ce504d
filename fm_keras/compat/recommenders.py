"""Brings the recommenders and the retrievers' indexes of 0.1.0 and 0.2.0 into today's form."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from fm_keras.core.errors import InputError
from fm_keras.features.encoders.coding import Vocabulary
from fm_keras.features.events.timestamps import TimeColumn
from fm_keras.io.cells import Cells
from fm_keras.retrieval.entities import Entities
from fm_keras.retrieval.ids import IdMap
from fm_keras.retrieval.interactions import Interactions
from fm_keras.retrieval.towers import Layout
from fm_keras.retrieval.two_tower import TwoTowerModel
from fm_keras.solvers.softmax.examples import TwoTowerHyperparameters

Arrays = dict[str, np.ndarray]

PLAIN_READING = np.array("{}")  # Ids were compared by their tokens, with no differences ignored.
FLAT_INDEX = b"IxFI"  # how Faiss begins an exact index, which is a mere copy of the vectors


def upgraded_index(saved: Arrays) -> Arrays:
    """The arrays of a retriever's file of format 1 or 2, as today's. An exact one then opens without Faiss."""
    if "cross_codes" in saved:  # Without them the scores would silently lack the crosses.
        raise InputError("it holds its crosses as no release does. Build a new Retriever.")
    is_exact = saved["index"][:4].tobytes() == FLAT_INDEX
    return {"reading": PLAIN_READING} | {name: saved[name] for name in saved if name != "index" or not is_exact}


def upgraded_file(about: dict[str, Any], saved: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The JSON and the arrays of a recommender's file of format 2, as today's."""
    time, timestamps = _read_times(about["settings"]["time"], about["is_ordered"], saved["events/times"])
    arrays = {"events/times": timestamps, "items/reading": PLAIN_READING, "users/reading": PLAIN_READING}
    return about | {"time": time and asdict(time)}, saved | arrays


def upgraded_pickle(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a recommender that any release pickled, as today's."""
    state = {"ignore": None} | state
    if old := state.pop("_knowledge", None):
        layout = Layout(_entities(old.layout.items), _entities(old.layout.users), old.layout.is_ordered)
        time, timestamps = _read_times(state["time"], layout.is_ordered, old.events.times)
        events, learnt = Interactions(old.events.users, old.events.items, timestamps, old.events.amounts), old.learnt
        chosen = TwoTowerHyperparameters(**vars(learnt.queries))
        state["_model"] = TwoTowerModel(layout, events, time, learnt.weights, chosen, learnt.epochs, learnt.held_out)
    return state


def _entities(old: Any) -> Entities:
    """The users or the items of an old pickle. Ids of several types become text, since today they have one."""
    tokens = old.tokens.tolist()
    ids = old.ids if len(set(map(type, old.ids))) == 1 else pd.Index(tokens)
    return Entities(IdMap(ids, Vocabulary(tokens)), old.sides, old.encoder)


def _read_times(name: str | None, is_ordered: bool, times: np.ndarray) -> tuple[TimeColumn | None, np.ndarray]:
    """The column and the timestamps for times of format 2, which kept a number as it was, and a date as seconds."""
    if name is None or not is_ordered:
        return None, times
    cells = Cells.of(name, times)
    column = TimeColumn.fit(cells)
    try:
        if column.calendar is not None:
            return column, column.timestamps(cells)
    except InputError:  # some are no instants, such as 0
        pass
    return TimeColumn(name, mixes_dates=True), times
