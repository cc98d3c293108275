"""Measures the margins of a controller, and of a baseline on the same episodes."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dctjax.controller.controller import Controller
from dctjax.controller.spec import ControllerSpec
from dctjax.envs.actions import Continuous
from dctjax.envs.base import Task, TaskSpec
from dctjax.envs.episode import FAILURE_RATE
from dctjax.errors import InputError
from dctjax.evaluation.evaluator import Scores
from dctjax.evaluation.policy import GIVEN_FROM_PYTHON, Policy
from dctjax.evaluation.quality import derive_criterion, find_failures
from dctjax.file_io import JSONObject
from dctjax.margins.limits import Limits, Requirement, find_limits
from dctjax.margins.scenarios import EpisodeSelection, EpisodeTrace, Scenario, ScenarioRunner
from dctjax.margins.setting_axes import MAX_AXIS_COUNT, SettingAxis, select_axes

CONFIDENCE = 0.95
PERFORMANCE_LOSS = 0.1  # of the criterion's scale

_NOMINAL_EVALUATIONS_PER_SCENARIO_EVALUATION = 10
_MAX_SCENARIO_EVALUATIONS = 1000
# A loop has diverged if it is worse than no control or, on an unstable plant, loses this many scales.
_DIVERGED_LOSS = 100
_NO_CONTROL_LOSS = 1.01  # gains; above 1, so that a vanishing actuator gain on a stable plant passes
_MAX_NOMINAL_FAILURE_RATE = 0.5  # A loop that fails this often has no margins.


class Outcome(NamedTuple):
    """The means over the episodes of one scenario."""

    fitness: float | None  # None if an episode diverged
    failure_rate: float

    @classmethod
    def from_scores(cls, scores: Scores, goal: float | None) -> "Outcome":
        """Summarize (evaluations,) scores."""
        fitness = float(scores.fitness.mean())
        return cls(fitness if math.isfinite(fitness) else None, float(find_failures(scores, goal).mean()))


class PolicyMargins(NamedTuple):
    """The margins of one policy."""

    stability: Limits | None  # None if the nominal loop fails or diverges
    performance: Limits | None
    failure_rate: float | None  # None if the task has neither a definition of failure nor a goal
    failure_rate_bound: float | None  # None also on a deterministic task
    by_gain: dict[float, Outcome]
    by_added_delay: dict[int, Outcome]
    setting_map: list[Outcome]  # in row-major order of the axes
    worst_episode_index: int
    worst_return: float | None
    worst_episode: EpisodeTrace

    def to_dict(self, axes: Sequence[SettingAxis]) -> JSONObject:
        """Return all but the trace as JSON values."""
        names = [axis.name for axis in axes]
        points = itertools.product(*(axis.values for axis in axes)) if axes else ()
        return {
            "stability": self.stability and self.stability._asdict(),
            "performance": self.performance and self.performance._asdict(),
            "failure_rate": self.failure_rate,
            "failure_rate_bound": self.failure_rate_bound,
            "worst_episode": self.worst_episode_index,
            "worst_return": self.worst_return,
            "map": [
                {"settings": dict(zip(names, point, strict=True)), **outcome._asdict()}
                for point, outcome in zip(points, self.setting_map, strict=True)
            ],
        }


class MarginStudy(NamedTuple):
    """The margins of "controller", and of "baseline" if there is one."""

    task: TaskSpec
    axes: Sequence[SettingAxis]
    episode_count: int  # of the nominal loop
    scenario_episode_count: int
    policies: dict[str, PolicyMargins]

    @property
    def has_gain(self) -> bool:
        """Whether the actions can be multiplied by a gain."""
        return isinstance(self.task.actions, Continuous)

    def to_dict(self) -> JSONObject:
        """Return the entry `margins` of `result.json`."""
        return {
            "confidence": CONFIDENCE,
            "episodes_per_scenario": self.scenario_episode_count,
            **{name: margins.to_dict(self.axes) for name, margins in self.policies.items()},
        }


def resolve_margins(margins: object, spec: ControllerSpec) -> list[SettingAxis] | None:
    """Validate the setting `margins`. Return the axes of the map, or None if no margins are requested."""
    if margins is False:
        return None
    names = None
    if isinstance(margins, list | tuple):
        names = [name for name in margins if isinstance(name, str)]
    is_valid_list = (
        isinstance(margins, list | tuple) and 0 < len(set(names or ())) == len(margins) <= MAX_AXIS_COUNT
    )
    if margins is not True and not is_valid_list:
        raise InputError(
            f"margins must be true, false, or a list of one or two task settings, not {margins!r:.80}"
        )
    if not isinstance(spec.task, Task):
        raise InputError(
            f"margins needs a task with JAX dynamics, and task {spec.task.name} runs on the host"
        )
    return select_axes(spec, names)


def compute_failure_bound(failure_count: int, sample_count: int) -> float:
    """Return the one-sided Clopper-Pearson upper bound of a failure rate, at `CONFIDENCE`."""
    if failure_count == sample_count:
        return 1.0
    from scipy.special import betaincinv  # Every command imports this module, and SciPy takes 0.2 s.

    return float(betaincinv(failure_count + 1, sample_count - failure_count, CONFIDENCE))


def measure_margins(
    controller: Controller, baseline: Policy | None, axes: Sequence[SettingAxis], episodes: EpisodeSelection
) -> MarginStudy:
    """Measure both policies. Call it within `use_task_precision`."""
    spec = controller.spec
    scenario_evaluations = math.ceil(episodes.evaluation_count / _NOMINAL_EVALUATIONS_PER_SCENARIO_EVALUATION)
    scenario_evaluations = min(scenario_evaluations, _MAX_SCENARIO_EVALUATIONS)
    policies = {
        "controller": Policy(
            key="controller",
            source=GIVEN_FROM_PYTHON,
            implementation=controller,
            actions=spec.task.actions,
            fingerprint={},
            is_traceable=True,
            mutates_itself=False,
        )
    }
    if baseline:
        policies["baseline"] = baseline
    margins = {}
    for name, policy in policies.items():
        runner = ScenarioRunner(
            policy=policy,
            spec=spec,
            axes=axes,
            episodes=episodes,
            evaluations_per_scenario=scenario_evaluations,
        )
        margins[name] = _measure_policy(runner, spec, axes, controller.goal)
    return MarginStudy(
        task=spec.task,
        axes=axes,
        episode_count=episodes.evaluation_count * spec.task.trials,
        scenario_episode_count=scenario_evaluations * spec.task.trials,
        policies=margins,
    )


def _measure_policy(
    runner: ScenarioRunner, spec: ControllerSpec, axes: Sequence[SettingAxis], goal: float | None
) -> PolicyMargins:
    scores, returns = runner.run_nominal_episodes()
    failures = _list_failures(scores, returns, goal)
    failure_rate = failure_rate_bound = None
    if failures is not None:
        failure_rate = float(failures.mean())
        failure_rate_bound = (
            None if spec.deterministic else compute_failure_bound(int(failures.sum()), len(failures))
        )
    has_failed = scores.measures.get(FAILURE_RATE, np.zeros(len(returns))).astype(bool) | ~np.isfinite(
        returns
    )
    worst_index = int(np.lexsort((np.where(np.isfinite(returns), returns, -np.inf), ~has_failed))[0])

    stability, performance = _find_all_limits(runner, goal, isinstance(spec.task.actions, Continuous))
    outcomes = {
        scenario: Outcome.from_scores(scores, goal) for scenario, scores in runner.get_cached_scores().items()
    }
    points = itertools.product(*(axis.values for axis in axes)) if axes else ()
    map_scores = runner.score_scenarios([Scenario(settings=point) for point in points])
    return PolicyMargins(
        stability=stability,
        performance=performance,
        failure_rate=failure_rate,
        failure_rate_bound=failure_rate_bound,
        by_gain={
            key.gain: outcome for key, outcome in sorted(outcomes.items()) if key.gain and not key.added_delay
        },
        by_added_delay={
            key.added_delay: outcome for key, outcome in sorted(outcomes.items()) if key.gain == 1
        },
        setting_map=[Outcome.from_scores(scores, goal) for scores in map_scores],
        worst_episode_index=worst_index,
        worst_return=float(returns[worst_index]) if np.isfinite(returns[worst_index]) else None,
        worst_episode=runner.record_episode(worst_index),
    )


def _list_failures(scores: Scores, returns: np.ndarray, goal: float | None) -> np.ndarray | None:
    """Return whether each episode failed or, by the goal, each evaluation. None if failure is undefined."""
    if FAILURE_RATE in scores.measures:
        return scores.measures[FAILURE_RATE].astype(bool) | ~np.isfinite(returns)
    return None if goal is None else scores.fitness < goal


def _find_all_limits(
    runner: ScenarioRunner, goal: float | None, has_gain: bool
) -> tuple[Limits | None, Limits | None]:
    """Return the limits of stability and of performance."""
    nominal, uncontrolled = runner.score_scenarios([Scenario(), Scenario(gain=0.0)])
    failures = find_failures(nominal, goal)
    if failures.mean() >= _MAX_NOMINAL_FAILURE_RATE or not np.isfinite(nominal.fitness).all():
        return None, None
    criterion = derive_criterion(original=nominal, zero_policy=uncontrolled, goal=None, tolerance=None)

    def find_limits_within(max_loss: float) -> Limits:
        requirement = Requirement(criterion.original_fitness - max_loss, float(failures.sum()), goal)
        return find_limits(runner, requirement, has_gain)

    diverged_loss = min(_NO_CONTROL_LOSS * criterion.gain, _DIVERGED_LOSS * criterion.scale)
    return find_limits_within(diverged_loss), find_limits_within(PERFORMANCE_LOSS * criterion.scale)
