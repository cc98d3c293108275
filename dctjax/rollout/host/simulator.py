"""The episode loop over a Gymnasium environment. Worker processes import it, so it avoids JAX."""

import collections
import math
import random
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from dctjax.custom_tasks.error_context import translate_user_errors
from dctjax.envs.adapters.gymnasium_factory import MAX_EPISODE_STEPS, EnvironmentFactory
from dctjax.errors import InputError
from dctjax.rollout.host.messages import EpisodeRequest, EpisodeResult, Recording

if TYPE_CHECKING:
    from gymnasium import Env

_PROBE_STEPS = 20  # of each episode that tests whether `reset` is complete


class _SamplingPolicy:
    """Takes the same random actions in every episode."""

    def __init__(self, environment: "Env") -> None:
        self._space = environment.action_space

    def reset(self) -> None:
        self._space.seed(0)

    def step(self, state: object, observation: np.ndarray) -> tuple[None, np.ndarray]:
        return None, np.asarray(self._space.sample())


class Simulator:
    """Runs episodes whose outcome depends on the request alone, not on earlier episodes."""

    def __init__(
        self,
        factory: EnvironmentFactory,
        constructor: Callable[[], "Env"],
        report_progress: Callable[[], None],
    ) -> None:
        """Create the environment. `report_progress` is called after each call into it."""
        self._factory = factory
        self._report_progress = report_progress
        self._constructor = constructor
        self._environment = self._create_environment()
        self._is_reusable = self._check_reset_is_complete()

    def run_episode(self, request: EpisodeRequest) -> EpisodeResult:
        """Run one episode."""
        if not self._is_reusable:
            self._recreate_environment()
        return self._run_checked_episode(request)

    def close(self) -> None:
        """Release the environment's resources."""
        with translate_user_errors(f"closing {self._factory.label}"):
            self._environment.close()

    def _create_environment(self) -> "Env":
        _seed_global_generators(0)
        with translate_user_errors(f"creating {self._factory.label}"):
            environment = self._constructor()
        self._report_progress()
        return environment

    def _recreate_environment(self) -> None:
        self.close()
        self._environment = self._create_environment()

    def _check_reset_is_complete(self) -> bool:
        """Tell whether the environment can be reused, because `reset` removes all earlier state."""
        first = self._run_probe(seed=0)
        world = self._get_box2d_world()
        self._run_probe(seed=1)
        if world is not None and world is self._get_box2d_world():
            return False  # A reused world orders its contacts differently, which shows in few episodes.
        if self._run_probe(seed=0) == first:
            return True
        self._recreate_environment()
        # If a new environment does not repeat the episode either, it ignores its seed, and reuse does no harm.
        return self._run_probe(seed=0) != first

    def _get_box2d_world(self) -> object:
        world = getattr(self._environment.unwrapped, "world", None)
        return world if type(world).__module__.startswith("Box2D") else None

    def _run_probe(self, seed: int) -> bytes:
        request = EpisodeRequest(
            policy=_SamplingPolicy(self._environment),
            seed=seed,
            max_steps=_PROBE_STEPS,
            recorded_input_count=math.prod(self._factory.observation_shape),
        )
        recording = self._run_checked_episode(request).recording
        assert recording is not None
        return b"".join(array.tobytes() for array in recording)

    def _run_checked_episode(self, request: EpisodeRequest) -> EpisodeResult:
        label = self._factory.label
        with translate_user_errors(f"{label}, in the episode with seed {request.seed},"):
            result = self._run_steps(request)
        if result.step_count == MAX_EPISODE_STEPS and not result.is_done:
            raise InputError(
                f"an episode of {label} did not end within {MAX_EPISODE_STEPS:,} steps. "
                "Set task.steps to a smaller episode length"
            )
        return result

    def _run_steps(self, request: EpisodeRequest) -> EpisodeResult:
        environment = self._environment
        policy = request.policy
        convert_action, neutral_action = _make_action_converter(environment)
        pending_actions = collections.deque([neutral_action] * request.delay)
        max_steps = min(request.max_steps or MAX_EPISODE_STEPS, self._factory.steps)
        rows = []
        total_reward = 0.0
        step_count = 0
        is_done = False

        _seed_global_generators(request.seed)
        hidden_state = policy.reset()
        reset_result = environment.reset(seed=request.seed)
        if not isinstance(reset_result, tuple) or len(reset_result) != 2:
            raise InputError(f"{self._factory.label}.reset must return the tuple (observation, info)")
        raw_observation = reset_result[0]
        while not is_done and step_count < max_steps:
            self._report_progress()
            observation = self._convert_observation(raw_observation, request.seed, step_count)
            hidden_state, action = policy.step(hidden_state, observation)
            pending_actions.append(action)
            raw_observation, reward, terminated, truncated, _ = environment.step(
                convert_action(pending_actions.popleft())
            )
            step_count += 1
            reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
            if not math.isfinite(reward):
                raise self._make_non_finite_error("reward", request.seed, step_count)
            total_reward += reward
            is_done = bool(terminated or truncated)
            if request.recorded_input_count:
                inputs = observation.ravel()[: request.recorded_input_count].copy()
                rows.append((inputs, np.ravel(action), reward))

        recording = Recording(*map(np.array, zip(*rows, strict=True))) if rows else None
        return EpisodeResult(
            total_reward=total_reward, step_count=step_count, is_done=is_done, recording=recording
        )

    def _convert_observation(self, raw_observation: object, seed: int, step_count: int) -> np.ndarray:
        observation = np.array(raw_observation, np.float32)  # a copy: an environment may reuse its array
        if observation.shape != self._factory.observation_shape:
            raise InputError(
                f"{self._factory.label} returned an observation of shape {observation.shape}; its "
                f"observation_space has shape {self._factory.observation_shape}"
            )
        # The dot product is the faster test, but it also overflows for large finite values.
        if not math.isfinite(np.vdot(observation, observation)) and not np.isfinite(observation).all():
            raise self._make_non_finite_error("observation", seed, step_count)
        return observation

    def _make_non_finite_error(self, quantity: str, seed: int, step_count: int) -> InputError:
        return InputError(
            f"{self._factory.label} returned a NaN or infinite {quantity} after {step_count} steps of the "
            f"episode with seed {seed}; expected finite values"
        )


def _make_action_converter(environment: "Env") -> tuple[Callable[[np.ndarray], object], np.ndarray]:
    """Return the conversion of a policy's action for `step`, and the action of outputs that are all 0."""
    space = environment.action_space
    if not hasattr(space, "low"):
        return int, np.zeros((), int)
    dtype = space.dtype
    shape = space.shape
    return lambda action: np.array(action, dtype).reshape(shape), space.low / 2 + space.high / 2


def _seed_global_generators(seed: int) -> None:
    """Make an environment repeatable even if it does not use its own `np_random`."""
    random.seed(seed)
    np.random.seed(seed)
