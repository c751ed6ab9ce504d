"""How much each column and each cross matters to a model, whatever its kind."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fm_keras.core.entries import Entries
from fm_keras.data.dataset import Dataset
from fm_keras.model.base import Model, Scorer
from fm_keras.model.joined import Joined, members_of

ENTRIES_TO_SCORE = 1_000_000  # for all columns together, so that this adds little to a training
FEWEST_ROWS, MOST_ROWS = 8, 2000


def record_importances(model: Model, data: Dataset, seed: int) -> None:
    """Let the model keep how much each of its fields and crosses matters on these rows."""
    model.state.importances = permutation_importances(model.scorer(), data, model.encoder.n_fields, seed)
    terms = model.cross_terms(data.sample(MOST_ROWS, np.random.default_rng(seed)).entries)
    model.state.cross_importances = terms.std(axis=1, dtype=np.float64).tolist()


def permutation_importances(score: Scorer, data: Dataset, n_fields: int, seed: int) -> np.ndarray:
    """Each field's permutation importance: how far the scores move when it is shuffled, as shares that sum to 1."""
    row_length = max(data.summary.entries / data.summary.rows, 1)
    size = int(np.clip(ENTRIES_TO_SCORE / (n_fields * row_length), FEWEST_ROWS, MOST_ROWS))
    sample = data.sample(size, np.random.default_rng(seed))
    rows = sample.entries
    others = rows.take(np.roll(np.arange(len(rows)), 1))
    scores = score(rows)
    moves = np.zeros((n_fields, scores[0].size))  # for each label
    for field in np.unique(rows.fields):
        mixed = Entries.join([rows.where(rows.fields != field), others.where(others.fields == field)])
        moves[field] = sample.weights @ np.abs(score(mixed) - scores)
    totals = moves.sum(axis=0)
    return (moves / np.where(totals, totals, 1)).mean(axis=1)


def mean_importances(members: Sequence[Model]) -> np.ndarray | None:
    """Each field's importance, averaged over the models. None unless all have recorded theirs."""
    each = [member.state.importances for member in members if member.state.importances is not None]
    return np.mean(each, axis=0) if len(each) == len(members) else None


def crosses_of(model: Model | Joined) -> pd.DataFrame:
    """A frame of the model's crosses, the most important first. With several models, `of` names the class or label.

    `levels` are the columns as `crosses=` takes them, with their resolutions. An outcome table has no `evidence`.
    """
    members, rows = members_of(model), []
    for member, owner in zip(members, model.target.names or model.class_names or [""], strict=False):
        names, importances = member.encoder.field_names, member.state.cross_importances
        field_of = {group.name: group.field for group in member.encoder.groups()} if member.config.crosses else {}
        for number, cross in enumerate(member.config.crosses):
            columns = tuple(names[field_of[level.group]] for level in cross.levels)
            levels, kind = tuple(level.name for level in cross.levels), "weights" if cross.precision else "outcomes"
            rows.append((owner, columns, levels, kind, cross.evidence, importances[number] if importances else None))
    frame = pd.DataFrame(rows, columns=["of", "columns", "levels", "kind", "evidence", "importance"])
    frame = frame.astype({"evidence": float, "importance": float}).drop(columns=[] if len(members) > 1 else ["of"])
    return frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
