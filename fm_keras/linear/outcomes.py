"""Outcome tables, a kind of target encoding: a weight for a cell's having had so many positives and negatives.

Only the validation set can teach those weights, since a training row is among its own cell's outcomes.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Examples
from fm_keras.core.tasks import BINARY
from fm_keras.linear.crosses import Cross, Level
from fm_keras.linear.design import Design
from fm_keras.linear.fitting import with_tables
from fm_keras.linear.part import LinearPart
from fm_keras.solvers.backfitting.backfit import Backfit
from fm_keras.solvers.backfitting.evidence import PRIORS
from fm_keras.solvers.backfitting.priors import learn_priors
from fm_keras.solvers.backfitting.terms import TableTerm

EDGES = np.array([1, 2, 3, 4, 6, 8, 12, 16])  # of the buckets of a cell's positives, and of its negatives
SIZE = (len(EDGES) + 1) ** 2
ROUNDS, TABLES_PER_ROUND = 4, 10
LEAST_EVIDENCE = 10.0  # nats; more than a cross needs, since so many choices overfit a validation set easily
RUNNERS_UP = 40  # after a round's first table, only these are looked at again
MOST_LOOKUPS = 3e7  # for a round's new candidates
UPDATES = 3  # of the priors and the blend, after each round

Levels = tuple[Level, ...]


class OutcomeSearch:
    """Chooses and fits outcome tables on the later rows of a design.

    Args:
        training: The design's training rows.
        crosses: The linear part's crosses, which are candidates beside the columns and their pairs.
    """

    def __init__(self, design: Design, training: Examples, weight_scale: float, crosses: Iterable[Levels]) -> None:
        self._design, self._training, self._weight_scale = design, training, weight_scale
        finest = {level.group: level for level in design.partners()}
        self._columns = sorted(finest.values(), key=lambda level: -design.codes(level)[1])
        self._buckets: dict[frozenset[Level], tuple[Levels, np.ndarray]] = {}
        pairs = list(combinations(self._columns, 2))[: int(MOST_LOOKUPS / design.n_training)]
        self._first = [*((level,) for level in self._columns), *crosses, *pairs]

    def fit(
        self, rows: np.ndarray, later: Examples, blend: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[dict[Levels, np.ndarray], np.ndarray]:
        """Learn from some of the later rows, and return each table's weights and what they add to all later rows.

        Args:
            rows: Which of the later rows to learn from.
            later: All later rows, with their weights as evidence.
            blend: From what the tables add to all later rows, to the best scores of the rest of the model beside that.
        """
        added = np.zeros(len(later))
        chosen: dict[Levels, TableTerm] = {}
        backfit = Backfit(BINARY, later.targets[rows], later.weights[rows], blend(added)[rows], [])
        candidates = self._outcomes(self._first)
        for _ in range(ROUNDS):
            winners = _add_best(backfit, {key: codes[rows] for key, codes in candidates.items() if key not in chosen})
            if not winners:
                break
            chosen |= winners
            for _ in range(UPDATES):
                backfit.sweep()
                learn_priors(backfit)
                added = np.sum([term.weights[candidates[key]] for key, term in chosen.items()], axis=0)
                backfit.rescore((blend(added) + added)[rows])
            candidates |= self._outcomes(self._grown(winners))
        return {levels: term.weights for levels, term in chosen.items()}, added

    def _grown(self, winners: Iterable[Levels]) -> list[Levels]:
        """Each winner times one more column."""
        field = {level: self._design.group_of(level).field for levels in (*winners, self._columns) for level in levels}
        grown = [(*one, level) for one in winners for level in self._columns if field[level] not in map(field.get, one)]
        return grown[: int(MOST_LOOKUPS / self._design.n_training)]

    def _outcomes(self, candidates: Sequence[Levels]) -> dict[Levels, np.ndarray]:
        """For each candidate, the later rows' buckets of outcomes. A set of levels keeps its first order."""

        def buckets(levels: Levels) -> tuple[Levels, np.ndarray]:
            codes, size = self._design.cells(levels)
            later = codes[self._design.n_training :]
            return levels, outcome_buckets(self._training, self._weight_scale, codes, size, later)

        new = {frozenset(levels): levels for levels in candidates if frozenset(levels) not in self._buckets}
        self._buckets |= zip(new, in_parallel(buckets, new.values()), strict=True)
        return dict(self._buckets[frozenset(levels)] for levels in candidates)


def outcome_buckets(
    rows: Examples, weight_scale: float, codes: np.ndarray, size: int, wanted: np.ndarray
) -> np.ndarray:
    """For each wanted cell, the bucket of its positives and negatives among the rows, whose cells are `codes`."""
    weights = rows.weights * weight_scale
    positives, both = (np.bincount(codes[: len(rows)], one, size)[wanted] for one in (weights * rows.targets, weights))
    by_count = np.searchsorted(EDGES, np.arange(EDGES[-1] + 1), side="right").astype(np.uint8)
    buckets = [by_count.take((one + 0.5).astype(np.int64), mode="clip") for one in (positives, both - positives)]
    return buckets[0] * np.uint8(len(EDGES) + 1) + buckets[1]


def with_outcomes(
    part: LinearPart, design: Design, rows: Examples, weight_scale: float, tables: dict[Levels, np.ndarray]
) -> LinearPart:
    """The linear part with these tables, counted on the design's rows, as further crosses."""
    found = []
    for levels, weights in tables.items():
        codes, size = design.cells(levels)
        by_cell = weights[outcome_buckets(rows, weight_scale, codes, size, np.arange(size))]
        found.append((Cross(levels, None, 0.0), codes, by_cell, np.ones(size), float(weights[0])))
    return with_tables(part, design, found)


def _add_best(backfit: Backfit, candidates: dict[Levels, np.ndarray]) -> dict[Levels, TableTerm]:
    """Add one table after the other, each with the most evidence given those before, and return them."""
    winners: dict[Levels, TableTerm] = {}
    while candidates and len(winners) < TABLES_PER_ROUND:
        g, h = backfit.derivatives()
        evidences = {levels: _evidence(codes, g, h) for levels, codes in candidates.items()}
        best, *others = sorted(evidences, key=lambda levels: -evidences[levels].max())
        if evidences[best].max() < LEAST_EVIDENCE:
            break
        term = winners[best] = TableTerm(candidates[best], [np.arange(SIZE)], [SIZE])
        term.priors[0] = PRIORS[evidences[best].argmax()]
        backfit.add(term)
        for _ in range(UPDATES):
            term.step(sweep := backfit.new_sweep())
            backfit.accept(sweep)
        candidates = {levels: candidates[levels] for levels in others[:RUNNERS_UP]}
    return winners


def _evidence(codes: np.ndarray, g: np.ndarray, h: np.ndarray) -> np.ndarray:
    """The log marginal likelihood of a table, at each of the `PRIORS`."""
    slopes, curvatures, priors = np.bincount(codes, g), np.bincount(codes, h), PRIORS[:, None]
    return (slopes**2 * priors / (1 + priors * curvatures) - np.log1p(priors * curvatures)).sum(axis=1) / 2
