"""A recommender's file: a zip of NumPy arrays, one of which is JSON text. Nothing in it is run as code."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fm_keras.compat.recommenders import upgraded_file
from fm_keras.core.entries import Entries
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.events.timestamps import TimeColumn
from fm_keras.features.parsing.dates import Calendar
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.model import keras_file
from fm_keras.model.config import FORMAT_VERSION, check_version
from fm_keras.retrieval.entities import Entities
from fm_keras.retrieval.ids import IdMap
from fm_keras.retrieval.interactions import Interactions
from fm_keras.retrieval.towers import Layout
from fm_keras.retrieval.two_tower import TwoTowerModel
from fm_keras.solvers.softmax.examples import TwoTowerHyperparameters

Arrays = Mapping[str, np.ndarray]
EVENT_ARRAYS = ("users", "items", "times", "amounts")


def write(file: BinaryIO, settings: Mapping[str, Any], model: TwoTowerModel) -> None:
    """Write a recommender's arguments and its model."""
    layout = model.layout
    about = {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "is_ordered": layout.is_ordered,
        "time": model.time and asdict(model.time),
        "queries": asdict(model.hyperparameters),
        "epochs": model.epochs,
        "held_out": model.held_out,
        "n_weights": len(model.weights),
    }
    arrays: dict[str, Any] = {
        keras_file.RECOMMENDER: _as_bytes(json.dumps(about, default=lambda value: value.tolist())),
        **_entity_arrays("items", layout.items),
        **_entity_arrays("users", layout.users),
        **{f"events/{name}": array for name, array in zip(EVENT_ARRAYS, vars(model.events).values(), strict=True)},
        **{f"weights/{number}": array for number, array in enumerate(model.weights)},
    }
    np.savez(file, **arrays)


def read(file: Path | BinaryIO) -> tuple[dict[str, Any], TwoTowerModel]:
    """The arguments and the model of a saved recommender."""
    saved = keras_file.read_arrays(file)
    about = json.loads(saved[keras_file.RECOMMENDER].tobytes())
    check_version(about)
    if about["format_version"] < 3:
        about, saved = upgraded_file(about, saved)
    layout = Layout(_entities("items", saved), _entities("users", saved), about["is_ordered"])
    events = Interactions(*(saved[f"events/{name}"] for name in EVENT_ARRAYS))
    weights = [saved[f"weights/{number}"] for number in range(about["n_weights"])]
    _check(layout, events, weights)
    time, hyperparameters = about["time"], TwoTowerHyperparameters(**about["queries"])
    time = time and TimeColumn(**time | {"calendar": time["calendar"] and Calendar(**time["calendar"])})
    model = TwoTowerModel(layout, events, time, weights, hyperparameters, about["epochs"], about["held_out"])
    return about["settings"], model


def _check(layout: Layout, events: Interactions, weights: list[np.ndarray]) -> None:
    """Refuse arrays that break the bounds which the kernels trust."""
    rows = layout.first_features[-1]
    shapes = [(rows, weights[0].shape[1]), (rows,)] * (len(weights) // 2)
    fits = [array.shape for array in weights] == shapes and all(array.dtype == np.float32 for array in weights)
    for numbers, entities in ((events.items, layout.items), (events.users, layout.users)):
        fits &= len(numbers) == len(events) and 0 <= numbers.min() <= numbers.max() < len(entities)
        fits &= len(entities.sides) == len(entities) and entities.sides.id_bound <= entities.n_features
    if not fits:
        raise ValueError("its parts do not fit together")


def _entity_arrays(name: str, entities: Entities) -> Arrays:
    arrays = {
        "encoder": _as_bytes(entities.encoder.to_json() if entities.encoder else ""),
        **{part: getattr(entities.sides, part) for part in ("indptr", "fields")},
        "features": entities.sides.ids,
        "values": entities.sides.all_values(),
    }
    return {f"{name}/{part}": array for part, array in arrays.items()} | entities.id_map.to_arrays(f"{name}/")


def _entities(name: str, saved: Arrays) -> Entities:
    text = saved[f"{name}/encoder"].tobytes().decode()
    encoder = Encoder.from_json(text) if text else None
    assert encoder is None or isinstance(encoder, TableEncoder)
    sides = Entries(*(saved[f"{name}/{part}"] for part in ("indptr", "fields", "features", "values")))
    return Entities(IdMap.from_arrays(saved, f"{name}/"), sides, encoder)


def _as_bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
