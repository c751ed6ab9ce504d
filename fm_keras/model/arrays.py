"""LR, FM and FFM with their weights in NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fm_keras.core.cores import using_threads
from fm_keras.core.entries import Entries
from fm_keras.core.errors import check_number
from fm_keras.data.dataset import Dataset
from fm_keras.features.encoders.base import Encoder
from fm_keras.io.atomic import PathLike
from fm_keras.model import layout
from fm_keras.model.base import Model, Scorer
from fm_keras.model.config import ModelConfig, check_memory
from fm_keras.model.pairwise import Pairwise
from fm_keras.model.state import TrainingState
from fm_keras.solvers import plain
from fm_keras.solvers.objective import Scaling
from fm_keras.solvers.weights import MAX_FACTORS, Weights, spare_rows
from fm_keras.training.checkpoint import Checkpoint
from fm_keras.training.engine import ArrayEngine
from fm_keras.training.loop import Position, Run, Schedule
from fm_keras.training.metrics import LossMetric, ScoreMetric

if TYPE_CHECKING:
    from fm_keras.solvers.solver import Solver

MOST_PLAIN_WORK = 80_000_000  # entries times floats: about what NumPy scores in the time that Numba takes to load
WORK_OF_A_CROSS = 50  # a binary search, in those units


class ArrayModel(Model):
    """An LR, FM or FFM on plain arrays. It writes the same `.keras` file as the Keras model, which it can become.

    Attributes:
        steps: The number of batches that it has learnt from.
    """

    def __init__(self, config: ModelConfig, learning_rate: float, threads: int | None = None) -> None:
        """A model whose weights are all zero. Its first training draws them."""
        self.config, self.learning_rate, self.threads = config, learning_rate, threads
        shape = config.table_shape
        self.weights = Weights(shape, spare_rows(shape, threads or 1))
        self.state = TrainingState.untrained(config.encoder.n_features)
        self.scaling, self.steps = Scaling(), 0
        self._solver: Solver | None = None

    @staticmethod
    def for_training(config: ModelConfig, learning_rate: float, threads: int | None = None) -> ArrayModel:
        """A new model, unless it is too large to be trained on this machine."""
        if "factors" in config.arguments:
            check_number("factors", config.arguments["factors"], 1, MAX_FACTORS, whole=True)
        check_memory(*config.table_shape)
        return ArrayModel(config, learning_rate, threads)

    @staticmethod
    def from_saved(saved: layout.Saved) -> ArrayModel:
        """A model that takes over the arrays of a saved one."""
        model = ArrayModel.__new__(ArrayModel)
        vars(model).update(vars(saved), threads=None, _solver=None)
        return model

    def to_saved(self) -> layout.Saved:
        return layout.Saved(self.config, self.weights, self.scaling, self.state, self.learning_rate, self.steps)

    def learn(
        self,
        data: Dataset,
        schedule: Schedule,
        *,
        valid: Dataset | None = None,
        callbacks: Sequence[Any] = (),
        checkpoint: Path | None = None,
        engine: ArrayEngine | None = None,
    ) -> Position:
        from fm_keras.training.compiled_engine import CompiledEngine

        with using_threads(self.threads):
            is_blank, objective = self._is_blank(), self.begin_training(data.summary)
            if engine is None:
                if is_blank:
                    self.weights.start(self.settings.init_stddev, [self.settings.seed], self.state.counts)
                groups, threads = self.config.groups, self.threads or 1
                objective = objective if schedule.trains_linear else objective.with_fixed_linear_part()
                engine = CompiledEngine(self.weights, objective, self.learning_rate, groups, threads, self.steps)
                engine.set_counts(self.state.counts)
            if checkpoint:
                callbacks = [*callbacks, Checkpoint(checkpoint, self.identity())]
            measured = LossMetric(self.task), valid, ScoreMetric(self.task)
            position = Run(engine, data, schedule, *measured, callbacks, self.cross_scorer(), self.scaling.unit).fit()
            self.weights, self.steps, self._solver = engine.result(), engine.steps, None
        self.state.epochs += len(position.history)
        return position

    def scorer_without_crosses(self) -> Scorer:
        from fm_keras.solvers.solver import Solver

        solver = self._solver = self._solver or Solver(self.weights)
        return lambda entries: self.scaling.scores(solver.scores(entries.in_groups(self.config.groups)))

    def quick_start_scorer(self) -> Scorer:
        """A function from entries to scores, which starts in NumPy and loads the kernel only once that pays."""
        work, crosses = 0, self.config.crosses

        def score(entries: Entries) -> np.ndarray:
            nonlocal work
            work += len(entries.ids) * max(self.weights.floats, 16) + len(entries) * len(crosses) * WORK_OF_A_CROSS
            if work > MOST_PLAIN_WORK:
                return self.scorer()(entries)
            sums = plain.scores(self.weights, entries.in_groups(self.config.groups))
            if self.state.cells is not None:
                sums += self.config.cross_keys.plain_scores(self.state.cells, entries)
            return self.scaling.scores(sums)

        return score

    def linear_weights(self) -> np.ndarray:
        return self.weights.linear[None]

    def add_to_linear(self, biases: np.ndarray, weights: np.ndarray) -> None:
        self.weights.bias[:] += biases
        self.weights.linear[:] += weights[0]

    def add_to_vectors(self, ids: np.ndarray, changes: np.ndarray) -> None:
        self.weights.vectors[ids] += changes
        self._solver = None

    def set_arrays(self, weights: Weights) -> None:
        self.weights, self._solver = weights, None

    def pairwise(self) -> Pairwise:
        weights, scaling, groups = self.weights, self.scaling, self.config.groups
        return Pairwise(
            n_fields=self.encoder.n_fields,
            bias=float(weights.bias[0]) * scaling.unit + scaling.center,
            unit=scaling.unit,
            linear=lambda ids: weights.linear[ids],
            vectors=self.vector_rows if weights.floats else None,
            groups=None if groups is None else np.array(groups),
        )

    def vector_rows(self, ids: np.ndarray) -> np.ndarray | None:
        return self.weights.vectors[ids] if self.weights.floats else None

    def get_weights(self) -> list[np.ndarray]:
        """Views of the weights, in the order and the shapes of the Keras model's."""
        return list(layout.model_arrays(self.to_saved()).values())

    def count_params(self) -> int:
        return sum(array.size for array in self.get_weights())

    def steps_taken(self) -> int:
        return self.steps

    def grown(self, encoder: Encoder, new_ids: np.ndarray) -> ArrayModel:
        grown = ArrayModel.for_training(replace(self.config, encoder=encoder), self.learning_rate, self.threads)
        grown.state = self.state.renumbered(new_ids, encoder.n_features)
        grown.scaling, grown.steps = self.scaling, self.steps
        grown.weights.grow_from(self.weights, new_ids, self.settings.init_stddev, [self.settings.seed, self.steps])
        return grown

    def save(self, filepath: PathLike, overwrite: bool = True) -> None:
        layout.save(self.to_saved(), filepath, overwrite)

    def _is_blank(self) -> bool:
        return not self.steps and not self.state.counts.any()

    def _start_at(self, bias: float) -> None:
        self.weights.bias[:] = bias
