"""The drift monitor, which names the columns that no longer look like their training data in the rows to be scored.

New users, later dates and one slice of the data are all ordinary. So a mere shift of shares is never reported.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import pyarrow as pa

from fm_keras.core.entries import Entries
from fm_keras.diagnostics.screen import DriftScreen
from fm_keras.features.encoders.columns import Category, Date, Numeric
from fm_keras.features.encoders.history import History
from fm_keras.features.encoders.odd_cells import OddCells
from fm_keras.features.inference import names
from fm_keras.features.inference.profile import SAMPLE_ROWS, ColumnProfile, ColumnSample
from fm_keras.features.inference.sketches import lowest, sample_priorities
from fm_keras.features.parsing import dates
from fm_keras.features.parsing.time_numbers import FAR
from fm_keras.features.parsing.values import matches, tokens
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.cells import Cells

ENOUGH_ROWS = 30
MOST_SUSPECTS = 12  # each is compared with every other
COMMONEST_USER = 0.1  # the share of the training rows; a column with a commoner value hardly names users
_NO_TEXT = pa.array([], pa.string())


class DriftMonitor(OddCells):
    """Keeps a reservoir sample of the chunks of one call, and at the end compares it with the column profiles.

    Args:
        encoder: The fitted encoder, which shows it each chunk's cells.
        is_request: The rows are the candidates of a ranking request. Rows that repeat one user are taken for that too.
    """

    def __init__(self, encoder: TableEncoder, is_request: bool = False) -> None:
        super().__init__(encoder.columns_, {name: profile.odd for name, profile in encoder.profiles.items()})
        self._profiles, self._screen, self._is_request = encoder.profiles, DriftScreen.of(encoder), is_request
        self._priorities = np.zeros(0)
        self._sampled_text: dict[str, pa.Array] = {}
        self._latest: Sequence[Cells] = []
        self._histograms: dict[str, np.ndarray] = {}

    def see(self, chunk: Sequence[Cells], odd_values: Sequence[np.ndarray | None]) -> None:
        self._sample_latest()  # only now, so that a call of one chunk pays for no more than its suspects
        super().see(chunk, odd_values)
        self._latest = chunk

    def screen(self, entries: Entries) -> None:
        """Given the last chunk's entries: if that was the only one, keep just the columns that need a closer look."""
        if len(entries) != self._rows or self._rows < ENOUGH_ROWS or not self._profiles:
            return
        constants = {cells.name for cells in self._latest if self._is_constant(cells)}
        repeats_a_user = any(self._names_a_user(cells) for cells in self._latest if cells.name in constants)
        self._histograms = self._screen.suspects(entries, self._is_request or repeats_a_user)
        suspects = self._histograms.keys() - (constants if repeats_a_user else ())
        self._latest = [cells for cells in self._latest if cells.name in suspects]

    def messages(self) -> dict[str, str]:
        """At most one warning for each column: that it is swapped, or else has odd cells, or else has drifted."""
        samples, odd_cells = self._column_samples(), super().messages()
        if not samples:
            return odd_cells
        swapped = dict(self._swapped(samples))
        messages = {
            first: f"Columns {first!r} and {second!r} seem swapped: each looks as the other did in training."
            for first, second in swapped.items()
        }
        for name in self._columns:
            if name in swapped or name in swapped.values():
                continue
            if name in odd_cells:
                messages[name] = odd_cells[name]
            elif name in samples and (change := _change(samples[name], self._profiles[name])):
                messages[name] = (
                    f"Column {name!r} does not look like its training data: {change}. The scores may be wrong."
                )
        ordinary = samples.keys() - messages.keys() - set(swapped.values())
        self._screen.accept(self._histograms, ordinary & self._histograms.keys())
        return messages

    def _is_constant(self, cells: Cells) -> bool:
        """Whether all rows hold one value. Lists are not spelled out for that, so a history always passes."""
        return isinstance(self._columns[cells.name], History) or not (cells.holds_lists or len(cells.distinct) > 1)

    def _names_a_user(self, cells: Cells) -> bool:
        """Whether a constant column holds one of many values, as a user's id does, and unlike a day or a country."""
        column, shares = self._columns[cells.name], self._profiles[cells.name].values.values()
        has_many = not isinstance(column, History) and 0 < max(shares, default=0) < COMMONEST_USER
        return has_many and tokens(cells.distinct).null_count == 0 and not names.suggests_time(cells.name)

    def _sample_latest(self) -> None:
        """Add the latest chunk to the reservoir, which keeps the rows with the lowest priorities."""
        if not (self._latest and self._profiles):
            return
        rows, old = len(self._latest[0]), len(self._priorities)
        priorities = np.append(self._priorities, sample_priorities(self._rows - rows, rows))
        kept = lowest(priorities, SAMPLE_ROWS)
        for cells in self._latest:
            some = cells.take(kept[kept >= old] - old).flattened()
            earlier = self._sampled_text.get(cells.name, _NO_TEXT).take(kept[kept < old])
            self._sampled_text[cells.name] = pa.concat_arrays([earlier, dates.as_text(some.distinct).take(some.index)])
        self._priorities, self._latest = priorities[kept], []

    def _column_samples(self) -> dict[str, ColumnSample]:
        if self._rows < ENOUGH_ROWS:
            return {}
        self._sample_latest()
        return {name: ColumnSample(self._columns[name], text) for name, text in self._sampled_text.items()}

    def _swapped(self, samples: Mapping[str, ColumnSample]) -> Iterator[tuple[str, str]]:
        """Pairs of columns that are both far from their own training data, and near to the other's."""
        distances = {name: self._profiles[name].distance(sample) for name, sample in samples.items()}
        beyond_chance = 0.05 + 2 / np.sqrt(max(len(self._priorities), 1))
        suspects = sorted(
            (name for name in samples if distances[name] > beyond_chance), key=lambda name: -distances[name]
        )
        left = set(suspects[:MOST_SUSPECTS])

        def fits(name: str, rows_of: str) -> bool:
            sample = ColumnSample(self._columns[name], samples[rows_of].text)
            return self._profiles[name].distance(sample) < 0.5 * distances[name]

        for first, second in combinations([name for name in samples if name in left], 2):
            if {first, second} <= left and fits(first, second) and fits(second, first):
                left -= {first, second}
                yield first, second


def _change(sample: ColumnSample, profile: ColumnProfile) -> str | None:
    """How a column has changed beyond what is ordinary, in words, or None if it has not."""
    rows, column = len(sample.text), sample.column
    is_newly_empty = sample.missing == 1 and profile.missing < 0.9 and profile.missing**rows < 1e-6
    if is_newly_empty or sample.missing > profile.missing + 0.5:
        return f"{sample.missing:.0%} of its values are missing, where training had {profile.missing:.0%}"
    if isinstance(column, Category):
        return _unseen_values(sample, profile) if len(sample.keys) >= ENOUGH_ROWS else None
    if not profile.cuts or len(sample.numbers) < ENOUGH_ROWS:
        return None
    low, high = profile.cuts[0], profile.cuts[-1]
    if isinstance(column, Date):
        return _other_times(sample, low)
    if isinstance(column, Numeric) and not names.suggests_time(column.name):
        is_far = (sample.numbers < low - (high - low)) | (sample.numbers > high + (high - low))
        if is_far.mean() > 0.5 and np.ptp(sample.numbers) > 0:
            return f"{is_far.mean():.0%} of its numbers lie far outside {low:g} to {high:g}, as if in another unit"
    return None


def _other_times(sample: ColumnSample, first: float) -> str | None:
    if (sample.numbers < first - FAR).mean() > 0.5:
        return "most of its times lie over ten years before those of training"
    calendar = sample.column.calendar if isinstance(sample.column, Date) else None
    if calendar and calendar.had_offsets and matches(sample.text.drop_null(), r"\d[T ]\d\d?:[\d:.]+$").all():
        return "its times have no zone and so count as UTC, where those of training had another zone"
    return None


def _unseen_values(sample: ColumnSample, profile: ColumnProfile) -> str | None:
    name, is_unseen = sample.column.name, sample.unseen(profile)
    unseen = [item for item, is_new in zip(sample.items.to_pylist(), is_unseen, strict=True) if is_new]
    share = is_unseen.mean()
    if share <= 0.5 or len(set(unseen)) < 2 or names.suggests_time(name):  # one new value is a new day or version
        return None
    has_new_pattern = sum(sample.patterns.get(pattern, 0) for pattern in profile.patterns) < 0.05
    are_ids = names.suggests_id(name) or any("9" in pattern for pattern in profile.patterns)
    has_few_values = sum(profile.values.values()) > 0.99 and not names.suggests_id(name)
    if has_few_values and profile.unseen < 0.1:
        is_unusual = True
    elif are_ids:  # all of which may be new, but then they are at least written alike
        is_unusual = share > 0.95 and has_new_pattern and sum(profile.patterns.values()) > 0.9
    else:
        is_unusual = share > 0.95 and profile.unseen < 0.2
    if not is_unusual:
        return None
    return f"{share:.0%} of its values were never seen, such as {unseen[0][:60]!r}"
