"""Makes a model's mean prediction the mean label. Penalties and averaging leave it a few percent off."""

import numpy as np

from fm_keras.modeling import defaults
from fm_keras.training.loop import measure
from fm_keras.training.meter import LossMeter
from fm_keras.training.model import Model
from fm_keras.tuning.job import Job, Result


def calibrate(job: Job, result: Result) -> None:
    """A user's validation rows may veto the shift. If they do not, the best epoch is logged with it."""
    model, rows = result.model, job.data.at_most(defaults.CALIBRATION_ROWS, job.rng())
    shift = _shift(job, model, model.training_scores(rows.entries), rows.weights)
    if job.valid is not None and shift:
        loss = measure(lambda entries: model.training_scores(entries) + shift, job.valid, LossMeter(model.task))["loss"]
        if loss > result.best_logs["val_loss"]:
            return
        result.best_logs["val_loss"] = loss
    model.shift_scores(shift)


def _shift(job: Job, model: Model, scores: np.ndarray, weights: np.ndarray) -> float:
    """Workers make none, since each may hold other rows."""
    if not model.settings.use_bias or job.backend.chiefs or not weights.any():
        return 0.0
    return model.task.shift_to_mean(scores, weights, job.data.summary.mean)
