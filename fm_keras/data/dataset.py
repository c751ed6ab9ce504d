"""Encoded training rows, as blocks that fit in memory."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from fm_keras.core.cores import cores, in_parallel_lazily
from fm_keras.core.entries import Examples, Relabel
from fm_keras.core.errors import InputError
from fm_keras.data.summary import Summary
from fm_keras.features.inference.timeline import Newest

SUMMARY_ROWS = 1 << 17  # for one thread at a time

Batch = tuple[Examples, np.ndarray]  # a block, and the numbers of some of its rows


class Dataset(ABC):
    """Encoded rows with their targets and weights, which can be read again and again in blocks."""

    def __init__(self, n_features: int) -> None:
        self.n_features = n_features

    @abstractmethod
    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        """Yield every row once: in order, or with `rng` so that each block is an even sample of the whole."""

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[Batch]:
        """Yield every row once, up to `size` at a time, and shuffled if there is an `rng`."""
        for block in self.blocks(rng):
            order = np.arange(len(block))
            if rng is not None:
                rng.shuffle(order)
            for start in range(0, len(order), size):
                yield block, order[start : start + size]

    def whole(self) -> Examples:
        """All rows in memory, in order."""
        return Examples.stack(list(self.blocks()))

    def sample(self, rows: int, rng: np.random.Generator) -> Examples:
        """Up to that many random rows."""
        block, order = next(self.batches(rows, rng))
        return block.take(order)

    def at_most(self, rows: int, rng: np.random.Generator) -> Examples:
        """All rows in order, or a sample if they are more than that."""
        return self.whole() if self.summary.rows <= rows else self.sample(rows, rng)

    def split(self, share: float, rng: np.random.Generator, end: Newest | None = None) -> tuple[Dataset, Dataset]:
        """The training and the validation set, which is a share of the rows: from the given end, or at random."""
        raise InputError("This data cannot be split. Pass validation_data.")

    def relabelled(self, relabel: Relabel) -> Dataset:
        """A dataset with other targets and weights, and without the rows whose new target is NaN."""
        return InMemory(self.whole().relabelled(relabel), self.n_features)

    def mapped(self, change: Callable[[Examples], Examples]) -> Dataset:
        """A dataset of these rows, and so with this summary, in which each block is changed as it is read."""
        return _Mapped(self, change)

    def with_weight_scale(self, scale: float) -> Dataset:
        """A dataset of these rows, whose weights training is to multiply by `scale`."""
        same = copy.copy(self)
        same.summary = replace(self.summary, given_weight_scale=scale)
        return same

    @cached_property
    def summary(self) -> Summary:
        """The statistics of all rows, from one pass over them."""

        def pieces() -> Iterator[Examples]:
            for block in self.blocks():
                for start in range(0, len(block), SUMMARY_ROWS):
                    yield block.between(start, start + SUMMARY_ROWS)

        summaries = in_parallel_lazily(lambda piece: Summary.of(piece, self.n_features), pieces(), cores())
        return sum(summaries, Summary.empty(self.n_features))


class InMemory(Dataset):
    """A dataset that is one block."""

    def __init__(self, examples: Examples, n_features: int) -> None:
        super().__init__(n_features)
        self.examples = examples

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        yield self.examples

    def split(self, share: float, rng: np.random.Generator, end: Newest | None = None) -> tuple[Dataset, Dataset]:
        if end is None:
            return self.divide(rng.permutation(len(self.examples)), share)
        order = np.arange(len(self.examples))
        return self.divide(order if end == "last" else order[::-1], share)

    def mapped(self, change: Callable[[Examples], Examples]) -> Dataset:
        changed = InMemory(change(self.examples), self.n_features)
        changed.summary = self.summary
        return changed

    def divide(self, order: np.ndarray, share: float) -> tuple[Dataset, Dataset]:
        """Two datasets: the rows in `order` before its last `share`, and that share."""
        cut = int(len(order) * (1 - share))
        if not 0 < cut < len(order):
            raise InputError(f"{len(order)} rows are too few to hold out a share of {share}.")
        first, last = self.examples.take(order[:cut]), self.examples.take(order[cut:])
        return InMemory(first, self.n_features), InMemory(last, self.n_features)


class _Mapped(Dataset):
    def __init__(self, data: Dataset, change: Callable[[Examples], Examples]) -> None:
        super().__init__(data.n_features)
        self._data, self._change, self.summary = data, change, data.summary

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        return map(self._change, self._data.blocks(rng))


class FirstRows(Dataset):
    """The first rows of another dataset."""

    def __init__(self, data: Dataset, rows: int) -> None:
        super().__init__(data.n_features)
        self._data, self._rows = data, rows

    def blocks(self, rng: np.random.Generator | None = None) -> Iterator[Examples]:
        wanted = self._rows
        for block in self._data.blocks():
            yield block.between(0, wanted)
            wanted -= len(block)
            if wanted <= 0:
                return
