"""The engine that fits LR and FM by Gibbs sampling. Its result is the posterior mean, cut to one ordinary model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fm_keras.core.blas import one_blas_thread
from fm_keras.core.cores import in_parallel
from fm_keras.core.entries import Entries, Examples
from fm_keras.solvers.gibbs.average import Average
from fm_keras.solvers.gibbs.chain import Chain
from fm_keras.solvers.gibbs.design import Design
from fm_keras.solvers.gibbs.posterior import PosteriorSamples
from fm_keras.solvers.objective import Objective
from fm_keras.solvers.solver import Solver
from fm_keras.solvers.weights import NEGLIGIBLE_STDDEV, Weights, spare_rows

CHAINS, SWEEPS_IN_EPOCH, LEAST_BURN_IN = 2, 10, 20
KEPT_SAMPLES = 24  # for `return_std`; they give the model's own share of the variance to within a third
SQUARED_SLOPES_PER_ROW = 4.0  # what a row adds to AdaGrad's accumulators in a usual training


@dataclass(frozen=True)
class Sampling:
    """The hyperparameters of Gibbs sampling.

    Attributes:
        k: The length of the vectors in each sample.
        factors: The length of the vectors in the result.
        epochs: How many will be run. Each is `SWEEPS_IN_EPOCH` sweeps of every chain.
    """

    k: int
    factors: int
    epochs: int
    seed: int

    @property
    def sweeps(self) -> int:
        return self.epochs * SWEEPS_IN_EPOCH

    @property
    def burn_in(self) -> int:
        """The number of first sweeps that are discarded, since they still depend on the start."""
        return min(max(self.sweeps // 8, LEAST_BURN_IN), self.sweeps // 2)


class GibbsEngine:
    """Runs a few Markov chains, each on a core. It takes all of its design's rows in each call of `train`.

    Args:
        rows: The rows from which the design was made.
        groups: Which prior each of the design's features has.
        counts: How often each of the encoder's features occurs.
        bias: The bias to start from.
        strangers: The features that stand for rare or unknown values. Their kept samples also vary as the prior does.
    """

    learning_rate = 0.0  # it has none

    def __init__(
        self,
        design: Design,
        objective: Objective,
        sampling: Sampling,
        *,
        rows: Examples,
        groups: np.ndarray,
        counts: np.ndarray,
        bias: float,
        strangers: Sequence[int] = (),
    ) -> None:
        self.rows_per_call, self.steps = len(design.places), 0
        self._objective, self._sampling, self._counts = objective, sampling, counts
        self._rows = rows
        self._strangers = np.union1d(np.flatnonzero(counts == 0), strangers).astype(int)
        rngs = [np.random.default_rng([sampling.seed, number]) for number in range(CHAINS)]
        self._chains = [Chain(design, groups, sampling.k, bias + objective.offset, rng) for rng in rngs]
        self._averages = [Average(counts, sampling.factors, sampling.k) for _ in rngs]

        # For a regression's standard deviations, a few posterior samples are kept whole.
        count = 0 if objective.task.predicts_classes else KEPT_SAMPLES // CHAINS
        self._kept_sweeps = np.unique(np.linspace(sampling.sweeps - 1, sampling.burn_in, count, dtype=int)).tolist()
        shape = (CHAINS, len(self._kept_sweeps))
        self._samples = np.zeros((*shape, len(counts), 1 + sampling.k), np.float16)
        self._biases, self._noise_variances = np.zeros(shape), np.zeros(shape)

    def train(self, block: Examples, rows: np.ndarray, batch_size: int) -> np.ndarray:
        objective, scaling = self._objective, self._objective.scaling
        targets = ((block.targets - scaling.center) / scaling.unit).astype(np.float32)
        # For two classes a weight counts as repeats. For numbers it says how precise a target is beside the others.
        weights = block.weights * np.float32(objective.weight_scale)
        if not objective.task.predicts_classes:
            weights = weights / weights.mean()

        def run_chain(number: int) -> np.ndarray:
            chain = self._chains[number]
            sweep_once = chain.sweep_classes if objective.task.predicts_classes else chain.sweep_numbers
            for sweep in range(self.steps, self.steps + SWEEPS_IN_EPOCH):
                rng = np.random.default_rng([self._sampling.seed, number, sweep + 1])
                scores = sweep_once(targets, weights, rng)
                if sweep >= self._sampling.burn_in:
                    self._keep(number, sweep, rng)
            return scores

        with one_blas_thread():
            scores = in_parallel(run_chain, range(len(self._chains)))
        self.steps += SWEEPS_IN_EPOCH
        return scaling.scores(np.mean(scores, axis=0))[rows]

    def scores(self, entries: Entries) -> np.ndarray:
        return self._objective.scaling.scores(
            Solver(self.result()).scores(entries) + np.float32(self._objective.offset)
        )

    def set_counts(self, counts: np.ndarray) -> None:
        """Do nothing: the priors are drawn, so they need no counts."""

    def weights(self) -> list[np.ndarray]:
        arrays = [array for chain in self._chains for array in chain.state()]
        arrays += [array for average in self._averages for array in average.state()]
        return [*arrays, self._samples, self._biases, self._noise_variances]

    def set_weights(self, weights: list[np.ndarray]) -> None:
        for own, given in zip(self.weights(), weights, strict=True):
            own[...] = given

    def state(self) -> list[np.ndarray]:
        return [np.array(self.steps), *self.weights()]

    def set_state(self, state: list[np.ndarray]) -> None:
        self.steps = int(state[0])
        self.set_weights(state[1:])

    def is_finite(self) -> bool:
        return all(np.isfinite(chain.parameters).all() for chain in self._chains)

    def result(self) -> Weights:
        """The posterior mean as one FM, with the accumulators that let AdaGrad go on from it."""
        sampling, counts = self._sampling, self._counts
        with one_blas_thread():
            bias, linear, vectors = Average.as_one(
                self._averages if self.steps > sampling.burn_in else [self._latest()]
            )
        shape = (len(counts), sampling.factors)
        weights = Weights(shape, spare_rows(shape))
        if vectors.shape[1] < sampling.factors:
            weights.randomize(NEGLIGIBLE_STDDEV, [sampling.seed])
        weights.bias[:], weights.linear[:] = bias - self._objective.offset, linear
        weights.vectors[:, : vectors.shape[1]] = vectors
        if sampling.k:
            weights.bias[:] += self._lost_mean(weights, self._rows)

        squared_slope = SQUARED_SLOPES_PER_ROW
        mean_square = counts @ np.square(vectors).sum(axis=1) / (self.rows_per_call * max(sampling.factors, 1))
        weights.bias_accumulator[:] += squared_slope * self.rows_per_call
        weights.linear_accumulator[:] += squared_slope * counts
        weights.vector_accumulator[:] += squared_slope * counts * mean_square
        weights.set_counts(counts)
        return weights

    def posterior(self) -> PosteriorSamples | None:
        """The posterior samples that were kept whole, or None for a classifier, which keeps none."""
        if not self._kept_sweeps:
            return None
        return PosteriorSamples(
            np.concatenate(self._samples), self._biases.ravel(), float(self._noise_variances.mean())
        )

    def _lost_mean(self, weights: Weights, rows: Examples) -> float:
        """The change of the bias that undoes the shift from cutting to fewer factors, as one Newton step."""
        objective, scores = self._objective, Solver(weights).scores(rows.entries).astype(np.float64)
        g, h = objective.task.derivatives(objective.scaling.sums(rows.targets), scores + objective.offset)
        return float(np.sum(rows.weights * g) / np.sum(rows.weights * h))

    def linear_prior(self) -> float:
        """The `Penalty.linear_prior` that is nearest to the priors that were drawn."""
        return float(np.mean([chain.usual_linear_precision() / chain.noise_precision[0] for chain in self._chains]))

    def _keep(self, number: int, sweep: int, rng: np.random.Generator) -> None:
        chain = self._chains[number]
        sample = chain.sample()
        self._averages[number].add(chain.bias[0], sample)
        if sweep in self._kept_sweeps:
            place = number, self._kept_sweeps.index(sweep)
            sample[self._strangers] += chain.prior_deviations(self._strangers, rng)
            self._samples[place], self._biases[place] = sample, chain.bias[0]
            self._noise_variances[place] = 1 / chain.noise_precision[0]

    def _latest(self) -> Average:
        latest = Average(self._counts, self._sampling.factors, self._sampling.k)
        for chain in self._chains:
            latest.add(chain.bias[0], chain.sample())
        return latest
