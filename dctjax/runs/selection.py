"""Tracks each run's best candidate.

On a deterministic task that is the best genome scored. On a stochastic task, each validation scores the
best candidate again beside the method's candidates on fresh episodes, so a lucky score does not persist.
"""

import dataclasses
import math

import jax
import numpy as np

from dctjax.controller.controller import Controller
from dctjax.errors import InputError
from dctjax.evaluation.baseline import assess_baseline, attach_baseline
from dctjax.evaluation.evaluator import BatchEvaluator, count_rounding_copies
from dctjax.evaluation.statistics import compute_confidence_margin
from dctjax.rollout.fitness_function import FitnessFunction
from dctjax.rollout.prng_streams import PRNGStream
from dctjax.runs.config import RunConfig
from dctjax.runs.runner import BestSummary, ScoredController
from dctjax.search.base import Candidate
from dctjax.storage.state_serialization import StoredState

_VALIDATION_FRACTION = 0.03  # of all evaluations
_CONFIRMATION_ROUNDS = 3
_VALIDATIONS_PER_DOUBLING = 32  # of the iterations, so that the metrics of a long run grow logarithmically
_MAX_THRESHOLD = 1e38
_SELECTION_FACTOR = 2  # The final selection has this many times the evaluations of the held-out score.


def make_empty_candidates(config: RunConfig) -> Candidate:
    """Return, for each run, a genome of zeros that has no score."""
    spec, run_count = config.spec, len(config.seeds)
    length = spec.encoding.get_genome_length(spec.count_weights())
    return Candidate(
        genome=np.zeros((run_count, length), spec.task.precision),
        neurons=np.full(run_count, spec.network.width, np.int32),
        coefficients=np.full(run_count, length, np.int32),
        fitness=np.full(run_count, -np.inf, spec.task.precision),
    )


class BestCandidateTracker:
    """The best candidate of each run, on the host.

    Args:
        config: the job's configuration.
        fitness_function: already on the devices.
        candidate_count: the candidates that the method proposes for each run at a validation.
    """

    def __init__(self, config: RunConfig, fitness_function: FitnessFunction, candidate_count: int) -> None:
        self._config = config
        spec = config.spec
        copy_count = count_rounding_copies(spec, config.stop.fitness)
        self.evaluator = BatchEvaluator(
            spec=spec,
            fitness_function=fitness_function,
            seeds=np.array(config.seeds),
            candidate_count=copy_count if spec.deterministic else 1 + candidate_count,
            evaluation_count=1 if spec.deterministic else config.validation.evaluations,
        )
        self.candidates = make_empty_candidates(config)
        self._confidence_margin = np.zeros(len(config.seeds))
        self._scaling_bits = spec.scaling.bits
        self._baseline_assessments = []
        if config.baseline:  # Before the search, so that a faulty baseline costs no search.
            self._baseline_assessments = assess_baseline(
                config.baseline,
                self.evaluator,
                PRNGStream.HELD_OUT,
                config.validation.held_out,
                config.stop.fitness,
            )

    def set_initial_controller(self, controller: Controller) -> None:
        """Make `controller` the best candidate of every run."""
        self.candidates.genome[:] = controller.coefficients
        run_mask = np.ones(len(self._config.seeds), bool)
        if self._config.spec.deterministic:
            self.check_rounding(run_mask)
        else:
            scores = self.evaluator.score_evaluations(
                PRNGStream.VALIDATION,
                self.candidates.genome,
                self.candidates.neurons,
                self.evaluator.evaluation_count,
            )
            self._record_scores(run_mask, scores.fitness)
            self._confidence_margin[:] = np.inf  # Only a confirmed validation stops a run.
        if not np.isfinite(self.candidates.fitness).all():
            raise InputError(
                "initial_controller has no finite fitness on this task: a return is NaN or infinite"
            )

    def schedule_validation(self, iterations: np.ndarray, evaluations_per_iteration: int) -> np.ndarray:
        """Given each run's iteration at one validation, return that of its next."""
        if self._config.validation.every:
            return iterations + self._config.validation.every
        spec = self._config.spec
        cost = 0 if spec.deterministic else self.evaluator.candidate_count * self.evaluator.evaluation_count
        interval = max(1, math.ceil(cost / _VALIDATION_FRACTION / evaluations_per_iteration))
        if spec.task.goal is not None:  # The goal may be reached early.
            interval = np.minimum(interval, np.maximum(2, iterations // 2))
        return iterations + np.maximum(interval, iterations // _VALIDATIONS_PER_DOUBLING)

    def check_rounding(self, run_mask: np.ndarray) -> np.ndarray:
        """Lower the fitness of the candidates in `run_mask` to that of their worst perturbed copy.

        A run then stops only at a controller that survives rounding. Return the evaluations spent.
        """
        if run_mask.any():
            scores = self.evaluator.score_rounding_copies(
                self.candidates.genome, self.candidates.neurons, run_mask
            )
            self.candidates.fitness[run_mask] = scores.fitness[run_mask].min((1, 2))
        return run_mask * self.evaluator.candidate_count

    def validate(
        self, run_mask: np.ndarray, iterations: np.ndarray, proposed: Candidate
    ) -> tuple[np.ndarray, np.ndarray]:
        """Score the best candidates beside the (runs, candidates) `proposed` ones, and keep the best.

        Returns:
            The evaluations that each run spent, and whether its best candidate was replaced.
        """
        entrants = jax.tree.map(lambda best, new: np.hstack([best[:, None], new]), self.candidates, proposed)
        active_mask = run_mask[:, None] & np.isfinite(entrants.fitness)
        fitness = self.evaluator.score_candidates(
            PRNGStream.VALIDATION, iterations, entrants.genome, entrants.neurons, active_mask
        ).fitness
        evaluations = active_mask.sum(1) * self.evaluator.evaluation_count
        best_indices = fitness.mean(2).argmax(1)
        selected = np.arange(len(run_mask)), best_indices
        for best_field, entrant_field in zip(self.candidates, entrants, strict=True):
            best_field[run_mask] = entrant_field[selected][run_mask]
        self._record_scores(run_mask, fitness[selected])
        evaluations += self._confirm_goal(run_mask, iterations)
        return evaluations, best_indices > 0

    def select_smallest_class(self, class_candidates: Candidate, tolerance: float) -> None:
        """Replace each best candidate by the smallest of the (runs, classes) that is not clearly worse.

        A run that has reached its goal keeps its candidate, whose fitness is confirmed.
        """
        entrants = jax.tree.map(
            lambda best, new: np.hstack([best[:, None], new]), self.candidates, class_candidates
        )
        goal = self._config.stop.fitness
        run_mask = self.candidates.fitness - self._confidence_margin < (np.inf if goal is None else goal)
        evaluation_count = _SELECTION_FACTOR * self._config.validation.held_out
        key_indices = range(math.ceil(evaluation_count / self.evaluator.evaluation_count))
        fitness = self.evaluator.score_many_per_run(
            stream=PRNGStream.SELECTION,
            key_indices=key_indices,
            genomes=entrants.genome,
            neurons=entrants.neurons,
            active_mask=run_mask[:, None] & np.isfinite(entrants.fitness),
        )
        for run in np.flatnonzero(run_mask):
            index = select_smallest_adequate(
                fitness[run], entrants.neurons[run], entrants.coefficients[run], tolerance
            )
            for best_field, entrant_field in zip(self.candidates, entrants, strict=True):
                best_field[run] = entrant_field[run, index]

    def summarize(self) -> BestSummary:
        """Return the fitness and size of the best candidates."""
        candidates = self.candidates
        coefficient_bits = 8 * candidates.genome.itemsize * candidates.coefficients.astype(np.int64)
        return BestSummary(
            fitness=candidates.fitness.astype(float),
            confidence_margin=self._confidence_margin.copy(),
            neurons=candidates.neurons.copy(),
            coefficients=candidates.coefficients.copy(),
            bits=coefficient_bits + self._scaling_bits,
        )

    def collect_results(self, is_interrupted: bool) -> list[ScoredController]:
        """Return the best candidates as controllers, with their held-out scores."""
        config, candidates = self._config, self.candidates
        evaluation_count = config.validation.held_out
        if is_interrupted:
            evaluation_count = min(evaluation_count, self.evaluator.evaluation_count)
        genomes = candidates.genome
        if config.initial and not config.spec.deterministic:
            genomes = self._revert_unless_better(config.initial.controller, evaluation_count)
        assessments = self.evaluator.assess(
            PRNGStream.HELD_OUT, genomes, candidates.neurons, evaluation_count, config.stop.fitness
        )
        for run, baseline in enumerate(self._baseline_assessments):
            assessments[run] = attach_baseline(assessments[run], baseline)
        results = []
        for run, seed in enumerate(config.seeds):
            length = int(candidates.coefficients[run])
            spec = config.spec.replace_size(
                int(candidates.neurons[run]), config.spec.encoding.with_seed(seed), length
            )
            controller = Controller(spec, genomes[run, :length], config.target)
            if config.initial and np.array_equal(genomes[run], config.initial.controller.coefficients):
                controller = dataclasses.replace(controller, code=config.initial.controller.code)
            results.append(ScoredController(controller, assessments[run]))
        return results

    def get_state(self) -> dict[str, object]:
        """Return the state for a checkpoint."""
        return {"candidates": self.candidates, "confidence_margin": self._confidence_margin}

    def restore_state(self, stored: StoredState) -> None:
        """Resume from a stored result of `get_state`."""
        state = stored.restore_arrays(self.get_state())
        self.candidates = state["candidates"]
        self._confidence_margin = state["confidence_margin"]

    def _revert_unless_better(self, initial: Controller, evaluation_count: int) -> np.ndarray:
        """Return the best genomes, with that of `initial` where they are not clearly better on fresh episodes."""
        genomes, neurons = self.candidates.genome, self.candidates.neurons
        initial_genomes = np.broadcast_to(initial.coefficients, genomes.shape)
        best_fitness, initial_fitness = (
            self.evaluator.score_evaluations(PRNGStream.SELECTION, each, neurons, evaluation_count).fitness
            for each in (genomes, initial_genomes)
        )
        with np.errstate(invalid="ignore", over="ignore"):  # A fitness may be -inf.
            gains = best_fitness - initial_fitness
            is_better = np.isposinf(gains.mean(1)) | (gains.mean(1) > compute_confidence_margin(gains))
        return np.where(is_better[:, None], genomes, initial_genomes)

    def _confirm_goal(self, run_mask: np.ndarray, iterations: np.ndarray) -> np.ndarray | int:
        """Score again the candidates that would stop their runs, since one validation misses rare failures."""
        goal = self._config.stop.fitness
        if goal is None:
            return 0
        stopping_mask = run_mask & (self.candidates.fitness - self._confidence_margin >= goal)
        if not stopping_mask.any():
            return 0
        key_indices = [iterations * _CONFIRMATION_ROUNDS + index for index in range(_CONFIRMATION_ROUNDS)]
        fitness = self.evaluator.score_one_per_run(
            PRNGStream.CONFIRMATION,
            key_indices,
            self.candidates.genome,
            self.candidates.neurons,
            stopping_mask,
        ).fitness
        self._record_scores(stopping_mask, fitness)
        return stopping_mask * fitness.shape[1]

    def _record_scores(self, run_mask: np.ndarray, fitness: np.ndarray) -> None:
        """Set the best candidates' fitness from their (runs, evaluations) scores."""
        self.candidates.fitness[run_mask] = fitness[run_mask].mean(1)
        self._confidence_margin[run_mask] = compute_confidence_margin(fitness[run_mask])


def select_smallest_adequate(
    fitness: np.ndarray, neurons: np.ndarray, coefficients: np.ndarray, tolerance: float = 0.0
) -> int:
    """Return the index of the smallest candidate that is not clearly worse than the best.

    `fitness` is (candidates, evaluations), on common episodes. A candidate is clearly worse if its loss
    exceeds two standard errors of the paired difference, or one standard error of the best fitness. The
    second test rejects rare failures, which inflate the error of the difference. A loss within `tolerance`
    is never clear.
    """
    is_finite = np.isfinite(fitness).all(1)
    if not is_finite.any():
        return 0
    fitness = np.where(is_finite[:, None], fitness, 0).astype(float)
    mean_fitness = np.where(is_finite, fitness.mean(1), -np.inf)
    best_fitness = fitness[mean_fitness.argmax()]
    best_error = best_fitness.std() / math.sqrt(len(best_fitness))
    max_loss = np.minimum(compute_confidence_margin(best_fitness - fitness), best_error)
    is_clearly_worse = mean_fitness.max() - mean_fitness > np.maximum(max_loss, tolerance)
    return int(np.lexsort((-mean_fitness, coefficients, neurons, is_clearly_worse))[0])


def get_early_stop_threshold(config: RunConfig) -> np.ndarray:
    """Return the score at which a device stops a run: infinite, unless the task is deterministic.

    It is rounded up, so that the device and the host agree on whether a score reaches it.
    """
    dtype, goal = config.spec.task.precision, config.stop.fitness
    if goal is None or not config.spec.deterministic or goal > _MAX_THRESHOLD:
        return np.array(np.inf, dtype)
    threshold = np.array(max(goal, -_MAX_THRESHOLD), dtype)
    return threshold if float(threshold) >= goal else np.nextafter(threshold, np.inf)
