"""Automatic training on raw rows: those in memory, and files of any size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fm_keras.core.cores import using_threads
from fm_keras.core.errors import InputError
from fm_keras.core.progress import logger
from fm_keras.data.cache import encode_rows, encode_training_rows
from fm_keras.data.chronology import encode_in_time
from fm_keras.data.relabelling import against_the_rest, one_label
from fm_keras.features.base import Encoder
from fm_keras.features.fitting import LabelledRows
from fm_keras.features.targets import Target
from fm_keras.io.inputs import chunks_of
from fm_keras.modeling import defaults
from fm_keras.modeling.recipes import Recipe
from fm_keras.modeling.weighting import Weighting
from fm_keras.training.importances import column_importances
from fm_keras.training.model import Model
from fm_keras.tuning.job import Backend, Job, Result
from fm_keras.tuning.options import Options
from fm_keras.tuning.train import resume, train
from fm_keras.tuning.update import Updater


def train_on_rows(
    rows: LabelledRows,
    valid: LabelledRows | None,
    start: Encoder | Sequence[Model],
    target: Target,
    *,
    recipe: Recipe,
    options: Options,
    backend: Backend,
    class_weight: Mapping[int, float] | None = None,
    folder: Path | None = None,
) -> list[Result]:
    """Train a new model for a fitted encoder, or go on with models. `folder` holds the cache and the checkpoint.

    There is a result for each label, or for each of more than two classes. Labels that share a model all hold it.
    """
    target = recipe.suited(target)
    if target.names and options.negative_rate != 1:
        raise InputError("negative_rate needs a single label. With several, weigh the rows that were kept.")
    cache = folder and folder / f"worker-{backend.worker}"
    with using_threads(options.threads):
        if isinstance(start, Encoder):
            encoder, (data, newest) = start, encode_in_time(rows, start, target, options.time, class_weight, cache)
        else:
            encoder, new_ids = start[0].encoder.extended(chunks_of(rows.source, keep=True))
            data, newest = encode_training_rows(rows, encoder, target, class_weight, cache), None
        held_out = encode_rows(valid, encoder, target, class_weight) if valid else None
        jobs = _job_of_each_model(Job(recipe, encoder, target, data, held_out, options, backend, folder, newest))
        if isinstance(start, Encoder):
            return [result for job in jobs for result in _train_new(job)]
        return _train_more(list(jobs), start, new_ids)


def _train_new(job: Job) -> list[Result]:
    """Train a model, and let it keep what `inspect`, its bounds and more training need."""
    results, summary = train(job), job.data.summary
    model, state = results[0].model, results[0].model.state
    state.chosen, state.is_tuned = results[0].chosen(), not job.options.has_plain_l2
    state.label_ranges = tuple(label.target_range for label in summary.each_label)
    state.weighting = Weighting.of(summary, job.target.has_classes)
    if model.recipe.kernel and state.is_tuned:
        mean_weight = summary.weight_scale * summary.total_weight / summary.counted_rows
        state.evidence = np.float32(mean_weight * job.task.curvature(summary.mean)) * state.counts.astype(np.float32)
    _note_importances(job, model)
    return results


def _train_more(jobs: Sequence[Job], olds: Sequence[Model], new_ids: np.ndarray) -> list[Result]:
    results = resume([Updater(job, old, new_ids) for job, old in zip(jobs, olds, strict=True)], jobs)
    for job, old, result in zip(jobs, olds, results, strict=False):
        if result.model is not old and job.data.summary.rows:
            _note_importances(job, result.model)
    return results


def _note_importances(job: Job, model: Model) -> None:
    model.state.importances = column_importances(model.scorer(), job.data, job.encoder.n_fields, job.options.seed)


def _job_of_each_model(job: Job) -> Iterator[Job]:
    if len(job.target.class_names) > 2:
        yield from (_one_class(job, position) for position in range(len(job.target.class_names)))
    elif job.target.names and job.recipe.labels == "separate":
        yield from (_one_label(job, position) for position in range(len(job.target.names)))
    else:
        yield job


def _one_class(job: Job, position: int) -> Job:
    return replace(
        job,
        target=replace(job.target, classes=None),
        data=against_the_rest(job.data, position),
        valid=against_the_rest(job.valid, position) if job.valid else None,
        effort=min(defaults.FULLY_SEARCHED_CLASSES / len(job.target.class_names), 1),
    )


def _one_label(job: Job, position: int) -> Job:
    logger.info(f"Label {position + 1} of {len(job.target.names)}: {job.target.names[position]}")
    valid = job.valid and one_label(job.valid, position)
    return replace(
        job,
        target=job.target.each[position],
        data=one_label(job.data, position),
        valid=valid if valid and valid.summary.counted_rows else None,
        checkpoint=job.checkpoint and job.checkpoint / f"label-{position}",
    )
