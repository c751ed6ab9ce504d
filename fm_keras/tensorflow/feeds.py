"""Everything that `fit`, `evaluate` and `predict` accept, as entries and datasets."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import InputError
from fm_keras.data.cache import encode_files
from fm_keras.data.dataset import Dataset, FirstRows, InMemory
from fm_keras.data.labelled_rows import named_labels
from fm_keras.diagnostics import batches
from fm_keras.features.encoders.base import Encoder
from fm_keras.io.files import Files
from fm_keras.io.inputs import as_files
from fm_keras.model.config import ModelConfig
from fm_keras.targets.target import Target, weigh_classes
from fm_keras.tensorflow.streams import Stream, is_stream, merged, raw_batches, to_numpy

ClassWeight = Mapping[int, float] | None


def entries_of(x: Any, encoder: Encoder, steps: int | None, batch_size: int) -> Iterator[Entries]:
    """The rows of `x` in order, a chunk at a time: all, or those of the first `steps` batches."""
    if is_stream(x):
        first_batches = merged(itertools.islice(raw_batches(x, steps=steps), steps))
        yield from batches.entries_to_score((rows for rows, *_ in first_batches), encoder)
        return
    rows_left = None if steps is None else steps * batch_size
    for entries in batches.entries_of(to_numpy(x), encoder):
        if rows_left is None:
            yield entries
            continue
        yield entries.between(0, rows_left)
        rows_left -= len(entries)
        if rows_left <= 0:
            return


@dataclass(frozen=True)
class Feed:
    """`x`, `y` and `sample_weight` as Keras's methods take them. For files, the last two name columns."""

    x: Any
    y: Any = None
    weights: Any = None
    class_weight: ClassWeight = None

    def dataset(
        self,
        encoder: Encoder,
        target: Target,
        steps: int | None = None,
        folder: Path | None = None,
        mixes_batches: bool = False,
    ) -> Dataset:
        """The encoded rows. `steps` and `mixes_batches` are for a stream, and `folder` holds large files' cache."""
        if isinstance(self.x, Dataset):
            return self.x
        if self.class_weight and not target.class_names:
            raise InputError("class_weight needs a single label, and the task 'binary'.")
        if files := as_files(self.x):
            return self._of_files(files, encoder, target, folder)

        def encode(x: Any, y: Any = None, weights: Any = None) -> Examples:
            targets, weights = target.read_cells(target.array_cells(y, weights))
            if self.class_weight:
                targets, weights = weigh_classes(targets, weights, self.class_weight)
            return Examples(encoder.entries(x), targets, weights)

        if not is_stream(self.x):
            return InMemory(encode(to_numpy(self.x), self.y, self.weights), encoder.n_features)
        if self.y is not None or self.weights is not None:
            raise InputError("A dataset yields its own labels and weights, as (x, y) or (x, y, weights).")
        return Stream(self.x, encode, encoder.n_features, steps, mixes_batches)

    def spelling(self, target: Target) -> Target:
        """The target, with its classes as these labels spell them."""
        if files := as_files(self.x):
            named = target.with_columns(named_labels(self.y, files)[0])
            return target.spelled_as(replace(named, weight=None, impressions=None).cells(files.first()))
        return target if self.y is None else target.spelled_as(target.array_cells(self.y))

    def first_batches(self, encoder: Encoder, target: Target, steps: int | None, batch_size: int) -> Dataset:
        """The rows to measure on: all, or those of the first `steps` batches."""
        data = self.dataset(encoder, target, steps)
        return data if steps is None or isinstance(data, Stream) else FirstRows(data, steps * batch_size)

    def for_validation(self, validation_data: Any) -> "Feed":
        """The feed of `fit`'s `validation_data`. Files without a `y` have their labels where this feed's do."""
        valid = Feed(*validation_data if isinstance(validation_data, tuple | list) else [validation_data])
        return replace(valid, y=self.y) if valid.y is None and as_files(self.x) else valid

    def split(self, data: Dataset, share: float, config: ModelConfig) -> tuple[Dataset, "Feed"]:
        """This feed's `data`, split into a training set and the feed of a validation set with that `share`."""
        settings = config.settings
        train, held_out = _hold_out(data, share, settings.seed)
        if self.class_weight:  # which does not apply to validation
            unweighted = replace(self, class_weight=None).dataset(config.encoder, settings.target)
            _, held_out = _hold_out(unweighted, share, settings.seed)
        return train, Feed(held_out)

    def _of_files(self, files: Files, encoder: Encoder, target: Target, folder: Path | None) -> Dataset:
        columns, labels = named_labels(self.y, files)
        if labels is not None or not isinstance(self.weights, str | None):
            raise InputError("With files, y and sample_weight are the names of columns.")
        target = target.with_columns(replace(columns, weight=self.weights))
        for name in target.columns:
            if name.casefold() in map(str.casefold, encoder.field_names):
                raise InputError(f"Column {name!r} is also a feature. Fit the encoder with ignore=[{name!r}].")
        return encode_files(files, encoder, target, self.class_weight, folder)


def _hold_out(data: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """The training and the validation set. That is the last rows, as in Keras, or an even sample of rows on disk."""
    if isinstance(data, InMemory):
        return data.divide(np.arange(len(data.examples)), share)
    return data.split(share, np.random.default_rng(seed))
