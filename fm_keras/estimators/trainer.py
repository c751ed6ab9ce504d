"""Automatic training on raw rows: those in memory, and files of any size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fm_keras.core.cores import using_threads
from fm_keras.core.errors import InputError
from fm_keras.core.progress import logger
from fm_keras.data.cache import encode_rows, encode_training_rows
from fm_keras.data.chronology import encode_in_time
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.data.relabelling import against_the_rest, one_label
from fm_keras.features.encoders.base import Encoder
from fm_keras.io.inputs import chunks_of
from fm_keras.model.base import Model
from fm_keras.model.specs import ModelSpec
from fm_keras.targets.target import Target
from fm_keras.tuning.job import Backend, Job
from fm_keras.tuning.options import Options
from fm_keras.tuning.result import Report, Result, as_reported
from fm_keras.tuning.train import train
from fm_keras.updating.update import train_more


def train_on_rows(
    rows: LabelledRows,
    valid: LabelledRows | None,
    start: Encoder | Sequence[Model],
    target: Target,
    *,
    spec: ModelSpec,
    options: Options,
    backend: Backend,
    class_weight: Mapping[int, float] | None = None,
    folder: Path | None = None,
) -> tuple[list[Model], list[Report]]:
    """Train a new model for a fitted encoder, or go on with models. `folder` holds the cache and the checkpoint.

    Returns the model of each label, or of each of more than two classes, and a report for each label.
    """
    target = spec.suited(target)
    if target.names and options.negative_rate != 1:
        raise InputError("negative_rate needs a single label. With several, weigh the rows that were kept.")
    cache = folder and folder / f"worker-{backend.worker}"
    with using_threads(options.threads):
        time = newest = None
        if isinstance(start, Encoder):
            encoder = start
            data, time, newest = encode_in_time(rows, start, target, options.time, class_weight, cache)
        else:
            encoder, new_ids = start[0].encoder.extended(chunks_of(rows.source, keep=True))
            data = encode_training_rows(rows, encoder, target, class_weight, cache)
        held_out = encode_rows(valid, encoder, target, class_weight) if valid else None
        job = Job(spec, encoder, target, data, held_out, options, backend, folder, time, newest)
        if not isinstance(start, Encoder):
            return as_reported(
                train_more(list(_job_of_each_model(job)), start, new_ids, len(target.class_names) > 2), target
            )
        return as_reported(train_each_model(job), target)


def train_each_model(job: Job) -> list[Result]:
    """A result for each label, or for each of more than two classes."""
    if len(job.target.class_names) > 2:
        if job.options.negative_rate != 1:
            raise InputError("negative_rate needs two classes.")
        if not job.options.asks_for_plain_fit:
            job = job.weighed()  # once, so that all classes hold out the same rows
    return [result for one in _job_of_each_model(job) for result in train(one)]


def _job_of_each_model(job: Job) -> Iterator[Job]:
    if len(job.target.class_names) > 2:
        yield from (_one_class(job, position) for position in range(len(job.target.class_names)))
    elif job.target.names and job.spec.labels == "separate":
        yield from (_one_label(job, position) for position in range(len(job.target.names)))
    else:
        yield job


def _one_class(job: Job, position: int) -> Job:
    options, each = job.options, (job.options.blend or {}).get("classes")
    if each is not None:  # the settings of each class, as `chosen_` has them
        if len(each) != len(job.target.class_names):
            raise InputError(f"blend is for {len(each)} classes, but there are {len(job.target.class_names)}.")
        options = replace(options, **{"blend": None} | each[position])
    return replace(
        job,
        target=replace(job.target, classes=None),
        data=against_the_rest(job.data, position),
        valid=against_the_rest(job.valid, position) if job.valid else None,
        options=options,
        checkpoint=job.checkpoint and job.checkpoint / f"class-{position}",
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
