"""Lets `keras.saving.load_model` find this package's classes, whether Keras is imported before it or after."""

import importlib
from types import ModuleType
from typing import Any

import wrapt

LAYERS = (
    "AnovaKernel AttentionalCross BiInteraction BilinearCross BilinearFusion BilinearProducts CompressedInteraction "
    "CrossLayer CrossNetwork Dice EntriesFromIds FieldAttention FieldAwareCrossLayer FieldEmbedding "
    "FieldWeightedCross Funnel HashedPairs HistoryAttention Linear Mixture SqueezeExcitation StreamGate"
).split()
MODULE_OF = {
    **dict.fromkeys(LAYERS, "layers"),
    "HistoryEmbedding": "layers.history",
    "Scale": "layers.scale",
    "Activation": "tensorflow.output",
    "CrossLookup": "tensorflow.cross_lookup",
    "FactorizationModel": "tensorflow.model",
    "OneVsRest": "tensorflow.joined",
    "ByLabel": "tensorflow.joined",
    "LabelLosses": "tensorflow.by_label",
    "OfLabel": "tensorflow.by_label",
    "RowAdagrad": "tensorflow.optimizers",
}


def register_with_keras_when_imported() -> None:
    """Register this package's classes now if Keras is imported already, and otherwise as soon as it is."""
    wrapt.register_post_import_hook(_register_stand_ins, "keras")


def _register_stand_ins(keras: ModuleType) -> None:
    """Register a stand-in for each class. The real ones may be what is importing Keras, so they must wait."""
    for name, module in MODULE_OF.items():
        keras.saving.get_custom_objects().setdefault(f"fm_keras>{name}", _stand_in(name, module))


def _stand_in(name: str, module: str) -> type:
    """A class that imports the real one when Keras loads it from a config. The real one then takes its place."""

    class StandIn:
        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            if module.startswith("tensorflow"):  # a model is built by the name of its builder
                importlib.import_module("fm_keras.models")
            return getattr(importlib.import_module(f"fm_keras.{module}"), name).from_config(config)

    return StandIn
