"""Runs the training loop for a job's model, with the callbacks that the job's options ask for."""

import math
from collections.abc import Sequence

import numpy as np

from fm_keras.core.progress import logger
from fm_keras.model.base import Model
from fm_keras.model.config import COPIES_IN_TRAINING
from fm_keras.training.callbacks import EarlyStopping, Progress, RateSchedule
from fm_keras.training.compiled_engine import CompiledEngine
from fm_keras.training.loop import BATCH_SIZE, FEWEST_STEPS_IN_EPOCH, Callback, Position, Schedule
from fm_keras.tuning.job import Job
from fm_keras.tuning.result import Result

LATER_RATE_SHARE = 1 / 3  # later training is not averaged, so it takes shorter steps
EPOCHS_WITHOUT_VALIDATION = 100  # so few rows take that many to get anywhere
MOST_EPOCHS, PATIENCE = 40, 2  # of early stopping
SMALLEST_BATCH, LARGEST_BATCH = 16, 2048  # smaller batches are slow, and larger ones leave too few steps


def fit_model(
    job: Job,
    model: Model,
    epochs: int | None,
    callbacks: Sequence[Callback] = (),
    engine: CompiledEngine | None = None,
    rate_share: float = 1.0,
    trains_linear: bool = True,
) -> Result:
    """Train for exactly `epochs`, or else with early stopping on the job's validation set, and return the result.

    Args:
        engine: What takes the steps, in place of the model's own engine.
        rate_share: What the model's learning rate is multiplied by in this run.
        trains_linear: Whether the optimizer may change the bias and the linear weights.
    """
    options, callbacks, rate = job.options, list(callbacks), model.learning_rate
    announce(job, model)
    if options.learning_rate_schedule != "constant" or rate_share != 1:
        callbacks.append(RateSchedule(lambda epoch: rate_share * options.rate_factor(epoch), model.state.epochs))
    stopper = EarlyStopping(options.validation_loss, PATIENCE)
    if epochs is None and job.valid is not None:
        epochs = MOST_EPOCHS
        callbacks.append(stopper)
    schedule = Schedule(
        epochs=epochs or EPOCHS_WITHOUT_VALIDATION,
        batch_size=options.batch_size or _batch_size(job),
        seed=model.settings.seed,
        shuffle=options.shuffle,
        trains_linear=trains_linear,
    )
    callbacks += [Progress(), *(options.callbacks or ())]
    position = model.learn(
        job.scaled_data,
        schedule,
        valid=job.valid,
        callbacks=callbacks,
        checkpoint=job.checkpoint,
        engine=engine,
    )
    return Result(model, position, stopper.best_epoch or len(position.history), rate)


def without_training(job: Job, model: Model) -> Result:
    """The result of a model whose weights were set, so that no epoch ran."""
    announce(job, model)
    return Result(model, Position(0), 0, model.learning_rate)


def announce(job: Job, model: Model) -> None:
    """Log the model's size, and the memory that its training needs."""
    weights = model.count_params()
    logger.info(
        f"{model.spec.name}: {job.data.summary.rows:,} rows, {job.encoder.n_features:,} features, "
        f"{weights:,} weights ({4 * weights / 1e6:,.1f} MB). "
        f"Training needs up to {1 + 4 * weights * COPIES_IN_TRAINING / 1e9:.1f} GB of memory."
    )


def _batch_size(job: Job) -> int:
    """The power of two that gives an epoch enough steps. The compiled solver steps row by row, whatever it is."""
    size = 2 ** math.floor(math.log2(job.data.summary.rows / FEWEST_STEPS_IN_EPOCH))
    return int(np.clip(size, SMALLEST_BATCH, BATCH_SIZE if job.spec.kernel else LARGEST_BATCH))
