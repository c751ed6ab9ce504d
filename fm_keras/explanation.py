"""Exact contributions of columns, and of pairs of columns, to a score."""

from typing import Any

import numpy as np
import pandas as pd
from keras import ops

from fm_keras.core.entries import Entries
from fm_keras.core.errors import InputError
from fm_keras.layers import CrossLayer, FieldAwareCrossLayer, HashedPairs
from fm_keras.layers.tables import scaled_rows
from fm_keras.models.pairwise import PAIRWISE, facing, interaction, keras_model
from fm_keras.training.feeds import entries_of
from fm_keras.training.network import Network

PAIR_SIGN = " × "
PAIRS_PER_BATCH = 1 << 17


def explain(model: Any, rows: Any, pairs: bool = False) -> pd.DataFrame:
    """Split each row's score into parts that sum to it: to the logit for clicks, and to the prediction otherwise.

    The frame has the column `bias` and one for each of the model's columns. A column's part is
    its own effect plus half of every pair that it is in, which is its Shapley value. With
    `pairs`, it is its own effect alone, and each pair has a column named `a × b`.

    `rows` is any table or file that `predict` takes. It works for LR, Poly2, FM, FFM, BilinearFFM, FwFM and FmFM.
    """
    model = keras_model(model)
    network, names = model.network, model.encoder.field_names
    if not (interaction(network) is None or isinstance(interaction(network), (*PAIRWISE, HashedPairs))):
        raise InputError(
            f"{model.recipe.name} mixes three or more columns at a time, so its score is not a sum over columns and "
            "pairs. Use lr, poly2, fm, ffm, bilinear-ffm, fwfm or fmfm."
        )
    first, second = np.triu_indices(len(names), 1)
    parts = []
    for entries in entries_of(rows, model.encoder):
        step = max(PAIRS_PER_BATCH // max(entries.longest, len(names)) ** 2, 1)
        for some in np.split(np.arange(len(entries)), range(step, len(entries), step)):
            effects = _effects(network, entries.take(some)) * network.unit
            own = np.diagonal(effects, axis1=1, axis2=2)
            parts.append(np.hstack([own, 2 * effects[:, first, second]]) if pairs else effects.sum(axis=2))
    labels = list(names)
    if pairs:
        labels += [f"{names[f]}{PAIR_SIGN}{names[g]}" for f, g in zip(first, second, strict=True)]
    frame = pd.DataFrame(np.concatenate(parts), rows.index if isinstance(rows, pd.DataFrame) else None, labels)
    frame.insert(0, "(bias)" if "bias" in names else "bias", float(network.linear.bias.numpy()[0]) * network.unit)
    return frame


def _effects(network: Network, entries: Entries) -> np.ndarray:
    """`(rows, F, F)`: each field's own effect on the diagonal, and half of each pair's on either side."""
    batch, layer, n_fields = entries.padded(), interaction(network), network.encoder.n_fields
    in_field = np.eye(n_fields)[batch["fields"]]  # (rows, entries, F)
    alone = np.array(scaled_rows(network.linear.kernel, batch)[:, :, 0], np.float64)
    effects = np.zeros((len(entries), n_fields, n_fields))
    if isinstance(layer, HashedPairs):
        by_entry = np.zeros((*alone.shape, alone.shape[1]))
        by_entry[:, *np.triu_indices(alone.shape[1], 1)] = layer.by_pair(batch)
        effects = in_field.transpose(0, 2, 1) @ (by_entry + by_entry.transpose(0, 2, 1)) @ in_field / 2
    elif layer is not None:
        shown = np.asarray(facing(network, batch), np.float64)
        effects = np.einsum("bfgk,bgfk->bfg", shown, shown) / 2
        if isinstance(
            layer, CrossLayer | FieldAwareCrossLayer
        ):  # entries of one field meet each other, but not themselves
            squares = np.asarray(ops.sum(ops.square(scaled_rows(layer.kernel, batch)), axis=-1))
            if isinstance(layer, FieldAwareCrossLayer):
                squares = np.take_along_axis(squares, np.array(layer.fields)[batch["fields"]][:, :, None], 2)[:, :, 0]
            alone -= squares / 2
        else:
            effects *= 1 - np.eye(n_fields)
    return effects + np.einsum("be,bef->bf", alone, in_field)[:, :, None] * np.eye(n_fields)
