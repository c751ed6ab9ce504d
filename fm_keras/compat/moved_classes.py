"""Lets pickle find the classes of 0.1.0 and 0.2.0, which it names by the modules that they were in then.

Later pickles hold a saved file instead of these classes, so the tables below grow only if one of them moves again.
"""

import importlib
import sys
from dataclasses import is_dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

# Each module that is gone, with the one that has its classes today.
MOVED_MODULES = {
    "features.codes": "features.encoders.frames",
    "features.coding": "features.encoders.coding",
    "features.columns": "features.encoders.columns",
    "features.combinations": "features.inference.combinations",
    "features.dates": "features.parsing.dates",
    "features.encoder": "preprocessing.feature_encoder",
    "features.history": "features.encoders.history",
    "features.profile": "features.inference.profile",
    "features.several_labels": "targets.several_labels",
    "features.targets": "targets.target",
    "features.timeline": "features.inference.timeline",
    "modeling.description": "model.config",
    "modeling.kernels": "model.kernels",
    "modeling.recipes": "model.specs",
    "modeling.spread": "solvers.gibbs.posterior",
    "modeling.state": "model.state",
    "models.model": "tensorflow.model",
    "models.one_vs_rest": "tensorflow.joined",
    "recall.recommender": "retrieval.recommender",
    "shallow.joined": "model.joined",
    "shallow.model": "model.arrays",
}
# A recommender's inner classes open as plain namespaces, from which `compat/recommenders.py` builds today's.
PLAIN_MODULES = {
    "recall.events",
    "recall.knowledge",
    "recall.learning",
    "recall.roster",
    "recall.towers",
    "solvers.softmax.cases",
}
GONE_PACKAGES = {"modeling", "recall", "shallow"}
RENAMED_CLASSES = {
    "Description": "ModelConfig",
    "Profile": "ColumnProfile",
    "Recipe": "ModelSpec",
    "Spread": "PosteriorSamples",
}
RENAMED_ATTRIBUTES = {
    "ArrayModel": {"description": "config"},
    "Description": {"recipe": "spec"},
    "TrainingState": {"spread": "posterior"},
}


def admit_old_pickles() -> None:
    """Add the finder of the modules that are gone. Nothing is imported until a pickle asks for it."""
    sys.meta_path.append(_GoneModules())


class _GoneModules:
    """A finder and loader of Python's import system."""

    def find_spec(self, full_name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, name = full_name.partition(".")
        if package != "fm_keras" or name not in {*MOVED_MODULES, *PLAIN_MODULES, *GONE_PACKAGES}:
            return None
        return ModuleSpec(full_name, self, is_package=name in GONE_PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _GoneModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Its classes are looked up on demand, so there is nothing to run."""


class _GoneModule(ModuleType):
    def __getattr__(self, class_name: str) -> type:
        module = self.__name__.partition(".")[2]
        if not class_name[0].isupper() or module in GONE_PACKAGES:
            raise AttributeError(class_name)
        if module in PLAIN_MODULES:
            return SimpleNamespace
        home = importlib.import_module(f"fm_keras.{MOVED_MODULES[module]}")
        today = getattr(home, RENAMED_CLASSES.get(class_name, class_name))
        return _upgrading(today, RENAMED_ATTRIBUTES.get(class_name, {}))


def _upgrading(today: type, new_names: dict[str, str]) -> type:
    """A class whose objects turn into today's as they are unpickled.

    Their attributes are renamed, and what the old release had cached is dropped, since today's may be of another form.
    """
    cached = {name for name in dir(today) if isinstance(getattr(today, name, None), cached_property)}
    if not (new_names or (cached and is_dataclass(today))):
        return today

    def set_state(self: Any, state: dict[str, Any]) -> None:
        object.__setattr__(self, "__class__", today)
        vars(self).update({new_names.get(name, name): value for name, value in state.items() if name not in cached})

    return type(today.__name__, (today,), {"__setstate__": set_state})
