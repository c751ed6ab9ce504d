"""Runs the kernels: packs weights for them, checks every bound, and shares rows among threads."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np

from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import InputError
from fm_keras.solvers import kernels
from fm_keras.solvers.kernels import LINE, LINEAR, LINEAR_G, RARITY, VECTOR_G
from fm_keras.solvers.objective import Objective

MAX_FACTORS = 1024
HOT_FEATURES = 4096
ROWS_BETWEEN_MERGES = 16384
FEWEST_FOR_THREADS = 8192


class Solver:
    """The weights of an LR, FM or FFM, laid out for the kernels.

    `shape` is that of the vector table: `(n, 0)` for LR, `(n, k)` for FM, `(n, fields, k)` for
    FFM. The attributes `bias`, `linear`, `vectors` and their accumulators are views to fill or read.

    Threads share the table without locks. They would spend their time passing the most frequent
    features' cache lines back and forth, so each has its own copy of those, merged every few ms.
    """

    def __init__(self, shape: tuple[int, ...], threads: int = 1) -> None:
        self.shape, self.threads = shape, threads
        n, k = shape[0], shape[-1]
        self._n_fields = shape[1] if len(shape) == 3 else 0
        if k > MAX_FACTORS:
            raise InputError(f"factors is {k}; the limit is {MAX_FACTORS}.")
        self._kernel = kernels.ffm_kernel(self._n_fields, k) if self._n_fields else kernels.fm_kernel(max(k, 1))
        self._floats = int(np.prod(shape[1:]))
        self._stride = kernels.padded_size(max(self._floats + self._n_fields % 2 * k, 1))
        self._copies = -(-min(n + 1, HOT_FEATURES) // LINE) * LINE if threads > 1 else 0
        self._first_copy = -(-(n + 1) // LINE) * LINE
        self._first_spare = self._first_copy + threads * self._copies
        slots = self._first_spare + threads * (self._n_fields + 1)
        self._vectors = _aligned(slots * self._stride).reshape(slots, -1)
        self._scalars = _aligned(slots * 4).reshape(slots, 4)
        self._scalars[:, LINEAR_G] = self._scalars[:, VECTOR_G] = 1
        self._slots = np.arange(n + 1, dtype=np.int32)
        self._pool = ThreadPoolExecutor(max(threads - 1, 1))
        self._cached_scratch: list[kernels.Scratch] = []

        self.vectors = self._vectors[:n, : self._floats].reshape(shape)
        self.linear, self.bias = self._scalars[:n, LINEAR], self._scalars[n : n + 1, LINEAR]
        self.linear_accumulator = self._scalars[:n, LINEAR_G]
        self.bias_accumulator = self._scalars[n : n + 1, LINEAR_G]
        self.vector_accumulator = self._scalars[:n, VECTOR_G]
        self.set_counts(np.ones(n))

    def set_counts(self, counts: np.ndarray) -> None:
        """Tell how often each feature occurs: that sets its prior, and whether threads copy it."""
        n = self.shape[0]
        self._scalars[:n, RARITY] = 1 / np.maximum(counts, 1)
        if self.threads == 1:
            return
        frequent = np.argsort(-counts, kind="stable")[: self._copies - 1]
        self._hot = np.append(frequent, n)
        self._thread_slots = np.tile(self._slots, (self.threads, 1))
        for thread, slots in enumerate(self._thread_slots):
            slots[self._hot] = self._first_copy + thread * self._copies + np.arange(len(self._hot))

    def move_towards(self, other: Solver, share: float) -> None:
        """Keep a running average of another solver's weights."""
        for mine, theirs in ((self._vectors, other._vectors), (self._scalars, other._scalars)):
            kernels.blend(mine.ravel(), theirs.ravel(), np.float32(share))

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._scalars.sum()) and np.isfinite(self._vectors.sum()))

    def scores(self, entries: Entries) -> np.ndarray:
        """The model's equation for every row, before any sigmoid."""
        unused = np.zeros(len(entries), np.float32)
        rows = self._checked_rows(Examples(entries, unused, unused))
        rule = self._rule(Objective(), 0, learns=False)
        scores = np.empty(len(entries), np.float32)
        self._run(rows, np.arange(len(entries)), [self._slots] * self.threads, rule, self._scratch(entries), scores)
        return scores

    def train(self, examples: Examples, order: np.ndarray, objective: Objective, rate: float) -> np.ndarray:
        """One step for each row in `order`. Returns each row's score from just before its step."""
        rows, order = self._checked_rows(examples), np.array(order, np.int64).ravel()
        if len(order) and not 0 <= order.min() <= order.max() < len(examples):
            raise InputError(f"The order names a row outside 0 to {len(examples) - 1}.")
        rule, scratch = self._rule(objective, rate, learns=True), self._scratch(examples.entries)
        scores = np.empty(len(order), np.float32)
        if self.threads == 1 or len(order) < FEWEST_FOR_THREADS:
            self._run(rows, order, [self._slots], rule, scratch, scores)
            return scores

        tables = (self._vectors, self._scalars)
        copies = [
            table[self._first_copy : self._first_spare].reshape(self.threads, self._copies, -1) for table in tables
        ]
        for table, private in zip(tables, copies, strict=True):
            private[:, : len(self._hot)] = table[self._hot]
        for start in range(0, len(order), ROWS_BETWEEN_MERGES * self.threads):
            part = slice(start, start + ROWS_BETWEEN_MERGES * self.threads)
            self._run(rows, order[part], list(self._thread_slots), rule, scratch, scores[part])
            for private in copies:
                for thread in range(1, self.threads):  # a running mean, in the first thread's copy
                    kernels.blend(private[0].ravel(), private[thread].ravel(), np.float32(1 / (thread + 1)))
                private[1:] = private[0]
        for table, private in zip(tables, copies, strict=True):
            table[self._hot] = private[0, : len(self._hot)]
        return scores

    def _run(
        self,
        rows: kernels.Rows,
        order: np.ndarray,
        slots: list[np.ndarray],
        rule: kernels.Rule,
        scratch: list[kernels.Scratch],
        scores: np.ndarray,
    ) -> None:
        """Split the rows among one thread for each map of slots."""
        cuts = [len(order) * thread // len(slots) for thread in range(len(slots) + 1)]

        def run(thread: int) -> None:
            part = slice(cuts[thread], cuts[thread + 1])
            if part.stop > part.start:
                tables = kernels.Tables(self._vectors.ravel(), self._scalars.ravel(), slots[thread])
                self._kernel(rows, order[part], tables, rule, scratch[thread], scores[part])

        others = self._pool.map(run, range(1, len(slots)))
        try:
            run(0)
        finally:
            list(others)

    def _checked_rows(self, examples: Examples) -> kernels.Rows:
        entries = examples.entries
        if entries.id_bound > self.shape[0]:
            raise InputError(f"Feature id {entries.id_bound - 1} is outside the model's {self.shape[0]} features.")
        if self._n_fields and entries.field_bound > self._n_fields:
            raise InputError(f"Field {entries.field_bound - 1} is outside the model's {self._n_fields} fields.")
        values, step = (_ONE, 0) if entries.values is None else (entries.values, 1)
        return kernels.Rows(
            entries.indptr, entries.fields, entries.ids, values, step, examples.targets, examples.weights
        )

    def _rule(self, objective: Objective, rate: float, learns: bool) -> kernels.Rule:
        rates = (rate * (self._floats > 0), rate * objective.use_linear, rate * objective.use_bias)
        numbers = (*rates, *astuple(objective.penalty), objective.offset, objective.weight_scale)
        return kernels.Rule(learns, bool(objective.logistic), *map(np.float32, numbers))

    def _scratch(self, entries: Entries) -> list[kernels.Scratch]:
        room = max(entries.longest, self._n_fields) + LINE
        if self._cached_scratch and len(self._cached_scratch[0].slots) >= room:
            return self._cached_scratch
        self._cached_scratch = [
            kernels.Scratch(
                slots=np.zeros(room, np.int64),
                next_slots=np.zeros(room, np.int64),
                scalars=_aligned(room * 4),
                values=_aligned(room),
                squares=_aligned(room),
                keeps=_aligned(room),
                steps=_aligned(room),
                selves=_aligned(room * self.shape[-1] if self._n_fields else 0),
                field_squares=_aligned(self._n_fields + 1),
                field_keeps=_aligned(self._n_fields + 1),
                field_steps=_aligned(self._n_fields + 1),
                sums=np.zeros(self._n_fields + LINE, np.int64),
                spare_slot=self._first_spare + thread * (self._n_fields + 1),
            )
            for thread in range(self.threads)
        ]
        return self._cached_scratch


_ONE = np.ones(1, np.float32)
_ONE.flags.writeable = False


def _aligned(floats: int) -> np.ndarray:
    """Zeros that start on a cache line, and share their last line with nothing else."""
    buffer = np.zeros(floats + 2 * LINE, np.float32)
    start = -buffer.ctypes.data % (4 * LINE) // 4
    return buffer[start : start + floats]
