"""Runs the kernels: checks every bound, and shares the rows among threads."""

import threading

import numpy as np

from fm_keras.core.cores import cores, in_parallel, using_threads
from fm_keras.core.entries import Entries, Examples
from fm_keras.core.errors import InputError
from fm_keras.core.memory import aligned_zeros
from fm_keras.solvers import kernels
from fm_keras.solvers.objective import Objective
from fm_keras.solvers.weights import LINE, Weights, hot_rows, spare_rows

ROWS_BETWEEN_MERGES = 16384  # for each thread; that takes a few ms, in which the copies drift little
FEWEST_FOR_THREADS = 8192  # rows; fewer do not repay handing them to threads
NO_OFFSETS = np.zeros(1, np.float32)
NO_OFFSETS.flags.writeable = False  # as real ones are, so that one compiled kernel serves both


class Solver:
    """Trains and scores `weights` in place. Scoring uses every core, and training `threads`.

    Training threads share the tables without locks (Hogwild). They would spend their time passing the most frequent
    features' cache lines back and forth, so each has its own copy of those, which are averaged every few ms.
    """

    def __init__(self, weights: Weights, threads: int = 1) -> None:
        self.weights, self._threads = weights, threads
        if weights.n_fields:
            self._kernel = kernels.ffm_kernel(weights.n_fields, weights.factors)
        else:
            self._kernel = kernels.fm_kernel(max(weights.factors, 1))
        self._spare_rows = spare_rows(weights.shape, threads)
        weights.make_room(self._spare_rows)
        self._scoring_threads = max(threads, cores())
        self._hot_rows = hot_rows(weights.n_features, threads)
        self._first_sum = weights.first_spare + threads * self._hot_rows
        self._slots = np.arange(weights.n_features + 1, dtype=np.int32)  # the row of each feature, and of the bias
        self._scratches: list[kernels.Scratch] = []
        self._in_use = threading.Lock()  # the scratches serve one call at a time
        self._choose_hot_features(np.zeros(weights.n_features))

    def set_counts(self, counts: np.ndarray, prior_scales: np.ndarray | float = 1.0) -> None:
        """Tell how often each feature occurs: that sets its prior, and whether threads copy it."""
        self.weights.set_counts(counts, prior_scales)
        self._choose_hot_features(counts)

    def set_tables(self, table: np.ndarray, scalars: np.ndarray) -> None:
        """Work on these arrays from now on. They are those of weights of the same shape, or copies."""
        weights = self.weights
        fits = table.shape[1:] == weights.table.shape[1:] and scalars.shape == (len(table), 4)
        if not (fits and len(table) >= weights.first_spare and table.dtype == scalars.dtype == np.float32):
            raise InputError("These weights are of another model.")
        weights.table, weights.scalars = table, scalars
        weights.make_room(self._spare_rows)

    def scores(self, entries: Entries) -> np.ndarray:
        """The model's equation for every row, before any link."""
        unused = np.zeros(len(entries))
        rows = self._checked_rows(Examples(entries, unused, unused))
        rule = self._rule(Objective(), rate=0, learns=False)
        threads = min(self._scoring_threads, cores()) if len(entries) >= FEWEST_FOR_THREADS else 1
        with self._in_use:
            self._prepare_scratches(entries, threads)
            return self._run(rows, np.arange(len(entries)), rule, [self._slots] * threads)

    def train(self, examples: Examples, order: np.ndarray, objective: Objective, rate: float) -> np.ndarray:
        """One step for each row in `order`. Returns each row's score from just before its step."""
        rows, order = self._checked_rows(examples), np.array(order, np.int64).ravel()
        if len(order) and not 0 <= order.min() <= order.max() < len(examples):
            raise InputError(f"The order names a row outside 0 to {len(examples) - 1}.")
        rule = self._rule(objective, rate, learns=True)
        with self._in_use:
            self._prepare_scratches(examples.entries, self._threads)
            if self._threads == 1 or len(order) < FEWEST_FOR_THREADS:
                return self._run(rows, order, rule, [self._slots])
            return self._train_in_threads(rows, order, rule)

    def _train_in_threads(self, rows: kernels.Rows, order: np.ndarray, rule: kernels.Rule) -> np.ndarray:
        tables = (self.weights.table, self.weights.scalars)
        region = slice(self.weights.first_spare, self._first_sum)
        copies = [table[region].reshape(self._threads, self._hot_rows, -1) for table in tables]
        for table, by_thread in zip(tables, copies, strict=True):
            by_thread[:, : len(self._hot)] = table[self._hot]

        scores, step = [], ROWS_BETWEEN_MERGES * self._threads
        for start in range(0, len(order), step):
            scores.append(self._run(rows, order[start : start + step], rule, self._thread_slots))
            for by_thread in copies:
                for thread in range(1, self._threads):  # a running mean, in the first thread's copy
                    kernels.blend(by_thread[0].ravel(), by_thread[thread].ravel(), np.float32(1 / (thread + 1)))
                by_thread[1:] = by_thread[0]

        for table, by_thread in zip(tables, copies, strict=True):
            table[self._hot] = by_thread[0, : len(self._hot)]
        return np.concatenate(scores)

    def _choose_hot_features(self, counts: np.ndarray) -> None:
        if self._threads == 1:
            return
        frequent = np.argsort(-counts, kind="stable")[: self._hot_rows - 1]
        self._hot = np.append(frequent, self.weights.n_features)  # and the bias
        self._thread_slots = [self._slots.copy() for _ in range(self._threads)]
        for thread, slots in enumerate(self._thread_slots):
            slots[self._hot] = self.weights.first_spare + thread * self._hot_rows + np.arange(len(self._hot))

    def _run(self, rows: kernels.Rows, order: np.ndarray, rule: kernels.Rule, slots: list[np.ndarray]) -> np.ndarray:
        """Run the kernel on the rows in `order`, with a thread for each map of slots, and return their scores."""
        scores = np.empty(len(order), np.float32)

        def run_share(thread: int) -> None:
            share = slice(len(order) * thread // len(slots), len(order) * (thread + 1) // len(slots))
            if share.stop > share.start:
                scratch = self._scratches[thread]
                self.weights.table[scratch.spare_slot] = 0  # another solver may have used that row
                tables = kernels.Tables(self.weights.table.ravel(), self.weights.scalars.ravel(), slots[thread])
                self._kernel(rows, order[share], tables, rule, scratch, scores[share])

        with using_threads(len(slots)):
            in_parallel(run_share, range(len(slots)))
        return scores

    def _checked_rows(self, examples: Examples) -> kernels.Rows:
        entries, weights = examples.entries, self.weights
        if entries.id_bound > weights.n_features:
            raise InputError(f"Feature id {entries.id_bound - 1} is outside the model's {weights.n_features} features.")
        if weights.n_fields and entries.field_bound > weights.n_fields:
            raise InputError(f"Field {entries.field_bound - 1} is outside the model's {weights.n_fields} fields.")
        values, value_step = entries.values_and_step()
        return kernels.Rows(
            indptr=entries.indptr,
            fields=entries.fields,
            ids=entries.ids,
            values=values,
            value_step=value_step,
            targets=examples.targets,
            weights=examples.weights,
            offsets=NO_OFFSETS if examples.offsets is None else examples.offsets,
            offset_step=int(examples.offsets is not None),
        )

    def _rule(self, objective: Objective, rate: float, learns: bool) -> kernels.Rule:
        penalty = objective.penalty
        return kernels.Rule(
            learns=learns,
            link=kernels.LINKS.index(objective.task.link),
            rate=np.float32(rate if self.weights.floats else 0),
            linear_rate=np.float32(rate if objective.use_linear else 0),
            bias_rate=np.float32(rate if objective.use_bias else 0),
            l2=np.float32(penalty.l2),
            prior=np.float32(penalty.prior),
            linear_l2=np.float32(penalty.linear_l2),
            linear_prior=np.float32(penalty.linear_prior),
            offset=np.float32(objective.offset),
            weight_scale=np.float32(objective.weight_scale),
            center=float(objective.scaling.center),
            per_unit=1 / float(objective.scaling.unit),
        )

    def _prepare_scratches(self, entries: Entries, threads: int) -> None:
        n_fields = self.weights.n_fields
        room = max(entries.longest, n_fields) + LINE
        if len(self._scratches) >= threads and len(self._scratches[0].slots) >= room:
            return
        self._scratches = [
            kernels.Scratch(
                slots=aligned_zeros(room, dtype=np.int64),
                next_slots=aligned_zeros(room, dtype=np.int64),
                scalars=aligned_zeros(room * 4),
                values=aligned_zeros(room),
                squares=aligned_zeros(room),
                keeps=aligned_zeros(room),
                steps=aligned_zeros(room),
                selves=aligned_zeros(room * self.weights.factors if n_fields else 0),
                field_squares=aligned_zeros((n_fields + LINE) * self.weights.factors if n_fields else 0),
                field_keeps=aligned_zeros(n_fields + LINE),
                field_steps=aligned_zeros(n_fields + LINE),
                sums=aligned_zeros(n_fields + LINE, dtype=np.int64),
                spare_slot=self._first_sum + thread * (n_fields + 1),
            )
            for thread in range(threads)
        ]
