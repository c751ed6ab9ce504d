"""Everything that `fit`, `evaluate` and `predict` accept, as entries and datasets."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import keras
import numpy as np
import scipy.sparse
import tensorflow as tf

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import InputError
from fm_keras.data.cache import encode_files
from fm_keras.data.dataset import Dataset, InMemory
from fm_keras.features.base import Encoder
from fm_keras.features.targets import Target, weigh_classes
from fm_keras.io.inputs import as_files, has_names

ROWS_PER_BLOCK = 8192
ClassWeight = Mapping[int, float] | None


def is_stream(x: Any) -> bool:
    return isinstance(x, tf.data.Dataset | keras.utils.PyDataset | Iterator) and not has_names(x)


def entries_of(x: Any, encoder: Encoder, steps: int | None = None) -> Iterator[Entries]:
    """The rows of `x` in order, a chunk at a time."""
    if files := as_files(x):
        yield from map(encoder.entries, files.chunks(with_empty_rows=True))
    elif is_stream(x):
        yield from (encoder.entries(rows) for rows, *_ in _merged(islice(_batches(x), steps)))
    else:
        yield encoder.entries(_to_numpy(x))


def dataset_of(
    data: tuple[Any, Any, Any],
    encoder: Encoder,
    target: Target,
    class_weight: ClassWeight = None,
    steps: int | None = None,
    folder: Path | None = None,
) -> Dataset:
    """A dataset from `(x, y, sample_weight)`. For files, the last two are column names."""
    x, y, weights = data
    if isinstance(x, Dataset):
        return x
    if class_weight and not target.logistic:
        raise InputError("class_weight needs the task 'binary'.")
    if files := as_files(x):
        if not all(name is None or isinstance(name, str) for name in (y, weights)):
            raise InputError("With files, y and sample_weight are the names of columns.")
        target = target.with_columns(Target(label=y, weight=weights))
        for name in target.columns:
            if name.casefold() in map(str.casefold, encoder.field_names):
                raise InputError(f"Column {name!r} is also a feature. Fit the encoder with ignore=[{name!r}].")
        return encode_files(files, encoder, target, class_weight, folder)
    if is_stream(x):
        if y is not None or weights is not None:
            raise InputError("A dataset yields its own labels and weights, as (x, y) or (x, y, weights).")
        return Stream(x, encoder, target, class_weight, steps)
    return InMemory(_examples(encoder, target, class_weight, _to_numpy(x), y, weights), encoder.n_features)


def hold_out(data: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """`validation_split`: the last rows, as in Keras, or for rows on disk an even sample."""
    if isinstance(data, InMemory):
        return data.divide(np.arange(len(data.examples)), share)
    return data.split(share, np.random.default_rng(seed))


class Stream(Dataset):
    """Batches from `tf.data`, a `PyDataset` or a generator, in their own order."""

    def __init__(
        self, source: Any, encoder: Encoder, target: Target, class_weight: ClassWeight, steps: int | None
    ) -> None:
        super().__init__(encoder.n_features)
        self._encode = lambda batch: _examples(encoder, target, class_weight, *batch)
        if (
            steps is None
            and isinstance(source, tf.data.Dataset)
            and source.cardinality() == tf.data.INFINITE_CARDINALITY
        ):
            raise InputError("This dataset repeats for ever. Pass steps_per_epoch, validation_steps or steps.")
        head = list(islice(_batches(source), steps if isinstance(source, Iterator) else 1))
        if not head:
            raise InputError("The dataset is empty.")
        # A generator cannot start again, so what was taken from it is kept.
        self._restart = (
            (lambda: chain(head, _batches(source))) if isinstance(source, Iterator) else lambda: _batches(source)
        )
        self._steps, self.batch_size = steps, len(self._encode(head[0]))

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        return map(self._encode, _merged(islice(self._restart(), self._steps)))

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[tuple[Examples, np.ndarray]]:
        for block in map(self._encode, _merged(self._restart())):
            for start in range(0, len(block), size):
                yield block, np.arange(start, min(start + size, len(block)))


def _examples(
    encoder: Encoder, target: Target, class_weight: ClassWeight, x: Any, y: Any = None, weights: Any = None
) -> Examples:
    targets, weights = target.read_arrays(y, weights)
    if class_weight:
        targets, weights = weigh_classes(targets, weights, class_weight)
    return Examples(encoder.entries(x), targets, weights)


def _batches(source: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(source, tf.data.Dataset) and any(
        spec.shape.rank == 0 for spec in tf.nest.flatten(source.element_spec)
    ):
        raise InputError("The dataset yields single rows. Batch it first: dataset.batch(256).")
    batches = map(source.__getitem__, range(len(source))) if isinstance(source, keras.utils.PyDataset) else source
    for batch in batches:
        yield tuple(map(_to_numpy, batch if isinstance(batch, tuple) else (batch,)))


def _merged(batches: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """Join batches of arrays, since encoding has a cost for each call."""
    held: list[tuple[Any, ...]] = []
    rows = 0
    for batch in batches:
        leaves = tf.nest.flatten(batch)
        if not all(isinstance(leaf, np.ndarray) for leaf in leaves):
            yield batch
            continue
        held, rows = [*held, batch], rows + len(leaves[0])
        if rows >= ROWS_PER_BLOCK:
            yield tf.nest.map_structure(lambda *parts: np.concatenate(parts), *held)
            held, rows = [], 0
    if held:
        yield tf.nest.map_structure(lambda *parts: np.concatenate(parts), *held)


def _to_numpy(x: Any) -> Any:
    if isinstance(x, Mapping) and not scipy.sparse.issparse(x):
        return {name: _to_numpy(column) for name, column in x.items()}
    if isinstance(x, tf.SparseTensor):
        return scipy.sparse.csr_array((x.values.numpy(), x.indices.numpy().T), tuple(x.dense_shape.numpy()))
    if isinstance(x, tf.RaggedTensor):
        return np.fromiter((_to_numpy(row).tolist() for row in x), object)
    if tf.is_tensor(x):
        return np.vectorize(bytes.decode, [object])(x.numpy()) if x.dtype == tf.string else x.numpy()
    return x
