"""Makes a model's mean prediction the mean label. Penalties and averaging leave it a few percent off."""

import numpy as np

from fm_keras.core.entries import Examples
from fm_keras.modeling import defaults
from fm_keras.training.loop import measure
from fm_keras.training.meter import LossMeter
from fm_keras.training.model import Model
from fm_keras.tuning.job import Job, Result


def calibrate(job: Job, result: Result) -> None:
    """A user's validation rows may veto the shift. If they do not, the best epoch is logged with it."""
    model = result.model
    shift = _shift(job, model, some_rows(job))
    if job.valid is not None and shift:
        score, moved = model.scorer(), model.settings.offset + shift
        loss = measure(lambda entries: score(entries) + moved, job.valid, LossMeter(model.task))["loss"]
        if loss > result.best_logs["val_loss"]:
            return
        result.best_logs["val_loss"] = loss
    model.shift_scores(shift)


def follow_new_rows(job: Job, model: Model, rows: Examples) -> None:
    """After more training: all the way to a day's mean, but hardly at all to that of a few rows."""
    evidence = job.data.summary.counted_rows * model.task.curvature(job.data.summary.mean)
    model.shift_scores(_shift(job, model, rows) * evidence / (evidence + defaults.EVIDENCE_OF_OLD_MEAN))


def some_rows(job: Job) -> Examples:
    """All training rows, or enough to tell their mean prediction."""
    if job.data.summary.rows <= defaults.CALIBRATION_ROWS:
        return job.data.whole()
    return job.data.sample(defaults.CALIBRATION_ROWS, job.rng())


def _shift(job: Job, model: Model, rows: Examples) -> float:
    """Workers make none, since each may hold other rows."""
    if not model.settings.use_bias or job.backend.chiefs or not rows.weights.any():
        return 0.0
    scores = model.score_entries(rows.entries).astype(np.float64) + model.settings.offset
    return model.task.shift_to_mean(scores, rows.weights, job.data.summary.mean)
