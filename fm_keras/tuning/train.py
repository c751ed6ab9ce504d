"""Trains a new model in the way that its options ask for, and lets it keep what reports and more training need."""

from dataclasses import replace

from fm_keras.core.cores import using_threads
from fm_keras.core.errors import InputError
from fm_keras.core.warnings import warn
from fm_keras.model.importances import record_importances
from fm_keras.model.weighting import Weighting
from fm_keras.training.callbacks import WeightAverage
from fm_keras.tuning.fitting import fit_model
from fm_keras.tuning.held_out import HeldOut
from fm_keras.tuning.job import MOST_VALIDATION_ROWS, Job
from fm_keras.tuning.pipeline import train_by_pipeline
from fm_keras.tuning.result import Result
from fm_keras.tuning.sampling import takes_gibbs, train_sampled


def train(job: Job) -> list[Result]:
    """Train a new model, and return a result for each label. The validation set chooses what the options leave open."""
    check_rows(job)
    _check_options_of_model(job)
    options, summary = job.options, job.data.summary
    with using_threads(options.threads):
        if takes_gibbs(job):
            results = [train_sampled(job)]
        elif options.asks_for_plain_fit or not job.backend.has_linear_solver:
            results = _train_as_given(job)
        else:
            results = train_by_pipeline(job := job.with_effective_weights())
        model, state = results[0].model, results[0].model.state
        state.chosen = results[0].chosen() | ({"l2": options.l2} if options.has_plain_l2 else {})
        state.is_tuned = not options.has_plain_l2
        state.label_ranges = tuple(label.target_range for label in summary.each_label)
        state.weighting = Weighting.of(summary, job.task, job.weight_scale)
        record_importances(model, job.data, options.seed)
    return results


def check_rows(job: Job) -> None:
    """Refuse rows that the options cannot be used with."""
    if not all(data.summary.counted_rows for data in (job.data, job.valid) if data is not None):
        raise InputError("There is nothing to train or validate on: every row has weight zero.")
    if job.options.monitor == "auc" and not job.target.has_classes:
        raise InputError("monitor='auc' needs the task 'binary'.")


def _train_as_given(job: Job) -> list[Result]:
    """The results of one run of the optimizer with no search, as libffm makes it. Workers train so too."""
    options = job.options
    if options.epochs is None and job.can_validate:
        data, valid = job.split()
        job = replace(job, data=data, valid=valid)
    model = job.new_model(job.model_config(job.first_penalty()))
    result = fit_model(job, model, options.epochs, [] if options.asks_for_plain_fit else [WeightAverage()])
    if job.valid is not None and not job.target.is_multi_label:
        rows = job.valid.at_most(MOST_VALIDATION_ROWS, job.rng())
        result.held_out = HeldOut.of(job.task, rows, job.data.summary.mean, model=model.training_scores(rows.entries))
    return result.by_label()


def _check_options_of_model(job: Job) -> None:
    """Refuse options that this kind of model cannot honour, before any work."""
    options, name = job.options, job.spec.name
    job.model_config(job.first_penalty()).settings.check_labels(job.data.summary)  # a wrong option, before any work
    if job.given_crosses and not job.backend.has_linear_solver:
        raise InputError("crosses cannot be used with several workers.")
    if not job.spec.kernel and ((options.members or 1) > 1 or options.linear_share not in (None, 0, 1)):
        raise InputError(f"members, and a linear_share between 0 and 1, are for FM and FFM, not for {name}.")
    if not job.spec.kernel and options.solver == "adagrad":
        raise InputError(f"solver is for LR, FM and FFM. {name} trains in TensorFlow.")
    if job.spec.wants_history and not job.encoder.histories():
        warn(f"{name} has no history to attend to. Name one with history= or --history.")
