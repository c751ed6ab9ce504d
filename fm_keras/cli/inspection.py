"""What `inspect` prints: a model's settings, its columns and its crosses."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from fm_keras.cli import common as c
from fm_keras.model.base import Model
from fm_keras.model.importances import crosses_of, mean_importances
from fm_keras.model.joined import Joined, members_of


def print_model(model: Model | Joined, as_json: bool) -> None:
    """Print one JSON object, or some lines and then a table of the columns and one of the crosses."""
    columns, crosses = _columns(model), crosses_of(model)
    c.print_result(_summary(model, as_json) | {"columns": c.records(columns), "crosses": c.records(crosses)}, as_json)
    if as_json:
        return
    print()
    c.print_table(columns)
    if len(crosses):
        crosses["columns"] = crosses.pop("levels").str.join(" × ")
        print()
        c.print_table(crosses.rename(columns={"columns": "cross"}))


def _summary(model: Model | Joined, as_json: bool) -> dict[str, Any]:
    members, target = members_of(model), model.target
    summary = {
        "model": members[0].spec.name,
        "task": target.task,
        "label": target.label,
        "positive": target.positive,
        "classes": list(model.class_names),
        "rows": members[0].state.rows,
        "features": model.encoder.n_features,
        "weights": sum(member.count_params() for member in members),
        "settings": _settings(model, as_json),
    }
    if target.is_multi_label:
        by_label = {one.label: {"task": one.task, "positive": one.positive} for one in target.each}
        summary |= {"task": None, "label": ",".join(target.names), "labels": by_label}
    return summary


def _settings(model: Model | Joined, as_json: bool) -> dict[str, Any] | None:
    """What training chose, by class or label if each has a model. What is too long for a line is only in JSON."""
    if isinstance(model, Joined):
        each = zip(model.class_names or model.target.names, model.members, strict=True)
        return {name: member.state.chosen for name, member in each} if as_json or not model.class_names else None
    chosen = model.state.chosen
    if not as_json:
        chosen = {name: one for name, one in chosen.items() if one is not None and name not in ("crosses", "blend")}
    return chosen or model.arguments | asdict(model.settings.penalty)


def _columns(model: Model | Joined) -> pd.DataFrame:
    """Each column with its role, if it has one, the most important first."""
    encoder, importances = model.encoder, mean_importances(members_of(model))
    has_roles = hasattr(encoder, "describe")
    columns = encoder.describe().reset_index() if has_roles else pd.DataFrame({"column": encoder.field_names})
    if importances is None:
        c.say("This model has no importances. `train` and the estimators record them.")
        return columns
    return columns.assign(importance=importances).sort_values("importance", ascending=False, kind="stable")
