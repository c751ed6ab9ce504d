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
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fm_keras.core.cores import cores, in_parallel_lazily
from fm_keras.core.entries import Entries, Examples, Relabel, offsets
from fm_keras.core.memory import release_freed_memory
from fm_keras.data.collecting import Collector
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.data.patterns import Pattern
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.inference.timeline import Newest
from fm_keras.io.atomic import atomic, naming_full_disk
from fm_keras.io.files import Chunk, Files
from fm_keras.targets.target import Target

MEMORY_BYTES = 320 << 20  # encoded rows beyond this go to disk
BLOCK_BYTES = 64 << 20
RUN_ROWS = 1024
LAYOUT = 3  # raised when the files change, so that a cache of another version is written anew
ROWS, ENTRIES, STORED_FIELDS, STORED_VALUES = range(4)  # what the bounds of runs count
FILES: dict[str, tuple[type, int]] = {
    "lengths": (np.int32, ROWS),
    "targets": (np.float64, ROWS),
    "weights": (np.float32, ROWS),
    "ids": (np.int32, ENTRIES),
    "fields": (np.int16, STORED_FIELDS),
    "values": (np.float32, STORED_VALUES),
}

ClassWeight = Mapping[int, float] | None


def encode_rows(
    rows: LabelledRows, encoder: Encoder, target: Target, class_weight: ClassWeight = None, folder: Path | None = None
) -> Dataset:
    """The rows as a dataset of entries, targets and weights. Large files are cached on disk, in `folder` if given."""
    if isinstance(rows.source, Files):
        return encode_files(rows.source, encoder, target.in_columns(rows.columns), class_weight, folder, rows.count)
    ((chunk, cells),) = rows.parts()
    targets, weights = target.read_cells(cells, class_weight)
    return InMemory(Examples(encoder.entries(chunk), targets, weights), encoder.n_features)


def encode_files(
    files: Files,
    encoder: Encoder,
    target: Target,
    class_weight: ClassWeight = None,
    folder: Path | None = None,
    rows: int = 0,
) -> Dataset:
    """The files' rows as a dataset: in memory if they are small, and otherwise in a cache on disk.

    A cache in `folder` is reused by a later call with the same files, encoder and target, and by
    no other. Without a folder it is temporary. `rows` is their number, if an earlier pass has counted them.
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
    parts, collector = encoded(), Collector(MEMORY_BYTES, rows)
    for part in parts:
        if not collector.add(part):
            all_parts = chain(collector.chunks(), [part], parts)
            del collector  # so that its rows are freed once they are written
            dataset: Dataset = OnDisk.write(all_parts, encoder.n_features, folder, cache_name() if folder else "rows")
            break
    else:
        dataset = InMemory(collector.finish(), encoder.n_features)
    release_freed_memory()
    return dataset


class OnDisk(Dataset):
    """Rows in flat binary files, read in runs of 1024.

    A shuffled block takes one random run from every stretch of the data, so even a log that is
    sorted by time or by label reaches the model well mixed.
    """

    def __init__(self, path: Path, n_features: int) -> None:
        super().__init__(n_features)
        self._path = path
        self._bounds = np.load(path / "bounds.npy")  # where each run starts, and the last one ends
        self._runs = np.arange(len(self._bounds) - 1)
        self._owner: OnDisk | None = None
        about = json.loads((path / "about.json").read_text())
        self._target_shape, self._has_values = about["target_shape"], about["has_values"]
        self._patterns = {name: _patterns_by_run(about[name], FILES[name][0]) for name in ("fields", "values")}
        self._relabel: Relabel | None = None

    @staticmethod
    def write(parts: Iterable[Examples], n_features: int, folder: Path | None = None, name: str = "rows") -> OnDisk:
        """Write the rows to `folder`, in place of any older cache, or to a temporary one, and return their dataset."""
        parent = folder or Path(tempfile.mkdtemp(prefix="fm_keras-"))
        for stale in chain(parent.glob("rows-*"), parent.glob(".rows-*")):
            shutil.rmtree(stale)
        try:  # a temporary cache need not survive a crash, so nothing waits for the disk
            with atomic(parent / name) if folder else nullcontext(parent / name) as draft, naming_full_disk(parent):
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
        size = np.diff(self._bounds, axis=0)[self._runs].sum(axis=0) @ [16, 10, 0, 0]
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
        targets = np.memmap(self._path / "targets", np.float64, "r").reshape(-1, *self._target_shape)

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
        sizes, arrays = self._bounds[runs + 1] - self._bounds[runs], {}
        for name, (dtype, axis) in FILES.items():
            if name == "values" and not self._has_values:
                continue
            places = offsets(sizes[:, min(axis, ENTRIES)]).tolist()
            array = arrays[name] = np.empty((places[-1], *(self._target_shape if name == "targets" else ())), dtype)
            with (self._path / name).open("rb", buffering=0) as file:
                for run, size, low, high in zip(runs, sizes[:, axis], places, places[1:], strict=False):
                    out = array[low:high]
                    stored = out if size == len(out) else np.empty(size, dtype)
                    file.seek(self._bounds[run, axis] * array.strides[0])
                    if file.readinto(stored.data) != stored.nbytes:
                        raise OSError(f"The cache {self._path} is damaged. Delete it and run again.")
                    if stored is not out:
                        self._patterns[name][run].restore(stored, out)
        entries = Entries(offsets(arrays["lengths"]), arrays["fields"], arrays["ids"], arrays.get("values"))
        rows = Examples(entries, arrays["targets"], arrays["weights"])
        return rows.relabelled(self._relabel) if self._relabel else rows


def _write_rows(parts: Iterable[Examples], folder: Path) -> None:
    def write(part: Examples) -> None:
        entries, first_rows = part.entries, np.append(np.arange(0, len(part), RUN_ROWS), len(part))
        arrays = {"lengths": entries.lengths, "targets": part.targets, "weights": part.weights, "ids": entries.ids}
        lengths = np.diff(entries.indptr[first_rows])
        counts = [np.diff(first_rows), lengths]
        values = np.zeros(0, np.float32) if entries.values is None else entries.values
        for name, array in (("fields", entries.fields), ("values", values)):
            pattern = Pattern.of(array, entries.width)
            arrays[name] = pattern.stored(array)
            counts.append(pattern.count_stored(lengths))
            about[name].append([len(lengths), *(half.tolist() for half in pattern)])
        for name, array in arrays.items():
            with (folder / name).open("ab") as file:
                file.write(array.astype(FILES[name][0], copy=False).data)
        sizes.append(np.column_stack(counts))
        about["has_values"] |= entries.values is not None
        about["target_shape"] = part.targets.shape[1:]

    sizes = [np.zeros((1, 4), np.int64)]
    about: dict[str, Any] = {"fields": [], "values": [], "has_values": False}
    with ThreadPoolExecutor(1) as writer:  # one part is written while the next is encoded
        written = writer.submit(lambda: None)
        for part in parts:
            written.result()
            written = writer.submit(write, part)
        written.result()
    np.save(folder / "bounds.npy", np.vstack(sizes).cumsum(axis=0))
    (folder / "about.json").write_text(json.dumps(about))


def _patterns_by_run(parts: Iterable[Any], dtype: type) -> list[Pattern]:
    patterns = []
    for runs, first, varying in parts:
        patterns += [Pattern(np.array(first, dtype), np.array(varying, int))] * runs
    return patterns
