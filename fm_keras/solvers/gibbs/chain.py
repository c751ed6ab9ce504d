"""One Markov chain. Each sweep draws the noise, the bias, the priors and then every feature, given all the rest."""

import numpy as np
import scipy.sparse

from fm_keras.core.memory import aligned_zeros
from fm_keras.solvers.gibbs.design import Design
from fm_keras.solvers.gibbs.kernels import STAGED_ROWS, Features, Rows, Scratch, kernels_for, lanes

# The hyperprior, for targets whose standard deviation is about 1: the likely standard deviations of a group's linear
# weights and of its vectors' factors, and how many features those guesses count as.
LINEAR_STDDEV, VECTOR_STDDEV, PSEUDO_COUNT = 0.05, 0.07, 1.0
POLYA_GAMMA_TERMS = 4  # the rest hold under 1% of the variance, unless a score is far from 0


class Chain:
    """A Gibbs sampler. A group's features share a Gaussian prior, whose mean and precision are drawn by factor.

    Args:
        groups: The group of each of the design's features.

    Attributes:
        parameters: A row for each feature: its linear weight, its vector, and zeros.
        noise_precision: The precision of a target with weight 1.
    """

    def __init__(self, design: Design, groups: np.ndarray, k: int, bias: float, rng: np.random.Generator) -> None:
        self.design, self.k = design, k
        self._groups, self._kernels, width = groups.astype(np.int32), kernels_for(k), lanes(k)
        self.parameters = aligned_zeros(design.n_features, width)
        # A row's sum of vectors starts at about 1 in the first factor, and ever smaller in the later ones.
        stddevs = 1 / np.sqrt(np.arange(1, k + 1) * design.squared_row_length)
        self.parameters[:, 1 : k + 1] = rng.normal(0, stddevs, (design.n_features, k))
        self.bias, self.noise_precision = np.full(1, bias), np.ones(1)
        self.prior_means, self.prior_precisions = (aligned_zeros(groups.max() + 1, width) for _ in range(2))
        self._scratch = Scratch(
            first_lane=np.eye(width, dtype=np.float32)[0],
            staged=aligned_zeros(STAGED_ROWS * width),
            precision=aligned_zeros(width * width),
            pull=aligned_zeros(width),
            change=aligned_zeros(width),
        )
        rows, most_ids = len(design.places), design.most_ids
        self._sums = aligned_zeros(design.first_ids[-1], width)
        self._rows = Rows(design.places, self._sums.ravel(), np.zeros(rows, np.float32), np.zeros(rows, np.float32))
        self._id_precisions, self._id_pulls = aligned_zeros(most_ids * width * width), aligned_zeros(most_ids * width)
        seen = np.flatnonzero(design.is_seen)
        shape = (len(self.prior_means), design.n_features)
        self._members = scipy.sparse.csr_array((np.ones(len(seen)), (groups[seen], seen)), shape)

    def state(self) -> list[np.ndarray]:
        """The arrays that hold the present sample, not copied, for a checkpoint to read or to fill."""
        return [self.parameters, self.bias, self.noise_precision, self.prior_means, self.prior_precisions]

    def sweep_numbers(self, targets: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sweep once under Gaussian noise, and return the scores from before. A weight multiplies a precision."""
        scores = self.scores()
        errors = targets - scores
        squares = float((weights * errors * errors).sum(dtype=np.float64))
        self.noise_precision[:] = rng.gamma((len(errors) + 1) / 2) / ((squares + 1e-6 * len(errors) + 0.1) / 2)
        self._draw_given(errors, weights * np.float32(self.noise_precision[0]), rng)
        return scores

    def sweep_classes(self, targets: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sweep once under the log loss, and return the scores from before.

        Given a Polya-Gamma number for each row, the likelihood is Gaussian, so the features are drawn as for a
        regression.

        Paper: Polson, Scott and Windle, "Bayesian Inference for Logistic Models Using Polya-Gamma Latent Variables",
        JASA 2013.
        """
        scores = self.scores()
        precisions = polya_gamma(weights, scores, rng)
        self._draw_given(weights * (targets - 0.5) / precisions - scores, precisions, rng)
        return scores

    def _draw_given(self, errors: np.ndarray, precisions: np.ndarray, rng: np.random.Generator) -> None:
        total = float(precisions.sum(dtype=np.float64))
        shift = rng.normal(float((precisions * errors).sum(dtype=np.float64)) / total, total**-0.5)
        self.bias += shift
        self._draw_priors(rng)
        self.draw_features(
            errors - np.float32(shift), precisions, rng.standard_normal(self.parameters.shape, np.float32)
        )

    def scores(self) -> np.ndarray:
        """The scores of the design's rows. The ids' sums are computed afresh, so that rounding cannot pile up."""
        design, scores = self.design, np.empty(len(self.design.places), np.float32)
        for first, side in zip(design.first_ids, design.sides, strict=False):
            self._kernels.sum_up(side.entries, self.parameters.ravel(), self._scratch, self._sums[first:].ravel())
        self._kernels.score_rows(self._rows, self._scratch, scores)
        return scores + np.float32(self.bias[0])

    def draw_features(self, errors: np.ndarray, precisions: np.ndarray, noise: np.ndarray) -> None:
        """Draw every feature, side after side and in order of number. `errors` are those of the latest `scores`."""
        kernels, rows, scratch = self._kernels, self._rows, self._scratch
        rows.errors[:], rows.roots[:] = errors, np.sqrt(precisions)
        priors = self.prior_means.ravel(), self.prior_precisions.ravel()
        features = Features(self.parameters.ravel(), noise.ravel(), self._groups, *priors)
        for number, side in enumerate(self.design.sides):
            first, stop = self.design.first_ids[number : number + 2]
            if side.rows_of is None:
                kernels.draw_by_row(features, side.features, side.ids_of, rows, self._sums[first:].ravel(), scratch)
                continue
            before, evidence = self._sums[:stop].copy(), (self._id_precisions, self._id_pulls)
            kernels.weigh_ids(rows, number, side.rows_of, scratch, *evidence)
            kernels.draw_by_id(features, side.features, side.ids_of, self._sums[first:].ravel(), *evidence, scratch)
            if number + 1 < len(self.design.sides):
                kernels.move_errors(rows, number, (self._sums[:stop] - before).ravel(), scratch)

    def sample(self) -> np.ndarray:
        """The linear weight and the vector of each of the encoder's features, with its companions folded in.

        A feature that no row has is at the mean of its prior.
        """
        families, is_unseen = self.design.with_companions, ~self.design.is_seen
        self.parameters[is_unseen] = self.prior_means[self._groups[is_unseen]]
        folded = aligned_zeros(len(families.starts) - 1, self.parameters.shape[1])
        self._kernels.sum_up(families, self.parameters.ravel(), self._scratch, folded.ravel())
        return folded[:, : self.k + 1]

    def prior_deviations(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Random deviations from the prior's mean, as new features in the groups of these would have."""
        return rng.normal(0, self.prior_precisions[self._groups[features], : self.k + 1] ** -0.5)

    def usual_linear_precision(self) -> float:
        """The prior precision of a linear weight, as the median over the features."""
        return float(np.median(self.prior_precisions[self._groups, 0]))

    def _draw_priors(self, rng: np.random.Generator) -> None:
        size = self.k + 1
        values = self.parameters[:, :size].astype(np.float64)
        counts, sums, squares = self._members.sum(axis=1)[:, None], self._members @ values, self._members @ values**2
        guesses = np.append(LINEAR_STDDEV, np.full(self.k, VECTOR_STDDEV)) ** 2
        # The mean has a prior too, which counts as one more feature at zero.
        scatter = squares - sums**2 / (counts + 1) + PSEUDO_COUNT * guesses
        precisions = rng.gamma((counts + PSEUDO_COUNT) / 2, 2 / scatter)
        self.prior_precisions[:, :size] = precisions
        self.prior_means[:, :size] = rng.normal(sums / (counts + 1), (precisions * (counts + 1)) ** -0.5)


def polya_gamma(weights: np.ndarray, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of PG(weight, score), an endless sum of gamma numbers: its first terms, and the mean of the others."""
    halves = np.arange(POLYA_GAMMA_TERMS, dtype=np.float32)[:, None] + 0.5
    divisors = np.float32(2 * np.pi**2) * halves**2 + scores**2 / 2
    sizes = np.maximum(np.abs(scores), 1e-3)
    mean_of_others = np.tanh(sizes / 2) / (2 * sizes) - (1 / divisors).sum(axis=0)
    if (weights == 1).all():  # the same, and quicker
        gammas = rng.standard_exponential(divisors.shape, np.float32)
    else:
        gammas = rng.standard_gamma(weights, divisors.shape, np.float32)
    return np.maximum((gammas / divisors).sum(axis=0) + weights * mean_of_others, 1e-20)
