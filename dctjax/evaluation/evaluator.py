"""Scores a few networks of each run on many episodes, for validation and for the reported fitness."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from dctjax.controller.spec import ControllerSpec
from dctjax.evaluation.rounding import ROUNDING_COPY_COUNT, Float32Network, perturb_genomes
from dctjax.evaluation.statistics import Assessment
from dctjax.parallel.mesh import CompilationRequest
from dctjax.rollout.fitness_function import FitnessFunction
from dctjax.rollout.prng_streams import PRNGStream, make_stream_key


class Scores(NamedTuple):
    """The outcomes of episodes. Leading axes depend on the function that returns them."""

    fitness: np.ndarray  # (..., evaluations)
    measures: dict[str, np.ndarray]  # (..., episodes)


class _Inputs(NamedTuple):
    seed: jax.Array  # (runs,)
    stream: jax.Array  # (runs,)
    key_index: jax.Array  # (runs,)
    genomes: jax.Array  # (runs, candidates, length)
    neurons: jax.Array  # (runs, candidates)
    active_mask: jax.Array  # (runs, candidates)


def _score_candidates(
    evaluation_count: int, fitness_function: FitnessFunction, inputs: _Inputs
) -> tuple[jax.Array, dict[str, jax.Array]]:
    def score_run(run: _Inputs) -> tuple[jax.Array, dict[str, jax.Array]]:
        key = make_stream_key(run.seed, run.stream, run.key_index)
        run_function = fitness_function.with_seed(run.seed)
        return run_function.compute_outcomes(key, run.genomes, run.neurons, evaluation_count, run.active_mask)

    return jax.vmap(score_run)(inputs)


def count_rounding_copies(spec: ControllerSpec, goal: float | None) -> int:
    """Return the `candidate_count` that `BatchEvaluator.assess` needs."""
    return ROUNDING_COPY_COUNT if spec.deterministic and goal is not None else 1


@dataclass(frozen=True, eq=False)
class BatchEvaluator:
    """A compiled program that scores `candidate_count` networks of each run on the same evaluations.

    It compiles on first use. To compile it in parallel with other programs, pass
    `make_compilation_request()` to `DeviceMesh.compile` beforehand.
    """

    spec: ControllerSpec
    fitness_function: FitnessFunction  # already on the devices
    seeds: np.ndarray  # (runs,)
    candidate_count: int
    evaluation_count: int

    def make_compilation_request(self) -> CompilationRequest:
        """Return the program with placeholder arguments."""
        shape = (len(self.seeds), self.candidate_count)
        length = self.spec.encoding.get_genome_length(self.spec.count_weights())
        inputs = self._make_inputs(0, 0, np.zeros((*shape, length)), np.ones(shape), np.ones(shape))
        return CompilationRequest(_score_candidates, (self.evaluation_count,), self.fitness_function, inputs)

    def score_candidates(
        self,
        stream: PRNGStream,
        key_index: ArrayLike,
        genomes: np.ndarray,
        neurons: np.ndarray,
        active_mask: np.ndarray,
    ) -> Scores:
        """Return the (runs, candidates, ...) scores of (runs, candidates, length) genomes.

        The episodes are those of key `key_index` (one for all runs, or one for each) of a run's `stream`.
        Candidates outside `active_mask` cost no time and score -inf.
        """
        inputs = self._make_inputs(stream, key_index, genomes, neurons, active_mask)
        outcomes = self._compiled(self.fitness_function, inputs)
        return Scores(*self.fitness_function.mesh.gather_to_host(outcomes, len(self.seeds)))

    def score_one_per_run(
        self,
        stream: PRNGStream,
        key_indices: Iterable[ArrayLike],
        genomes: np.ndarray,
        neurons: np.ndarray,
        run_mask: np.ndarray,
    ) -> Scores:
        """Return the (runs, ...) scores of (runs, length) genomes, concatenated over `key_indices`."""
        genomes = self._repeat_per_candidate(genomes)
        neurons = self._repeat_per_candidate(neurons)
        active_mask = run_mask[:, None] & (np.arange(self.candidate_count) == 0)
        rounds = [
            self.score_candidates(stream, index, genomes, neurons, active_mask) for index in key_indices
        ]
        return jax.tree.map(lambda *arrays: np.concatenate([array[:, 0] for array in arrays], 1), *rounds)

    def score_many_per_run(
        self,
        stream: PRNGStream,
        key_indices: Sequence[int],
        genomes: np.ndarray,
        neurons: np.ndarray,
        active_mask: np.ndarray,
    ) -> np.ndarray:
        """Return the (runs, networks, evaluations) fitness of any number of networks, over `key_indices`."""
        network_count = genomes.shape[1]
        parts = []
        for start in range(0, network_count, self.candidate_count):
            indices = start + np.arange(self.candidate_count)
            arrays = [np.take(array, indices, 1, mode="clip") for array in (genomes, neurons, active_mask)]
            arrays[-1] &= indices < network_count
            rounds = [self.score_candidates(stream, index, *arrays).fitness for index in key_indices]
            parts.append(np.concatenate(rounds, 2))
        return np.concatenate(parts, 1)[:, :network_count]

    def score_rounding_copies(self, genomes: np.ndarray, neurons: np.ndarray, run_mask: np.ndarray) -> Scores:
        """Return the (runs, candidates, ...) scores of perturbed copies. Copy 0 is exact."""
        copies = perturb_genomes(genomes, self.candidate_count).swapaxes(0, 1)
        neurons = self._repeat_per_candidate(neurons)
        active_mask = self._repeat_per_candidate(run_mask)
        scores = self.score_candidates(PRNGStream.HELD_OUT, 0, copies, neurons, active_mask)
        if self.spec.task.precision == "float64" and self.candidate_count > 1:
            float32_scores = self._float32_evaluator.score_candidates(
                PRNGStream.HELD_OUT, 0, copies, neurons, active_mask
            )
            scores.fitness[:, 1:] = float32_scores.fitness[:, 1:]
        return scores

    def score_evaluations(
        self, stream: PRNGStream, genomes: np.ndarray, neurons: np.ndarray, evaluation_count: int
    ) -> Scores:
        """Return the (runs, ...) scores of (runs, length) genomes on a stream's first evaluations."""
        key_indices = range(math.ceil(evaluation_count / self.evaluation_count))
        scores = self.score_one_per_run(stream, key_indices, genomes, neurons, np.ones(len(genomes), bool))
        return scores._replace(fitness=scores.fitness[:, :evaluation_count])

    def assess(
        self,
        stream: PRNGStream,
        genomes: np.ndarray,
        neurons: np.ndarray,
        evaluation_count: int,
        goal: float | None,
    ) -> list[Assessment]:
        """Score one network of each run. A deterministic task is evaluated once."""
        if not self.spec.deterministic:
            return self._summarize(self.score_evaluations(stream, genomes, neurons, evaluation_count), goal)
        copy_scores = self.score_rounding_copies(genomes, neurons, np.ones(len(genomes), bool))
        assessments = self._summarize(jax.tree.map(lambda array: array[:, 0], copy_scores), goal)
        for run, assessment in enumerate(assessments):
            if goal is not None and assessment.reaches_goal(goal):
                survives_rounding = float(copy_scores.fitness[run].min()) >= goal
                assessments[run] = dataclasses.replace(assessment, survives_rounding=survives_rounding)
        return assessments

    @functools.cached_property
    def _compiled(self) -> Callable[[FitnessFunction, _Inputs], object]:
        return self.fitness_function.mesh.compile([self.make_compilation_request()])[0]

    @functools.cached_property
    def _float32_evaluator(self) -> "BatchEvaluator":
        network = Float32Network(neurons=self.spec.network.neurons, network=self.spec.network)
        backend = dataclasses.replace(self.fitness_function.backend, network=network)  # type: ignore[type-var]
        return dataclasses.replace(
            self, fitness_function=dataclasses.replace(self.fitness_function, backend=backend)
        )

    def _summarize(self, scores: Scores, goal: float | None) -> list[Assessment]:
        return [
            Assessment.from_scores(
                fitness=scores.fitness[run],
                measures={name: values[run] for name, values in scores.measures.items()},
                trials=self.spec.task.trials,
                is_deterministic=self.spec.deterministic,
                goal=goal,
            )
            for run in range(len(self.seeds))
        ]

    def _repeat_per_candidate(self, array: np.ndarray) -> np.ndarray:
        return np.repeat(array[:, None], self.candidate_count, 1)

    def _make_inputs(
        self,
        stream: int,
        key_index: ArrayLike,
        genomes: np.ndarray,
        neurons: np.ndarray,
        active_mask: np.ndarray,
    ) -> _Inputs:
        arrays = (
            self.seeds.astype(np.uint32),
            np.full(self.seeds.shape, stream, np.uint32),
            np.broadcast_to(key_index, self.seeds.shape).astype(np.uint32),
            genomes.astype(self.spec.task.precision),
            neurons.astype(np.int32),
            active_mask.astype(bool),
        )
        return _Inputs(*self.fitness_function.mesh.shard_by_run(arrays))
