"""Runs UNS: the code ranges of each step are split among the devices, and the seeds run in turn."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dctjax.file_io import JSONObject
from dctjax.parallel.mesh import CompilationRequest, select_mesh
from dctjax.rollout.backend_selection import select_devices
from dctjax.rollout.fitness_function import FitnessFunction, build_fitness_function
from dctjax.rollout.prng_streams import PRNGStream, make_stream_key
from dctjax.runs.config import RunConfig
from dctjax.runs.runner import AdvanceResult, BestSummary, ReportProgress, RunnerOutput, ScoredController
from dctjax.runs.selection import BestCandidateTracker, get_early_stop_threshold, make_empty_candidates
from dctjax.search.base import Candidate
from dctjax.search.uns.algorithm import (
    RANGE_SIZE,
    UNS,
    ScoredCode,
    UNSState,
    get_block_end,
    get_candidate_index,
)
from dctjax.search.uns.candidate_generation import CodeRange, CodeRangeBatch
from dctjax.search.uns.enumeration import MAX_BITS, list_blocks
from dctjax.storage.state_serialization import StoredState


class _SharedInputs(NamedTuple):
    fitness_function: FitnessFunction
    seed: jax.Array
    alpha: float
    stop_threshold: jax.Array


def _score_ranges(
    genome_length: int, shared: _SharedInputs, ranges: CodeRangeBatch
) -> tuple[jax.Array, jax.Array]:
    """Return, for each range, the offset and fitness of its first solution, or else of its first best code."""
    # All candidates share one set of episodes, so that no division into ranges changes a score.
    key = make_stream_key(shared.seed, PRNGStream.SEARCH)
    fitness_function = shared.fitness_function.with_seed(shared.seed)

    def score_range(code_range: CodeRangeBatch) -> tuple[jax.Array, jax.Array]:
        genomes, active_mask = code_range.generate_candidates(RANGE_SIZE, shared.alpha)
        genomes = jnp.pad(genomes, [(0, 0), (0, genome_length - genomes.shape[1])])
        fitness = fitness_function(key, genomes, code_range.neurons, active_mask=active_mask)
        offset = jnp.minimum(fitness, shared.stop_threshold).argmax()
        return offset, fitness[offset]

    return jax.vmap(score_range)(ranges)


class UNSRunner:
    """The `Runner` of UNS."""

    def __init__(self, config: RunConfig, method: UNS) -> None:
        self._config = config
        self._method = method
        self._stop_threshold = get_early_stop_threshold(config)
        self._states = [UNSState()] * len(config.seeds)
        self._selected_codes: dict[
            int, ScoredCode
        ] = {}  # the code of each run's best candidate, by run index

        self.mesh = mesh = select_mesh(method.max_range_count, 1, select_devices(config.spec, config.device))
        fitness_function = build_fitness_function(config.spec, mesh, config.space.neurons, config.seeds)
        self._fitness_function = mesh.replicate_tree(fitness_function)
        self._tracker = BestCandidateTracker(config, self._fitness_function, candidate_count=1)
        self._get_shared_inputs = functools.cache(self._make_shared_inputs)  # One transfer for each seed.

        placeholder = self._make_batch([CodeRange(list_blocks(config.space)[0], 0, 0)])
        request = CompilationRequest(
            _score_ranges, (config.space.lengths[-1],), self._get_shared_inputs(0), placeholder
        )
        self._score_ranges, _ = mesh.compile([request, self._tracker.evaluator.make_compilation_request()])

    def schedule_validation(self, iterations: np.ndarray) -> np.ndarray:
        return self._tracker.schedule_validation(iterations, self._method.block_size)

    def advance(
        self, max_iterations: np.ndarray, max_evaluations: np.ndarray, report_progress: ReportProgress
    ) -> AdvanceResult:
        spec = self._config.spec
        # If no seed affects the scores, one search serves all runs.
        ignores_seed = spec.deterministic and spec.encoding.with_seed(0) == spec.encoding
        search = functools.cache(self._search)
        iterations = np.zeros_like(max_iterations)
        evaluations = np.zeros_like(max_iterations)
        for run in np.flatnonzero(max_iterations):
            previous = self._states[run]
            seed = 0 if ignores_seed else self._config.seeds[run]
            self._states[run], iterations[run] = search(
                previous, seed, int(max_iterations[run]), int(max_evaluations[run])
            )
            evaluations[run] = self._states[run].tried_count - previous.tried_count
        if spec.deterministic:
            self._tracker.candidates = self._decode_best_codes()
            self._select_best_codes(np.ones(len(iterations), bool))
        return AdvanceResult(iterations, evaluations, np.zeros(len(iterations), bool))

    def validate(self, run_mask: np.ndarray, iterations: np.ndarray) -> np.ndarray:
        if self._config.spec.deterministic:
            return np.zeros_like(iterations)
        proposed = jax.tree.map(lambda array: array[:, None], self._decode_best_codes())
        evaluations, replaced_mask = self._tracker.validate(run_mask, iterations, proposed)
        self._select_best_codes(replaced_mask)
        return evaluations

    def summarize_best(self) -> BestSummary:
        summary = self._tracker.summarize()
        scaling_bits = self._config.spec.scaling.bits
        for run, scored_code in self._selected_codes.items():
            summary.bits[run] = (
                len(self._method.build_code(scored_code, self._config.space).text) + scaling_bits
            )
        return summary

    def collect_results(self, is_interrupted: bool, report_progress: ReportProgress) -> RunnerOutput:
        results = self._tracker.collect_results(is_interrupted)
        for run, scored_code in self._selected_codes.items():
            results[run] = self._attach_code(results[run], scored_code, self._states[run])
        return RunnerOutput(results)

    def get_diagnostics(self, iterations: np.ndarray) -> dict[str, JSONObject]:
        return {}

    def get_state(self) -> object:
        return {
            "best": self._tracker.get_state(),
            "states": self._states,
            "selected_codes": self._selected_codes,
        }

    def restore_state(self, stored: StoredState) -> None:
        self._tracker.restore_state(stored.select("best"))
        self._states = list(stored.select("states").restore_records(tuple[UNSState, ...]))
        self._selected_codes = stored.select("selected_codes").restore_records(dict[int, ScoredCode])

    def _search(
        self, state: UNSState, seed: int, max_iterations: int, max_evaluations: int
    ) -> tuple[UNSState, int]:
        """Return the state after at most so many steps and candidates, and the number of steps."""

        def score_ranges(ranges: list[CodeRange]) -> tuple[np.ndarray, np.ndarray]:
            outputs = self._score_ranges(self._get_shared_inputs(seed), self._make_batch(ranges))
            return self.mesh.gather_to_host(outputs, len(ranges))

        goal = float(self._stop_threshold)
        last_count = state.tried_count + max_evaluations
        step_count = 0
        while step_count < max_iterations and state.tried_count < last_count:
            if state.best and state.best.fitness >= goal:
                break
            state = self._method.step(
                state, score_ranges, self._config.space, goal, last_count - state.tried_count
            )
            step_count += 1
        return state, step_count

    def _make_shared_inputs(self, seed: int) -> _SharedInputs:
        alpha = np.array(self._method.alpha, self._config.spec.task.precision)
        scalars = self.mesh.replicate_tree((np.uint32(seed), alpha, self._stop_threshold))
        return _SharedInputs(self._fitness_function, *scalars)

    def _make_batch(self, ranges: list[CodeRange]) -> CodeRangeBatch:
        field_count = min(self._config.space.lengths[-1], MAX_BITS)
        batch = CodeRangeBatch.from_ranges(
            ranges, self._method.max_range_count, field_count, self._config.spec.task.precision
        )
        return self.mesh.shard_by_run(batch)

    def _decode_best_codes(self) -> Candidate:
        """Return each run's best candidate by the search's own scores."""
        candidates = make_empty_candidates(self._config)
        for run, state in enumerate(self._states):
            if state.best:
                code = self._method.build_code(state.best, self._config.space)
                candidates.genome[run, : code.coefficients] = code.to_genome(candidates.genome.dtype)
                candidates.neurons[run] = code.neurons
                candidates.coefficients[run] = code.coefficients
                candidates.fitness[run] = state.best.fitness
        return candidates

    def _select_best_codes(self, run_mask: np.ndarray) -> None:
        for run in np.flatnonzero(run_mask).tolist():
            if best := self._states[run].best:
                self._selected_codes[run] = best

    def _attach_code(
        self, result: ScoredController, scored_code: ScoredCode, state: UNSState
    ) -> ScoredController:
        space = self._config.space
        code = self._method.build_code(scored_code, space)
        best_by_bits = []
        for other in state.best_codes:
            other_code = self._method.build_code(other, space)
            best_by_bits.append(
                {
                    "coefficient_bits": len(other_code.value_bits),
                    "fitness": other.fitness,
                    "code": other_code.text,
                }
            )
        details = {
            "candidate": get_candidate_index(scored_code, space),
            "block_end": get_block_end(scored_code, space),
            "value_bits": code.value_bits,
            "code": code.text,
            "best_by_bits": best_by_bits,
        }
        return ScoredController(dataclasses.replace(result.controller, code=code), result.held_out, details)
