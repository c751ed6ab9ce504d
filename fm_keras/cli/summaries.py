"""What `train` prints when it is done."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fm_keras.cli.common import print_result
from fm_keras.core.tasks import TASKS
from fm_keras.features.targets import Target
from fm_keras.tuning.job import Result


def print_training(results: Sequence[Result], target: Target, out: Path, as_json: bool) -> None:
    model = results[0].model
    whole = {"model": model.recipe.name, "features": model.encoder.n_features, "out": str(out)}
    labels = [_of_label(result, one, as_json) for result, one in zip(results, target.each, strict=True)]
    if not target.names:
        print_result({"model": whole["model"], **labels[0], **whole}, as_json)
    elif as_json:
        print_result(whole | {"labels": dict(zip(target.names, labels, strict=True))}, as_json)
    else:
        print_result(whole, as_json)
    if as_json:
        return
    for result, one, figures in zip(results, target.each, labels, strict=True):
        if target.names:
            print()
            print_result({"label": one.label, **figures}, as_json)
        for sentence in result.in_words(TASKS[one.task]):
            print(sentence)


def _of_label(result: Result, target: Target, as_json: bool) -> dict[str, Any]:
    settings = result.model.state.chosen if result.update else result.chosen()
    figures = {
        "task": target.task,
        "positive": target.positive,
        "settings": settings if as_json else _as_options(settings),
        "epochs": result.epochs(),
        "best_epoch": result.best_epoch,
        "valid_loss": result.valid_loss,
    }
    reports = {
        "held_out": result.held_out and asdict(result.held_out),
        "new_rows": result.update and result.update.as_data(),
    }
    return figures | reports if as_json else figures


def _as_options(settings: dict[str, Any]) -> str:
    """As they can be given to `train` again."""
    words = []
    for name, value in settings.items():
        if value is not None:
            words += [f"--{name.replace('_', '-')}", _as_text(value)]
    return shlex.join(words)


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    if isinstance(value, list):
        return ",".join(value)
    return f"{value:.5g}" if isinstance(value, float) else str(value)
