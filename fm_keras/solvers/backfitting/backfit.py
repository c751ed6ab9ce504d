"""Backfitting: the most probable weights of a sum of terms, found by stepping one term after the other."""

from collections.abc import Sequence

import numpy as np

from fm_keras.core.tasks import Task
from fm_keras.solvers.backfitting.terms import Sweep, Term

MOST_HALVINGS = 10  # a sweep that still does harm at a thousandth of its length is rounding, and is taken back


class Backfit:
    """Minimises the rows' weighted negative log-likelihood plus the terms' penalties. No sweep raises that sum.

    Args:
        scores: Each row's score without the terms. A regression's, like its targets, are in its unit.

    Attributes:
        scores: Each row's score with the terms.
        row_variances: For each row, the sum of the variances of its weights.
        dispersion: The variance of a regression's noise. It is 1 for classes.
    """

    def __init__(
        self, task: Task, targets: np.ndarray, weights: np.ndarray, scores: np.ndarray, terms: Sequence[Term]
    ) -> None:
        self.task, self.targets, self.weights = task, targets, weights
        self.scores, self.terms = np.array(scores, np.float64), list(terms)
        self.row_variances = np.zeros(len(targets), np.float32)
        self.dispersion = 1.0
        self._loss = self._loss_of(self.scores)

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's slope and curvature of the weighted log-likelihood."""
        slopes, curvatures = self.task.derivatives(self.targets, self.scores)
        return (self.weights * slopes).astype(np.float32), (self.weights * curvatures).astype(np.float32)

    def add(self, term: Term) -> None:
        """Take one more term, whose weights are 0."""
        term.set_precisions(self.dispersion)
        self.terms.append(term)

    def new_sweep(self) -> Sweep:
        return Sweep(*self.derivatives(), np.zeros(len(self.scores), np.float32), self.task.longest_step)

    def accept(self, sweep: Sweep) -> None:
        """Add to the scores what some terms' steps have moved them by."""
        self.rescore(self.scores + sweep.moved)

    def rescore(self, scores: np.ndarray) -> None:
        self.scores, self._loss = scores, self._loss_of(scores)

    def sweep(self) -> None:
        """Take a Newton step for every weight. Where that overshoots, halve the steps (backtracking line search)."""
        sweep = self.new_sweep()
        before, old_weights = self._loss + self._penalty(), [term.weights.copy() for term in self.terms]
        for term in self.terms:
            term.step(sweep)
        for halvings in range(MOST_HALVINGS):
            scores = self.scores + sweep.moved / 2**halvings
            loss = self._loss_of(scores)
            if loss + self._penalty() <= before:
                self.scores, self._loss = scores, loss
                return
            for term, old in zip(self.terms, old_weights, strict=True):
                term.weights = (term.weights + old) / 2
        for term, old in zip(self.terms, old_weights, strict=True):
            term.weights = old

    def renew_variances(self) -> None:
        """Estimate each weight's posterior variance, by Laplace's approximation."""
        _, h = self.derivatives()
        for term in self.terms:
            term.renew_variances(h, self.row_variances)

    def _loss_of(self, scores: np.ndarray) -> float:
        return self.task.nats_per_loss * float((self.weights * self.task.row_losses(self.targets, scores)).sum())

    def _penalty(self) -> float:
        return sum(term.penalty() for term in self.terms)
