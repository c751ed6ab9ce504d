"""The family of the models that train in TensorFlow, where one trial costs as much as the final fit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from fm_keras.core.entries import Examples, by_label
from fm_keras.core.warnings import warn
from fm_keras.linear.part import LinearPart
from fm_keras.model.base import Model
from fm_keras.training.callbacks import WeightAverage
from fm_keras.tuning.fitting import fit_model, without_training
from fm_keras.tuning.job import Job
from fm_keras.tuning.linear_stage import LinearStage
from fm_keras.tuning.plan import Hyperparameters, Plan
from fm_keras.tuning.result import Result
from fm_keras.tuning.search import Step, Trial
from fm_keras.tuning.validation import Validator

PENALTY_STEP, MOST_TRIALS = 8.0, 4  # so few trials need long steps to cover the range
MOST_SEARCHED_PAIRS = 10**7  # rows times the square of the fields; on more, the usual penalty is good enough
FEWEST_SEARCHED_ROWS, MOST_SEARCHED_ROWS = 1000, 50_000  # fewer cannot tell penalties apart, and more take long


class Networks:
    """The `Family` of deep models. Each holds the linear part, which stays fixed, and is kept in full or not at all."""

    fixed_weights = {"linear": 1.0, "vectors": 1.0}
    steps: Sequence[Step]

    def __init__(self, job: Job) -> None:
        options, rows = job.options, job.data.summary.rows
        rate = options.learning_rate or job.spec.default_rate(job.encoder)
        self.first = Hyperparameters(job.first_penalty(), rate, options.epochs)
        self.steps = [("penalty", PENALTY_STEP)] if options.l2 is None else []
        most_rows = min(MOST_SEARCHED_ROWS, MOST_SEARCHED_PAIRS / job.encoder.n_fields**2)
        self.most_trials = MOST_TRIALS if FEWEST_SEARCHED_ROWS <= rows <= most_rows else 1
        self.tries_without_crosses = self.most_trials > 1

    def trials(
        self, job: Job, stages: Sequence[LinearStage], validators: Sequence[Validator]
    ) -> Callable[[Iterable[Hyperparameters]], Iterable[Trial]]:
        job = replace(job, options=replace(job.options, callbacks=None))  # those are for the final training

        def trial(hyperparameters: Hyperparameters) -> Trial:
            checkpoint = job.checkpoint and job.checkpoint / "held-out"
            result = _fit(replace(job, checkpoint=checkpoint), stages, [one.part for one in stages], hyperparameters)
            model, parts = result.model, []
            for label, validator in enumerate(validators):
                scores = by_label(model.scaling.sums(model.training_scores(validator.rows.entries)))[label]
                parts.append({"vectors": scores - validator.linear})
            return Trial(replace(hyperparameters, epochs=result.best_epoch), parts, result.position.history)

        return lambda candidates: map(trial, candidates)

    def refit(self, job: Job, stages: Sequence[LinearStage], plan: Plan) -> Result:
        parts = [stage.blended(blend) for stage, blend in zip(stages, plan.blends, strict=False)]
        are_linear = [not blend.vectors for blend in plan.blends]
        if plan.is_linear and not (job.options.blend or job.options.linear_share):
            name = job.spec.name
            warn(f"The network of {name} gained nothing on the validation set, so the model is its linear part alone.")
        if plan.is_linear and not job.options.callbacks:
            return without_training(job, _new_model(job, parts, plan.hyperparameters, are_linear))
        result = _fit(job, stages, parts, plan.hyperparameters)
        if any(are_linear):
            result.model.silence_all_but_linear(are_linear)
        return result


def _new_model(
    job: Job, parts: Sequence[LinearPart], hyperparameters: Hyperparameters, are_linear: Sequence[bool] = ()
) -> Model:
    """An untrained model with these linear parts. The labels in `are_linear` get nothing from its network."""
    config = job.model_config(hyperparameters.penalty, crosses=parts[0].crosses if parts else ())
    model = job.new_model(config, hyperparameters.learning_rate)
    if are_linear:
        model.silence_all_but_linear(are_linear)
    if parts:
        job.begin(model).set_linear_parts(parts)
    return model


def _fit(
    job: Job, stages: Sequence[LinearStage], parts: Sequence[LinearPart], hyperparameters: Hyperparameters
) -> Result:
    """Train a new model on top of the linear parts. What their features do not hold of a score is the row's offset."""

    def with_offsets(block: Examples) -> Examples:
        return replace(block, offsets=stages[0].training_scores(block) - parts[0].feature_scores(block.entries))

    data = job.data.mapped(with_offsets) if len(stages) == 1 else job.data
    model, average = _new_model(job, parts, hyperparameters), WeightAverage.for_rows(job.data.summary)
    return fit_model(replace(job, data=data), model, hyperparameters.epochs, [average], trains_linear=not parts)
