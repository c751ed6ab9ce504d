"""How many buckets and vocabulary entries a column may have, by the encoder's settings and the table's size."""

from dataclasses import dataclass

import numpy as np

FEWEST_BUCKETS, MOST_BUCKETS = 16, 64  # between these, a sixteenth of the root of the number of rows
SMALL_TABLE = 500  # below this, a value seen once is a real share of the data
LARGE_TABLE = 300_000  # from here, values seen once cost much memory for what they tell


@dataclass(frozen=True)
class Limits:
    """The arguments of `FeatureEncoder` that bound a column's features. None leaves the choice to the methods."""

    buckets: int | None
    min_count: int | None
    max_categories: int
    hash_buckets: int | None
    fine_grained: bool = False

    @property
    def fewest_buckets(self) -> int:
        """The number of quantile buckets for a small table, and for a date in any table."""
        return self.buckets or (MOST_BUCKETS if self.fine_grained else FEWEST_BUCKETS)

    def buckets_for(self, rows: int) -> int:
        """The number of quantile buckets for a column of numbers with this many rows."""
        return self.buckets or int(np.clip(rows**0.5 / 16, self.fewest_buckets, MOST_BUCKETS))

    def min_count_for(self, rows: int) -> int:
        """How often a value must occur in this many rows to get a feature of its own."""
        return self.min_count or (1 if rows < (LARGE_TABLE if self.fine_grained else SMALL_TABLE) else 2)
