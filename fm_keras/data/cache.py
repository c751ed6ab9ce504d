"""Encodes rows once, and keeps them on disk when they are too many for memory."""

from __future__ import annotations

import copy
import hashlib
import json
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

from fm_keras.core.cores import cores, in_parallel_lazily
from fm_keras.core.entries import Entries, Examples, Relabel, offsets
from fm_keras.core.memory import release_freed_memory
from fm_keras.data.collecting import Collector
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.inference.timeline import Newest
from fm_keras.io.atomic import atomic, naming_full_disk
from fm_keras.io.files import Chunk, Files
from fm_keras.targets.target import Target

MEMORY_BYTES = 320 << 20  # encoded rows beyond this go to disk
BLOCK_BYTES = 64 << 20
RUN_ROWS = 1024
LAYOUT = 2  # raised when the files change, so that a cache of another version is written anew
BY_ROW: dict[str, type] = {"lengths": np.int32, "targets": np.float64, "weights": np.float32}
BY_ENTRY: dict[str, type] = {"fields": np.int16, "ids": np.int32, "values": np.float32}

ClassWeight = Mapping[int, float] | None


def encode_rows(
    rows: LabelledRows, encoder: Encoder, target: Target, class_weight: ClassWeight = None, folder: Path | None = None
) -> Dataset:
    """The rows as a dataset of entries, targets and weights. Large files are cached on disk, in `folder` if given."""
    if isinstance(rows.source, Files):
        return encode_files(rows.source, encoder, target.in_columns(rows.columns), class_weight, folder)
    ((chunk, cells),) = rows.parts()
    targets, weights = target.read_cells(cells, class_weight)
    return InMemory(Examples(encoder.entries(chunk), targets, weights), encoder.n_features)


def encode_files(
    files: Files, encoder: Encoder, target: Target, class_weight: ClassWeight = None, folder: Path | None = None
) -> Dataset:
    """The files' rows as a dataset: in memory if they are small, and otherwise in a cache on disk.

    A cache in `folder` is reused by a later call with the same files, encoder and target, and by
    no other. Without a folder it is temporary.
    """

    def encoded() -> Iterator[Examples]:
        def encode(chunk: Chunk) -> Examples:
            targets, weights = target.read_cells(target.cells(chunk), class_weight)
            return Examples(encoder.entries(chunk), targets, weights)

        # A table's encoder spreads its columns over the cores by itself.
        return in_parallel_lazily(encode, files.chunks(), cores() if files.is_sparse else 1)

    def cache_name() -> str:
        key = json.dumps([LAYOUT, files.identity(), encoder.fingerprint(), repr(target), repr(class_weight)])
        return f"rows-{hashlib.sha256(key.encode()).hexdigest()[:20]}"

    if folder and any(folder.glob("rows-*")) and (folder / cache_name()).is_dir():
        return OnDisk(folder / cache_name(), encoder.n_features)

    release_freed_memory()
    parts, collector = encoded(), Collector(MEMORY_BYTES)
    for part in parts:
        if not collector.add(part):
            all_parts = chain(_emptied(collector), [part], parts)
            del collector  # so that its rows are freed once they are written
            dataset: Dataset = OnDisk.write(all_parts, encoder.n_features, folder, cache_name() if folder else "rows")
            break
    else:
        dataset = InMemory(collector.finish(), encoder.n_features)
    release_freed_memory()
    return dataset


def _emptied(collector: Collector) -> Iterator[Examples]:
    if len(collector):
        yield collector.finish()


class OnDisk(Dataset):
    """Rows in flat binary files, read in runs of 1024.

    A shuffled block takes one random run from every stretch of the data, so even a log that is
    sorted by time or by label reaches the model well mixed.
    """

    def __init__(self, path: Path, n_features: int) -> None:
        super().__init__(n_features)
        self._path = path
        self._bounds = np.load(path / "bounds.npy")  # the first row and first entry of each run, and the ends
        self._runs = np.arange(len(self._bounds) - 1)
        self._owner: OnDisk | None = None
        self._target_shape = np.load(path / "target_shape.npy").tolist()  # of one row
        self._relabel: Relabel | None = None

    @staticmethod
    def write(parts: Iterable[Examples], n_features: int, folder: Path | None = None, name: str = "rows") -> OnDisk:
        """Write the rows to `folder`, in place of any older cache, or to a temporary one, and return their dataset."""
        parent = folder or Path(tempfile.mkdtemp(prefix="fm_keras-"))
        for stale in chain(parent.glob("rows-*"), parent.glob(".rows-*")):
            shutil.rmtree(stale)
        try:
            with atomic(parent / name) as draft, naming_full_disk(parent):
                draft.mkdir()
                _write_rows(parts, draft)
        except BaseException:
            if folder is None:
                shutil.rmtree(parent)
            raise
        dataset = OnDisk(parent / name, n_features)
        if folder is None:
            weakref.finalize(dataset, shutil.rmtree, parent, ignore_errors=True)
        return dataset

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        if not len(self._runs):
            return
        size = np.diff(self._bounds, axis=0)[self._runs].sum(axis=0) @ [16, 10]
        count = min(-(-size // BLOCK_BYTES), len(self._runs))
        if rng is None:
            groups = np.array_split(self._runs, count)
        else:
            stretches = np.append(self._runs, np.full(-len(self._runs) % count, -1)).reshape(-1, count)
            groups = [runs[runs >= 0] for runs in rng.permuted(stretches, axis=1).T]
        with ThreadPoolExecutor(1) as reader:  # the next block is read while this one trains
            upcoming = reader.submit(self._read, groups[0])
            for runs in groups[1:]:
                block = upcoming.result()
                upcoming = reader.submit(self._read, runs)
                yield block
            yield upcoming.result()

    def split(self, share: float, rng: np.random.Generator, end: Newest | None = None) -> tuple[Dataset, Dataset]:
        count = max(round(len(self._runs) * share), 1)
        if end is None:
            held_out = np.array([rng.choice(stretch) for stretch in np.array_split(self._runs, count)])
        else:
            held_out = self._runs[-count:] if end == "last" else self._runs[:count]
        return self._with_runs(np.setdiff1d(self._runs, held_out)), self._with_runs(held_out)

    def relabelled(self, relabel: Relabel) -> OnDisk:
        """The rows with other targets. Runs without any are dropped, so a late label's newest rows have it."""
        targets = np.memmap(self._path / "targets", BY_ROW["targets"], "r").reshape(-1, *self._target_shape)

        def both(targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return relabel(*self._relabel(targets, weights)) if self._relabel else relabel(targets, weights)

        def has_rows(run: int) -> bool:
            own = targets[self._bounds[run, 0] : self._bounds[run + 1, 0]]
            return not np.isnan(both(own, np.ones(len(own)))[0]).all()

        part = self._with_runs(self._runs[[has_rows(run) for run in self._runs.tolist()]])
        part._relabel = both
        return part

    def _with_runs(self, runs: np.ndarray) -> OnDisk:
        part = copy.copy(self)
        vars(part).pop("summary", None)
        part._runs, part._owner = runs, self  # the owner's life keeps temporary files alive
        return part

    def _read(self, runs: np.ndarray) -> Examples:
        arrays: dict[str, np.ndarray] = {}
        for axis, columns in enumerate((BY_ROW, BY_ENTRY)):
            starts = self._bounds[runs, axis]
            places = offsets(self._bounds[runs + 1, axis] - starts).tolist()
            for name, dtype in columns.items():
                if name == "values" and not (self._path / name).exists():
                    continue
                array = arrays[name] = np.empty((places[-1], *(self._target_shape if name == "targets" else ())), dtype)
                with (self._path / name).open("rb", buffering=0) as file:
                    for start, low, high in zip(starts.tolist(), places, places[1:], strict=False):
                        file.seek(start * array.strides[0])
                        if file.readinto(array[low:high].data) != array[low:high].nbytes:
                            raise OSError(f"The cache {self._path} is damaged. Delete it and run again.")
        entries = Entries(offsets(arrays["lengths"]), arrays["fields"], arrays["ids"], arrays.get("values"))
        rows = Examples(entries, arrays["targets"], arrays["weights"])
        return rows.relabelled(self._relabel) if self._relabel else rows


def _write_rows(parts: Iterable[Examples], folder: Path) -> None:
    def append(name: str, array: np.ndarray) -> None:
        with (folder / name).open("ab") as file:
            file.write(array.astype((BY_ROW | BY_ENTRY)[name], copy=False).data)

    bounds, end, ones_owed = [], np.zeros(2, np.int64), []
    for part in parts:
        entries = part.entries
        columns = {"lengths": entries.lengths, "fields": entries.fields, "ids": entries.ids}
        for name, array in (columns | {"targets": part.targets, "weights": part.weights}).items():
            append(name, array)
        if entries.values is None and not (folder / "values").exists():
            ones_owed.append(len(entries.ids))  # written only if some later value is not 1
        else:
            while ones_owed:
                append("values", np.ones(ones_owed.pop(), np.float32))
            append("values", entries.all_values())
        first_rows = np.arange(0, len(part), RUN_ROWS)
        bounds.append(end + np.column_stack([first_rows, entries.indptr[first_rows]]))
        end += (len(part), len(entries.ids))
    np.save(folder / "bounds.npy", np.vstack([*bounds, end]))
    np.save(folder / "target_shape.npy", np.array(part.targets.shape[1:], int))
