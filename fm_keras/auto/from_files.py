"""Automatic training on raw rows: those in memory, and files of any size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fm_keras.auto.job import Job, Result
from fm_keras.auto.options import Options
from fm_keras.auto.train import resume, train
from fm_keras.data.cache import against_the_rest, encode_rows, encode_training_rows
from fm_keras.features.base import Encoder
from fm_keras.features.fitting import LabelledRows
from fm_keras.features.targets import Target
from fm_keras.models.model import FactorizationModel
from fm_keras.training.team import Team


def train_on_rows(
    rows: LabelledRows,
    valid: LabelledRows | None,
    start: Encoder | Sequence[FactorizationModel],
    target: Target,
    options: Options,
    *,
    class_weight: Mapping[int, float] | None = None,
    folder: Path | None = None,
    team: Team | None = None,
) -> list[Result]:
    """Train a new model for a fitted encoder, or go on with models. `folder` holds the cache and the checkpoint.

    There is one model, or with more than two classes one for each.
    """
    team = team or Team()
    models = [] if isinstance(start, Encoder) else [model.extended(rows.source) for model in start]
    encoder = start if isinstance(start, Encoder) else models[0].encoder
    held_out = encode_rows(valid, encoder, target, class_weight) if valid else None
    data = encode_training_rows(rows, encoder, target, class_weight, folder and folder / f"worker-{team.index}")

    jobs = [Job(encoder, target, data, held_out, options, folder, team)]
    if len(target.class_names) > 2:
        jobs = [
            replace(
                jobs[0],
                target=replace(target, classes=None),
                data=against_the_rest(data, position),
                valid=against_the_rest(held_out, position) if held_out else None,
            )
            for position in range(len(target.class_names))
        ]
    if models:
        return [resume(job, model) for job, model in zip(jobs, models, strict=True)]
    return [train(job) for job in jobs]
