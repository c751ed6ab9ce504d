"""An estimator's arguments and reports as plain data, which its saved model carries."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.model.base import Model
from fm_keras.model.joined import Joined
from fm_keras.solvers.objective import Penalty

REPORTS = ("n_features_in_", "feature_names_in_", "classes_", "chosen_", "held_out_", "new_rows_", "history_")
NOT_DATA = ("callbacks", "threads", "verbose")  # these belong to a run or to a machine, and not to a model


def record_of(estimator: Any) -> dict[str, Any]:
    """The estimator's arguments and reports, for `load`. Objects such as a `RandomState` become None."""
    arguments = {name: _as_data(value) for name, value in estimator.get_params().items() if name not in NOT_DATA}
    reports = {name: _as_data(vars(estimator)[name]) for name in REPORTS if name in vars(estimator)}
    record = {"arguments": arguments, "reports": reports}
    return json.loads(json.dumps(record, default=lambda _: None))


def arguments_in(record: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's arguments in what `record_of` gave."""
    return {name: _from_data(value) for name, value in record["arguments"].items()}


def reports_in(record: Mapping[str, Any]) -> dict[str, Any]:
    """The fitted attributes, such as `history_`, in what `record_of` gave."""
    return {name: _from_data(value) for name, value in record["reports"].items() if name in REPORTS}


def saved_bytes(estimator: Any) -> bytes:
    """The bytes of the file that the estimator's `save` writes."""
    with tempfile.TemporaryDirectory() as folder:
        estimator.save(path := Path(folder, "model.keras"))
        return path.read_bytes()


def model_in_bytes(model_file: bytes) -> Model | Joined:
    """The model in what `saved_bytes` gave, ready to train on."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.keras")).write_bytes(model_file)
        return backend.open_model(path, for_training=True)


def _as_data(value: Any) -> Any:
    """A value as JSON can hold it. Arrays, frames and dicts are wrapped in a dict that names their kind."""
    if isinstance(value, Penalty):
        value = value.as_data()
    if isinstance(value, Mapping):
        return {"items": [[_as_data(key), _as_data(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        is_time = value.dtype.kind in "mM"
        return {
            "array": _as_data(value.astype(np.int64).tolist() if is_time else value.tolist()),
            "of": value.dtype.str,
        }
    if isinstance(value, pd.DataFrame):
        return {"frame": _as_data(value.to_dict("tight"))}
    if isinstance(value, list | tuple | set | pd.Index | pd.Series):
        return [_as_data(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _from_data(data: Any) -> Any:
    """The value that `_as_data` was given."""
    match data:
        case {"items": items}:
            return {_from_data(key): _from_data(item) for key, item in items}
        case {"array": values, "of": dtype}:
            return np.array(values, dtype)
        case {"frame": parts}:
            tight = _from_data(parts)
            index = [tuple(key) if isinstance(key, list) else key for key in tight["index"]]
            return pd.DataFrame.from_dict(tight | {"index": index}, "tight")
        case list():
            return [_from_data(item) for item in data]
    return data
