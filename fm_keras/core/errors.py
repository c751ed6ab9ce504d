"""The two errors that fm_keras raises on purpose, and the checks that many modules share."""

import importlib
import math
from numbers import Integral, Real
from types import ModuleType
from typing import cast


class InputError(ValueError):
    """The data, a file or an option is wrong. The message says where, and how to fix it."""


class DivergenceError(ArithmeticError):
    """Training produced weights or a loss that are not finite."""


def require(module: str, extra: str) -> ModuleType:
    """An optional dependency's module. If it is missing, the error names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.split('.')[0]}, from the '{extra}' extra. "
            f'In the fm_keras folder, run: pip install ".[{extra}]"'
        ) from error


def check_number(name: str, value: object, low: float, high: float = math.inf, whole: bool = False) -> None:
    """Refuse a setting that is not a finite number from `low` to `high`."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= cast(float, value) <= high and math.isfinite(cast(float, value))):
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be a {'whole ' * whole}number {limits}, not {value!r}.")
