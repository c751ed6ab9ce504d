"""The steps from labelled rows to a trained model. The estimators, `fm-keras train` and `compare` all take them.

They need no scikit-learn, whose import would add half a second to every command.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fm_keras import backend
from fm_keras.core.cores import using_threads
from fm_keras.core.progress import logger
from fm_keras.data.cache import encode_rows
from fm_keras.data.chronology import encode_in_time
from fm_keras.data.dataset import Dataset
from fm_keras.data.labelled_rows import LabelledRows
from fm_keras.diagnostics.training_rows import check_training_rows
from fm_keras.estimators.reports import Report, reports_of
from fm_keras.estimators.subproblems import job_of_each_model, train_each_model
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.inputs import chunks_of
from fm_keras.model.base import Model
from fm_keras.model.config import check_negative_rate
from fm_keras.model.joined import Joined, members_of
from fm_keras.model.specs import ModelSpec
from fm_keras.targets.labels import LabelCounts
from fm_keras.targets.target import Target, warn_of_unsure_negatives
from fm_keras.tuning.job import Backend, Job
from fm_keras.tuning.options import Options
from fm_keras.updating.update import train_more

ClassWeight = Mapping[int, float] | None


class Problem(NamedTuple):
    """What the first pass over some rows has found: their fitted encoder, their target, and each label's counts."""

    rows: LabelledRows
    encoder: Encoder
    target: Target
    counts: list[LabelCounts]


class Trained(NamedTuple):
    """A model, which joins those of several classes or labels, and a report for each label."""

    model: Model | Joined
    reports: list[Report]


def automatic_encoder(options: Options, **arguments: Any) -> TableEncoder:
    """An unfitted encoder with the defaults of automatic training, and with any `arguments` in their place."""
    usual: dict[str, Any] = {
        "dense_transform": "number",
        "combine": True,
        "fine_grained": not options.asks_for_plain_fit,
    }
    return TableEncoder(**usual | arguments)


def rows_for_update(model: Model | Joined, X: Any, *labels: Any, ignored: Collection[str] = ()) -> LabelledRows:
    """New rows for a trained model. `labels` are y, weights and impressions, by default in the model's own columns."""
    encoder, target = model.encoder, model.target
    rows = LabelledRows(X, *labels, usual=target, features=encoder.field_names)
    rows.warn_of_unused_columns([*encoder.field_names, *getattr(encoder, "dropped_", ()), *ignored, *target.columns])
    return rows


@dataclass(frozen=True)
class Trainer:
    """Trains one kind of model with one set of options.

    Attributes:
        folder: Where the cache and the checkpoint are kept, so that a run that was killed can go on.
    """

    spec: ModelSpec
    options: Options
    backend: Backend
    folder: Path | None = None

    def profile(
        self,
        rows: LabelledRows,
        table_encoder: TableEncoder,
        task: str | None,
        positive: Any = None,
        classes: Sequence[Any] | None = None,
        holds_rates: bool = False,
    ) -> Problem:
        """Fit the encoder and infer the target, in one pass over the rows, and return both.

        Args:
            task: `binary`, `classes` or `regression`. By default the labels tell.
            positive: The positive class. By default the labels tell.
            classes: All classes, where these rows may not show them all.
            holds_rates: Whether the labels are rates, or clicks among impressions.
        """
        with using_threads(self.options.threads):
            encoder, counts = rows.profile(table_encoder)
        if holds_rates:
            target = rows.columns.with_positive(positive)
        else:
            counts = counts if classes is None else [counts[0].limited_to(classes)]
            target = rows.columns.each_inferred(counts, task, positive)
            if self.options.negative_rate != 1 and positive is None:
                warn_of_unsure_negatives(target, counts[0])
        _log_labels(target)
        if isinstance(encoder, TableEncoder):
            logger.info(encoder.roles_in_words())
        return Problem(rows, encoder, target, counts)

    def job(self, problem: Problem, valid: LabelledRows | None = None, class_weight: ClassWeight = None) -> Job:
        """The job of a new model, with its rows encoded, and in the order of time if they have one."""
        rows, encoder, target = problem.rows, problem.encoder, self._suited(problem.target)
        with using_threads(self.options.threads):
            data, time, newest = encode_in_time(rows, encoder, target, self.options.time, class_weight, self._cache)
            return self._job(encoder, target, data, valid, class_weight, time=time, newest=newest)

    def fit(self, problem: Problem, valid: LabelledRows | None = None, class_weight: ClassWeight = None) -> Trained:
        """Train a new model, and return it with its reports. The keys of `class_weight` are the classes' positions."""
        job = self.job(problem, valid, class_weight)
        with using_threads(self.options.threads):
            results = train_each_model(job)
        model = backend.joined([result.model for result in results], job.target.class_names)
        return Trained(model, reports_of(model, results))

    def update(
        self,
        model: Model | Joined,
        rows: LabelledRows,
        valid: LabelledRows | None = None,
        class_weight: ClassWeight = None,
    ) -> Trained:
        """Train a copy of a model on new rows. If that comes out worse, the result is the old model."""
        olds, target = [backend.as_arrays(one) for one in members_of(model)], self._suited(model.target)
        _log_labels(target.with_columns(rows.columns))
        with using_threads(self.options.threads):
            encoder, new_ids = model.encoder.extended(chunks_of(rows.source, keep=True))
            data = encode_rows(rows, encoder, target, class_weight, self._cache)
            jobs = list(job_of_each_model(self._job(encoder, target, data, valid, class_weight)))
            results, updates = train_more(jobs, olds, new_ids, model.tasks)
        updated = backend.joined([result.model for result in results], target.class_names)
        return Trained(updated, reports_of(updated, results, updates))

    @property
    def _cache(self) -> Path | None:
        return self.folder and self.folder / f"worker-{self.backend.worker}"

    def _suited(self, target: Target) -> Target:
        check_negative_rate(self.options.negative_rate, target)  # each class's or label's own model would take it
        return self.spec.suited(target)

    def _job(
        self,
        encoder: Encoder,
        target: Target,
        data: Dataset,
        valid: LabelledRows | None,
        class_weight: ClassWeight,
        **in_time: Any,
    ) -> Job:
        check_training_rows(data, encoder, target)
        valid_data = encode_rows(valid, encoder, target, class_weight) if valid else None
        return Job(self.spec, encoder, target, data, valid_data, self.options, self.backend, self.folder, **in_time)


def _log_labels(target: Target) -> None:
    for one in target.each:
        scored = "" if one.positive is None else f", positive class: {one.positive}"
        kind = f"{len(one.class_names)} classes" if len(one.class_names) > 2 else f"{one.task}{scored}"
        logger.info(f"Label: {one.label} ({kind})" if one.label else f"Label: {kind}")
