"""Leaves out rows of weight zero, which must not even reach a vocabulary or a bucket's edges."""

from collections.abc import Iterator
from typing import Any

from fm_keras.core.errors import InputError
from fm_keras.io.files import Chunk, Files
from fm_keras.io.some_rows import take_rows
from fm_keras.targets.target import Target

NOTHING_LEFT = "There is nothing to train or validate on: no rows, or every sample weight is zero."


class FilesWithWeight(Files):
    """Files that are read without the rows whose weight or number of impressions is zero."""

    def __init__(self, files: Files, columns: Target) -> None:
        vars(self).update(vars(files))
        self._label_columns = columns

    def identity(self) -> list[Any]:
        return [*super().identity(), "without rows of weight zero"]

    def chunks(self, keep: bool = False, with_empty_rows: bool = False) -> Iterator[Chunk]:
        has_rows = False
        for chunk in super().chunks(keep, with_empty_rows):
            rows = self._label_columns.cells(chunk).rows_with_weight()
            if len(rows):
                has_rows = True
                yield take_rows(chunk, rows)
        if not has_rows:
            raise InputError(f"{self.name}: {NOTHING_LEFT}")
