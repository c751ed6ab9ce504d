"""The two things that can be asked for: a new model, or more training for an old one."""

from dataclasses import replace

from fm_keras.auto.job import Job, Result
from fm_keras.auto.shallow import Shallow
from fm_keras.core.entries import Examples
from fm_keras.core.errors import InputError
from fm_keras.models.builder import as_penalty, default_penalty, with_defaults
from fm_keras.models.model import FactorizationModel

LADDER_ROWS = 50_000  # up to this, a TensorFlow model is trained with several penalties
LADDER_PAIRS = 10**7  # and up to this many rows times the square of the fields
LADDER_STEP = 8.0


def train(job: Job) -> Result:
    """Train a new model. What the options give is obeyed exactly; the rest is chosen on held-out rows."""
    options = job.options
    if not job.data.summary.moments[0] or (job.valid and not job.valid.summary.moments[0]):
        raise InputError("There is nothing to train or validate on: every row has weight zero.")
    with_defaults(job.recipe, job.arguments())  # refuses an unknown option before any work
    options.criterion(job.target.logistic)
    if options.l2 is not None and options.epochs is not None:
        model = job.build(job.arguments(), options.l2, options.learning_rate)
        job.announce(model)
        return job.fit(model, options.epochs)
    if job.recipe.is_compiled:
        return Shallow(job).train()
    return _train_deep(job)


def resume(job: Job, model: FactorizationModel) -> Result:
    """Go on from a model's weights and optimizer state: for `epochs`, else by early stopping on `valid`, else once."""
    options = job.options
    model.threads, model.team = options.threads, job.team
    if options.l2 is not None:
        model.settings.penalty = as_penalty(options.l2)
        model.network.traced.clear()
    if options.learning_rate is not None:
        model.optimizer.learning_rate = options.learning_rate
    job.announce(model)
    return job.fit(model, options.epochs or (None if job.valid else 1))


def _train_deep(job: Job) -> Result:
    options = job.options
    penalty = default_penalty(job.recipe, job.encoder, job.target) if options.l2 is None else as_penalty(options.l2)
    searches = options.l2 is None and job.can_validate and not job.team.has_strategy
    if searches and penalty.regularises_vectors:
        penalty = replace(penalty, linear_prior=Shallow(job).linear_prior())

    def attempt(factor: float, trial: Job) -> tuple[float, Result]:
        scaled = penalty.scaled(factor)
        model = job.build(job.arguments(), scaled, options.learning_rate)
        job.announce(model)
        result = trial.fit(model, options.epochs)
        if trial.valid is None:
            return 0.0, result
        rows = Examples.stack(list(trial.valid.blocks()))
        scores = model.score_entries(rows.entries) + model.network.offset
        return options.criterion(job.target.logistic)(rows.targets, scores, rows.weights), result

    rows = job.data.summary.rows
    if not searches or not 1000 <= rows <= min(LADDER_ROWS, LADDER_PAIRS / job.encoder.n_fields**2):
        return attempt(1, job)[1]
    data, valid = (job.data, job.valid) if job.valid else job.data.split(options.held_out_share(rows), job.rng())
    trial = replace(job, data=data, valid=valid, checkpoint=None)
    factor, (value, best) = 1.0, attempt(1, trial)
    for step in (LADDER_STEP, 1 / LADDER_STEP):
        for _ in range(3 if factor == 1 else 0):
            next_value, result = attempt(factor * step, trial)
            if not next_value < value:
                break
            factor, value, best = factor * step, next_value, result
    if job.valid:
        return best
    # The held-out rows have done their job. Train on them too.
    model = job.build(job.arguments(), best.model.settings.penalty, options.learning_rate)
    final = job.fit(model, best.best_epoch, averages=options.epochs is None)
    for epoch, held_out in zip(final.epochs, best.epochs, strict=False):
        epoch["valid_loss"] = held_out["valid_loss"]
    return final
