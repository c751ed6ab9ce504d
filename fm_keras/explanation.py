"""Exact contributions of columns, and of pairs of columns, to a score."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fm_keras import backend
from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError
from fm_keras.diagnostics.batches import entries_of
from fm_keras.model.pairwise import Batch, Pairwise

PAIR_SIGN = " × "
PAIRS_PER_BATCH = 1 << 17  # which bounds the memory for a vector of every pair in every row


def explain(model: Any, rows: Any, pairs: bool = False) -> pd.DataFrame:
    """Split each row's score into parts that sum to it. The score is the logit for clicks, and else the prediction.

    A column's part is its own effect plus half of every pair that it is in, which is its Shapley value. A feature cross
    is shared evenly among its columns too.

    Args:
        model: A fitted estimator or a builder's model, which is LR, Poly2, FM, FFM, BilinearFFM, FwFM or FmFM.
        rows: Any table or file that `predict` takes.
        pairs: Whether each pair of columns gets a part of its own, named `a × b`. A column's part is then its own
            effect alone, and a cross joins its pair or has a part of its own.

    Returns:
        A frame with the column `bias`, one for each of the model's columns, and with `pairs` one for each pair.
    """
    explainer = Explainer(model, pairs)
    parts = [part for entries in entries_of(rows, explainer.encoder) for part in explainer.batches(entries)]
    return pd.DataFrame(np.concatenate(parts), rows.index if isinstance(rows, pd.DataFrame) else None, explainer.labels)


class Explainer:
    """Splits the scores of encoded rows into parts, as `explain` does. `labels` names the parts."""

    def __init__(self, model: Any, pairs: bool) -> None:
        model = backend.single_model(model)
        form, names = model.pairwise(), model.encoder.field_names
        if form is None:
            raise InputError(
                f"{model.spec.name} mixes three or more columns at a time, so its score is not a sum over columns "
                "and pairs. Use lr, poly2, fm, ffm, bilinear-ffm, fwfm or fmfm."
            )
        self.encoder, self._form, self._pairs = model.encoder, form, pairs
        cross_fields = [tuple(sorted(one)) for one in model.config.cross_keys.fields] if model.config.crosses else []
        parts = [(field,) for field in range(len(names))]
        if pairs:
            parts = list(dict.fromkeys([*parts, *combinations(range(len(names)), 2), *cross_fields]))
        bias_name = "(bias)" if "bias" in names else "bias"
        self.labels = [bias_name, *(PAIR_SIGN.join(names[field] for field in part) for part in parts)]
        self._cross_terms, self._shares = model.cross_terms, np.zeros((len(cross_fields), len(parts)))
        for shares, fields in zip(self._shares, cross_fields, strict=True):
            shares[parts.index(fields) if pairs else list(fields)] = 1 if pairs else 1 / len(fields)

    def batches(self, entries: Entries) -> Iterator[np.ndarray]:
        """Yield the parts of a few rows at a time, as arrays of shape `(rows, labels)`."""
        form = self._form
        first, second = np.triu_indices(form.n_fields, 1)
        for batch in entries.batches(max(PAIRS_PER_BATCH // max(entries.longest, form.n_fields) ** 2, 1)):
            effects, bias = _effects(form, batch.padded()) * form.unit, np.full((len(batch), 1), form.bias)
            parts = self._cross_terms(batch).T @ self._shares
            if self._pairs:
                own = np.hstack([np.diagonal(effects, axis1=1, axis2=2), 2 * effects[:, first, second]])
            else:
                own = effects.sum(axis=2)
            parts[:, : own.shape[1]] += own
            yield np.hstack([bias, parts])


def _effects(form: Pairwise, batch: Batch) -> np.ndarray:
    """`(rows, F, F)`: each field's own effect on the diagonal, and half of each pair's on either side."""
    rows, width = batch["ids"].shape
    diagonal = np.eye(form.n_fields)
    in_field = diagonal[batch["fields"]]  # (rows, entries, F)
    alone = form.linear(batch["ids"]).astype(np.float64) * batch["values"]
    effects = np.zeros((rows, form.n_fields, form.n_fields))
    if form.own_weights is not None:
        by_entry = np.zeros((rows, width, width))
        first, second = np.triu_indices(width, 1)
        by_entry[:, first, second] = by_entry[:, second, first] = np.asarray(form.own_weights(batch)) / 2
        effects = in_field.transpose(0, 2, 1) @ by_entry @ in_field
    elif form.vectors is not None:
        shown = form.facing(form.field_vectors(batch)).astype(np.float64)
        effects = np.einsum("bfgk,bgfk->bfg", shown, shown) / 2
        if form.sums_fields_first:
            effects *= 1 - diagonal
        else:  # entries of one field meet each other, but not themselves
            alone -= _with_itself(form, batch) / 2
    return effects + np.einsum("be,bef->bf", alone, in_field)[:, :, None] * diagonal


def _with_itself(form: Pairwise, batch: Batch) -> np.ndarray:
    """What each entry's pair with itself would add."""
    squares = np.square(form.entry_vectors(batch)).sum(axis=-1)
    if form.groups is None:
        return squares
    own_group = form.groups[batch["fields"]]
    return np.take_along_axis(squares, own_group[:, :, None], axis=2)[:, :, 0]
