"""The posterior samples of a Bayesian FM, which give its predictive standard deviations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_keras.core.entries import Entries

ROWS_PER_BATCH = 1 << 16  # bounds the memory of all samples' scores


@dataclass(frozen=True)
class PosteriorSamples:
    """A few of the sampled FMs, and the noise that none of them explains. All are before a regression's `Scaling`.

    Attributes:
        samples: Each feature's linear weight and vector, of shape `(samples, features, 1 + k)`.
        biases: The bias of each sample.
    """

    samples: np.ndarray
    biases: np.ndarray
    noise_variance: float

    def stddev(self, entries: Entries) -> np.ndarray:
        """For each row, the standard deviation of a new target around its prediction."""
        variances = [self._scores(batch).var(axis=0, ddof=1) for batch in entries.batches(ROWS_PER_BATCH)]
        return np.sqrt(np.concatenate(variances) + self.noise_variance)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"samples": self.samples, "sample_biases": self.biases, "noise_variance": np.array(self.noise_variance)}

    @staticmethod
    def from_arrays(saved: Mapping[str, Any], n_features: int) -> PosteriorSamples | None:
        if "samples" not in list(saved.keys()):
            return None
        samples, biases = np.array(saved["samples"]), np.array(saved["sample_biases"])
        if samples.shape[:2] != (len(biases), n_features):
            raise ValueError(f"Its samples have the shape {samples.shape}, for {n_features} features.")
        return PosteriorSamples(samples, biases, float(np.array(saved["noise_variance"])))

    def _scores(self, entries: Entries) -> np.ndarray:
        """Each sample's score for each row, of shape `(samples, rows)`."""
        used, ids = np.unique(entries.ids, return_inverse=True)
        x = entries.with_ids(ids).to_matrix(len(used))
        squares = Entries(entries.indptr, entries.fields, ids, entries.all_values() ** 2).to_matrix(len(used))
        scores = []
        for sample, bias in zip(self.samples, self.biases, strict=True):
            linear, vectors = sample[used, 0].astype(np.float64), sample[used, 1:].astype(np.float64)
            pairs = (((x @ vectors) ** 2).sum(axis=1) - squares @ (vectors**2).sum(axis=1)) / 2
            scores.append(bias + x @ linear + pairs)
        return np.array(scores)
