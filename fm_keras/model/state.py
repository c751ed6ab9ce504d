"""What a model remembers of its training, besides its weights and its optimizer."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fm_keras.compat import old_models
from fm_keras.data.extremes import Extremes
from fm_keras.data.summary import Summary
from fm_keras.linear.crosses import Cells
from fm_keras.model.weighting import Weighting
from fm_keras.solvers.gibbs.posterior import PosteriorSamples

MOST_DIGESTS = 10_000
IN_REPORT = ("chosen", "is_tuned", "importances", "cross_importances", "label_ranges", "weighting", "estimator")
OPTIONAL_ARRAYS = ("precisions", "priors")


@dataclass
class TrainingState:
    """What a model keeps of all its training so far. It is saved with the model.

    Attributes:
        counts: How often each feature occurred in all its training data. The prior weighs against all that evidence.
        rows: The number of rows in that data.
        digests: Names of the latest sets of rows that were counted, so that none is counted twice.
        epochs: How many epochs it was trained for. A schedule of the learning rate goes on from here.
        chosen: The hyperparameters of its automatic training, if it had one.
        is_tuned: Whether that training chose its penalty, unlike a plain fit.
        importances: Each field's permutation importance, if its latest training was an automatic one.
        posterior: Its posterior samples, if its latest training was by Gibbs sampling.
        label_ranges: The range of each label, if its training was automatic. A regression stays within their limits.
        weighting: The row weights of its first automatic training.
        precisions: For each label, the posterior precision of each linear weight, if that is known.
        priors: For each label and field, the precision of the weight of a value that is new.
        cells: The weights of its crosses.
        cross_importances: How far each cross moves the scores.
        estimator: The arguments and reports of the estimator that trained it, as plain data.
    """

    counts: np.ndarray
    rows: int = 0
    digests: list[str] = field(default_factory=list)
    epochs: int = 0
    chosen: dict[str, Any] = field(default_factory=dict)
    is_tuned: bool = False
    importances: np.ndarray | None = None
    posterior: PosteriorSamples | None = None
    label_ranges: tuple[Extremes, ...] = ()
    weighting: Weighting = Weighting()
    precisions: np.ndarray | None = None
    priors: np.ndarray | None = None
    cells: Cells | None = None
    cross_importances: Sequence[float] = ()
    estimator: dict[str, Any] | None = None

    @staticmethod
    def untrained(n_features: int) -> TrainingState:
        return TrainingState(np.zeros(n_features, np.int64))

    def count(self, summary: Summary) -> bool:
        """Add these rows to the counts, unless they are in already. Returns whether they were new."""
        if summary.digest() in self.digests:
            return False
        self.counts = self.counts + summary.counts
        self.rows += summary.counted_rows
        ranges = zip(self.label_ranges, summary.each_label, strict=False)
        self.label_ranges = tuple(so_far.merged(label.target_range) for so_far, label in ranges)
        self.digests = [*self.digests[1 - MOST_DIGESTS :], summary.digest()]
        return True

    def renumbered(self, new_ids: np.ndarray, n_features: int) -> TrainingState:
        """A copy for a larger encoder, in which feature i has the id `new_ids[i]`."""
        counts = np.zeros(n_features, np.int64)
        counts[new_ids] = self.counts
        precisions = None
        if self.precisions is not None:
            precisions = np.zeros((len(self.precisions), n_features), np.float32)
            precisions[:, new_ids] = self.precisions
        return replace(self, counts=counts, precisions=precisions, posterior=None)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The state as named arrays, for a file."""
        report = {name: getattr(self, name) for name in IN_REPORT}
        report_text = json.dumps(report, default=lambda numpy_value: numpy_value.tolist())
        return {
            "report": np.frombuffer(report_text.encode(), np.uint8),
            "counts": self.counts,
            "rows": np.array(self.rows),
            "digests": np.frombuffer(" ".join(self.digests).encode(), np.uint8),
            "epochs": np.array(self.epochs),
            **{name: getattr(self, name) for name in OPTIONAL_ARRAYS if getattr(self, name) is not None},
            **(self.cells.to_arrays() if self.cells else {}),
            **(self.posterior.to_arrays() if self.posterior else {}),
        }

    @staticmethod
    def from_arrays(saved: Mapping[str, Any], n_features: int) -> TrainingState:
        """The state in a file's arrays. What an older file lacks keeps its default."""
        saved = old_models.state_arrays(saved)
        counts, report = np.array(saved["counts"], np.int64), json.loads(np.array(saved["report"]).tobytes())
        if counts.shape != (n_features,):
            raise ValueError(f"It has counts for {counts.size} features instead of {n_features}.")
        optional = {name: report[name] for name in IN_REPORT if name in report}
        optional |= {name: np.array(saved[name]) for name in OPTIONAL_ARRAYS if name in list(saved.keys())}
        state = TrainingState(
            counts,
            rows=int(np.array(saved["rows"])),
            digests=np.array(saved["digests"]).tobytes().decode().split(),
            epochs=int(np.array(saved["epochs"])),
            posterior=PosteriorSamples.from_arrays(saved, n_features),
            cells=Cells.from_arrays(saved),
            **optional,
        )
        state.importances = None if state.importances is None else np.array(state.importances, float)
        state.label_ranges = tuple(Extremes(*one) for one in state.label_ranges)
        state.weighting = Weighting(*state.weighting)
        return state
