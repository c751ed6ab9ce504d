"""Splits a job into one for each model: one-vs-rest for several classes, and one for each of several labels."""

from collections.abc import Iterator
from dataclasses import replace

from fm_keras.core.errors import InputError
from fm_keras.core.progress import logger
from fm_keras.data.relabelling import against_the_rest, one_label
from fm_keras.tuning.job import Job
from fm_keras.tuning.result import Result
from fm_keras.tuning.train import train


def train_each_model(job: Job) -> list[Result]:
    """Train the job's models, and return a result for each label, or for each of more than two classes."""
    if len(job.target.class_names) > 2 and not job.options.asks_for_plain_fit:
        job = job.with_effective_weights()  # once, so that all classes hold out the same rows
    return [result for one in job_of_each_model(job) for result in train(one)]


def job_of_each_model(job: Job) -> Iterator[Job]:
    """The job of each class or label that has a model of its own, or else the job itself."""
    if len(job.target.class_names) > 2:
        yield from (_one_class(job, position) for position in range(len(job.target.class_names)))
    elif job.target.is_multi_label and job.spec.labels == "separate":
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
