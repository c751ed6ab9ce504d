"""A `.keras` file is a zip of `config.json`, `metadata.json` and `model.weights.h5`. Nothing in it is run as code."""

import json
import lzma
import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from fm_keras.core.errors import InputError
from fm_keras.io.atomic import PathLike, atomic, local_path

WEIGHTS = "model.weights.h5"
RECOMMENDER = "recommender"  # the array that only a recommender's file has
BYTES_PER_PIECE = 4 << 20
MOST_BYTES_IN_MEMORY = 32 << 20  # larger weights are unpacked to a temporary file
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError),
    RuntimeError,  # of a zip whose header claims a password, or an unknown version or compression
    *(SyntaxError, tokenize.TokenError),  # of an array's header
    *(LookupError, ValueError, TypeError, UserWarning),
)


def check_model_path(path: PathLike, overwrite: bool = True) -> None:
    """Refuse a path that a model cannot be saved to."""
    file = local_path(path)
    if file.suffix != ".keras" or file.is_dir():
        raise InputError(f"A model's file name must end in .keras, unlike {path}. For a SavedModel, use export.")
    if not overwrite and file.exists():
        raise FileExistsError(f"{path} exists.")


def write(path: PathLike, config: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write the file whole or not at all. `arrays` are named by their paths in the weights file."""
    from importlib.metadata import version

    metadata = {"keras_version": version("keras"), "date_saved": datetime.now().strftime("%Y-%m-%d@%H:%M:%S")}
    with atomic(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("metadata.json", json.dumps(metadata))
        archive.writestr("config.json", json.dumps(config))
        with tempfile.TemporaryFile(dir=draft.parent) as unpacked:  # HDF5 must seek, which it cannot in a zip
            with h5py.File(unpacked, "w") as store:
                for name, array in arrays.items():
                    dataset = store.create_dataset(name, array.shape, array.dtype)
                    for piece in _pieces(array):
                        dataset[piece] = array[piece]
            unpacked.seek(0)
            with archive.open(WEIGHTS, "w", force_zip64=True) as member:
                shutil.copyfileobj(unpacked, member, BYTES_PER_PIECE)


@contextmanager
def loading(path: PathLike, what: str = "model") -> Iterator[None]:
    """Turn whatever goes wrong while the file is read into one message that names it."""
    if not local_path(path).is_file():
        raise InputError(f"There is no {what} file {path}")
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} cannot be loaded: {error}") from None
    except DAMAGE as error:
        if isinstance(error.__context__, InputError):  # Keras wraps ours
            raise InputError(f"{path} cannot be loaded: {error.__context__}") from None
        raise InputError(f"{path} cannot be loaded: it is damaged, cut short, or holds no {what} ({error})") from error


def holds_recommender(path: PathLike) -> bool:
    """Whether the file is a recommender's, and not a model's."""
    with loading(path), zipfile.ZipFile(local_path(path)) as archive:
        return f"{RECOMMENDER}.npy" in archive.namelist()


def read_arrays(file: Path | BinaryIO) -> dict[str, np.ndarray]:
    """The arrays that `np.savez` wrote. `np.load` would set memory aside for whatever shape a damaged one declares."""
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if member.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
                    raise ValueError(f"{entry.filename} does not hold the {shape} values that it declares")
                member.seek(0)
                arrays[entry.filename.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays


def read_config(path: PathLike) -> dict[str, Any]:
    """The Keras config of a file that holds a model of this package."""
    if holds_recommender(path):
        raise InputError("it holds a recommender, which gives lists and scores no rows. Use `recommend`.")
    with zipfile.ZipFile(local_path(path)) as archive:
        config = json.loads(archive.read("config.json"))
    if not str(config["registered_name"]).startswith("fm_keras>"):
        raise InputError("it is a Keras model that no fm_keras builder made. Use keras.saving.load_model.")
    return config


@contextmanager
def stored_arrays(path: PathLike) -> Iterator[dict[str, h5py.Dataset]]:
    """The file's arrays by their paths, not yet read. Unpacking them checks the zip's checksum."""
    with zipfile.ZipFile(local_path(path)) as archive, tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY) as unpacked:
        with archive.open(WEIGHTS) as member:
            shutil.copyfileobj(member, unpacked, BYTES_PER_PIECE)
        with h5py.File(unpacked, "r") as store:
            found: dict[str, Any] = {}
            store.visititems(found.__setitem__)  # which follows no links to other files
            datasets = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
            if any(dataset.external or dataset.is_virtual for dataset in datasets.values()):
                raise InputError("its weights refer to other files.")
            yield datasets


def read_into(array: np.ndarray, dataset: h5py.Dataset) -> None:
    """Fill the array from a stored one of the same shape, a piece at a time."""
    if dataset.shape != array.shape:
        raise ValueError(f"{dataset.name} has the shape {dataset.shape} instead of {array.shape}")
    for piece in _pieces(array):
        array[piece] = dataset[piece]


def _pieces(array: np.ndarray) -> list[Any]:
    """Slices of the array of a few MB each, so that a padded table is never held twice."""
    if not array.ndim:
        return [()]
    step = max(BYTES_PER_PIECE // max(array[:1].nbytes, 1), 1)
    return [slice(start, start + step) for start in range(0, len(array), step)]
