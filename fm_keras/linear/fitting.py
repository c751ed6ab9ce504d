"""Fits the linear part to rows in memory: its weights by backfitting, and its priors by empirical Bayes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse

from fm_keras.core.entries import Examples
from fm_keras.linear.crosses import Cells, Cross, Level, multiplier
from fm_keras.linear.design import Design
from fm_keras.linear.part import LinearPart
from fm_keras.linear.tables import Table
from fm_keras.solvers.backfitting.backfit import Backfit
from fm_keras.solvers.backfitting.priors import learn_priors
from fm_keras.solvers.backfitting.terms import MatrixTerm
from fm_keras.solvers.objective import Objective

FIRST_UPDATES, UPDATES_PER_ROUND = 14, 5  # of the priors; by then they have settled
BIAS_PRECISION = 1e-2  # next to nothing, but it keeps the bias finite where a class has no rows


class LinearFit:
    """The columns' terms, fitted at once, and the crosses that are added to them.

    Args:
        rows: The design's training rows.
        bias: Where the bias starts.
        with_counts: Whether to give a weight to how common each value is.

    Attributes:
        crosses: Each cross's table, by its levels.
        evidence: The evidence for each cross, by its levels.
    """

    def __init__(self, design: Design, rows: Examples, objective: Objective, bias: float, with_counts: bool) -> None:
        self.design, self._objective, self._first_bias, self.has_counts = design, objective, bias, with_counts
        self.columns = {group: Table.of_group(design, group, with_counts) for group in design.tables}
        self.crosses: dict[tuple[Level, ...], Table] = {}
        self.evidence: dict[tuple[Level, ...], float] = {}

        matrix = design.entries.in_features([group.features for group in design.others], design.encoder.n_features)
        self._matrices = dict(zip(design.others, matrix, strict=True))
        self._others = {group: MatrixTerm(its[: len(rows)]) for group, its in self._matrices.items()}
        ones = scipy.sparse.csc_array(np.full((len(rows), 1), float(objective.use_bias)))
        self._bias = MatrixTerm(ones, np.array([BIAS_PRECISION]))

        terms = [self._bias, *self._others.values(), *(table.term for table in self.columns.values())]
        targets, weights = objective.scaling.sums(rows.targets), rows.weights * objective.weight_scale
        self.backfit = Backfit(objective.task, targets, weights, np.full(len(rows), bias + objective.offset), terms)
        self.update(FIRST_UPDATES)

    def update(self, times: int = UPDATES_PER_ROUND) -> None:
        """Make two sweeps of backfitting and then MacKay's update of the priors, that many times."""
        self.backfit.terms.sort(key=lambda term: len(term.weights))
        for _ in range(times):
            self.backfit.sweep()
            self.backfit.sweep()
            learn_priors(self.backfit)

    def add_cross(self, levels: tuple[Level, ...], evidence: float) -> Table:
        """Add a cross with weights of 0, and return its table. `update` fits it."""
        self.crosses[levels], self.evidence[levels] = Table.of_cross(self.design, levels, self.has_counts), evidence
        self.backfit.add(self.crosses[levels].term)
        return self.crosses[levels]

    @property
    def training_scores(self) -> np.ndarray:
        """The training rows' own scores, in which none has counted itself. Like all here, they lack the offset."""
        return self.backfit.scores - self._objective.offset

    def trend_depths(self, time: str | None) -> list[int]:
        """The depths that `set_trend` can take for this column. There are none unless it has buckets."""
        table = self._time_table(time)
        return list(range(1, table.n_levels + 1)) if table else []

    def set_trend(self, time: str | None, depth: int | None) -> None:
        """Later rows fall in the time's last bucket. Let only that many of its coarsest levels hold for them."""
        if table := self._time_table(time):
            table.depth_of_last_cells = depth

    def _time_table(self, time: str | None) -> Table | None:
        return next((table for group, table in self.columns.items() if group.name == f"{time}:buckets"), None)

    def later_scores(self) -> np.ndarray:
        """The scores of the design's later rows."""
        later = slice(self.design.n_training, None)
        scores = np.full(len(self.design.entries) - self.design.n_training, self._first_bias + self._bias.weights[0])
        for table in (*self.columns.values(), *self.crosses.values()):
            scores += table.by_level().sum(axis=0)[table.codes[later]]
        for group, term in self._others.items():
            scores += self._matrices[group][later] @ term.weights
        return scores

    def result(self) -> LinearPart:
        """The linear part, with all levels and counts folded into one weight for each feature and cell."""
        encoder = self.design.encoder
        weights, precisions = np.zeros((2, encoder.n_features), np.float32)
        priors = np.ones(encoder.n_fields, np.float32)  # a field's values come last, and new ones join those
        for group in self.design.groups:
            if table := self.columns.get(group):
                weights[group.features], precisions[group.features] = table.by_level().sum(axis=0), table.precisions()
                priors[group.field] = table.prior_precision()
            else:
                term = self._others[group]
                weights[group.features], precisions[group.features] = term.weights, 1 / term.variances
                priors[group.field] = term.precisions[0]
        part = LinearPart(encoder, self._first_bias + float(self._bias.weights[0]), weights, precisions, priors)
        tables = [
            (
                Cross(levels, round(self.evidence[levels], 1), table.prior_precision()),
                *(table.codes, table.by_level().sum(axis=0), table.precisions(), table.unseen_weight),
            )
            for levels, table in self.crosses.items()
        ]
        return with_tables(part, self.design, tables)


CrossTable = tuple[Cross, np.ndarray, np.ndarray, np.ndarray, float]  # the rows' cells; by cell; for an unseen cell


def with_tables(part: LinearPart, design: Design, tables: Sequence[CrossTable]) -> LinearPart:
    """The linear part with more crosses. What an unseen cell adds goes into the bias, so that it needs no entry."""
    if not tables:
        return part
    found, bias = [] if part.cells is None else [tuple(part.cells.to_arrays().values())], part.bias
    for number, (cross, codes, weights, precisions, unseen) in enumerate(tables, len(part.crosses)):
        a_row = np.full(len(weights), -1)
        a_row[codes[: design.n_training]] = np.arange(design.n_training)
        seen = np.flatnonzero(a_row >= 0)
        by_level = [design.codes(level)[0][a_row[seen]] + np.int64(1) for level in cross.levels]
        keys = np.sum([level_codes * multiplier(number, place) for place, level_codes in enumerate(by_level)], axis=0)
        found.append((keys, weights[seen] - unseen, precisions[seen]))
        bias += unseen
    cells = Cells.sorted(*map(np.concatenate, zip(*found, strict=True)))
    return replace(part, bias=bias, crosses=(*part.crosses, *(cross for cross, *_ in tables)), cells=cells)
