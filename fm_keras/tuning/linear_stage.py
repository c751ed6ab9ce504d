"""The pipeline's first stage, for one label: the linear part, its crosses, and what it leaves for the model."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Examples
from fm_keras.core.progress import progress_bar
from fm_keras.data.dataset import InMemory
from fm_keras.linear.cross_search import ROUNDS, add_given_crosses, add_new_crosses
from fm_keras.linear.design import Design
from fm_keras.linear.fitting import LinearFit
from fm_keras.linear.outcomes import with_outcomes
from fm_keras.linear.part import LinearPart
from fm_keras.linear.updating import NewRows, updated
from fm_keras.tuning.job import Job
from fm_keras.tuning.plan import Blend
from fm_keras.tuning.validation import Validator

MOST_ROWS = 300_000  # that are fitted at once. The priors and crosses come from these, and later blocks by Bayes's rule


class LinearStage:
    """The linear part of a job's rows. `search` or `refit` fits it.

    Attributes:
        rows: The rows that are fitted at once, which are all or else a sample.
        has_all_rows: Whether `rows` are all of the job's.
    """

    part: LinearPart

    def __init__(self, job: Job, valid: Examples | None = None) -> None:
        self._job, (self.objective, self._bias) = job, job.first_objective()
        self.has_all_rows = job.data.summary.rows <= MOST_ROWS and isinstance(job.data, InMemory)
        self._blocks: Iterator[Examples] = iter([job.data.whole()] if self.has_all_rows else [])
        if not self.has_all_rows:
            self._blocks = (block.take(rows) for block, rows in job.data.batches(MOST_ROWS, job.rng()))
        self.rows = next(self._blocks)
        self.design = Design(job.encoder, self.rows.entries, None if valid is None else valid.entries)

    def search(self, validator: Validator, crosses: Sequence[Sequence[str]] | None) -> tuple[Blend, np.ndarray]:
        """Fit the linear part, with the given crosses or those that it finds, and give the validator its scores.

        Returns a blend that says how it was made, and the validation scores without any crosses.
        """
        offset, fit = self.objective.offset, self._new_fit(self.has_all_rows)
        if self._job.time and fit.has_counts:  # a value's later rows are its future, which may leak
            without_counts = self._new_fit(False)
            if validator.is_gain(fit.later_scores() + offset, without_counts.later_scores() + offset):
                fit = without_counts
        depth = self._choose_trend(fit, validator)

        without_crosses, best, plain_scores = fit.result(), fit.later_scores() + offset, fit.training_scores
        add_given_crosses(fit, crosses or [])
        self._keep(fit)
        for _ in progress_bar("Looking for crosses", "rounds", range(ROUNDS if crosses is None else 0)):
            if not add_new_crosses(fit):
                break
            # The evidence vouches for a cross on rows like these. That it lasts into the future, the newest must show.
            scores = fit.later_scores() + offset
            is_better = validator.loss(scores) < validator.loss(best)
            if not (validator.is_gain(best, scores) if self._job.time else is_better):
                break
            best = scores
            self._keep(fit)
        self.part, without_crosses = self._after_other_blocks(self.part, without_crosses)
        self._plain = without_crosses, plain_scores
        validator.linear = self.part.scores(validator.rows.entries) + offset
        return Blend(counts=fit.has_counts, trend=depth), without_crosses.scores(validator.rows.entries) + offset

    def without_crosses(self) -> "LinearStage":
        """A copy of the stage as it was before `search` added any crosses."""
        twin = copy.copy(self)
        twin.part, twin._training_scores = self._plain
        return twin

    def refit(self, crosses: Sequence[Sequence[str]], blend: Blend) -> None:
        """Fit the linear part with these crosses, and with the counts and the trend that the blend names."""
        fit = self._new_fit(blend.counts and self.has_all_rows)
        fit.set_trend(self._job.time, blend.trend)
        add_given_crosses(fit, crosses)
        self._keep(fit)
        (self.part,) = self._after_other_blocks(self.part)

    def blended(self, blend: Blend) -> LinearPart:
        """The linear part as the model gets it, with the blend's weight, intercept and outcome tables."""
        part = self.part.scaled(blend.linear, blend.intercept + (1 - blend.linear) * self._bias)
        tables = {tuple(map(self.design.named, one["of"])): np.array(one["weights"]) for one in blend.outcomes}
        return with_outcomes(part, self.design, self.rows, self.objective.weight_scale, tables)

    def training_scores(self, block: Examples) -> np.ndarray:
        """The scores of some of the job's rows, as they were fitted."""
        return self._training_scores if self.has_all_rows else self.part.scores(block.entries)

    def _choose_trend(self, fit: LinearFit, validator: Validator) -> int | None:
        """Set and return how many levels of the time's last bucket hold. Finer ones must help the nearest rows too."""
        depth, best, (near, rows) = None, None, validator.nearest()
        for finer in fit.trend_depths(self._job.time):
            fit.set_trend(self._job.time, finer)
            scores = fit.later_scores() + self.objective.offset
            if best is None or (validator.is_gain(best, scores) and near.loss(scores[rows]) < near.loss(best[rows])):
                depth, best = finer, scores
        fit.set_trend(self._job.time, depth)
        return depth

    def _new_fit(self, with_counts: bool) -> LinearFit:
        return LinearFit(self.design, self.rows, self.objective, self._bias, with_counts)

    def _keep(self, fit: LinearFit) -> None:
        self.part, self._training_scores = fit.result(), fit.training_scores

    def _after_other_blocks(self, *parts: LinearPart) -> Sequence[LinearPart]:
        """These parts, once they have learnt from the rest of the rows."""
        objective = self.objective
        for block in self._blocks:
            targets, weights = objective.scaling.sums(block.targets), block.weights * objective.weight_scale
            all_scores = [part.scores(block.entries) + objective.offset for part in parts]
            rows = [NewRows(objective.task, block.entries, targets, weights, scores) for scores in all_scores]
            parts = tuple(in_parallel(lambda one: updated(*one, objective.use_bias), zip(parts, rows, strict=True)))
        return parts
