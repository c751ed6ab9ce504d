"""Greedy forward selection of feature crosses of any order. A candidate is a term times one more column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.linear.crosses import Level
from fm_keras.linear.fitting import LinearFit
from fm_keras.linear.tables import Table
from fm_keras.solvers.backfitting.evidence import PRIORS, cross_evidence, rows_by_cell

ROUNDS, CROSSES_PER_ROUND = 5, 30  # each round can add one more column to a cross
LEAST_EVIDENCE = 4.0  # nats; among some thousand candidates, chance alone seldom gives one more
MOST_LOOKUPS = 2.5e8  # in a round's scan, which starts with the strongest terms; about a second
MOST_CELLS = 5_000_000  # of all crosses together, which then take 70 MB in a model
SECOND_LOOKS = 5 * CROSSES_PER_ROUND  # many of the best candidates only repeat each other


class Parent(NamedTuple):
    """A term that may be crossed: each training row's cell, each cell's variance, and how far it moves the scores."""

    levels: tuple[Level, ...]
    codes: np.ndarray
    variances: np.ndarray
    strength: float


def add_new_crosses(fit: LinearFit) -> int:
    """Add the crosses with the most evidence, each given the better ones, and return how many were added."""
    round_ = _Round(fit)
    candidates = _candidates(fit, [_column(fit, level) for level in fit.design.partners()])
    evidences = in_parallel(lambda one: round_.evidences(*one), candidates)
    found = [
        (by_prior.max(), parent, partner)
        for (parent, others), each in zip(candidates, evidences, strict=True)
        for partner, by_prior in zip(others, each, strict=True)
    ]
    for evidence, parent, partner in sorted(found, key=lambda one: -one[0])[:SECOND_LOOKS]:
        cells = sum(len(table.term.weights) for table in fit.crosses.values())
        if evidence <= LEAST_EVIDENCE or round_.added == CROSSES_PER_ROUND or cells > MOST_CELLS:
            break
        round_.add(parent, partner, LEAST_EVIDENCE)
    return round_.finish()


def add_given_crosses(fit: LinearFit, crosses: Sequence[Sequence[str]]) -> None:
    """Add these crosses, by the names of their levels, in rounds as a search would."""
    design, wanted = fit.design, [tuple(map(fit.design.named, names)) for names in crosses]
    for first in range(0, len(wanted), CROSSES_PER_ROUND):
        round_ = _Round(fit)
        for *others, last in wanted[first : first + CROSSES_PER_ROUND]:
            if len(others) == 1:
                parent = _column(fit, others[0])
            elif tuple(others) in fit.crosses:
                parent = _parent(fit, tuple(others), fit.crosses[tuple(others)])
            else:
                codes, size = design.cells(others)
                parent = Parent(tuple(others), codes[: design.n_training], np.zeros(size), 0.0)
            round_.add(parent, _column(fit, last), -np.inf)
        round_.finish()


class _Round:
    """One round of adding crosses. It measures their evidence by the rows' gradients, which it keeps up to date."""

    def __init__(self, fit: LinearFit) -> None:
        self._fit, self._sweep, self.added = fit, fit.backfit.new_sweep(), 0
        self._dispersion = np.float32(fit.backfit.dispersion)
        self._h = self._sweep.h / (1 + self._sweep.h * fit.backfit.row_variances) / self._dispersion
        self._g = self._sweep.g / self._dispersion

    def evidences(self, parent: Parent, partners: Sequence[Parent]) -> list[np.ndarray]:
        """For each partner, the evidence for its cross with the parent, at each of the `PRIORS`."""
        rows, starts = rows_by_cell(parent.codes, len(parent.variances))
        own = rows, starts, self._g[rows], self._h[rows], parent.variances
        return [cross_evidence(*own, partner.codes, partner.variances) for partner in partners]

    def add(self, parent: Parent, partner: Parent, least_evidence: float) -> None:
        """Add the cross of these two, if it is new and has more than the least evidence."""
        (by_prior,), sweep, levels = self.evidences(parent, [partner]), self._sweep, (*parent.levels, *partner.levels)
        if by_prior.max() > least_evidence and levels not in self._fit.crosses:
            term = self._fit.add_cross(levels, float(by_prior.max())).term
            term.priors[0] = PRIORS[by_prior.argmax()]
            term.set_precisions(self._fit.backfit.dispersion)
            term.step(sweep)
            self._g, self.added = (sweep.g - sweep.h * sweep.moved) / self._dispersion, self.added + 1

    def finish(self) -> int:
        """Fit all terms with the new crosses, and return how many of those there are."""
        if self.added:
            self._fit.backfit.accept(self._sweep)
            self._fit.update()
        return self.added


def _candidates(fit: LinearFit, partners: list[Parent]) -> list[tuple[Parent, list[Parent]]]:
    """The strongest terms, each with the partners that make a new cross of it, as many as a round can scan."""
    design, known = fit.design, {frozenset(levels) for levels in fit.crosses}
    parents = [*partners, *(_parent(fit, levels, table) for levels, table in fit.crosses.items())]
    candidates, lookups = [], 0
    for parent in sorted(parents, key=lambda parent: -parent.strength):
        groups, others = {design.group_of(level).field for level in parent.levels}, []
        for partner in partners:
            levels = frozenset((*parent.levels, *partner.levels))
            if levels not in known and design.group_of(partner.levels[0]).field not in groups:
                known.add(levels)
                others.append(partner)
        candidates.append((parent, others))
        lookups += len(others) * design.n_training
        if lookups > MOST_LOOKUPS:
            break
    return [candidate for candidate in candidates if candidate[1]]


def _column(fit: LinearFit, level: Level) -> Parent:
    """One column at one resolution, as a parent or a partner of a cross."""
    design, group = fit.design, fit.design.group_of(level)
    codes, size = design.codes(level)
    own_edges = [one.edges for one in design.levels(group)]
    if group not in fit.columns or level.edges not in own_edges:  # as where its weights are shared with a history
        return Parent((level,), codes[: design.n_training], np.zeros(size), 0.0)
    term = fit.columns[group].term
    own = term.levels[own_edges.index(level.edges)]
    return _measured((level,), codes[: design.n_training], fit, term.weights[own], term.variances[own])


def _parent(fit: LinearFit, levels: tuple[Level, ...], table: Table) -> Parent:
    term = table.term
    return _measured(levels, term.codes, fit, term.weights[term.levels[0]], term.variances[term.levels[0]])


def _measured(
    levels: tuple[Level, ...], codes: np.ndarray, fit: LinearFit, weights: np.ndarray, variances: np.ndarray
) -> Parent:
    some_rows = codes[:: max(len(codes) // 20_000, 1)]
    return Parent(levels, codes, variances * fit.backfit.dispersion, float(weights[some_rows].var()))
