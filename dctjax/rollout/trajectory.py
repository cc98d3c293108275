"""Records every step of one episode of a controller."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dctjax.controller.controller import Controller
from dctjax.controller.registry import is_built_in_task, require_dynamics
from dctjax.controller.spec import ControllerSpec
from dctjax.envs.adapters.gymnasium import Gymnasium
from dctjax.envs.base import PyTree, use_task_precision
from dctjax.envs.episode import observe_state, start_episode, step_episode
from dctjax.networks.base import Weights
from dctjax.parallel.compilation import call_once
from dctjax.rollout.host.backend import HostRollout, derive_episode_seed
from dctjax.rollout.prng_streams import PRNGStream, make_stream_key

_MAX_STEP_COUNT = 1001
_MAX_INPUT_COUNT = 8  # that are recorded of an observation


class Trajectory(NamedTuple):
    """Arrays with the steps first."""

    states: PyTree | None  # after each step; recorded for built-in tasks only
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    done: np.ndarray


def record_trajectory(controller: Controller) -> Trajectory:
    """Run the task's last trial, on a PRNG stream that no search uses."""
    spec = controller.spec
    if isinstance(spec.task, Gymnasium):
        return _record_host_trajectory(controller)
    with use_task_precision(spec.task):
        weights = {name: array[..., None] for name, array in controller.weights().items()}
        trajectory = Trajectory(*jax.device_get(call_once(_run_episode, (spec,), weights)))
    length = np.argmax(trajectory.done) + 1 if trajectory.done.any() else len(trajectory.done)
    return jax.tree.map(lambda array: array[:length], trajectory)


def _run_episode(spec: ControllerSpec, weights: Weights) -> tuple[PyTree, ...]:
    controller = Controller(spec, np.zeros(0))  # Its policy takes the weights as an argument.
    task = spec.conditions(require_dynamics(spec.task))

    def select_recorded_state(state: PyTree) -> PyTree | None:
        if not is_built_in_task(spec.task):
            return None
        for _ in range(bool(spec.conditions.delay) + bool(spec.conditions.ranges)):
            state = state[0]  # The state of a wrapper begins with that of its inner task.
        return state

    key = make_stream_key(jnp.uint32(0), PRNGStream.REPLAY)
    first_state, noise = start_episode(task, key, jax.random.fold_in(key, 1), jnp.int32(task.trials - 1))

    def run_step(
        carry: tuple[PyTree, PyTree], step_index: jax.Array
    ) -> tuple[tuple[PyTree, PyTree], tuple[PyTree, ...]]:
        state, hidden_state = carry
        observation = observe_state(task, state)
        hidden_state, action = controller.policy(weights, hidden_state, observation)
        state, reward, done = step_episode(task, state, action, noise.get_step_noise(step_index))
        row = (
            select_recorded_state(state),
            observation.ravel()[:_MAX_INPUT_COUNT],
            action.ravel(),
            reward,
            done,
        )
        return (state, hidden_state), row

    step_indices = jnp.arange(min(task.steps, _MAX_STEP_COUNT))
    return jax.lax.scan(run_step, (first_state, controller.reset()), step_indices)[1]


def _record_host_trajectory(controller: Controller) -> Trajectory:
    seed = int(derive_episode_seed(make_stream_key(jnp.uint32(0), PRNGStream.REPLAY), 0))
    (result,) = HostRollout(controller.spec).record_episodes(
        controller.weights(), [seed], max_steps=_MAX_STEP_COUNT, input_count=_MAX_INPUT_COUNT
    )
    assert result.recording is not None
    done = np.zeros(result.step_count, bool)
    done[-1] = result.is_done
    return Trajectory(states=None, **result.recording._asdict(), done=done)
