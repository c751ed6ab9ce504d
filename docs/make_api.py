"""Writes api.md from the docstrings: python docs/make_api.py"""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

import fm_keras as fk
from fm_keras.estimators.base import FMEstimator
from fm_keras.tensorflow.architecture import ARCHITECTURES
from fm_keras.tensorflow.builder import build
from fm_keras.tensorflow.graph import Graph


def public(module: object) -> list[object]:
    members = (value for name, value in vars(module).items() if callable(value) and not name.startswith("_"))
    return list(
        dict.fromkeys(value for value in members if getattr(value, "__module__", "").startswith(module.__name__))
    )


def named(names: str) -> list[object]:
    return [getattr(fk, name) for name in names.split()]


def sections() -> dict[str, list[object]]:
    importlib.import_module("fm_keras.models")
    specs = [one.terms for one in ARCHITECTURES.values() if one.terms.__module__.startswith("fm_keras")]
    specs.sort(key=lambda terms: terms.__module__)
    return {
        "Estimators": [FMEstimator, *named("FMClassifier FMRegressor GBDTLeaves evaluate compare")],
        "Encoders and files": named(
            "process_feat add_history FeatureEncoder SparseEncoder MatrixEncoder Files read_table read_sparse"
        ),
        "Builders": [build, *specs],
        "Models": named(
            "FactorizationModel ByLabel load import_model Penalty RowAdagrad LabelLosses OfLabel "
            "InputError DivergenceError DataWarning"
        ),
        "Your own models": [fk.builder, Graph, *public(fk.layers)],
        "Recall": named("Recommender Retriever fit_positives sample_negatives ranking_metrics embeddings"),
        "Explanations and `fk.plots`": [fk.explain, *public(fk.plots)],
        "`fk.datasets`": public(fk.datasets),
    }


def signature(thing: object) -> str:
    """Names and defaults, without annotations."""
    function = thing.__init__ if inspect.isclass(thing) else thing
    if not getattr(function, "__module__", "").startswith("fm_keras"):
        return ""
    parameters = inspect.signature(function).parameters.values()
    text = str(
        inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "recipe")])
    )
    return text if thing is Graph else text.replace("(graph", "(features")


def markdown(doc: str) -> str:
    doc = re.sub(r"^(Args|Attributes):$", r"\1:\n", doc, flags=re.M)
    doc = re.sub(r"^    (\w+): ", r"- `\1`: ", doc, flags=re.M)
    doc = re.sub(r"^(Shapes|Parameters|Paper):", r"\n\1:", doc, flags=re.M)
    doc = re.sub(r"(^>>> .*)", r"```pycon\n\1\n```", doc, flags=re.M | re.S)
    prose = re.split(r"(```.*?```|`[^`]*`)", re.sub(r"\n{3,}", "\n\n", doc), flags=re.S)
    return "".join(part if part.startswith("`") else re.sub(r"([<*_])", r"\\\1", part) for part in prose)


def entry(thing: object, name: str, level: int) -> str:
    call = "\n".join(textwrap.wrap(name + signature(thing), 110, subsequent_indent="    "))
    text = f"{'#' * level} {name}\n\n```text\n{call}\n```\n\n{markdown(inspect.cleandoc(thing.__doc__))}\n\n"
    for method, member in vars(thing).items() if inspect.isclass(thing) else ():
        member = getattr(member, "__func__", member)
        if inspect.isfunction(member) and member.__doc__ and not method.startswith("_"):
            text += entry(member, f"{name}.{method}", level + 1)
    return text


def reference() -> str:
    text = "# API reference\n\nWritten from the docstrings by `make_api.py`. "
    text += "Every builder also takes the arguments of `build`.\n\n"
    for title, things in sections().items():
        text += f"## {title}\n\n" + "".join(entry(thing, thing.__name__, 3) for thing in things)
    return text.rstrip() + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), "utf-8")
