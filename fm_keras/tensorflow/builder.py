"""Turns a function from a `Graph` to the terms of a score into a public builder such as `FM`."""

import copy
import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import keras
import pandas as pd

from fm_keras.core.errors import InputError, check_number
from fm_keras.features.encoders.base import Encoder
from fm_keras.features.encoders.frames import Stamp
from fm_keras.features.sparse import MatrixEncoder
from fm_keras.layers.base import Tensor
from fm_keras.model.config import INIT_STDDEV, ModelConfig, Settings, as_penalty
from fm_keras.model.specs import SPECS, Labels, ModelSpec
from fm_keras.solvers.objective import Penalty
from fm_keras.targets.several_labels import SeveralTargets
from fm_keras.targets.target import Target
from fm_keras.tensorflow.architecture import ARCHITECTURES, Architecture, PairForm
from fm_keras.tensorflow.model import FactorizationModel

Terms = Callable[..., list[Tensor]]
Builder = Callable[..., FactorizationModel]


def builder(
    name: str | ModelSpec,
    *,
    optimizer: type[keras.optimizers.Optimizer] = keras.optimizers.Adam,
    learning_rate: Callable[[int], float] | None = None,
    penalty: Penalty | None = None,
    takes_matrix: bool = False,
    wants_history: bool = False,
    labels: Labels = "separate",
    pairwise: PairForm | None = None,
) -> Callable[[Terms], Builder]:
    """Make a decorator that turns a function `terms(graph, ...)` into a builder `Name(features, ...)`.

    The function gets a `Graph`, and returns a list of tensors whose sum is the score. The model then works in the
    estimators, on the command line, in `save` and in `export`. The builder's docstring is the function's, with the
    arguments that all builders share.

    Args:
        name: What the estimators and `--model` call it. LR, FM and FFM give their whole model spec.
        optimizer: The class of its default Keras optimizer.
        learning_rate: A function from the number of fields to its default rate, where the usual one does not suit it.
        penalty: Its default `Penalty`, where the usual one does not suit it.
        takes_matrix: Whether, given a width, the model's input is the matrix itself rather than entries.
        wants_history: Whether automatic training should say so if the table has no history column.
        labels: `shared` if the terms have a column for each of `graph.n_labels`, and `funnel` if each label also needs
            the one before it. Otherwise the estimators train a `separate` model for each label.
        pairwise: Declares that the score is a linear term plus a sum over pairs, so that `explain` and `Retriever`
            work. It is a function from the built network to how its pairs differ from FM's, as in `models/fwfm.py`.

    Returns:
        The decorator, which registers the model under its name and returns its builder.
    """

    def register(terms: Terms) -> Builder:
        _, *own = inspect.signature(terms).parameters.values()
        if isinstance(name, ModelSpec):
            spec = name
        else:
            defaults = {parameter.name: parameter.default for parameter in own}
            spec = ModelSpec(
                name,
                defaults,
                learning_rate=learning_rate,
                penalty=penalty,
                takes_matrix=takes_matrix,
                wants_history=wants_history,
                labels=labels,
            )
        SPECS[spec.name], ARCHITECTURES[spec.name] = spec, Architecture(terms, optimizer, pairwise)

        def build_model(features: Any, *args: Any, **options: Any) -> FactorizationModel:
            if len(args) > len(own):
                raise TypeError(f"{terms.__name__} takes at most {len(own) + 1} positional arguments.")
            positional = {parameter.name: value for parameter, value in zip(own, args, strict=False)}
            return build(spec, features, **positional, **options)

        _, features, *shared, _ = inspect.signature(build).parameters.values()
        signature = inspect.Signature([features, *own, *shared], return_annotation=FactorizationModel)
        vars(build_model)["__signature__"] = signature
        for attribute in ("__name__", "__qualname__", "__module__"):
            setattr(build_model, attribute, getattr(terms, attribute))
        build_model.__doc__ = _with_shared_arguments(inspect.getdoc(terms) or "")
        return build_model

    return register


def build(
    spec: ModelSpec,
    features: Any,
    *,
    task: str | Target = "binary",
    labels: Sequence[str] | Mapping[str, str] | None = None,
    l2: float | Penalty | None = None,
    learning_rate: Any = None,
    use_bias: bool = True,
    use_linear: bool = True,
    init_stddev: float = INIT_STDDEV,
    negative_rate: float = 1.0,
    seed: int | None = None,
    threads: int | None = None,
    **arguments: Any,
) -> FactorizationModel:
    """Build and compile a model of this spec, with the builder's own `arguments`. Every builder calls this.

    Each builder's docstring gets the two sections below. `features` must stay first, and on one line.

    Args:
        features: A frame from `process_feat`, a fitted encoder, or a matrix's width. It has n features in F fields.
        task: `binary` for clicks, or `regression` for ratings and other numbers.
        labels: For MMoE and ESMM, the names of several labels, or a dict from each name to its task.
        l2: The L2 penalty on each weight that a row touches, or a `Penalty`. By default one that suits the fields.
        learning_rate: A number or a Keras schedule. By default a rate that suits the fields.
        use_bias: Whether the bias is learnt.
        use_linear: Whether the linear weights are learnt.
        init_stddev: The standard deviation of the vectors at the start.
        negative_rate: The share of the negatives that the training data kept. Predictions are for the full data.
        seed: Fixes the start and every shuffle, and leaves the global random state alone.
        threads: By default all cores read and predict, and one takes the compiled solver's steps, so that a seed gives
            the same bits. With a number, that many do all of it, and train without locks (Hogwild).

    Returns:
        A compiled `FactorizationModel`, which is a `keras.Model` with the encoder inside.
    """
    encoder, target = _encoder_of(features), _target_of(spec, task, labels)
    if threads is not None:
        check_number("threads", threads, 1, 1024, whole=True)
    rate = spec.default_rate(encoder) if learning_rate is None else learning_rate
    if not callable(rate):
        check_number("learning_rate", rate, 0)
    settings = Settings(
        target=target,
        penalty=spec.default_penalty(encoder, target.task) if l2 is None else as_penalty(l2),
        use_bias=use_bias,
        use_linear=use_linear,
        init_stddev=init_stddev,
        negative_rate=negative_rate,
        seed=random.getrandbits(31) if seed is None else seed,
        seed_was_given=seed is not None,
    )
    return FactorizationModel.for_training(ModelConfig.of(spec, encoder, arguments, settings), rate, threads)


def _with_shared_arguments(docstring: str) -> str:
    """A builder's docstring, with `build`'s arguments around its own and `build`'s result after them."""
    text, _, rest = docstring.partition("\n\nArgs:\n")
    own, _, examples = rest.partition("\n\n")
    features, _, shared = (inspect.getdoc(build) or "").partition("\nArgs:\n")[2].partition("\n")
    arguments = "\n".join(filter(None, ["Args:", features, own, shared]))
    return "\n\n".join([text, arguments, examples]).strip()


def _target_of(spec: ModelSpec, task: str | Target, labels: Sequence[str] | Mapping[str, str] | None) -> Target:
    target = task if isinstance(task, Target) else Target(task)
    if labels is None:
        return target
    if spec.labels == "separate":
        raise InputError(f"{spec.name} has one label. Use MMoE or ESMM, or an estimator, which trains one for each.")
    if isinstance(labels, str) or len(labels) < 2:
        raise InputError(f"labels must name two or more, not {labels!r}.")
    tasks = labels if isinstance(labels, Mapping) else dict.fromkeys(labels, target.task)
    return spec.suited(SeveralTargets(labels=tuple(Target(tasks[name], label=name) for name in labels)))


def _encoder_of(features: Any) -> Encoder:
    if isinstance(features, Integral):
        return MatrixEncoder(int(features))
    if isinstance(features, Encoder):
        if not features.field_names:
            raise InputError("The encoder is not fitted. Call its fit method first.")
        return copy.copy(features)  # so that fitting the caller's again cannot change the model
    encoder = getattr(features.attrs.get(Stamp.KEY), "encoder", None) if isinstance(features, pd.DataFrame) else None
    if encoder is None:
        raise InputError("A builder takes a frame from fk.process_feat, a fitted encoder, or the width of a matrix.")
    if different := set(map(str, features.columns)) ^ set(encoder.column_names):
        raise InputError(
            f"Column {different.pop()!r} was added or dropped after encoding. Choose columns in process_feat."
        )
    return encoder
