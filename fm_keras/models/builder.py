"""Turns a recipe into a public builder such as `FM`, and supplies the defaults that all share."""

import copy
import inspect
import random
from collections.abc import Callable
from dataclasses import astuple
from numbers import Integral
from typing import Any

import keras
import pandas as pd

from fm_keras.core.errors import InputError, check_number
from fm_keras.features.base import Encoder
from fm_keras.features.codes import Stamp
from fm_keras.features.sparse import MatrixEncoder
from fm_keras.features.targets import Target
from fm_keras.layers.base import Tensor
from fm_keras.models.model import FactorizationModel
from fm_keras.models.recipe import RECIPES, Recipe
from fm_keras.solvers.objective import Penalty
from fm_keras.training.network import Settings

Builder = Callable[..., FactorizationModel]
INIT_STDDEV = 0.02
DEEP_PENALTY = Penalty(l2=2e-3, prior=30, linear_prior=5)  # batch normalisation undoes a weak one


def builder(
    name: str,
    *,
    optimizer: type[keras.optimizers.Optimizer] = keras.optimizers.Adam,
    learning_rate: Callable[[int], float] | None = None,
    penalty: Penalty | None = None,
    takes_matrix: bool = False,
) -> Callable[[Callable[..., list[Tensor]]], Builder]:
    """Register `terms(graph, ...)` under a model name, and return the builder `Name(features, ...)`.

    The model then works in the estimators, on the command line, in `save` and in `export`.

    Args:
        name: What the estimators and `--model` call it.
        optimizer: Its default optimizer.
        learning_rate: Its default rate for a number of fields, where the usual one does not suit it.
        penalty: Its default L2, likewise.
        takes_matrix: Given a width, the model's input is the matrix itself rather than entries.
    """

    def register(terms: Callable[..., list[Tensor]]) -> Builder:
        recipe = RECIPES[name] = Recipe(name, terms, optimizer, learning_rate, penalty, takes_matrix)
        own = list(inspect.signature(terms).parameters.values())[1:]

        def build_model(features: Any, *args: Any, **options: Any) -> FactorizationModel:
            return build(
                recipe, features, **dict(zip(list(recipe.defaults)[: len(args)], args, strict=True)), **options
            )

        _, features, *shared, _ = inspect.signature(build).parameters.values()
        signature = inspect.Signature([features, *own, *shared], return_annotation=FactorizationModel)
        vars(build_model)["__signature__"] = signature
        for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(build_model, attribute, getattr(terms, attribute))
        return build_model

    return register


def build(
    recipe: Recipe,
    features: Any,
    *,
    task: str | Target = "binary",
    l2: float | Penalty | None = None,
    learning_rate: Any = None,
    use_bias: bool = True,
    use_linear: bool = True,
    init_stddev: float = INIT_STDDEV,
    negative_rate: float = 1.0,
    seed: int | None = None,
    threads: int = 1,
    **arguments: Any,
) -> FactorizationModel:
    """A compiled model. These arguments are the same for every builder.

    Args:
        features: A frame from `process_feat`, a fitted encoder, or the width of a matrix.
        task: `binary` for clicks, or `regression` for ratings and other numbers.
        l2: The penalty on each weight that a row touches. By default a `Penalty` that suits the fields.
        learning_rate: A number or a Keras schedule.
        use_bias: Learn the bias.
        use_linear: Learn the linear weights.
        init_stddev: The spread of the vectors at the start.
        negative_rate: The share of the negatives that the training data kept. Predictions are for the full data.
        seed: Fixes the start and every shuffle, and leaves the global random state alone.
        threads: For the compiled solver. One gives the same bits in every run.
    """
    encoder, target = _encoder_of(features), task if isinstance(task, Target) else Target(task)
    check_number("init_stddev", init_stddev, 1e-9)
    check_number("negative_rate", negative_rate, 1e-9, 1)
    check_number("threads", threads, 1, 1024, whole=True)
    if negative_rate != 1 and not target.logistic:
        raise InputError("negative_rate needs the task 'binary'.")
    if seed is not None:
        check_number("seed", seed, 0, whole=True)
    used_seed = random.getrandbits(31) if seed is None else int(seed)
    penalty = default_penalty(recipe, encoder, target) if l2 is None else as_penalty(l2)
    settings = Settings(target, penalty, use_bias, use_linear, init_stddev, negative_rate, used_seed, seed is not None)

    model = FactorizationModel.assemble(recipe, encoder, with_defaults(recipe, arguments), settings)
    model.threads = threads
    rate = default_rate(recipe, encoder) if learning_rate is None else learning_rate
    if not callable(rate):
        check_number("learning_rate", rate, 0)
    model.compile_default(rate if callable(rate) else float(rate))
    return model


def with_defaults(recipe: Recipe, arguments: dict[str, Any]) -> dict[str, Any]:
    """All of a recipe's own arguments, so that a saved model does not depend on later defaults."""
    defaults = recipe.defaults
    if unknown := [name for name in arguments if name not in defaults]:
        raise InputError(
            f"The model {recipe.name!r} has no option {unknown[0]!r}. Its own are: {', '.join(defaults) or 'none'}"
        )
    return defaults | arguments


def as_penalty(l2: float | Penalty) -> Penalty:
    penalty = l2 if isinstance(l2, Penalty) else Penalty(l2=l2, linear_l2=l2)
    for number in astuple(penalty):
        check_number("l2", number, 0)
    return Penalty(*map(float, astuple(penalty)))


def default_rate(recipe: Recipe, encoder: Encoder) -> float:
    """Every entry of a row takes a step, so with per-row updates more fields call for shorter ones."""
    if recipe.learning_rate is not None:
        return recipe.learning_rate(_row_length(encoder))
    logs = sum(column.role == "log" for column in getattr(encoder, "columns_", ()))
    # The sum of x^2, with a logarithm taken to be about 3. Logarithms share their sign, so their steps also add up.
    energy = _row_length(encoder) + logs * (7 + logs)
    return min(0.8 / energy, 0.2) if recipe.is_compiled else min(0.1 / _row_length(encoder), 0.01)


def default_penalty(recipe: Recipe, encoder: Encoder, target: Target) -> Penalty:
    """The more pairs a row has, the less each may weigh."""
    if recipe.penalty is not None:
        return recipe.penalty
    length = _row_length(encoder)
    prior = length / 4 if recipe.name == "ffm" else length if recipe.is_compiled else 3
    return Penalty(l2=2e-3 if target.logistic else 0.03, prior=prior, linear_prior=max(length / 2, 1))


def _row_length(encoder: Encoder) -> int:
    """Entries in a row, roughly. A wide matrix does not tell, and is taken to be sparse."""
    return 10 if encoder.n_fields == 1 and isinstance(encoder, MatrixEncoder) else encoder.n_fields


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
    if different := set(map(str, features.columns)) ^ set(encoder.field_names):
        raise InputError(
            f"Column {different.pop()!r} was added or dropped after encoding. Choose columns in process_feat."
        )
    return encoder
