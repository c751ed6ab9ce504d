"""Factorization machines for Keras 3: a raw table goes in, one servable model comes out.

Names are imported on first use, so that `import fm_keras` and `fm-keras --help` do not load TensorFlow.
"""

import importlib
import sys
from typing import Any

__version__ = "0.1.0"

_NAMES = {
    "comparison": "compare",
    "core.errors": "DivergenceError InputError",
    "core.notices": "DataWarning",
    "estimators": "FMClassifier FMRegressor GBDTLeaves",
    "explanation": "explain",
    "features.encoder": "FeatureEncoder process_feat",
    "features.sparse": "MatrixEncoder SparseEncoder",
    "io.files": "Files read_sparse read_table",
    "models.builder": "builder",
    "models.importing": "import_model",
    "models.model": "FactorizationModel",
    "models.saving": "load",
    "recall.evaluation": "ranking_metrics",
    "recall.positives": "fit_positives sample_negatives",
    "recall.retriever": "Retriever",
    "recall.vectors": "embeddings",
    "solvers.objective": "Penalty",
    "training.optimizers": "RowAdagrad",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
_SUBMODULES = ("datasets", "layers", "models", "plots")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES or (name[0].isupper() and hasattr(__getattr__("models"), name)):  # the builders
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'models')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES, *(name for name in dir(__getattr__("models")) if name[0].isupper())])


if "keras" in sys.modules:  # then it costs little to let `keras.saving.load_model` know the models
    __getattr__("models")
