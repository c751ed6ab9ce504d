"""The terms of the linear part while it is fitted. Each folds into one weight for each of its cells."""

from collections.abc import Sequence

import numpy as np

from fm_keras.features.encoders.groups import FeatureGroup
from fm_keras.linear.crosses import Level
from fm_keras.linear.design import Design
from fm_keras.solvers.backfitting.terms import TableTerm

COUNT_BUCKETS = 8  # for 0 other rows, 1, 2 to 3, 4 to 7, and so on
FEW_ROWS, LEAST_RARE_SHARE = 8, 0.01  # counts can only tell something where a share of the rows lie in rare cells


class Table:
    """A look-up whose cells add up a weight from each of some nested levels, and one for how common the cell is.

    How often a value occurs can say much, and needs no label. A training row does not count itself, so that it looks
    like a later one.

    Args:
        codes: Each row's cell.
        coarse_codes: For each level, from coarse to fine, the level's code of every cell.
        counts: The number of training rows in each cell, if those are to have weights.

    Attributes:
        depth_of_last_cells: For a time: the number of levels that count in its last bucket. None is all.
    """

    depth_of_last_cells: int | None = None

    def __init__(
        self, design: Design, codes: np.ndarray, coarse_codes: Sequence[np.ndarray], counts: np.ndarray | None
    ) -> None:
        self.codes, self.n_levels, self._n_training = codes, len(coarse_codes), design.n_training
        self._in_training = self._later = list(coarse_codes)
        sizes = [int(level.max()) + 1 for level in coarse_codes]
        if counts is not None and counts[counts <= FEW_ROWS].sum() > LEAST_RARE_SHARE * counts.sum():
            self._in_training = [*coarse_codes, _count_buckets(np.maximum(counts - 1, 0))]
            self._later, sizes = [*coarse_codes, _count_buckets(counts)], [*sizes, COUNT_BUCKETS]
        self.term = TableTerm(codes[: design.n_training], self._in_training, sizes)

    @staticmethod
    def of_group(design: Design, group: FeatureGroup, with_counts: bool) -> "Table":
        """The table of a feature group, with a level for each of its resolutions."""
        codes, size = design.codes(design.level(group))
        counts = design.counts(codes, size) if with_counts and not group.is_ordered else None
        return Table(design, codes, [level.codes(np.arange(size)) for level in design.levels(group)], counts)

    @staticmethod
    def of_cross(design: Design, levels: Sequence[Level], with_counts: bool) -> "Table":
        """The table of a cross of these levels."""
        codes, size = design.cells(levels)
        return Table(design, codes, [np.arange(size)], design.counts(codes, size) if with_counts else None)

    @property
    def unseen_weight(self) -> float:
        """The weight of a cell that no training row has."""
        return float(self.term.weights[self.term.levels[-1]][0]) if len(self._later) > self.n_levels else 0.0

    def by_level(self) -> np.ndarray:
        """What each level adds to each cell in later rows, of shape `(levels, cells)`. Any count comes last."""
        each = np.array([self.term.weights[at][codes] for at, codes in zip(self.term.levels, self._later, strict=True)])
        if self.depth_of_last_cells is not None:
            finest = self._later[self.n_levels - 1]
            each[self.depth_of_last_cells :, finest == finest[-1]] = 0
        return each

    def precisions(self) -> np.ndarray:
        """The precision of each cell's finest weight."""
        return 1 / self.term.variances[self.term.levels[self.n_levels - 1]][self._later[self.n_levels - 1]]

    def prior_precision(self) -> float:
        """The precision that the finest weight of a new cell has."""
        return float(self.term.precisions[self.term.levels[self.n_levels - 1]][0])


def _count_buckets(counts: np.ndarray) -> np.ndarray:
    return np.minimum(np.frexp(counts)[1], COUNT_BUCKETS - 1)
