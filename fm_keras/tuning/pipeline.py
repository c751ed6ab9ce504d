"""The one pipeline of automatic training: split, fit the linear part, search the model on the rest, blend, refit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fm_keras.core.progress import logger
from fm_keras.data.dataset import InMemory
from fm_keras.data.relabelling import funnel_scores
from fm_keras.linear.outcomes import Levels, OutcomeSearch
from fm_keras.training.metrics import Logs
from fm_keras.tuning.held_out import HeldOut
from fm_keras.tuning.job import MOST_VALIDATION_ROWS, Job
from fm_keras.tuning.linear_stage import LinearStage
from fm_keras.tuning.networks import Networks
from fm_keras.tuning.plan import Blend, Plan, blends_from_data, rounded
from fm_keras.tuning.result import Result
from fm_keras.tuning.search import Family, Trial, line_search
from fm_keras.tuning.validation import Parts, Validator
from fm_keras.tuning.vectors import Vectors

# The `blend` of a model whose optimizer trained the linear weights with all others. Without it, the `l2` and the
# `epochs` in that model's `chosen_` would ask for a plain fit, which is another model.
JOINT_BLEND = {"joint": True}


def train_by_pipeline(job: Job) -> list[Result]:
    """Choose what the options leave open, train on all rows, and return a result for each label."""
    if job.options.blend == JOINT_BLEND:
        job = replace(job, options=replace(job.options, blend=None))
    family: Family = Vectors(job) if job.spec.kernel else Networks(job)
    plan = _given_plan(job, family)
    held_outs: list[HeldOut | None] = [None] * len(job.target.each)
    history: Sequence[Logs] = []
    if job.can_validate and _is_open(job, plan):
        logger.info("Choosing the hyperparameters on the validation set...")
        plan, held_outs, history = _Search(job, family).run(plan)

    stages = [LinearStage(one) for one in job.label_jobs(by_step=True)] if job.has_linear_stage else []
    for stage, blend in zip(stages, plan.blends, strict=False):
        stage.refit(plan.crosses, blend)
    result = family.refit(job, stages, plan)
    if job.valid is not None and not stages and not job.target.is_multi_label and (held_out := held_outs[0]):
        scores = result.model.training_scores(held_out.rows.entries)  # the user's rows taught it nothing but settings
        held_outs = [replace(held_out, scores=held_out.scores | {"model": scores})]
    result = replace(result, searched=history, settings={**result.settings, **_settings(job, plan)})
    return [replace(one, held_out=held_out) for one, held_out in zip(result.by_label(), held_outs, strict=True)]


def _settings(job: Job, plan: Plan) -> dict[str, Any]:
    """The options that stand for the plan's linear stage. A linear model has no steps to set."""
    if not job.has_linear_stage:
        return {"blend": dict(JOINT_BLEND)} if job.options.has_plain_l2 else {}
    share = rounded(max(1 - max(blend.vectors for blend in plan.blends), 0))
    settings = {
        "linear_share": share,
        "crosses": [list(names) for names in plan.crosses],
        "blend": plan.blends_as_data(),
    } | ({"epochs": job.options.epochs} if job.options.epochs else {})
    return settings if job.has_vectors else settings | dict.fromkeys(["l2", "learning_rate", "init_stddev"])


def _given_plan(job: Job, family: Family) -> Plan:
    """The plan that the options give, with the family's first hyperparameters where they say nothing."""
    options, labels = job.options, len(job.target.each)
    share = options.linear_share if job.has_vectors or not job.has_linear_stage else 1.0
    blends = blends_from_data(options.blend, labels) if options.blend else [Blend(vectors=1 - (share or 0.0))] * labels
    return Plan(family.first, job.given_crosses or [], blends)


def _is_open(job: Job, plan: Plan) -> bool:
    """Whether the options leave anything for a search to choose."""
    options = job.options
    knows_model = plan.is_linear or (options.l2 is not None and options.epochs and options.learning_rate)
    return not knows_model or (job.has_linear_stage and (not options.blend or job.given_crosses is None))


def _validator(job: Job) -> Validator:
    objective, bias = job.first_objective()
    assert job.valid is not None
    return Validator(job.valid.whole(), objective, bias + objective.offset, job.options.monitor)


class _Search:
    """Trains on the training set, and lets the validation set choose the crosses, the hyperparameters and the blend."""

    def __init__(self, job: Job, family: Family) -> None:
        data, valid = job.split()
        valid = InMemory(valid.at_most(MOST_VALIDATION_ROWS, job.rng()), valid.n_features)
        self._whole, self._job, self._family = job, replace(job, data=data, valid=valid), family
        self._validators = [_validator(one) for one in self._job.label_jobs()]
        self._stages: list[LinearStage] = []

    def run(self, given: Plan) -> tuple[Plan, list[HeldOut | None], Sequence[Logs]]:
        """The plan, each label's validation scores, and the logs of the best trial."""
        job, validators = self._job, self._validators
        blends, without_crosses = self._search_linear_parts(given)
        best = Trial(given.hyperparameters, [{}] * len(validators), [])
        if not given.is_linear:
            best = line_search(self._family, self._family.trials(job, self._stages, validators), self._is_gain)
            if job.given_crosses is None and self._stages[0].part.crosses and self._family.tries_without_crosses:
                best = self._drop_crosses_if_in_the_way(best, without_crosses[0])

        held_outs: list[HeldOut | None] = []
        for label, (validator, one) in enumerate(zip(validators, job.label_jobs(), strict=True)):
            if not validator.rows.weights.any():
                held_outs.append(None)
                continue
            blends[label], scores = self._blend(validator, blends[label], best.parts[label])
            named = {"model": scores} | ({"linear": without_crosses[label]} if self._stages and job.has_vectors else {})
            scaling, rows = one.first_objective()[0].scaling, one.split()[1].whole()
            in_units = {name: scaling.scores(its) for name, its in named.items()}
            held_outs.append(HeldOut.of(one.task, rows, one.data.summary.mean, **in_units))
        crosses = [[level.name for level in cross.levels] for stage in self._stages for cross in stage.part.crosses]
        plan = Plan(best.hyperparameters, crosses, given.blends if job.options.blend else blends)
        return plan, held_outs, best.history

    def _search_linear_parts(self, given: Plan) -> tuple[list[Blend], list[np.ndarray]]:
        """How each label's linear part is best made, and its validation scores without crosses."""
        job, blends, without_crosses = self._job, list(given.blends), []
        for label, one in enumerate(job.label_jobs(by_step=True) if job.has_linear_stage else []):
            is_a_step = job.target.is_funnel and label > 0  # the label is about all steps so far, its stage about one
            validator = self._validators[label]
            own = _validator(one) if is_a_step else validator
            self._stages.append(LinearStage(one, own.rows))
            found, scores = self._stages[-1].search(own, job.given_crosses)
            blends[label] = replace(blends[label], counts=found.counts, trend=found.trend)
            if is_a_step:
                steps = [stage.part.scores(validator.rows.entries) for stage in self._stages]
                scores = validator.linear = funnel_scores(steps)
            without_crosses.append(scores)
        return blends, without_crosses

    def _drop_crosses_if_in_the_way(self, best: Trial, plain_scores: np.ndarray) -> Trial:
        """The better of this trial and one without crosses, which can learn by heart what vectors would generalise."""
        (validator,), (to_beat,), before = self._validators, self._blended(best), self._stages
        linear, validator.linear, self._stages = validator.linear, plain_scores, [before[0].without_crosses()]
        trials = self._family.trials(replace(self._job, checkpoint=None), self._stages, self._validators)
        hyperparameters = replace(best.hyperparameters, epochs=self._family.first.epochs)
        (first,) = trials([hyperparameters])
        if validator.loss(*self._blended(first)) < validator.loss(to_beat):
            is_first = hyperparameters == self._family.first
            rival = line_search(self._family, trials, self._is_gain, first if is_first else None)
            if validator.is_gain(to_beat, *self._blended(rival)):
                return rival
        validator.linear, self._stages = linear, before
        return best

    def _blended(self, trial: Trial) -> list[np.ndarray]:
        """Each label's validation scores, with the trial's parts blended in."""
        fixed = self._job.fixed_weights() | self._family.fixed_weights
        return [one.blend(parts, fixed).scores for one, parts in zip(self._validators, trial.parts, strict=True)]

    def _is_gain(self, old: Trial, new: Trial) -> bool:
        """Whether the new trial is a clear gain for some label, and a clear loss for none."""
        each = list(zip(self._validators, self._blended(old), self._blended(new), strict=True))
        return any(one.is_gain(a, b) for one, a, b in each) and not any(one.is_gain(b, a) for one, a, b in each)

    def _parts_that_gain(self, validator: Validator, parts: Parts) -> tuple[Parts, dict[str, float]]:
        """Backward elimination: the parts that are a clear gain, and the weights that stay at their usual values."""
        given = self._job.fixed_weights()
        fixed = given | (self._family.fixed_weights if parts else {})
        for name in [name for name in parts if name not in given]:
            others = {other: part for other, part in parts.items() if other != name}
            without = given if name == "vectors" else given | fixed
            if not validator.is_gain(validator.blend(others, without).scores, validator.blend(parts, fixed).scores):
                parts, fixed = others, without
        for name, usual in {"intercept": 0.0, "linear": 1.0}.items():
            without = {name: usual} | fixed
            if not validator.is_gain(validator.blend(parts, without).scores, validator.blend(parts, fixed).scores):
                fixed = without
        return parts, fixed

    def _blend(self, validator: Validator, blend: Blend, parts: Parts) -> tuple[Blend, np.ndarray]:
        """One label's blend of the parts and outcome tables that gain, and its out-of-fold validation scores."""
        job, (parts, fixed) = self._job, self._parts_that_gain(validator, parts)

        def fit(search: OutcomeSearch | None, rows: np.ndarray) -> tuple[Blend, np.ndarray]:
            """The blend that these of the validation rows teach, and its scores for all of them."""
            blend_beside = partial(validator.blend, parts, fixed, rows)
            tables, added = dict[Levels, np.ndarray](), np.zeros(len(validator.rows))
            if search:
                tables, added = search.fit(rows, validator.rows, lambda added: blend_beside(added).scores)
            weights, scores = blend_beside(added)
            outcomes = [
                {"of": [level.name for level in key], "weights": one.round(3).tolist()} for key, one in tables.items()
            ]
            if job.time:
                weights["intercept"] += validator.level_correction(scores + added)
            numbers: dict[str, Any] = {"vectors": 0.0} | {name: rounded(weight) for name, weight in weights.items()}
            numbers["intercept"] *= self._whole.valid is None  # a user's rows may have another rate
            return replace(blend, outcomes=outcomes, **numbers), scores + added

        def out_of_fold(search: OutcomeSearch | None) -> np.ndarray:
            """Each half of the rows, scored by a blend of the other, so that no row is flattered by its own label."""
            count = len(validator.rows)
            is_first = (np.arange(count) if job.time else job.rng().permutation(count)) < count / 2
            by_first, by_second = (fit(search, np.flatnonzero(half))[1] for half in (is_first, ~is_first))
            return np.where(is_first, by_second, by_first)

        search, scores = self._outcome_search(), out_of_fold(None)
        if search and validator.is_gain(scores, with_outcomes := out_of_fold(search)):
            scores = with_outcomes
        else:
            search = None
        return fit(search, np.arange(len(validator.rows)))[0], scores

    def _outcome_search(self) -> OutcomeSearch | None:
        """A search for outcome tables, if the model may find its own crosses and has all rows' classes to count."""
        job = self._job
        if job.given_crosses is not None or not job.target.has_classes or not self._stages[0].has_all_rows:
            return None
        (stage,) = self._stages
        crosses = [cross.levels for cross in stage.part.crosses]
        return OutcomeSearch(stage.design, stage.rows, stage.objective.weight_scale, crosses)
