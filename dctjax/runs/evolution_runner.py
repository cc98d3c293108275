"""Runs a compiled method for all seeds in one program, with many iterations in each call."""

import dataclasses
import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from dctjax.controller.registry import is_built_in_task
from dctjax.envs.base import PyTree
from dctjax.file_io import JSONObject
from dctjax.parallel.mesh import CompilationRequest, select_mesh
from dctjax.parallel.partitioned_config import PartitionedConfig, partition_config
from dctjax.rollout.backend_selection import select_devices
from dctjax.rollout.fitness_function import FitnessFunction, build_fitness_function
from dctjax.rollout.host.backend import EPISODE_STEPS
from dctjax.rollout.prng_streams import PRNGStream, make_stream_key
from dctjax.runs.cncs_history import ClassSnapshot, is_snapshot_due, serialize_history
from dctjax.runs.config import RunConfig, uses_growth
from dctjax.runs.rate_shaping import rank_by_reward_rate, uses_rate_shaping
from dctjax.runs.runner import AdvanceResult, BestSummary, ReportProgress, RunnerOutput
from dctjax.runs.selection import BestCandidateTracker, get_early_stop_threshold, make_empty_candidates
from dctjax.runs.warm_start import OffsetTransform
from dctjax.search.base import Candidate, CompiledMethod, SearchSpace
from dctjax.search.cncs import CNCS
from dctjax.search.random_search import RandomSearch
from dctjax.search.snes import SNES
from dctjax.storage.run_files import CLASSES_FILE
from dctjax.storage.state_serialization import StoredState

Tree = TypeVar("Tree")
_MAX_ITERATIONS_PER_CALL = 2**31 - 1
_TRACEABLE_METHODS = (SNES, CNCS, RandomSearch)  # Any other may branch on its floats, or hold arrays.


class _SharedInputs(NamedTuple):
    method: PartitionedConfig[CompiledMethod]
    fitness_function: FitnessFunction
    stop_threshold: np.ndarray
    offset_transform: OffsetTransform | None  # of a warm start

    def to_genomes(self, proposed: jax.Array) -> jax.Array:
        return self.offset_transform.to_genomes(proposed) if self.offset_transform else proposed

    def to_candidates(self, proposed: Candidate) -> Candidate:
        return self.offset_transform.to_candidates(proposed) if self.offset_transform else proposed


class _RunInputs(NamedTuple):
    """Every array has the runs as its first axis."""

    state: PyTree
    seeds: jax.Array
    past_iterations: jax.Array  # before this call
    max_iterations: jax.Array
    best: Candidate


class _CallCarry(NamedTuple):
    """What one call has done so far. Every array has the runs as its first axis."""

    state: PyTree
    iterations: jax.Array
    best: Candidate
    converged: jax.Array


def _init_states(space: SearchSpace, method: PartitionedConfig[CompiledMethod], seeds: jax.Array) -> PyTree:
    def init_state(seed: jax.Array) -> PyTree:
        # The state holds raw key data, which a checkpoint can store.
        return method.settings.init(jax.random.key_data(make_stream_key(seed, PRNGStream.SEARCH)), space)

    return jax.vmap(init_state)(seeds)


def _advance_runs(
    shapes_by_rate: bool, shared: _SharedInputs, inputs: _RunInputs
) -> tuple[_CallCarry, Candidate]:
    """Iterate until no run is active. Return the carry, and the (runs, candidates) to validate."""
    method = shared.method.settings

    def get_active_mask(carry: _CallCarry) -> jax.Array:
        has_allowance = carry.iterations < inputs.max_iterations
        return has_allowance & ~carry.converged & (carry.best.fitness < shared.stop_threshold)

    @jax.vmap
    def step_run(
        carry: _CallCarry, seed: jax.Array, past_iterations: jax.Array, is_active: jax.Array
    ) -> _CallCarry:
        run_function = shared.fitness_function.with_seed(seed)

        def compute_fitness(
            key: jax.Array,
            genomes: jax.Array,
            neurons: jax.Array | int,
            evaluations: int = 1,
            *,
            is_averaged: bool = True,
        ) -> jax.Array:
            fitness, measures = run_function.compute_outcomes(
                key, shared.to_genomes(genomes), neurons, evaluations, is_active, is_measured=shapes_by_rate
            )
            if shapes_by_rate:
                step_fractions = measures[EPISODE_STEPS].mean(1) / run_function.backend.task.steps
                spent = (past_iterations + carry.iterations) * len(genomes)
                return rank_by_reward_rate(fitness.mean(1), step_fractions, spent)
            return fitness.mean(1) if is_averaged else fitness

        state, info = method.step(carry.state, compute_fitness)
        best = _select_tree(
            info.best.fitness > carry.best.fitness, shared.to_candidates(info.best), carry.best
        )
        advanced = _CallCarry(
            state=state, iterations=carry.iterations + 1, best=best, converged=info.converged
        )
        return _select_tree(is_active, advanced, carry)

    carry = _CallCarry(
        state=inputs.state,
        iterations=jnp.zeros_like(inputs.max_iterations),
        best=inputs.best,
        converged=jnp.zeros_like(inputs.max_iterations, bool),
    )
    carry = jax.lax.while_loop(
        lambda carry: get_active_mask(carry).any(),
        lambda carry: step_run(carry, inputs.seeds, inputs.past_iterations, get_active_mask(carry)),
        carry,
    )
    return carry, shared.to_candidates(jax.vmap(method.get_validation_candidates)(carry.state))


def _select_tree(condition: jax.Array, on_true: Tree, on_false: Tree) -> Tree:
    return jax.tree.map(functools.partial(jnp.where, condition), on_true, on_false)


class EvolutionRunner:
    """The `Runner` of every `CompiledMethod`: SNES, CNCS and random search."""

    def __init__(self, config: RunConfig, method: CompiledMethod) -> None:
        spec, space = config.spec, config.space
        self._is_deterministic = spec.deterministic
        self._run_count = len(config.seeds)
        self._evaluations_per_iteration = method.evaluations_per_iteration
        self._stop_threshold = get_early_stop_threshold(config)
        self._classes = method.list_classes(space) if isinstance(method, CNCS) else None
        self._class_snapshots: tuple[ClassSnapshot, ...] = ()
        self._uses_growth = uses_growth(method)
        self._selects_class = self._uses_growth and not spec.deterministic and not config.initial
        self._tolerance = (method.tolerance or 0.0) if isinstance(method, CNCS) else 0.0
        self._failed_restarts = np.full(self._run_count, -1, np.int32)  # at each run's last validation
        self._shapes_by_rate = uses_rate_shaping(config)
        self._iterations = np.zeros(self._run_count, np.int64)

        lane_count = method.batch_size * spec.task.trials
        self.mesh = mesh = select_mesh(
            self._run_count, lane_count, select_devices(config.spec, config.device)
        )
        fitness_function = build_fitness_function(spec, mesh, space.neurons, config.seeds)
        method_config = partition_config(method, traceable=type(method) in _TRACEABLE_METHODS)
        search_function = fitness_function
        if self._uses_growth and not is_built_in_task(
            spec.task
        ):  # Built-in tasks reward survival themselves.
            backend = fitness_function.backend.penalize_early_failure()
            search_function = dataclasses.replace(fitness_function, backend=backend)
        shared = _SharedInputs(
            method=method_config,
            fitness_function=search_function,
            stop_threshold=self._stop_threshold,
            offset_transform=OffsetTransform.from_controller(config.initial.controller)
            if config.initial
            else None,
        )
        self._shared = mesh.replicate_tree(shared)
        self._seeds = mesh.shard_by_run(np.array(config.seeds, np.uint32))

        init_request = CompilationRequest(_init_states, (space,), self._shared.method, self._seeds)
        placeholder = self._make_inputs(
            mesh.shard_by_run(self._make_zeros(mesh.infer_result_shapes(init_request))),
            np.zeros(self._run_count),
            make_empty_candidates(config),
        )
        advance_request = CompilationRequest(
            _advance_runs, (self._shapes_by_rate,), self._shared, placeholder
        )
        self._validation_candidates = self._make_zeros(mesh.infer_result_shapes(advance_request)[1])
        candidate_count = self._validation_candidates.fitness.shape[1]
        self._tracker = BestCandidateTracker(config, mesh.replicate_tree(fitness_function), candidate_count)
        self._advance_runs, _, init_states = mesh.compile(
            [advance_request, self._tracker.evaluator.make_compilation_request(), init_request]
        )
        self._state = init_states(self._shared.method, self._seeds)
        if config.initial:
            self._tracker.set_initial_controller(config.initial.controller)

    def schedule_validation(self, iterations: np.ndarray) -> np.ndarray:
        return self._tracker.schedule_validation(iterations, self._evaluations_per_iteration)

    def advance(
        self, max_iterations: np.ndarray, max_evaluations: np.ndarray, report_progress: ReportProgress
    ) -> AdvanceResult:
        affordable_iterations = -(-max_evaluations // self._evaluations_per_iteration)
        max_iterations = np.minimum(max_iterations, affordable_iterations).clip(0, _MAX_ITERATIONS_PER_CALL)
        inputs = self._make_inputs(self._state, max_iterations, self._tracker.candidates)
        carry, candidates = self._advance_runs(self._shared, inputs)
        self._state = carry.state
        carry, self._validation_candidates = self.mesh.gather_to_host(
            (carry._replace(state=None), candidates), self._run_count
        )
        self._iterations = self._iterations + carry.iterations
        evaluations = carry.iterations.astype(np.int64) * self._evaluations_per_iteration
        if self._is_deterministic:
            self._tracker.candidates = carry.best
            reached_mask = (carry.iterations > 0) & (carry.best.fitness >= self._stop_threshold)
            evaluations += self._tracker.check_rounding(reached_mask)
        return AdvanceResult(carry.iterations, evaluations, carry.converged)

    def validate(self, run_mask: np.ndarray, iterations: np.ndarray) -> np.ndarray:
        if self._classes and is_snapshot_due(self._class_snapshots, iterations.max()):
            self._class_snapshots += (self._take_class_snapshot(iterations),)
        if self._uses_growth:
            counts = self.mesh.gather_to_host(self._state.failed_restart_count, self._run_count)
            self._failed_restarts = np.where(run_mask, counts, self._failed_restarts)
        if self._is_deterministic:
            return np.zeros_like(iterations)
        return self._tracker.validate(run_mask, iterations, self._validation_candidates)[0]

    def summarize_best(self) -> BestSummary:
        return self._tracker.summarize()._replace(failed_restarts=self._failed_restarts)

    def collect_results(self, is_interrupted: bool, report_progress: ReportProgress) -> RunnerOutput:
        if self._selects_class and not is_interrupted:
            self._tracker.select_smallest_class(self._gather_class_candidates(), self._tolerance)
        return RunnerOutput(self._tracker.collect_results(is_interrupted))

    def get_diagnostics(self, iterations: np.ndarray) -> dict[str, JSONObject]:
        if self._classes is None:
            return {}
        current = self._take_class_snapshot(iterations)
        return {CLASSES_FILE: serialize_history(self._classes, self._class_snapshots, current)}

    def get_state(self) -> object:
        return {
            "method": self.mesh.gather_to_host(self._state, self._run_count),
            "validation_candidates": self._validation_candidates,
            "best": self._tracker.get_state(),
            "class_snapshots": self._class_snapshots,
            **({"failed_restarts": self._failed_restarts} if self._uses_growth else {}),
            **({"iterations": self._iterations} if self._shapes_by_rate else {}),
        }

    def restore_state(self, stored: StoredState) -> None:
        initial_state = self.mesh.gather_to_host(self._state, self._run_count)
        self._state = self.mesh.shard_by_run(stored.select("method").restore_arrays(initial_state))
        self._validation_candidates = stored.select("validation_candidates").restore_arrays(
            self._validation_candidates
        )
        self._tracker.restore_state(stored.select("best"))
        if self._uses_growth:
            self._failed_restarts = np.asarray(stored.entries["failed_restarts"], np.int32)
        if self._shapes_by_rate:
            self._iterations = np.asarray(stored.entries["iterations"], np.int64)
        self._class_snapshots = stored.select("class_snapshots").restore_records(tuple[ClassSnapshot, ...])

    def _gather_class_candidates(self) -> Candidate:
        """Return the (runs, classes) best solution of each class."""
        assert self._classes is not None
        records = self.mesh.gather_to_host(self._state.classes, self._run_count)
        return Candidate(
            genome=records.genome,
            neurons=np.broadcast_to(self._classes.neurons, records.fitness.shape),
            coefficients=np.broadcast_to(self._classes.coefficients, records.fitness.shape),
            fitness=records.fitness,
        )

    def _make_zeros(self, shapes: Tree) -> Tree:
        return jax.tree.map(lambda leaf: np.zeros((self._run_count, *leaf.shape[1:]), leaf.dtype), shapes)

    def _make_inputs(self, state: PyTree, max_iterations: np.ndarray, best: Candidate) -> _RunInputs:
        past_iterations, allowance, best = self.mesh.shard_by_run(
            (self._iterations.astype(np.float32), max_iterations.astype(np.int32), best)
        )
        return _RunInputs(
            state=state,
            seeds=self._seeds,
            past_iterations=past_iterations,
            max_iterations=allowance,
            best=best,
        )

    def _take_class_snapshot(self, iterations: np.ndarray) -> ClassSnapshot:
        state = self.mesh.gather_to_host(self._state, self._run_count)
        return ClassSnapshot.from_runs(int(iterations.max()), state.probability, state.classes.fitness)
