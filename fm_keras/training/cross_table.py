"""The table in which users see a model's crosses."""

from collections.abc import Sequence

import pandas as pd

from fm_keras.training.model import Model


def crosses_of(members: Sequence[Model], owners: Sequence[str]) -> pd.DataFrame:
    """The members' crosses, the most important first. `of` says whose each is, by the classes or labels in `owners`.

    `levels` are the columns as `crosses=` takes them, with their resolutions. An outcome table has no `evidence`.
    """
    rows = []
    for member, owner in zip(members, owners or [""], strict=False):
        names, importances = member.encoder.field_names, member.state.cross_importances
        field_of = {group.name: group.field for group in member.encoder.groups()} if member.description.crosses else {}
        for number, cross in enumerate(member.description.crosses):
            columns = tuple(names[field_of[level.group]] for level in cross.levels)
            levels, kind = tuple(level.name for level in cross.levels), "weights" if cross.precision else "outcomes"
            rows.append((owner, columns, levels, kind, cross.evidence, importances[number] if importances else None))
    frame = pd.DataFrame(rows, columns=["of", "columns", "levels", "kind", "evidence", "importance"])
    frame = frame.astype({"evidence": float, "importance": float}).drop(columns=[] if len(members) > 1 else ["of"])
    return frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
