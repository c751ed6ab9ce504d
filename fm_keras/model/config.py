"""The model config: all of a model but its weights. It never changes, and a file builds the model again from it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fm_keras.compat import old_models
from fm_keras.core.errors import InputError, check_number
from fm_keras.core.memory import machine_memory
from fm_keras.core.tasks import TASK_OF_LINK, TASKS, Task
from fm_keras.data.summary import Summary
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.sparse import MatrixEncoder
from fm_keras.linear.crosses import Cross, CrossKeys
from fm_keras.model.specs import ModelSpec, find_spec
from fm_keras.solvers.objective import Objective, Penalty, Scaling
from fm_keras.targets.several_labels import target_from_data
from fm_keras.targets.target import Target

INIT_STDDEV = 0.02  # small enough that a row of 40 entries starts near the mean label
FAR_FROM_ZERO = 1000  # standard deviations; beyond, float32 would start to round a regression's differences away
COPIES_IN_TRAINING = 4  # of a table: itself, its average or Adam's moments, and the best one so far
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Settings:
    """What every builder takes besides its own arguments. `build` documents them."""

    target: Target
    penalty: Penalty
    use_bias: bool = True
    use_linear: bool = True
    init_stddev: float = INIT_STDDEV
    negative_rate: float = 1.0
    seed: int = 0
    seed_was_given: bool = True
    link: str | None = None  # where it is not the task's usual one

    def __post_init__(self) -> None:
        check_number("init_stddev", self.init_stddev, 1e-9)
        check_number("seed", self.seed, 0, whole=True)
        loss = self.link and TASK_OF_LINK[self.link].loss_option
        if loss and (self.target.has_classes or self.target.is_multi_label):
            raise InputError(f"The loss {loss!r} is for a regression, with a model for each label.")
        check_negative_rate(self.negative_rate, self.target)

    @property
    def task(self) -> Task:
        """The task of a model with one label."""
        if self.target.is_multi_label:
            raise InputError(f"This needs a model with one label, not {', '.join(self.target.names)}.")
        return self.tasks[0]

    @property
    def tasks(self) -> list[Task]:
        """The task of each label."""
        return [TASK_OF_LINK[self.link] if self.link else TASKS[one.task] for one in self.target.each]

    @property
    def offset(self) -> float:
        """What down-sampled negatives add to the logit. Training adds it too, so the weights stay true to life."""
        return -math.log(self.negative_rate)

    def check_labels(self, summary: Summary) -> None:
        """Refuse labels that the loss is not defined for."""
        task = self.tasks[0]
        if self.link and (lowest := summary.target_range.lowest) < task.lowest_label:
            raise InputError(
                f"The loss {task.loss_option!r} needs labels of {task.lowest_label:g} or more, unlike {lowest:g}."
            )

    def objective(self, summary: Summary, scaling: Scaling) -> Objective:
        """What training on these rows minimises."""
        return Objective(
            task=self.tasks[0],  # for the compiled solver, which has only one
            penalty=self.penalty,
            use_bias=self.use_bias,
            use_linear=self.use_linear,
            offset=self.offset,
            weight_scale=summary.weight_scale,
            scaling=scaling,
        )

    def first_scaling(self, summary: Summary) -> Scaling:
        """The unit of a new regression: the power of two nearest to the targets' standard deviation."""
        if summary.labels:
            each = [one.first_scaling(label) for one, label in zip(self._by_label(), summary.labels, strict=True)]
            return Scaling(tuple(one.unit for one in each), tuple(one.center for one in each))
        if self.task.link != "linear":
            return Scaling()
        is_far = self.use_bias and abs(summary.mean) > FAR_FROM_ZERO * summary.spread > 0
        varies = summary.spread > 1e-14 * abs(summary.mean)  # by more than rounding
        unit = 2.0 ** round(math.log2(summary.spread)) if varies else 1.0
        return Scaling(unit, center=summary.mean if is_far else 0.0)

    def first_bias(self, summary: Summary, scaling: Scaling) -> Any:
        """The bias with which a model that has learnt nothing predicts the mean: one for each of several labels."""
        if not self.use_bias:
            return 0.0
        if not summary.labels:
            return (self.task.first_score(summary.mean) - scaling.center) / scaling.unit - self.offset
        means = np.array([label.mean for label in summary.labels])
        if self.target.is_funnel:  # each bias is about the rows that got as far as the step before
            means[1:] = means[1:] / np.maximum(means[:-1], 1e-9)
        scores = np.array([task.first_score(mean) for task, mean in zip(self.tasks, means, strict=True)])
        return (scores - scaling.center) / scaling.unit

    def _by_label(self) -> list[Settings]:
        return [replace(self, target=one) for one in self.target.each]


@dataclass(frozen=True, eq=False)
class ModelConfig:
    """All that is needed to build a model."""

    spec: ModelSpec
    encoder: Encoder
    arguments: Mapping[str, Any]  # all of the builder's own
    settings: Settings
    crosses: tuple[Cross, ...] = ()

    @staticmethod
    def of(
        spec: ModelSpec,
        encoder: Encoder,
        arguments: Mapping[str, Any],
        settings: Settings,
        crosses: Sequence[Cross] = (),
    ) -> ModelConfig:
        """A config with the model spec's defaults filled in, and its arguments as plain data, as a file has them."""
        return ModelConfig(spec, encoder, json.loads(_to_json(spec.with_defaults(arguments))), settings, tuple(crosses))

    @property
    def task(self) -> Task:
        return self.settings.task

    @property
    def input_is_matrix(self) -> bool:
        """Whether the Keras model takes a matrix, as `FM(n)` does, rather than entries."""
        encoder = self.encoder
        is_plain_matrix = isinstance(encoder, MatrixEncoder) and encoder.fields is None and not encoder.scaling
        return self.spec.takes_matrix and is_plain_matrix

    @cached_property
    def groups(self) -> list[int] | None:
        """For FFM, the field that each of the encoder's counts as."""
        return self.spec.kernel.groups(self.encoder, self.arguments) if self.spec.kernel else None

    @cached_property
    def cross_keys(self) -> CrossKeys:
        return CrossKeys(self.crosses, self.encoder)

    @cached_property
    def table_shape(self) -> tuple[int, ...]:
        """The shape of the vectors of a model that has a kernel."""
        assert self.spec.kernel is not None
        return (self.encoder.n_features, *self.spec.kernel.vector_shape(self.encoder, self.arguments))

    def with_settings(self, **changes: Any) -> ModelConfig:
        return replace(self, settings=replace(self.settings, **changes))

    def to_config(self) -> dict[str, Any]:
        """The config for Keras. Its parts are JSON text, since Keras would walk a vocabulary token by token."""
        return {
            "format_version": FORMAT_VERSION,
            "model": self.spec.name,
            "arguments": _to_json(self.arguments),
            "settings": _to_json(asdict(self.settings)),
            "encoder": self.encoder.to_json(),
            **({"crosses": _to_json(self.crosses)} if self.crosses else {}),
        }

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> ModelConfig:
        """The model config in what `to_config` gave, in this or an earlier format."""
        check_version(config)
        saved = json.loads(config["settings"])
        target, penalty = target_from_data(saved["target"]), Penalty(**saved["penalty"])
        settings = Settings(**saved | {"target": target, "penalty": penalty})
        arguments = old_models.IMPLIED_ARGUMENTS.get(config["model"], {}) | json.loads(config["arguments"])
        crosses = tuple(map(Cross.from_data, json.loads(config.get("crosses", "[]"))))
        return ModelConfig(
            find_spec(config["model"]), Encoder.from_json(config["encoder"]), arguments, settings, crosses
        )


def check_version(config: Mapping[str, Any]) -> None:
    """Refuse a config of a format that is newer than this package."""
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(f"it has format {config['format_version']}, from a newer fm_keras. Upgrade to open it.")


def check_negative_rate(negative_rate: float, target: Target) -> None:
    """Refuse negative down-sampling for anything but one label of two classes."""
    check_number("negative_rate", negative_rate, 1e-9, 1)
    if negative_rate != 1 and target.is_multi_label:
        raise InputError("negative_rate needs a single label. With several, weigh the rows that were kept.")
    if negative_rate != 1 and len(target.class_names) != 2:
        raise InputError("negative_rate needs the task 'binary', with two classes.")


def as_penalty(l2: float | str | Mapping[str, Any] | Penalty) -> Penalty:
    """A user's `l2` as a checked `Penalty`. One number is for every weight, and a dict or JSON has its arguments."""
    if isinstance(l2, str | Mapping):
        try:
            l2 = Penalty(**(json.loads(l2) if isinstance(l2, str) else l2))
        except (TypeError, ValueError):
            raise InputError(f'l2 must be a number, a Penalty, or JSON such as {{"prior": 10}}, not {l2!r}.') from None
    penalty = l2 if isinstance(l2, Penalty) else Penalty(l2=l2, linear_l2=l2)
    strengths = [penalty.l2, penalty.prior, penalty.linear_l2, penalty.linear_prior]
    for number in [*strengths, *dict(penalty.prior_scales).values()]:
        check_number("l2", number, 0)
    l2, prior, linear_l2, linear_prior = map(float, strengths)
    return Penalty(l2, prior, linear_l2, linear_prior, penalty.prior_scales)


def check_memory(*shape: int, beside: int = 0) -> None:
    """Refuse a table of this shape if it could not be trained here, `beside` that many other weights."""
    needed, memory = 4 * (math.prod(shape) + beside) * COPIES_IN_TRAINING, machine_memory()
    if needed > memory:
        raise InputError(
            f"A table of {' x '.join(f'{size:,}' for size in shape)} weights takes "
            f"{4 * math.prod(shape) / 1e9:.1f} GB, and training about {needed / 1e9:.1f} GB, but this machine has "
            f"{memory / 1e9:.1f} GB of memory. Shrink it with fewer factors, a higher min_count, hash_buckets, "
            "or FFM's field_groups."
        )


def _to_json(data: Any) -> str:
    return json.dumps(data, default=lambda numpy_value: numpy_value.tolist())
