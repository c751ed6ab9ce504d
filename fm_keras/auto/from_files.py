"""Automatic training on files of any size."""

from pathlib import Path

from fm_keras.auto.job import Job, Result
from fm_keras.auto.options import Options
from fm_keras.auto.train import resume, train
from fm_keras.data.cache import encode_files
from fm_keras.features.base import Encoder
from fm_keras.features.targets import Target
from fm_keras.io.files import Files
from fm_keras.models.model import FactorizationModel
from fm_keras.training.feeds import ClassWeight
from fm_keras.training.team import Team


def train_on_files(
    files: Files,
    valid: Files | None,
    start: Encoder | FactorizationModel,
    target: Target,
    options: Options,
    class_weight: ClassWeight = None,
    folder: Path | None = None,
    team: Team | None = None,
) -> Result:
    """Train a new model for a fitted encoder, or go on with a model. `folder` holds the cache and the checkpoint."""
    team = team or Team()
    model = start.extended(files) if isinstance(start, FactorizationModel) else None
    encoder = model.encoder if model else start
    held_out = encode_files(valid, encoder, target, class_weight) if valid else None
    data = encode_files(files, encoder, target, class_weight, folder and folder / f"worker-{team.index}")
    job = Job(encoder, target, data, held_out, options, folder, team)
    return resume(job, model) if model else train(job)
