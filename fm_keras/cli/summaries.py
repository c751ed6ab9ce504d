"""What `train` prints when it is done."""

import json
import shlex
from pathlib import Path
from typing import Any

from fm_keras.cli.common import print_result
from fm_keras.estimators.reports import Report
from fm_keras.estimators.trainer import Trained
from fm_keras.targets.target import Target


def print_training(name: str, trained: Trained, out: Path, as_json: bool) -> None:
    """Print the settings and the losses of the model of that name, for each label."""
    target, reports = trained.model.target, trained.reports
    whole = {"model": name, "features": trained.model.encoder.n_features, "out": str(out)}
    labels = [_of_label(report, one, as_json) for report, one in zip(reports, target.each, strict=True)]
    if not target.is_multi_label:
        print_result({"model": whole["model"], **labels[0], **whole}, as_json)
    elif as_json:
        print_result(whole | {"labels": dict(zip(target.names, labels, strict=True))}, as_json)
    else:
        print_result(whole, as_json)
    if as_json:
        return
    for report, one, figures in zip(reports, target.each, labels, strict=True):
        if target.is_multi_label:
            print()
            print_result({"label": one.label, **figures}, as_json)
        for sentence in report.sentences:
            print(sentence)


def _of_label(report: Report, target: Target, as_json: bool) -> dict[str, Any]:
    figures = {
        "task": "classes" if len(target.class_names) > 2 else target.task,
        "positive": target.positive,
        "settings": report.chosen if as_json else _as_options(report.chosen),
        "epochs": report.epochs,
        "best_epoch": report.best_epoch,
        "valid_loss": report.valid_loss,
    }
    losses = {"held_out": report.held_out, "new_rows": report.update and report.update.as_data()}
    return figures | losses if as_json else figures


def _as_options(settings: dict[str, Any]) -> str:
    """The settings as command-line options, which `train` takes to give the same model again."""
    words = []
    for name, value in settings.items():
        if value is not None:
            words += [f"--{name.replace('_', '-')}", _as_text(value)]
    return shlex.join(words)


def _as_text(value: Any) -> str:
    if isinstance(value, dict) or (isinstance(value, list) and not (value and isinstance(value[0], str))):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    if isinstance(value, list):
        return ",".join(value)
    return f"{value:.5g}" if isinstance(value, float) else str(value)
