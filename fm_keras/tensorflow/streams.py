"""Batches from `tf.data`, a `PyDataset` or a generator, as a dataset."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import scipy.sparse
import tensorflow as tf

from fm_keras.core.cores import in_parallel_lazily
from fm_keras.core.entries import Examples
from fm_keras.core.errors import InputError
from fm_keras.data.dataset import Batch, Dataset
from fm_keras.data.summary import Summary
from fm_keras.io.inputs import has_names
from fm_keras.model.state import TrainingState
from fm_keras.training.loop import Callback, Run
from fm_keras.training.metrics import Logs

ROWS_PER_BLOCK = 8192  # encoding has a cost for each call, so batches are joined
MOST_BATCHES_AHEAD, MOST_BYTES_AHEAD = 1000, 256 << 20  # a stream may never end, so reading ahead must

RawBatch = tuple[Any, ...]  # x, and perhaps y and the weights


def is_stream(x: Any) -> bool:
    return isinstance(x, tf.data.Dataset | keras.utils.PyDataset | Iterator) and not has_names(x)


class Stream(Dataset):
    """A dataset of batches that keep their order, except that a `PyDataset`'s are shuffled as in Keras.

    Training needs to know how often each feature occurs. A source of known length is read once for that. Any other
    might never end, or run only once: its first batches are read ahead, and the rest are counted as they come.

    Args:
        encode: A function from the parts of a batch to its encoded rows.
        steps: How many batches make an epoch, if not all.
        mixes_batches: When a `PyDataset` is shuffled, also mix the rows of neighbouring batches.

    Attributes:
        is_summarised: Whether `summary` covers a whole epoch.
        uncounted: The summaries of the blocks that have come since, and that `summary` lacks.
    """

    def __init__(
        self, source: Any, encode: Callable[..., Examples], n_features: int, steps: int | None, mixes_batches: bool
    ) -> None:
        super().__init__(n_features)
        self.source, self._encode, self._steps, self._mixes_batches = source, encode, steps, mixes_batches
        self._ahead: list[Examples] = []
        self._rest: Iterator[Examples] = iter(())
        self.uncounted: list[Summary] = []
        self.is_summarised = True
        batches = raw_batches(source, steps=steps)
        first = next(batches, None)
        if first is None:
            raise InputError("The dataset is empty.")
        self.batch_size = len(encode(*first))
        self._length_is_known = _length(source) is not None
        if not self._length_is_known:
            self._read_ahead(itertools.chain([first], batches))

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        """One epoch's rows, in blocks of several batches."""
        rows_left = None if self._steps is None else self._steps * self.batch_size
        for block in self._pass(rng):
            yield block if rows_left is None else block.between(0, rows_left)
            rows_left = None if rows_left is None else rows_left - len(block)
            if rows_left is not None and rows_left <= 0:
                return

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[Batch]:
        mixes = rng is not None and self._mixes_batches and isinstance(self.source, keras.utils.PyDataset)
        for block in self._pass(rng):
            order = rng.permutation(len(block)) if rng is not None and mixes else np.arange(len(block))
            for start in range(0, len(block), size):
                yield block, order[start : start + size]

    def _read_ahead(self, batches: Iterator[RawBatch]) -> None:
        wanted = min(self._steps or MOST_BATCHES_AHEAD, MOST_BATCHES_AHEAD) * self.batch_size
        self._rest, self.summary = self._encoded(batches), Summary.empty(self.n_features)
        size = 0
        for block in self._rest:
            self._ahead.append(block)
            self.summary += Summary.of(block, self.n_features)
            size += block.entries.nbytes
            if self.summary.rows >= wanted or size >= MOST_BYTES_AHEAD:
                self.is_summarised = self._steps is not None and self.summary.rows >= self._steps * self.batch_size
                self._holds_all = False
                break
        else:
            self._holds_all = True
        self._is_first_pass = True

    def _pass(self, rng: np.random.Generator | None) -> Iterator[Examples]:
        if not self._length_is_known and self._is_first_pass:
            self._is_first_pass = False
            yield from self._ahead
            for block in self._rest:
                if not self.is_summarised:
                    self.uncounted.append(Summary.of(block, self.n_features))
                yield block
            return
        is_empty = True
        for block in self._encoded(raw_batches(self.source, rng, self._steps)):
            is_empty = False
            yield block
        if is_empty and not self._length_is_known and self._holds_all:  # it runs only once, but all of it was kept
            yield from self._ahead

    def _encoded(self, batches: Iterator[RawBatch]) -> Iterator[Examples]:
        """The batches, encoded and joined into blocks."""
        most_rows = min(ROWS_PER_BLOCK, (self._steps or ROWS_PER_BLOCK) * self.batch_size)
        held: list[Examples] = []
        rows = 0
        for batch in merged(batches, most_rows):
            held.append(self._encode(*batch))
            rows += len(held[-1])
            if rows >= most_rows:
                yield Examples.stack(held)
                held, rows = [], 0
        if held:
            yield Examples.stack(held)


class FollowStream(Callback):
    """Calls a `PyDataset`'s hooks, and adds the rows that the stream's summary lacks to a `training_state`."""

    def __init__(self, stream: Stream, state: TrainingState | None) -> None:
        self._stream, self._source, self.training_state = stream, stream.source, state

    def on_epoch_begin(self, run: Run) -> None:
        if isinstance(self._source, keras.utils.PyDataset):
            self._source.on_epoch_begin()

    def on_batch_begin(self, run: Run) -> None:
        while self._stream.uncounted:
            summary = self._stream.uncounted.pop()
            if self.training_state is not None and self.training_state.count(summary):
                run.engine.set_counts(self.training_state.counts)

    def on_epoch_end(self, run: Run, logs: Logs) -> None:
        self._stream.is_summarised = True
        if isinstance(self._source, keras.utils.PyDataset):
            self._source.on_epoch_end()


def raw_batches(source: Any, rng: np.random.Generator | None = None, steps: int | None = None) -> Iterator[RawBatch]:
    """One pass of batches, with arrays in place of tensors. `steps` only tells that the caller stops by itself."""
    if steps is None and _is_endless(source):
        raise InputError("This dataset repeats for ever. Pass steps_per_epoch, validation_steps or steps.")
    if isinstance(source, tf.data.Dataset) and any(
        spec.shape.rank == 0 for spec in tf.nest.flatten(source.element_spec)
    ):
        raise InputError("The dataset yields single rows. Batch it first: dataset.batch(256).")
    if isinstance(source, keras.utils.PyDataset):
        length = _length(source)
        order: Any = itertools.count() if length is None else range(length)
        if rng is not None and length is not None:
            order = rng.permutation(length).tolist()
        source = in_parallel_lazily(source.__getitem__, order, max(source.workers, 1))
    for batch in source:
        yield tuple(map(to_numpy, batch if isinstance(batch, tuple) else (batch,)))


def merged(batches: Iterator[RawBatch], most_rows: int = ROWS_PER_BLOCK) -> Iterator[RawBatch]:
    """The batches of arrays joined into larger ones, since each encoding has a cost. Frames and matrices stay."""

    def is_arrays(batch: RawBatch) -> bool:
        return all(isinstance(leaf, np.ndarray) for leaf in tf.nest.flatten(batch))

    held: list[RawBatch] = []
    rows = 0
    for batch in batches:
        if not held and not is_arrays(batch):
            yield batch
            continue
        held.append(batch)
        rows += len(tf.nest.flatten(batch)[0])
        if rows >= most_rows:
            yield tf.nest.map_structure(lambda *parts: np.concatenate(parts), *held)
            held, rows = [], 0
    if held:
        yield tf.nest.map_structure(lambda *parts: np.concatenate(parts), *held)


def to_numpy(x: Any) -> Any:
    """Tensors, also those in a dict, as arrays or SciPy matrices. All else stays as it is."""
    if isinstance(x, Mapping) and not scipy.sparse.issparse(x):
        return {name: to_numpy(column) for name, column in x.items()}
    if isinstance(x, tf.SparseTensor):
        return scipy.sparse.csr_array((x.values.numpy(), x.indices.numpy().T), tuple(x.dense_shape.numpy()))
    if isinstance(x, tf.RaggedTensor):
        return np.fromiter((to_numpy(row).tolist() for row in x), object)
    if tf.is_tensor(x):
        return np.vectorize(bytes.decode, [object])(x.numpy()) if x.dtype == tf.string else x.numpy()
    return x


def _length(source: Any) -> int | None:
    """The source's number of batches, if it is known and finite."""
    if isinstance(source, keras.utils.PyDataset):
        return source.num_batches
    if isinstance(source, tf.data.Dataset) and source.cardinality() >= 0:
        return int(source.cardinality())
    return None


def _is_endless(source: Any) -> bool:
    if isinstance(source, keras.utils.PyDataset):
        return source.num_batches is None
    return isinstance(source, tf.data.Dataset) and bool(source.cardinality() == tf.data.INFINITE_CARDINALITY)
